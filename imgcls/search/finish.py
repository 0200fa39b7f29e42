"""From a candidate's best trial to a calibrated, scored and saved model."""

import statistics
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgcls.data.seen import Seen
from imgcls.evaluation.calibration import fit_temperature, recall_on_test, recall_threshold
from imgcls.evaluation.intervals import scores_with_intervals
from imgcls.evaluation.metrics import scores
from imgcls.evaluation.predictions import write_predictions
from imgcls.models.architecture import Architecture
from imgcls.models.card import Card
from imgcls.models.model import Model
from imgcls.models.saving import save_model
from imgcls.report.evidence import save_heat_maps
from imgcls.search.context import Context
from imgcls.trials import Trial

FAMILIAR_PHOTOS = 512
FAMILIAR_BYTES = 2**21
UNFAMILIAR_QUANTILE = 0.99


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A model's outputs on the splits. Features may be those of a sample."""

    train_features: np.ndarray
    val_features: np.ndarray
    val_logits: np.ndarray
    test_logits: np.ndarray
    images_per_second: float


def new_card(context: Context, name: str, architecture: Architecture) -> Card:
    split = context.split
    train = split.rows("train")
    photos = [split.photos[row] for row in train]
    return Card(
        name=name,
        classes=split.classes,
        architecture=architecture,
        photo_size=[
            statistics.median_low(photo.width for photo in photos),
            statistics.median_low(photo.height for photo in photos),
        ],
        class_counts=np.bincount(split.labels[train], minlength=context.classes).tolist(),
        tones=split.tones,
    )


def evidence_from_features(
    model: Model, train: np.ndarray, val: np.ndarray, test: np.ndarray, speed: float
) -> Evidence:
    return Evidence(
        train_features=train,
        val_features=val,
        val_logits=model.logits_from_features(val),
        test_logits=model.logits_from_features(test),
        images_per_second=speed,
    )


def finish(
    context: Context,
    model: Model,
    trial: Trial,
    evidence: Evidence,
    shortened: str | None = None,
    extra_params: dict[str, Any] | None = None,
    extra_predictions: dict[str, np.ndarray] | None = None,
) -> None:
    """Everything that is fitted here sees validation data only; the test split is just scored."""
    split, name = context.split, model.card.name
    val_rows, test_rows = split.rows("val"), split.rows("test")
    val_labels, test_labels = split.labels[val_rows], split.labels[test_rows]
    model.card = replace(model.card, temperature=fit_temperature(evidence.val_logits, val_labels))
    val, test = model.probabilities(evidence.val_logits), model.probabilities(evidence.test_logits)
    results = {
        "val": scores(val_labels, val),
        "test": scores_with_intervals(test_labels, test, split.units[test_rows]),
    }
    sample = min(FAMILIAR_PHOTOS, FAMILIAR_BYTES // (4 * evidence.train_features.shape[1]))
    model.familiar = evidence.train_features[: max(1, sample)].astype(np.float32)
    distances = model.distance_to_familiar(evidence.val_features.astype(np.float32))
    recall = None
    if wanted := context.options.recall_target():
        label, target = wanted
        index = split.classes.index(label)
        threshold = recall_threshold(label, target, val[val_labels == index, index])
        recall = {"class": label, "target": target, "threshold": threshold} | recall_on_test(
            test[:, index] >= threshold, test_labels == index, split.units[test_rows]
        )
    model.card = replace(
        model.card,
        scores=results,
        recall=recall,
        unfamiliar_distance=float(np.quantile(distances, UNFAMILIAR_QUANTILE)),
    )
    model.seen = Seen.of([split.photos[row] for row in split.rows("train")], context.options.groups)
    size = save_model(model, context.run.model(name))
    predictions = {"val": val, "test": test, "test_labels": test_labels}
    write_predictions(context.run, name, predictions | (extra_predictions or {}))
    save_heat_maps(context.run, split, model, test)
    store = context.trials(name)
    note = shortened or (
        "the budget shortened its schedule" if trial.status == "shortened" else None
    )
    context.board.add(
        {
            "name": name,
            "status": "shortened" if note else "complete",
            "note": note,
            "params": trial.params | (extra_params or {}),
            **results,
            "recall": recall,
            "trial": trial.id,
            "trials": len(store.read_all()),
            "size_mb": round(size / 1e6, 1),
            "images_per_second": round(evidence.images_per_second, 1),
        }
    )
    store.clear_scratch()
    context.terminal.say(f"{name}: validation macro-F1 {results['val']['macro_f1']:.3f}")
