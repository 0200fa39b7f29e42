"""Telling copies of one picture from other frames of its scene, which a thumbnail cannot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageFilter

CAMERA_FRAMES = 5  # the fewest that show a camera
COMPARED_SIDE = 1536
MAX_MEAN_DIFFERENCE = 5
# Compression and resizing move a pixel by a few grey levels, and more beside an edge.
TOLERANCE, TOLERANCE_OF_EDGES, TOLERANCE_OF_NOISE = 4, 0.3, 2.5
TOLERANCE_OF_RESAVING, MEAN_OF_RESAVING = 8, 0.3


class Frame(NamedTuple):
    digest: str
    fingerprint: bytes
    making: tuple[int, int, int]
    """Its width, its height, and its format and quality."""


def sort_into_pictures(
    frames: Sequence[Frame], differ: Callable[[int, int], bool]
) -> list[list[int]]:
    """Positions in `frames`, which all look alike, for each picture among them."""
    files = defaultdict(list)
    for position, frame in enumerate(frames):
        files[frame.digest].append(position)
    # Re-saving makes a few copies, each in its own way. A camera makes many frames in one way,
    # and there sensor noise cannot be told from compression.
    makings = Counter(frames[positions[0]].making for positions in files.values())
    is_camera = max(makings.values()) >= CAMERA_FRAMES
    pictures: dict[bytes, list[list[int]]] = defaultdict(list)
    for digest in sorted(files):
        first = files[digest][0]
        others = pictures[frames[first].fingerprint if is_camera else b""]
        if same := next((other for other in others if not differ(other[0], first)), None):
            same += files[digest]
        else:
            others.append(files[digest])
    return [sorted(picture) for alike in pictures.values() for picture in alike]


def differ_at_all(a: Image.Image, b: Image.Image) -> bool:
    """For two files saved in one way: saving one again like that would change next to nothing."""
    difference = np.asarray(ImageChops.difference(a, b).convert("L"))
    return bool(difference.max() > TOLERANCE_OF_RESAVING or difference.mean() > MEAN_OF_RESAVING)


def differ_in_a_spot(a: Image.Image, b: Image.Image) -> bool:
    """Whether some small place differs by more than saving in another way would explain."""
    shrink = max(1, max(a.size) / COMPARED_SIDE)
    size = max(1, round(a.width / shrink)), max(1, round(a.height / shrink))
    if min(size) < 16:
        return False
    first, second = (image.resize(size).convert("YCbCr").split() for image in (a, b))
    # JPEG keeps colour at half the resolution of brightness, and more coarsely.
    return _stands_out(first[0], second[0], TOLERANCE) or any(
        _stands_out(first[c].reduce(2), second[c].reduce(2), 3 * TOLERANCE) for c in (1, 2)
    )


def _stands_out(a: Image.Image, b: Image.Image, tolerance: float) -> bool:
    first, second = (np.asarray(band.filter(ImageFilter.BoxBlur(1)), np.int16) for band in (a, b))
    difference = np.abs(first - second)
    if difference.max() <= tolerance:
        return False
    edges = np.minimum(_edges(first), _edges(second))
    excess = difference / (1 + edges * np.float32(TOLERANCE_OF_EDGES / tolerance))
    limit = tolerance + TOLERANCE_OF_NOISE * np.quantile(excess[::2, ::2], 0.98)
    return bool(difference.mean() > MAX_MEAN_DIFFERENCE or excess.max() > limit)


def _edges(grey: np.ndarray) -> np.ndarray:
    """The step in brightness across each pixel."""
    padded = np.pad(grey, 2, mode="edge")
    across = np.abs(padded[2:-2, 4:] - padded[2:-2, :-4])
    return np.maximum(across, np.abs(padded[4:, 2:-2] - padded[:-4, 2:-2]))
