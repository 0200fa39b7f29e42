"""Overlays, and one page that ranks them for review."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from imgcls import storage
from imgcls.errors import ImgclsError
from imgcls.inference.classifier import Prediction
from imgcls.outputs import check_output, is_our_page, is_sealed, may_write, sealed, writing_output
from imgcls.report.pictures import encode, outline_colour


@dataclass(frozen=True)
class Item:
    prediction: Prediction
    """Without its pictures and maps."""
    overlay: str | None
    close_ups: list[str]
    """Of its first regions."""
    lengths: dict[str, tuple[int, float]]
    """For each class, how many regions there are, and how long together."""


class Gallery:
    def __init__(
        self, folder: str, model: str, focus: tuple[str, bool] | None, outlined: Sequence[str]
    ) -> None:
        """`focus` is a class to rank by, and whether it is the one sought or the one to ignore."""
        self.folder, self.model, self.focus = storage.absolute(folder), model, focus
        self.page = f"{folder.rstrip('/')}/index.html"
        self.colours = {name: outline_colour(index) for index, name in enumerate(outlined)}
        self._items: list[Item] = []
        if storage.is_file(self.folder):
            raise ImgclsError(f"{folder} is a file, and the overlays need a folder.")
        check_output(self.page, is_our_page)

    def add(self, prediction: Prediction) -> None:
        path, lengths = prediction.path or "", dict[str, tuple[int, float]]()
        for region in prediction.regions:
            count, length = lengths.get(region.label, (0, 0))
            lengths[region.label] = count + 1, length + region.length
        pictures = [region.close_up for region in prediction.regions if region.close_up]
        kept = [
            replace(one, close_up=None, outline=[]) for one in prediction.regions[: len(pictures)]
        ]
        item = Item(
            replace(prediction, overlay=None, tiles=None, maps={}, regions=kept),
            self._saved(prediction.overlay, path) if prediction.overlay else None,
            [self._saved(picture, path, number) for number, picture in enumerate(pictures, 1)],
            lengths,
        )
        self._items.append(item)

    def write(self) -> str:
        from imgcls.report.html import render  # Jinja is not needed for a plain prediction

        items = sorted(self._items, key=lambda item: self._urgency(item.prediction), reverse=True)
        about = {"model": self.model, "focus": self.focus, "colours": self.colours}
        with writing_output(self.page, is_our_page) as partial:
            partial.write_bytes(render("gallery.html", items=items, **about))
        return self.page

    def _saved(self, picture: Image.Image, path: str, region: int = 0) -> str:
        name = self._free_name(path, region)
        storage.write_bytes(f"{self.folder}/{name}", sealed(encode(picture)))
        return name

    def _free_name(self, path: str, region: int) -> str:
        """The hash keeps namesakes apart. By this form of name, no overlay is read as a photo."""
        stem = re.sub(r"[^\w-]", "_", Path(path).stem, flags=re.ASCII)[:60]
        stem += f"-region{region}" * bool(region)
        keys = (storage.content_key(storage.absolute(path), n)[:8] for n in itertools.count())
        names = (f"{stem}-{key}-overlay.jpg" for key in keys)
        return next(name for name in names if may_write(f"{self.folder}/{name}", is_sealed))

    def _urgency(self, prediction: Prediction) -> tuple[bool, bool, float, float]:
        if prediction.confidence is None:
            return False, False, 0, 0
        doubt = -prediction.confidence
        if self.focus:
            name, sought = self.focus
            doubt = prediction.probabilities[name] * (1 if sought else -1)
        strongest = prediction.regions[0].evidence if prediction.regions else 0
        return True, bool(prediction.review), doubt, strongest
