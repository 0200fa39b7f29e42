"""A large photo's maps, regions and probabilities, from its scan."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from imgcls.inference.context import with_context
from imgcls.inference.regions import Region, find_regions, photo_odds
from imgcls.inference.tiles import Scan
from imgcls.models.card import Card
from imgcls.report.pictures import outlined, thumbnail
from imgcls.targets.maps import STRONGEST, shown_classes

OVERLAY_SIDE, CLOSE_UP_SIDE, CLOSE_UPS = 1600, 640, 3


@dataclass(frozen=True)
class Trace:
    maps: dict[str, np.ndarray]
    regions: list[Region]
    """Strongest first."""
    probabilities: np.ndarray
    defects: list[str]
    """The classes that it shows, strongest first."""


def trace(card: Card, scanned: Scan, size: tuple[int, int], background: int | None) -> Trace:
    traces, side, targets = card.architecture.traces, scanned.side, card.targets
    chances = targets.map_probabilities(
        with_context(scanned.odds, side) if traces else scanned.odds
    )
    shown = shown_classes(len(card.classes), background)
    names, bars = [card.classes[index] for index in shown], targets.least_odds()[shown]
    maps = dict(zip(names, np.moveaxis(chances, -1, 0), strict=True))
    needed = min(STRONGEST, side**2) if traces else (side // 2) ** 2
    found = [
        find_regions(name, maps[name], size, needed, traces, bar)
        for name, bar in zip(names, bars, strict=True)
    ]
    regions = sorted((one for some, _ in found for one in some), key=lambda one: -one.evidence)
    tiles = chances.shape[0] * chances.shape[1] / side**2
    odds = photo_odds([strongest for _, strongest in found], tiles)
    probabilities = targets.of_large_photo(odds, scanned.tiles.probabilities, background)
    defects = [names[n] for n in np.argsort(-odds) if odds[n] > bars[n]]
    return Trace(maps, regions, probabilities, defects * targets.seeks_defects(background))


def illustrated(image: Image.Image, traced: Trace) -> tuple[Image.Image, list[Region]]:
    """The photo with its outlines, and the regions, of which the strongest now have close-ups."""
    classes = list(traced.maps)
    shapes = [(classes.index(one.label), np.array(one.outline)) for one in traced.regions]
    small = thumbnail(image, OVERLAY_SIDE)
    scale = small.width / image.width
    regions = list(traced.regions)
    for number, region in enumerate(regions[:CLOSE_UPS]):
        shape = np.minimum(CLOSE_UP_SIDE, image.size)
        corner = (region.peak - shape // 2).clip(0, image.size - shape)
        part = image.crop((*corner.tolist(), *(corner + shape).tolist()))
        close_up = outlined(part, [(colour, points - corner) for colour, points in shapes])
        regions[number] = replace(region, close_up=close_up)
    return outlined(small, [(colour, points * scale) for colour, points in shapes]), regions
