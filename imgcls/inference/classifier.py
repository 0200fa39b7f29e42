"""A saved model as users call it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from imgcls.data.formats import UnreadableImageError
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads, reuse_freed_blocks
from imgcls.inference.inputs import Source, expand, open_source
from imgcls.inference.tiles import OnTiles, TileScores, background_class, score_tiles
from imgcls.models.model import Model
from imgcls.report.pictures import overlay, thumbnail

BATCH = 64
UNSURE_BELOW = 0.8
UNFAMILIAR_TILES = 0.25  # of ordinary tiles one in a hundred is, by the limit's own definition
OVERLAY_SIDE = 448
TILED_OVERLAY_SIDE = 1600


@dataclass
class Prediction:
    path: str | None
    """None unless a path was given."""
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    review: list[str] = field(default_factory=list)
    """Why a person should look: `unsure`, `unfamiliar`, or `possible CLASS`."""
    error: str | None = None
    size: tuple[int, int] | None = None
    tiles: TileScores | None = field(default=None, repr=False)
    overlay: Image.Image | None = field(default=None, repr=False)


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
    ) -> list[Prediction]:
        """One prediction for each image, in order.

        `images` is a file, folder, s3:// address, bytes, open file, PIL image or array, or any
        iterable of them.
        """
        return list(self.stream(images, tile=tile, explain=explain, background=background))

    def stream(
        self,
        images: Any,
        *,
        tile: bool = False,
        explain: bool = False,
        background: str | None = None,
        on_tiles: OnTiles | None = None,
    ) -> Iterator[Prediction]:
        """Like `predict`, but lazy: memory does not grow with the number of images."""
        if (
            explain
            and not tile
            and (self.card.estimator or not self.card.architecture.has_feature_map)
        ):
            raise ImgclsError(
                f"{self.card.name} has no feature map to explain: choose another model."
            )
        reuse_freed_blocks()
        if tile:
            index = background_class(self.card, background)
            for source in expand(images):
                yield self._predict_tiled(source, index, explain, on_tiles)
            return
        prepared = map_in_threads(lambda source: self._prepare(source, explain), expand(images))
        while batch := list(itertools.islice(prepared, BATCH)):
            if readable := [item for item in batch if item.pixels is not None]:
                self._classify(readable, explain)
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

    def _classify(self, batch: list[_Prepared], explain: bool) -> None:
        pixels = np.stack([item.pixels for item in batch if item.pixels is not None])
        features, logits, heat_maps = self.model.outputs(pixels, explain)
        probabilities, recall = self.model.probabilities(logits), self.card.recall
        explained = probabilities.argmax(axis=1)
        unfamiliar = self.model.is_unfamiliar(features)
        for row, item in enumerate(batch):
            prediction = self._decide(item.prediction, probabilities[row])
            if recall and prediction.probabilities[recall["class"]] >= recall["threshold"]:
                prediction.review.insert(0, f"possible {recall['class']}")
                explained[row] = self.classes.index(recall["class"])  # what the reviewer looks for
            if unfamiliar[row]:
                prediction.review.append("unfamiliar")
        if heat_maps:
            for item, heat in zip(batch, heat_maps(explained), strict=True):
                item.prediction.overlay = item.preview and overlay(item.preview, heat)

    def _predict_tiled(
        self, source: Source, background: int, explain: bool, on_tiles: OnTiles | None
    ) -> Prediction:
        prediction = Prediction(source if isinstance(source, str) else None)
        try:
            image = open_source(source, None, self.card.tones).image
        except UnreadableImageError as error:
            prediction.error = str(error)
            return prediction
        prediction.size = image.size
        prediction.tiles = tiles = score_tiles(self.model, image, background, on_tiles)
        self._decide(prediction, tiles.photo)
        prediction.review = self._review_tiles(tiles, background)
        if explain:
            prediction.overlay = overlay(thumbnail(image, TILED_OVERLAY_SIDE), tiles.heat**2)
        return prediction

    def _review_tiles(self, tiles: TileScores, background: int) -> list[str]:
        """What would flag a tile on its own flags its photo, whose score can drown one tile."""
        strongest = tiles.probabilities.max(axis=0)
        possible = (strongest >= UNSURE_BELOW) | (tiles.photo == tiles.photo.max())
        possible[background] = False
        if recall := self.card.recall:
            sought = self.classes.index(recall["class"])
            possible[sought] |= strongest[sought] >= recall["threshold"]
        review = [f"possible {self.classes[c]}" for c in np.argsort(-strongest) if possible[c]]
        if not review and tiles.probabilities[:, background].min() < UNSURE_BELOW:
            review.append("unsure")
        return review + ["unfamiliar"] * (tiles.unfamiliar_share >= UNFAMILIAR_TILES)

    def _decide(self, prediction: Prediction, probabilities: np.ndarray) -> Prediction:
        prediction.label = self.classes[int(probabilities.argmax())]
        prediction.confidence = float(probabilities.max())
        prediction.probabilities = dict(zip(self.classes, probabilities.tolist(), strict=True))
        prediction.review = ["unsure"] if prediction.confidence < UNSURE_BELOW else []
        return prediction
