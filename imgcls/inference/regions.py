"""The connected regions of a map, and what they say of their photo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import expit, logit

from imgcls.inference.length import length_along
from imgcls.inference.tiles import Box
from imgcls.targets.maps import CERTAIN

# A cell belongs to a region from log-odds of FAINT. Within a strong defect's glow it needs more.
FAINT, CLEAR, GLOW, GLOW_WIDTH = -2.6, -1, 5.5, 25
DOUBT = 0.2  # of log-odds, which a speck of a few cells does not make up
FREE_TILES, PER_SIZE = 16, 1.25  # the log-odds that each e-fold of further tiles costs a photo
TOUCHING = np.ones((3, 3), bool)
FINER = 4  # points of an outline to a cell


@dataclass(frozen=True)
class Region:
    """In the upright photo's pixels."""

    label: str
    score: float
    box: Box
    area: float
    length: float
    outline: list[tuple[float, float]] = field(repr=False)
    peak: tuple[int, int] = field(repr=False)
    """The middle of its strongest cell."""
    evidence: float = field(repr=False)
    """The score's log-odds, which still rank regions whose scores round to 1."""
    close_up: Image.Image | None = field(default=None, repr=False)


def find_regions(
    label: str,
    chances: np.ndarray,
    size: tuple[int, int],
    needed: int,
    is_fine: bool = True,
    bar: float = 0,
) -> tuple[list[Region], float]:
    """The regions whose log-odds are over `bar`, and those of the strongest, even if they are not.

    The model takes `needed` cells to judge one tile. Only a fine map shows a defect's faint parts:
    in a coarse one, sound tiles are seldom surer than that.
    """
    odds = logit(chances.astype(np.float64)).clip(-CERTAIN, CERTAIN)
    least = (ndimage.maximum_filter(odds, GLOW_WIDTH) - GLOW).clip(FAINT, CLEAR)
    cells = _bridged(odds >= np.minimum(least, bar), odds >= bar) if is_fine else odds >= bar
    numbers, _ = ndimage.label(cells, TOUCHING)
    cell = np.divide(size, chances.shape[::-1])
    regions, strongest = [], min(odds.max(), bar) - DOUBT
    for number, around in enumerate(ndimage.find_objects(numbers), 1):
        is_inside = numbers[around] == number
        strongest = max(strongest, evidence := _evidence(odds[around][is_inside], needed))
        if evidence <= bar:
            continue
        corner = np.array([around[1].start, around[0].start])
        strength = np.where(is_inside, odds[around].clip(FAINT) - FAINT + 1, 0)
        peak = np.array(np.unravel_index(strength.argmax(), strength.shape))[::-1]
        left, top, right, bottom = np.r_[corner, corner + strength.shape[::-1]] * [*cell, *cell]
        outline = ((corner + _outline(is_inside)) * cell).round(1).tolist()
        x, y = ((corner + peak + 0.5) * cell).tolist()
        region = Region(
            label,
            score=float(expit(evidence)),
            box=(round(left), round(top), round(right), round(bottom)),
            area=float(is_inside.sum() * cell.prod()),
            length=length_along(strength, (cell[1], cell[0])),
            outline=list(map(tuple, outline)),
            peak=(int(x), int(y)),
            evidence=evidence,
        )
        regions.append(region)
    return regions, float(strongest)


def photo_odds(strongest: Sequence[float], tiles: float) -> np.ndarray:
    """Each tile is one more chance of a false region, so a larger photo needs a stronger one."""
    return np.array(strongest) - PER_SIZE * math.log(max(tiles / FREE_TILES, 1))


def _bridged(is_inside: np.ndarray, is_solid: np.ndarray) -> np.ndarray:
    """Joins parts that have a solid cell across gaps of two cells, where a crack only fades."""
    numbers, _ = ndimage.label(is_inside, TOUCHING)
    solid = np.where(np.isin(numbers, numbers[is_solid]), numbers, 0)
    highest = ndimage.maximum_filter(solid, 3)
    lowest = ndimage.minimum_filter(np.where(solid, solid, highest.max()), 3)
    is_beside = highest > 0
    reached = ndimage.minimum_filter(np.where(is_beside, lowest, highest.max()), 3)
    return is_inside | (is_beside & (reached < ndimage.maximum_filter(highest, 3)))


def _evidence(odds: np.ndarray, needed: int) -> float:
    """A tile's log-odds for a region of `needed` cells. It grows with the root of any more."""
    counts = np.arange(1, len(odds) + 1).clip(needed)
    return float((np.cumsum(np.sort(odds)[::-1]) / np.sqrt(needed * counts)).max()) - DOUBT


def _outline(is_inside: np.ndarray) -> np.ndarray:
    """Its outer edge, in cells. Blurring rounds the steps and joins cells that meet at a corner."""
    fine = np.pad(is_inside.repeat(FINER, 0).repeat(FINER, 1), FINER).astype(np.float32)
    fine = (cv2.GaussianBlur(fine, (0, 0), FINER / 3) > 0.25).astype(np.uint8)
    edge = max(cv2.findContours(fine, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    points = cv2.approxPolyDP(edge, 0.8, closed=True)[:, 0]
    return ((points + 0.5) / FINER - 1).clip(0, is_inside.shape[::-1])
