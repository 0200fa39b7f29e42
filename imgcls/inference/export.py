"""One ONNX file that holds normalisation, calibration and the class names."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from PIL import Image

from imgcls import storage
from imgcls.data.formats import UnreadableImageError
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads
from imgcls.inference.export_graph import whole_graph
from imgcls.models.card import Card
from imgcls.models.graph import PRODUCER, onnx_runtime
from imgcls.models.model import Model
from imgcls.outputs import check_output, writing_output
from imgcls.targets.contract import same
from imgcls.targets.maps import shown_classes

TOLERANCE, INT8_TOLERANCE = 1e-3, 0.25  # on drawn pictures; the second only catches a broken file
MOST_PHOTOS, BATCH = 256, 32


@dataclass(frozen=True)
class Exported:
    size: int
    difference: float
    """The largest from the model in fp32, in a probability for a drawn picture."""
    photos: int
    agreeing: int
    """How many of the `photos` get the label that `predict` gives."""


def export_onnx(
    model: Model, path: str, int8: bool = False, photos: Sequence[str] = ()
) -> Exported:
    card = model.card
    if card.estimator:
        raise ImgclsError(
            f"{card.name} is a scikit-learn estimator, which cannot be exported to ONNX: "
            "export a torch model from the run's models/ folder."
        )
    check_output(path, _is_an_export)
    graph, preprocessing = whole_graph(model, int8), card.architecture.preprocessing
    about = {
        "classes": card.classes,
        "maps": [card.classes[n] for n in shown_classes(len(card.classes), model.background())],
        "preprocessing": vars(preprocessing) | {"resample": "bicubic"} | asdict(card.tones),
        "recall": card.recall,
        "thresholds": card.thresholds,
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in about.items()})
    content = graph.SerializeToString()
    options = onnx_runtime().SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # `predict` runs too
    session = onnx_runtime().InferenceSession(content, options)
    difference = float(np.max([_difference(model, session, count) for count in (1, 5)]))
    if not difference <= (INT8_TOLERANCE if int8 else TOLERANCE):
        raise ImgclsError(
            f"The export differs from the model by {difference:.2g}, so it was not kept."
        )
    agrees, decide = list[bool](), model.targets.decide
    for pixels in _batches(card, photos):
        expected = decide(model.probabilities(model.outputs(pixels).logits))
        agrees += same(expected, decide(session.run(None, {"pixels": pixels})[0])).tolist()
    with writing_output(path, _is_an_export) as partial:
        partial.write_bytes(content)
    return Exported(len(content), difference, len(agrees), sum(agrees))


def _difference(model: Model, session: Any, count: int) -> float:
    """On smooth blobs, since pure noise can drive every probability to 0 or 1 and hide a fault."""
    coarse = np.random.default_rng(count).integers(64, 192, (count, 6, 6, 3), np.uint8)
    resize = model.card.architecture.preprocessing.resize
    pixels = np.stack([resize(Image.fromarray(picture)) for picture in coarse])
    expected = model.probabilities(model.outputs(pixels, exact=True).logits)
    return abs(session.run(None, {"pixels": pixels})[0] - expected).max()


def _batches(card: Card, photos: Sequence[str]) -> Iterator[np.ndarray]:
    """Of a sample, evenly spaced since photos come sorted by class."""

    def read(path: str) -> np.ndarray | None:
        with contextlib.suppress(UnreadableImageError):
            return card.architecture.preprocessing.read(storage.absolute(path), card.tones)
        return None

    places = np.linspace(0, len(photos) - 1, min(len(photos), MOST_PHOTOS)).round().astype(int)
    found = (one for one in map_in_threads(read, (photos[n] for n in places)) if one is not None)
    while batch := list(itertools.islice(found, BATCH)):
        yield np.stack(batch)


def _is_an_export(file: IO[bytes]) -> bool:
    try:
        found = onnx.load_from_string(file.read())
    except DecodeError:
        return False
    keys = {entry.key for entry in found.metadata_props}
    is_from_us = found.producer_name in (PRODUCER, "pytorch")  # the second in the first release
    return is_from_us and keys >= {"classes", "preprocessing", "recall"}
