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
from imgcls.run import Run, best_entry
from imgcls.tables import write_table
from imgcls.targets import Targets, targets_for

if TYPE_CHECKING:
    from imgcls.models.model import Model

SIDE = 176
HEAT_MAPS, SAMPLES, MISTAKES = 6, 24, 12
GROUPS, OF_A_GROUP = 4, 6
MOST_LABELS, OF_A_KIND = 40, 3
SUSPECT_ABOVE = 0.9
SUSPECTS_FILE = "suspect_labels.csv"


def save_heat_maps(run: Run, split: Split, model: "Model", test: np.ndarray) -> None:
    architecture, rows = model.card.architecture, split.rows("test")
    if not model.card.has_maps:
        return
    images = dict(_open(split, _across_classes(split, rows, HEAT_MAPS), architecture.size))
    if not images:
        return
    pixels = np.stack([architecture.preprocessing.resize(image) for image in images.values()])
    probabilities = test[np.searchsorted(rows, list(images))]
    found, background = model.outputs(pixels, explain=True, exact=True), model.background()
    heats = model.heat(found, background, model.targets.strongest(probabilities))
    pictures = [
        _verdict(split, model.targets, row, given)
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
    targets = targets_for(split.classes, (best_entry(run.summary) or {}).get("thresholds"))
    mistakes = _disagreements(split, targets, tested, 0)
    suspects = _disagreements(split, targets, judged | tested, SUSPECT_ABOVE)
    columns = ("path", "split", "label", "predicted", "confidence")
    write_table(f"{run.path}/{SUSPECTS_FILE}", columns, suspects.values())
    samples = sorted(
        _across_classes(split, split.rows("train"), SAMPLES),
        key=lambda row: split.photos[row].label,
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
    if targets.multi_label:
        examples["labels"] = _worst_of_each(split, targets, arrays["test_rows"], arrays["test"])
    storage.write_json(run.state("examples.json"), examples)


def _worst_of_each(split: Split, targets: Targets, rows: np.ndarray, given: np.ndarray) -> list:
    """For the hardest labels first: the photos where each was missed, and wrongly found."""
    labels, found = split.labels[rows], []
    truth, answers = targets.marks(labels), targets.marks(targets.decide(given))
    hardest = np.argsort(targets.by_class(labels, given)["f1"], kind="stable")
    for index in hardest[truth.sum(axis=0)[hardest] > 0][:MOST_LABELS].tolist():
        worst = np.argsort(-abs(given[:, index] - truth[:, index]), kind="stable")
        worst, pictures = worst[truth[worst, index] != answers[worst, index]], []
        for kind in (worst[truth[worst, index]], worst[answers[worst, index]]):
            facts = {
                int(rows[at]): _verdict(split, targets, rows[at], given[at])
                | {"chance": float(given[at, index]), "is_missed": bool(truth[at, index])}
                for at in kind[:OF_A_KIND]
            }
            pictures += _illustrated(split, facts, OF_A_KIND)
        found.append({"index": index, "photos": pictures})
    return found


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
    by_class = [rows[split.strata[rows] == label][:count] for label in np.unique(split.strata)]
    return [int(of[turn]) for turn in range(count) for of in by_class if turn < len(of)][:count]


def _verdict(split: Split, targets: Targets, row: int, probabilities: np.ndarray) -> dict[str, Any]:
    photo = split.photos[row]
    return {
        "path": photo.path,
        "split": photo.split,
        "label": photo.label,
        "predicted": targets.answer(probabilities),
        "confidence": round(float(targets.confidence(probabilities[None])[0]), 4),
    }


def _disagreements(
    split: Split, targets: Targets, judged: dict[int, np.ndarray], least: float
) -> dict[int, dict]:
    """Most confident first."""
    rows, given = list(judged), np.array(list(judged.values()))
    errors = targets.surest_errors(split.labels[rows], given)
    return {
        rows[at]: _verdict(split, targets, rows[at], given[at]) | {"confidence": round(error, 4)}
        for at in np.argsort(-errors, kind="stable")
        if (error := float(errors[at])) and error >= least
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
