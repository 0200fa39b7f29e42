"""Pictures that the report shows, saved in the run so that it can be built without the photos."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from imgcls import storage
from imgcls.data.decode import read_photo
from imgcls.data.formats import UnreadableImageError
from imgcls.data.split import Split
from imgcls.evaluation.predictions import held_out_predictions
from imgcls.report.pictures import data_address, encode, overlay, thumbnail
from imgcls.run import Run
from imgcls.tables import write_table

if TYPE_CHECKING:
    from imgcls.models.model import Model

SIDE = 176
HEAT_MAPS, SAMPLES, MISTAKES = 6, 24, 12
GROUPS, OF_A_GROUP = 4, 6
SUSPECT_ABOVE = 0.9
SUSPECTS_FILE = "suspect_labels.csv"


def save_heat_maps(run: Run, split: Split, model: "Model", test: np.ndarray) -> None:
    architecture, rows = model.card.architecture, split.rows("test")
    if model.estimator or not architecture.has_feature_map:
        return
    images = dict(_open(split, _across_classes(split, rows, HEAT_MAPS), architecture.size))
    if not images:
        return
    pixels = np.stack([architecture.preprocessing.resize(image) for image in images.values()])
    probabilities = test[np.searchsorted(rows, list(images))]
    found, background = model.outputs(pixels, explain=True, exact=True), model.background()
    heats = model.heat(found, background, probabilities.argmax(axis=1))
    pictures = [
        _verdict(split, row, given)
        | {"image": data_address(encode(overlay(thumbnail(images[row], SIDE), heat)))}
        for row, given, heat in zip(images, probabilities, heats, strict=True)
    ]
    storage.write_json(run.state(f"heat/{model.card.name}.json"), pictures)


def save_examples(run: Run, split: Split) -> None:
    scored = [entry["name"] for entry in run.summary["candidates"] if entry["val"]]
    judged: dict[int, np.ndarray] = {}
    # The winner's opinion where it has one, and otherwise that of the next to hold the photo out.
    for arrays in (held_out_predictions(run, name, split) for name in reversed(scored)):
        judged |= dict(zip(arrays["held_rows"].tolist(), arrays["held"], strict=True))
    tested = dict(zip(arrays["test_rows"].tolist(), arrays["test"], strict=True))
    mistakes = _disagreements(split, tested, 0)
    suspects = _disagreements(split, judged | tested, SUSPECT_ABOVE)
    columns = ("path", "split", "label", "predicted", "confidence")
    write_table(f"{run.path}/{SUSPECTS_FILE}", columns, suspects.values())
    samples = sorted(
        _across_classes(split, split.rows("train"), SAMPLES), key=lambda row: split.labels[row]
    )
    examples = {
        "samples": _illustrated(
            split, {row: {"label": split.photos[row].label} for row in samples}, SAMPLES
        ),
        "mistakes": _illustrated(split, mistakes, MISTAKES),
        "suspects": _illustrated(split, suspects, MISTAKES),
        "suspect_count": len(suspects),
        "groups": list(_largest_groups(split)),
    }
    storage.write_json(run.state("examples.json"), examples)


def _largest_groups(split: Split) -> Iterable[dict[str, Any]]:
    sizes = np.bincount(split.units)
    for unit in np.argsort(-sizes, kind="stable")[:GROUPS]:
        if len(rows := np.flatnonzero(split.units == unit).tolist()) > 1:
            photos = {row: split.photos[row] for row in rows[:OF_A_GROUP]}
            facts = {row: {"label": p.label, "path": p.path} for row, p in photos.items()}
            pictures = _illustrated(split, facts, OF_A_GROUP)
            yield {"name": photos[rows[0]].group, "size": len(rows), "photos": pictures}


def _across_classes(split: Split, rows: np.ndarray, count: int) -> list[int]:
    """One of each class in turn."""
    by_class = [rows[split.labels[rows] == label][:count] for label in range(len(split.classes))]
    return [int(of[turn]) for turn in range(count) for of in by_class if turn < len(of)][:count]


def _verdict(split: Split, row: int, probabilities: np.ndarray) -> dict[str, Any]:
    photo = split.photos[row]
    return {
        "path": photo.path,
        "split": photo.split,
        "label": photo.label,
        "predicted": split.classes[int(probabilities.argmax())],
        "confidence": round(float(probabilities.max()), 4),
    }


def _disagreements(split: Split, judged: dict[int, np.ndarray], least: float) -> dict[int, dict]:
    """Most confident first."""
    rows = [
        row for row, p in judged.items() if p.argmax() != split.labels[row] and p.max() >= least
    ]
    return {
        row: _verdict(split, row, judged[row])
        for row in sorted(rows, key=lambda r: -judged[r].max())
    }


def _illustrated(split: Split, facts: dict[int, dict], count: int) -> list[dict]:
    images = _open(split, list(facts)[:count], SIDE)
    return [
        facts[row] | {"image": data_address(encode(thumbnail(image, SIDE)))}
        for row, image in images
    ]


def _open(split: Split, rows: Iterable[int], side: int) -> Iterable[tuple[int, Image.Image]]:
    for row in rows:
        with contextlib.suppress(UnreadableImageError):  # moved since: not worth losing the run for
            yield row, read_photo(split.photos[row].path, side, split.tones).image
