"""Regions as COCO polygons, which CVAT and Label Studio take as a first draft."""

import json
import posixpath
from collections.abc import Sequence
from typing import IO, Any

from imgcls import storage
from imgcls.data.layouts.sheets import coco_checksum, is_drawn_by_a_model
from imgcls.inference.classifier import Prediction
from imgcls.outputs import check_output, writing_output


class CocoFile:
    def __init__(
        self, location: str, model: str, classes: Sequence[str], files: Sequence[str]
    ) -> None:
        """Photos are named from the folder that holds all the `files`."""
        check_output(location, _is_unchanged)
        self.location, self._model, self._classes = location, model, list(classes)
        self._root = posixpath.commonpath([posixpath.dirname(_rooted(file)) for file in files])
        self._images, self._annotations = list[dict[str, Any]](), list[dict[str, Any]]()

    def add(self, prediction: Prediction) -> None:
        if not (prediction.path and prediction.size):
            return
        name = posixpath.relpath(_rooted(prediction.path), self._root)
        number, (width, height) = len(self._images) + 1, prediction.size
        self._images.append({"id": number, "file_name": name, "width": width, "height": height})
        for region in prediction.regions:
            left, top, right, bottom = region.box
            annotation = {
                "id": len(self._annotations) + 1,
                "image_id": number,
                "category_id": self._classes.index(region.label) + 1,
                "segmentation": [[value for point in region.outline for value in point]],
                "bbox": [left, top, right - left, bottom - top],
                "area": round(region.area),
                "iscrowd": 0,
                "score": round(region.score, 6),
            }
            self._annotations.append(annotation)

    def write(self) -> str:
        content = {
            "licenses": [],
            "categories": [{"id": n, "name": name} for n, name in enumerate(self._classes, 1)],
            "images": self._images,
            "annotations": self._annotations,
        }
        info = {"description": f"Drawn by {self._model}", "checksum": coco_checksum(content)}
        with writing_output(self.location, _is_unchanged) as partial:
            partial.write_text(json.dumps({"info": info, **content}))
        return self.location


def _rooted(path: str) -> str:
    return "/" + storage.absolute(path).lstrip("/")


def _is_unchanged(file: IO[bytes]) -> bool:
    try:
        return is_drawn_by_a_model(json.load(file))
    except (ValueError, AttributeError):
        return False
