"""The length of a region along its middle, with its branches."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))
LEAST_BRANCH = 2.5  # cells more than the trunk is wide; anything shorter is a ragged outline
LINE_WIDTH, MOST_GLOW = 1.6, 3  # cells; the first is what a slanting hairline touches
SMOOTHING = 1  # cell


def length_along(strength: np.ndarray, cell: tuple[float, float]) -> float:
    """`strength` is above zero in the region's cells. `cell` is one's height and width in pixels.

    The trunk joins the two cells that are furthest apart, by the way that keeps to the middle.
    Each branch then joins it from the furthest cell that no line passes near.
    """
    is_inside = np.pad(strength > 0, 1)
    cells, depth = np.argwhere(is_inside), ndimage.distance_transform_edt(is_inside)
    starts, ends, distances = _neighbours(is_inside, cells)
    toll = 1 / (depth**2 * np.pad(strength, 1))[is_inside]
    plain, central = (
        sparse.csr_array((lengths, (starts, ends)), (len(cells), len(cells)))
        for lengths in (distances, distances * (toll[starts] + toll[ends]))
    )
    root = dijkstra(plain, directed=False, indices=0).argmax()
    before = dijkstra(central, directed=False, indices=root, return_predecessors=True)[1]
    is_line, is_near, total = np.zeros(len(cells), bool), np.zeros_like(is_inside), 0.0
    is_line[root], tips = True, 1
    for tip in np.argsort(-dijkstra(plain, directed=False, indices=root)):
        if is_near[tuple(cells[tip])]:
            continue
        path = [tip]
        while not is_line[path[-1]]:
            path.append(before[path[-1]])
        if tips > 1 and len(path) < 2 * depth[tuple(cells[path[-1]])] + LEAST_BRANCH:
            path = path[:1]
        else:
            is_line[path], tips = True, tips + 1
            total += _smooth_length(cells[path] * cell)
        for row, column in cells[path]:
            reach = int(depth[row, column] + LEAST_BRANCH - 1)
            is_near[
                max(0, row - reach) : row + reach + 1, max(0, column - reach) : column + reach + 1
            ] = True
    # The map glows around a strong defect, as far beyond its tips as beside it.
    unit = float(np.mean(cell))
    glow = np.clip(len(cells) * unit / max(total, unit) - LINE_WIDTH, 0, MOST_GLOW) * unit
    return float(max(total - glow * tips / 2, unit))


def _neighbours(is_inside: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each pair of cells that touch, by their numbers, and how far apart they are."""
    numbers = np.full(is_inside.shape, -1)
    numbers[is_inside] = np.arange(len(cells))
    beside = np.stack([numbers[tuple((cells + step).T)] for step in STEPS], axis=1)
    starts, steps = np.nonzero(beside >= 0)
    return starts, beside[starts, steps], np.linalg.norm(STEPS, axis=1)[steps]


def _smooth_length(points: np.ndarray) -> float:
    """A staircase of cells is up to 8% longer than the line that it follows."""
    smooth = ndimage.gaussian_filter1d(points.astype(float), SMOOTHING, axis=0, mode="nearest")
    return float(np.hypot(*np.diff(np.r_[points[:1], smooth, points[-1:]], axis=0).T).sum())
