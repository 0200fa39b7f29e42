"""Overlays, and one page that ranks them for review."""

import re
from dataclasses import replace
from pathlib import Path

from imgcls import storage
from imgcls.inference.classifier import Prediction
from imgcls.report.pictures import encode


class Gallery:
    def __init__(self, folder: Path, model: str, focus: tuple[str, bool] | None) -> None:
        """`focus` is a class to rank by, and whether it is the one sought or the one to ignore."""
        self.folder, self.model, self.focus = folder, model, focus
        self._items: list[tuple[Prediction, str | None]] = []

    def add(self, prediction: Prediction) -> None:
        name = None
        if prediction.overlay:
            path = prediction.path or ""
            stem = re.sub(r"[^\w-]", "_", Path(path).stem, flags=re.ASCII)[:60]
            # The hash keeps namesakes apart, and keeps an overlay from replacing any photo.
            name = f"{stem}-{storage.content_key(storage.absolute(path))[:8]}-overlay.jpg"
            storage.write_bytes(str(self.folder / name), encode(prediction.overlay))
        self._items.append((replace(prediction, overlay=None, tiles=None), name))

    def write(self) -> str:
        from imgcls.report.html import render  # Jinja is not needed for a plain prediction

        items = sorted(self._items, key=lambda item: self._urgency(item[0]), reverse=True)
        page = str(self.folder / "index.html")
        storage.write_bytes(
            page, render("gallery.html", items=items, model=self.model, focus=self.focus)
        )
        return page

    def _urgency(self, prediction: Prediction) -> tuple[bool, bool, float]:
        if prediction.confidence is None:
            return False, False, 0
        doubt = -prediction.confidence
        if self.focus:
            name, sought = self.focus
            doubt = prediction.probabilities[name] * (1 if sought else -1)
        return True, bool(prediction.review), doubt
