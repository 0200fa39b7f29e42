"""Scoring a large photo through overlapping tiles of the size that the model was trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from imgcls.data.background import named_as_background
from imgcls.errors import ImgclsError
from imgcls.evaluation.metrics import softmax
from imgcls.models.card import Card
from imgcls.models.model import Model

OnTiles = Callable[[int, int], None]
"""Told how many of a photo's tiles are done, and of how many."""

TILES_AT_ONCE = 64


@dataclass(frozen=True)
class TileScores:
    boxes: list[tuple[int, int, int, int]]
    """Left, top, right and bottom in the upright photo's pixels, row by row."""
    probabilities: np.ndarray
    photo: np.ndarray
    heat: np.ndarray
    """For each patch between tile edges, the probability of anything but the background."""
    unfamiliar_share: float


def background_class(card: Card, given: str | None) -> int:
    """The class that means "nothing here": the one so named, or else the commonest in training."""
    if given is not None:
        if given not in card.classes:
            raise ImgclsError(f"--background {given!r} is not one of {', '.join(card.classes)}.")
        return card.classes.index(given)
    named = named_as_background(card.classes)
    return max(named or range(len(card.classes)), key=lambda index: card.class_counts[index])


def tile_starts(length: int, tile: int) -> np.ndarray:
    """Evenly spaced from edge to edge, overlapping by half or a little more."""
    steps = int(np.ceil((length - tile) / max(1, tile // 2)))
    return np.linspace(0, length - tile, steps + 1).round().astype(int)


def score_tiles(
    model: Model, image: Image.Image, background: int, on_tiles: OnTiles | None = None
) -> TileScores:
    width, height = np.minimum(model.card.photo_size, image.size).tolist()
    lefts, tops = (
        tile_starts(image.width, width).tolist(),
        tile_starts(image.height, height).tolist(),
    )
    boxes = [(x, y, x + width, y + height) for y in tops for x in lefts]
    resize, logits, unfamiliar = model.card.architecture.preprocessing.resize, [], 0
    for done in range(0, len(boxes), TILES_AT_ONCE):
        if on_tiles:
            on_tiles(done, len(boxes))
        pixels = [resize(image.crop(box)) for box in boxes[done : done + TILES_AT_ONCE]]
        features, found, _ = model.outputs(np.stack(pixels))
        logits.append(found)
        unfamiliar += int(model.is_unfamiliar(features).sum())
    probabilities = model.probabilities(np.concatenate(logits))
    photo, heat = score_photo(probabilities.reshape(len(tops), len(lefts), -1), background)
    return TileScores(boxes, probabilities, photo, heat, unfamiliar / len(boxes))


def score_photo(grid: np.ndarray, background: int) -> tuple[np.ndarray, np.ndarray]:
    """A photo's class probabilities, and its heat map, from its grid of tile probabilities.

    A real defect shows in every tile that overlaps it, so each patch takes the mean log-odds of its
    tiles, which quiets lone false alarms. The photo takes the root mean square of the patches'
    odds: their maximum would grow with its size, and their mean would drown a small defect.
    """
    log_p = np.log(grid.clip(1e-12))
    log_odds = np.pad(log_p - log_p[..., background, None], ((1, 1), (1, 1), (0, 0)), mode="edge")
    patches = (log_odds[1:, 1:] + log_odds[1:, :-1] + log_odds[:-1, 1:] + log_odds[:-1, :-1]) / 4
    flat = patches.reshape(-1, grid.shape[-1])
    odds = np.sqrt(np.exp(2 * flat).mean(axis=0))
    return odds / odds.sum(), 1 - softmax(flat)[:, background].reshape(patches.shape[:2])
