"""From a candidate's finding to a calibrated, saved and only then tested model."""

import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from imgcls.bench import Bench
from imgcls.candidates.contract import FAMILIAR_PHOTOS, Finding, Trained
from imgcls.data.seen import Seen
from imgcls.data.split import TWIN, Split
from imgcls.evaluation.predictions import write_predictions
from imgcls.evaluation.recall import recall_on_test, recall_threshold
from imgcls.models.card import Card, Recall
from imgcls.models.engine import BIAS
from imgcls.models.model import Model
from imgcls.models.saving import save_model
from imgcls.report.evidence import save_heat_maps
from imgcls.search.close_calls import settle

FAMILIAR_BYTES = 2**21
UNFAMILIAR_QUANTILE = 0.99


def finish(bench: Bench, name: str, finding: Finding, trained: Trained) -> dict[str, Any]:
    """Gives its entry in the summary. All that is fitted here sees held-out predictions only."""
    bench.terminal.doing(f"Testing and saving {name}")
    split, judging = bench.split, bench.split.judging(finding.rows)
    labels, test_rows = split.labels[finding.rows[judging]], split.rows("test")
    temperature, shifts = split.targets.calibration(finding.logits[judging], labels)
    trained, logits = _shifted(trained, shifts), finding.logits + shifts
    held = split.targets.probabilities(logits / temperature)
    targets = split.targets.deciding_on(labels, held[judging])
    model = _model(bench, name, trained, temperature, targets.thresholds)
    scored = model.probabilities(settle(bench, model, trained, logits))
    test = scored[is_test := np.isin(split.scored, test_rows)]
    test_labels, test_units = split.labels[test_rows], split.units[test_rows]
    results = {
        "val": targets.scores(labels, held[judging]),
        "test": targets.scores_with_intervals(test_labels, test, test_units),
    }
    recall = _recall(bench, labels, held[judging], test)
    model.card = replace(model.card, scores=results, recall=recall)
    size = save_model(model, bench.run.model(name))
    arrays = {"test": test, "test_rows": test_rows, "test_labels": test_labels}
    arrays |= {"held": held.astype(np.float32), "held_rows": finding.rows}
    checks: dict[str, Any] = {}
    if not is_test.all():
        everything = split.labels[split.scored], scored, split.units[split.scored]
        checks["test_with_twins"] = targets.scores_with_intervals(*everything)
    if found := finding.at_random():
        checks["random_folds"] = _flattery(split, finding, *found)
    if split.has_thin_test and (nested := finding.nested()):
        arrays |= nested.predictions()
    write_predictions(bench.run, name, arrays)
    save_heat_maps(bench.run, split, model, test)
    redone = float(np.mean(model.margins(logits) < (model.card.close_call or 0)))
    seconds = bench.machine.seconds_alone(
        bench.predicting(trained.architecture, trained.is_int8, redone)
    )
    return {
        "name": name,
        "status": "shortened" if finding.shortened else "complete",
        "note": finding.shortened,
        "params": finding.trial.params | finding.params,
        **results,
        **checks,
        "recall": recall,
        "thresholds": targets.thresholds,
        "trained_on": len(trained.rows),
        "held_out": len(labels),
        "trial": finding.trial.id,
        "trials": sum(trial.role != "final" for trial in bench.trials(name).read_all()),
        "traces": trained.architecture.traces,
        "precision": "int8" if trained.is_int8 else "fp32",
        "features": trained.feature_store,
        "size_mb": round(size / 1e6, 1),
        "images_per_second": round(1 / (seconds + trained.seconds_after_net), 1),
    }


def _shifted(trained: Trained, shifts: np.ndarray) -> Trained:
    if not shifts.any():
        return trained
    weights = trained.weights | {BIAS: trained.weights[BIAS] + shifts}
    return replace(trained, weights=weights, test_logits=trained.test_logits + shifts)


def _recall(bench: Bench, labels: np.ndarray, held: np.ndarray, test: np.ndarray) -> Recall:
    split, rules = bench.split, []
    rows, marks = split.rows("test"), split.targets.marks
    for name, target in bench.options.recall_targets().items():
        index = split.classes.index(name)
        threshold = recall_threshold(name, target, held[marks(labels)[:, index], index])
        outcomes = test[:, index] >= threshold, marks(split.labels[rows])[:, index]
        rule = {"class": name, "target": target, "threshold": threshold}
        rules.append(rule | recall_on_test(*outcomes, split.units[rows]))
    return rules[0] if len(rules) == 1 else rules or None


def _flattery(
    split: Split, finding: Finding, rows: np.ndarray, logits: np.ndarray
) -> dict[str, float]:
    """Random folds against grouped ones, on the photos that both held out."""
    rows, here, there = np.intersect1d(rows, finding.rows, return_indices=True)
    random, grouped = (
        split.targets.scores_of_logits(split.labels[rows], found)["macro_f1"] if len(rows) else 0
        for found in (logits[here], finding.logits[there])
    )
    return {"photos": len(rows), "macro_f1": random, "grouped_macro_f1": grouped}


def _model(
    bench: Bench, name: str, trained: Trained, temperature: float, thresholds: list[float] | None
) -> Model:
    split = bench.split
    photos = [split.photos[row] for row in trained.rows]
    card = Card(
        name=name,
        classes=split.classes,
        architecture=trained.architecture,
        estimator=trained.estimator_params,
        photo_size=[
            statistics.median_low(photo.width for photo in photos),
            statistics.median_low(photo.height for photo in photos),
        ],
        class_counts=split.targets.class_counts(split.labels[trained.rows]).tolist(),
        background=bench.options.background,
        temperature=temperature,
        thresholds=thresholds,
        tones=split.tones,
    )
    sample = min(FAMILIAR_PHOTOS, FAMILIAR_BYTES // (4 * trained.train_features.shape[1]))
    familiar = trained.train_features[: max(1, sample)].astype(np.float32)
    twins = [photo for photo in split.photos if split.aside.get(photo.path) == TWIN]
    seen = Seen.of(photos, bench.options.groups, twins)
    model = Model(card, trained.weights, trained.estimator, familiar, seen)
    distances = model.distance_to_familiar(trained.val_features.astype(np.float32))
    model.card = replace(
        card, unfamiliar_distance=float(np.quantile(distances, UNFAMILIAR_QUANTILE))
    )
    return model
