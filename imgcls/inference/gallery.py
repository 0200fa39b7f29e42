"""Overlays, and one page that ranks them for review."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

from imgcls import storage
from imgcls.errors import ImgclsError
from imgcls.inference.classifier import Prediction
from imgcls.outputs import check_output, is_our_page, is_sealed, may_write, sealed, writing_output
from imgcls.report.pictures import encode


class Gallery:
    def __init__(self, folder: str, model: str, focus: tuple[str, bool] | None) -> None:
        """`focus` is a class to rank by, and whether it is the one sought or the one to ignore."""
        self.folder, self.model, self.focus = storage.absolute(folder), model, focus
        self.page = f"{folder.rstrip('/')}/index.html"
        self._items: list[tuple[Prediction, str | None]] = []
        if storage.is_file(self.folder):
            raise ImgclsError(f"{folder} is a file, and the overlays need a folder.")
        check_output(self.page, is_our_page)

    def add(self, prediction: Prediction) -> None:
        name = None
        if prediction.overlay:
            name = self._free_name(prediction.path or "")
            content = sealed(encode(prediction.overlay))
            storage.write_bytes(f"{self.folder}/{name}", content)
        self._items.append((replace(prediction, overlay=None, tiles=None), name))

    def write(self) -> str:
        from imgcls.report.html import render  # Jinja is not needed for a plain prediction

        items = sorted(self._items, key=lambda item: self._urgency(item[0]), reverse=True)
        with writing_output(self.page, is_our_page) as partial:
            partial.write_bytes(
                render("gallery.html", items=items, model=self.model, focus=self.focus)
            )
        return self.page

    def _free_name(self, path: str) -> str:
        """The hash keeps namesakes apart. By this form of name, no overlay is read as a photo."""
        stem = re.sub(r"[^\w-]", "_", Path(path).stem, flags=re.ASCII)[:60]
        keys = (storage.content_key(storage.absolute(path), n)[:8] for n in itertools.count())
        names = (f"{stem}-{key}-overlay.jpg" for key in keys)
        return next(name for name in names if may_write(f"{self.folder}/{name}", is_sealed))

    def _urgency(self, prediction: Prediction) -> tuple[bool, bool, float]:
        if prediction.confidence is None:
            return False, False, 0
        doubt = -prediction.confidence
        if self.focus:
            name, sought = self.focus
            doubt = prediction.probabilities[name] * (1 if sought else -1)
        return True, bool(prediction.review), doubt
