"""Mapping a large photo through tiles that show as much as a training photo does."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from imgcls.data.formats import UnreadableImageError
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads
from imgcls.models.card import Card
from imgcls.models.model import Model
from imgcls.models.transformers import map_side
from imgcls.targets import Targets
from imgcls.targets.maps import shown_classes

OnTiles = Callable[[int, int], None]
"""Told how many of a photo's tiles are done, and of how many."""
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in the upright photo's pixels."""
Place = tuple[int, int]
"""The row and column of a tile's first cell."""

TILES_AT_ONCE = 128
COARSE_SIDE = 4  # cells along a tile, for a model that scores it as a whole
SECOND_LOOKS, LEAST_LOOKS = 1 / 8, 96
LEAST_TILE, MOST_TILES = 16, 20_000
FAMILIARITY_SAMPLE = 64


@dataclass(frozen=True)
class TileScores:
    boxes: list[Box]
    """Row by row."""
    probabilities: np.ndarray


@dataclass(frozen=True)
class Scan:
    tiles: TileScores
    odds: np.ndarray
    """As `Model.cell_odds`, spanning the photo: (rows, columns, classes but the background)."""
    side: int
    """Cells along a tile."""
    unfamiliar_share: float


def tile_shape(card: Card, width: int | None) -> tuple[int, int]:
    """Width and height, in the training photos' proportions."""
    if width is not None and not width >= LEAST_TILE:
        raise ImgclsError(f"--tile-size must be at least {LEAST_TILE} px, not {width}.")
    scale = width / card.photo_size[0] if width else 1
    return round(card.photo_size[0] * scale), max(1, round(card.photo_size[1] * scale))


def tile_starts(cells: int, side: int) -> list[int]:
    """Every second one covers the length from edge to edge, and the rest straddle their seams."""
    steps = 2 * (math.ceil(cells / side) - 1)
    return np.linspace(0, cells - side, steps + 1).round().astype(int).tolist()


class Canvas:
    """The mean of the tiles' cells. A tile counts least at its edges, where it sees least."""

    def __init__(self, rows: int, columns: int, classes: int, side: int) -> None:
        taper = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side)
        self.side, self.taper = side, np.outer(taper, taper)
        self.total = np.zeros((rows, columns, classes), np.float32)
        self.weight = np.zeros((rows, columns), np.float32)

    def add(self, place: Place, odds: np.ndarray) -> None:
        self.total[self._under(place)] += self.taper[..., None] * odds
        self.weight[self._under(place)] += self.taper

    def mean(self) -> np.ndarray:
        return self.total / self.weight[..., None]

    def most_telling(self, places: Sequence[Place], count: int, targets: Targets) -> list[Place]:
        """Those that would most change the cells in doubt, each given the ones before it."""
        chances, weight = targets.map_probabilities(self.mean()).max(axis=-1), self.weight.copy()
        doubt = chances * (1 - chances)

        def loss(place: Place) -> float:
            under = self._under(place)
            return -float((doubt[under] * self.taper / (weight[under] + self.taper)).sum())

        waiting, chosen = sorted((loss(place), place) for place in places), list[Place]()
        while waiting and len(chosen) < count:
            then, place = heapq.heappop(waiting)
            if (now := loss(place)) > then:  # a neighbour has been chosen since
                heapq.heappush(waiting, (now, place))
            else:
                chosen.append(place)
                weight[self._under(place)] += self.taper
        return chosen

    def _under(self, place: Place) -> tuple[slice, slice]:
        return slice(place[0], place[0] + self.side), slice(place[1], place[1] + self.side)


def scan(
    model: Model,
    image: Image.Image,
    tile: tuple[int, int],
    background: int | None,
    on_tiles: OnTiles | None = None,
) -> Scan:
    """Tiles cover the photo once, and then a second time across the seams.

    A patch head needs those second looks only where it is in doubt. Other models get them all.
    """
    architecture, (width, height) = model.card.architecture, np.minimum(tile, image.size).tolist()
    if (needed := math.ceil(image.width / width) * math.ceil(image.height / height)) > MOST_TILES:
        raise UnreadableImageError(
            f"{needed:,} tiles are more than {MOST_TILES:,}: give a larger --tile-size"
        )
    side = map_side(architecture) or COARSE_SIDE
    rows, columns = math.ceil(side * image.height / height), math.ceil(side * image.width / width)
    tops, lefts = tile_starts(rows, side), tile_starts(columns, side)
    first = list(itertools.product(tops[::2], lefts[::2]))
    others = sorted(set(itertools.product(tops, lefts)) - set(first))
    allowed = max(int(SECOND_LOOKS * len(first)), LEAST_LOOKS - len(first))
    looks = min(allowed, len(others)) if architecture.traces else len(others)
    canvas = Canvas(rows, columns, len(shown_classes(len(model.card.classes), background)), side)
    logits: dict[Place, np.ndarray] = {}
    sampled, features = set(first[:: math.ceil(len(first) / FAMILIARITY_SAMPLE)]), []

    def box(place: Place) -> Box:
        top = round(place[0] * (image.height - height) / max(1, rows - side))
        left = round(place[1] * (image.width - width) / max(1, columns - side))
        return left, top, left + width, top + height

    def pixels(place: Place) -> np.ndarray:
        return architecture.preprocessing.resize(image.crop(box(place)))

    def look_at(places: list[Place], judge: Model) -> None:
        for start in range(0, len(places), TILES_AT_ONCE):
            if on_tiles:
                on_tiles(len(logits), len(first) + looks)
            batch = places[start : start + TILES_AT_ONCE]
            found = judge.through(judge.quickest, np.stack(list(map_in_threads(pixels, batch))))
            logits.update(zip(batch, found.logits, strict=True))
            features.append(found.features[[place in sampled for place in batch]])
            for place, odds in zip(batch, model.cell_odds(found, background), strict=True):
                canvas.add(place, odds)

    if looks == len(others):
        look_at(first + others, model)
    else:
        look_at(first, model.scout)
        look_at(canvas.most_telling(others, looks, model.targets), model)
    places = sorted(logits)
    probabilities = model.probabilities(np.stack([logits[place] for place in places]))
    unfamiliar = float(model.is_unfamiliar(np.concatenate(features)).mean())
    return Scan(TileScores(list(map(box, places)), probabilities), canvas.mean(), side, unfamiliar)
