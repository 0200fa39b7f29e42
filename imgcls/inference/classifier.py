"""A saved model as users call it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from imgcls.data.formats import UnreadableImageError
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads, reuse_freed_blocks
from imgcls.inference.inputs import Source, expand, open_source
from imgcls.inference.tiles import OnTiles, TileScores, scan, tile_shape
from imgcls.models.card import recall_rules
from imgcls.models.model import Model
from imgcls.report.pictures import overlay, thumbnail
from imgcls.targets.maps import shown_classes

if TYPE_CHECKING:
    from imgcls.inference.regions import Region

BATCH = 64
UNSURE_BELOW = 0.8
UNFAMILIAR_TILES = 0.25  # of ordinary tiles one in a hundred is, by the limit's own definition
OVERLAY_SIDE = 448


@dataclass
class Prediction:
    path: str | None
    """None unless a path was given."""
    label: str | None = None
    """Several are joined by `|`, and none is empty."""
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    review: list[str] = field(default_factory=list)
    """Why a person should look: `unsure`, `unfamiliar`, or `possible CLASS`."""
    error: str | None = None
    size: tuple[int, int] | None = None
    maps: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """For each class but the background, probabilities that span the upright photo."""
    regions: list["Region"] = field(default_factory=list, repr=False)
    """Strongest first."""
    tiles: TileScores | None = field(default=None, repr=False)
    overlay: Image.Image | None = field(default=None, repr=False)
    labels: list[str] = field(default_factory=list)


@dataclass
class _Prepared:
    prediction: Prediction
    pixels: np.ndarray | None = None
    preview: Image.Image | None = None


class Classifier:
    def __init__(self, model: Model) -> None:
        self.model, self.card = model, model.card
        self.classes = model.card.classes

    def predict(
        self,
        images: Any,
        *,
        tile: bool = False,
        explain: bool = False,
        background: str | None = None,
        tile_size: int | None = None,
    ) -> list[Prediction]:
        """One prediction for each image, in order.

        `images` is a file, folder, s3:// address, bytes, open file, PIL image or array, or any
        iterable of them.
        """
        return list(
            self.stream(
                images, tile=tile, explain=explain, background=background, tile_size=tile_size
            )
        )

    def stream(
        self,
        images: Any,
        *,
        tile: bool = False,
        explain: bool = False,
        background: str | None = None,
        tile_size: int | None = None,
        on_tiles: OnTiles | None = None,
    ) -> Iterator[Prediction]:
        """Like `predict`, but lazy: memory does not grow with the number of images."""
        tile = tile or tile_size is not None
        if explain and not tile and not self.card.has_maps:
            raise ImgclsError(
                f"{self.card.name} has no feature map to explain: choose another model."
            )
        reuse_freed_blocks()
        index = self.model.background(background)
        if tile:
            shape = tile_shape(self.card, tile_size)
            for source in expand(images):
                yield self._traced(source, shape, index, explain, on_tiles)
            return
        prepared = map_in_threads(lambda source: self._prepare(source, explain), expand(images))
        while batch := list(itertools.islice(prepared, BATCH)):
            if readable := [item for item in batch if item.pixels is not None]:
                self._classify(readable, explain, index)
            yield from (item.prediction for item in batch)

    def _prepare(self, source: Source, explain: bool) -> _Prepared:
        prediction = Prediction(source if isinstance(source, str) else None)
        preprocessing = self.card.architecture.preprocessing
        try:
            decoded = open_source(source, preprocessing.size, self.card.tones)
        except UnreadableImageError as error:
            prediction.error = str(error)
            return _Prepared(prediction)
        prediction.size = decoded.width, decoded.height
        preview = thumbnail(decoded.image, OVERLAY_SIDE) if explain else None
        return _Prepared(prediction, preprocessing.resize(decoded.image), preview)

    def _classify(self, batch: list[_Prepared], explain: bool, background: int | None) -> None:
        pixels = np.stack([item.pixels for item in batch if item.pixels is not None])
        found = self.model.outputs(pixels, explain)
        probabilities = self.model.probabilities(found.logits)
        explained = self.model.targets.strongest(probabilities)
        unfamiliar = self.model.is_unfamiliar(found.features)
        for row, item in enumerate(batch):
            prediction = self._decide(item.prediction, probabilities[row])
            if sought := self._sought(probabilities[row]):
                prediction.review[:0] = (f"possible {name}" for name in sought)
                explained[row] = self.classes.index(sought[0])  # what the reviewer looks for
            if unfamiliar[row]:
                prediction.review.append("unfamiliar")
        if explain:
            names = [self.classes[n] for n in shown_classes(len(self.classes), background)]
            maps = np.moveaxis(self.model.maps(found, background), -1, 1)
            heats = self.model.heat(found, background, explained)
            for item, of_classes, heat in zip(batch, maps, heats, strict=True):
                item.prediction.maps = dict(zip(names, of_classes.copy(), strict=True))
                item.prediction.overlay = item.preview and overlay(item.preview, heat)

    def _traced(
        self,
        source: Source,
        tile: tuple[int, int],
        background: int | None,
        explain: bool,
        on_tiles: OnTiles | None,
    ) -> Prediction:
        from imgcls.inference.tracing import illustrated, trace  # slow to import

        prediction = Prediction(source if isinstance(source, str) else None)
        try:
            image = open_source(source, None, self.card.tones).image
            scanned = scan(self.model, image, tile, background, on_tiles)
        except UnreadableImageError as error:
            prediction.error = str(error)
            return prediction
        traced = trace(self.card, scanned, image.size, background)
        prediction.size, prediction.tiles = image.size, scanned.tiles
        prediction.maps, prediction.regions = traced.maps, traced.regions
        self._decide(prediction, traced.probabilities)
        if self.model.targets.seeks_defects(background):
            prediction.review = [f"possible {name}" for name in traced.defects]
        # A recall threshold's promise is about one tile, whatever surrounds it.
        flags = [
            f"possible {name}" for name in self._sought(scanned.tiles.probabilities.max(axis=0))
        ]
        prediction.review[:0] = [flag for flag in flags if flag not in prediction.review]
        if scanned.unfamiliar_share >= UNFAMILIAR_TILES:
            prediction.review.append("unfamiliar")
        if explain:
            prediction.overlay, prediction.regions = illustrated(image, traced)
        return prediction

    def _sought(self, probabilities: np.ndarray) -> list[str]:
        """The classes that reach their recall thresholds."""
        return [
            rule["class"]
            for rule in recall_rules(self.card.recall)
            if probabilities[self.classes.index(rule["class"])] >= rule["threshold"]
        ]

    def _decide(self, prediction: Prediction, probabilities: np.ndarray) -> Prediction:
        targets = self.model.targets
        prediction.label = targets.answer(probabilities)
        prediction.labels = targets.names(prediction.label)
        prediction.confidence = float(targets.confidence(probabilities[None])[0])
        prediction.probabilities = dict(zip(self.classes, probabilities.tolist(), strict=True))
        prediction.review = ["unsure"] if prediction.confidence < UNSURE_BELOW else []
        return prediction
