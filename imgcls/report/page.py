"""`report.html`: one file that needs no network, built from the run folder alone."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.errors import ImgclsError
from imgcls.evaluation.predictions import read_predictions
from imgcls.models.card import recall_rules
from imgcls.outputs import check_output, is_our_page, is_sealed, may_write, sealed, writing_output
from imgcls.report import comparisons, figures
from imgcls.report.canvas import styled
from imgcls.report.evidence import SIDE
from imgcls.report.html import render
from imgcls.report.pictures import contact_sheet, data_address
from imgcls.report.text import describe_changes, with_interval
from imgcls.run import Run
from imgcls.targets import targets_for
from imgcls.targets.metrics import confusion_matrix
from imgcls.terminal import duration
from imgcls.trials import Trial, TrialStore

CONFUSIONS = 3


def write_report(run: Run) -> None:
    summary, origin = run.summary, run.origin
    classes, scored = summary["classes"], [entry for entry in summary["candidates"] if entry["val"]]
    if not scored:
        raise ImgclsError(f"{run.name} has no model yet, so there is nothing to report.")
    check_output(run.report, is_our_page)
    stores = [TrialStore(run.path, entry["name"]) for entry in scored]
    # A refit has no held-out score of its own. Format 1's final trials, with no variant, had.
    trials = {
        store.candidate: [t for t in store.read_all() if t.role != "final" or not t.variant]
        for store in stores
    }
    examples = _optional(run, "examples.json") or {}
    _sheet(run, "sample_grid", [(p["image"], p["label"]) for p in examples.get("samples", [])])
    best = read_predictions(run, summary["best"])
    targets, given = targets_for(classes, scored[0].get("thresholds")), best["test"]
    truth = targets.marks(best["test_labels"])
    with styled():
        drawn = {
            "class_distribution": figures.class_distribution(classes, origin["counts"]),
            "model_comparison": figures.comparison(scored, summary["baseline"]["test"]["macro_f1"]),
            "score_speed": figures.score_and_speed(scored, origin["options"].get("min_speed")),
            "precision_recall": figures.precision_recall(truth, given, classes),
            "reliability": figures.reliability(targets, best["test_labels"], given),
        }
        for label in examples.get("labels", []):
            index, thresholds = label["index"], scored[0]["thresholds"]
            curve = figures.one_curve(truth[:, index], given[:, index], thresholds[index])
            label["curve"] = _figure(run, f"precision_recall_{index}", curve)
        page = render(
            "report.html",
            run=run,
            summary=summary,
            origin=origin,
            examples=examples,
            changes=(changes := _optional(run, "changes.json")),
            told=list(describe_changes(changes)) if changes else [],
            charts={name: _figure(run, name, chart) for name, chart in drawn.items()},
            models=[_model(run, entry, trials[entry["name"]], classes) for entry in scored],
            pairings=[
                (text, _figure(run, name, c)) for name, text, c in comparisons.pairings(trials)
            ],
            quoted_path=shlex.quote(run.path),
            with_interval=with_interval,
            recall_rules=recall_rules,
            duration=duration,
        )
    with writing_output(run.report, is_our_page) as partial:
        partial.write_bytes(page)


def _model(
    run: Run, entry: dict[str, Any], trials: Sequence[Trial], classes: list[str]
) -> dict[str, Any]:
    name, predictions = entry["name"], read_predictions(run, entry["name"])
    targets = targets_for(classes, entry.get("thresholds"))
    labels, given = predictions["test_labels"], predictions["test"]
    by_class = targets.by_class(labels, given)
    rows = [{"name": c} | {k: v[n] for k, v in by_class.items()} for n, c in enumerate(classes)]
    if not targets.multi_label:
        entry = entry | _confusions(run, name, labels, targets.decide(given), classes)
    history = next((trial.history for trial in trials if trial.id == entry["trial"]), None)
    heat = _optional(run, f"heat/{name}.json") or []
    _sheet(run, f"gradcam_{name}", [(p["image"], f"{p['label']} > {p['predicted']}") for p in heat])
    return entry | {
        "rows": rows,
        "weighted": [
            by_class[score] @ by_class["images"] / max(1, by_class["images"].sum())
            for score in ("precision", "recall", "f1")
        ],
        "curves": history and _figure(run, f"curves_{name}", figures.curves(history)),
        "search": _figure(run, f"search_{name}", comparisons.searched_values(trials)),
        "heat": heat,
        "all_trials": trials,
        "reference": next((trial for trial in trials if trial.role == "reference"), None),
    }


def _confusions(
    run: Run, name: str, labels: np.ndarray, answers: np.ndarray, classes: list[str]
) -> dict[str, Any]:
    matrix = confusion_matrix(labels, answers, len(classes))
    mistakes, support = matrix - np.diag(matrix.diagonal()), matrix.sum(axis=1)
    worst = np.unravel_index(np.argsort(-mistakes, axis=None)[:CONFUSIONS], matrix.shape)
    return {
        "confused": [
            (classes[t], classes[p], matrix[t, p], support[t])
            for t, p in zip(*worst, strict=True)
            if mistakes[t, p]
        ],
        "confusion": _figure(run, f"confusion_{name}", figures.confusion(matrix, classes)),
    }


def _figure(run: Run, name: str, chart: bytes | None) -> str | None:
    if not chart:
        return None
    _save_figure(run, name, chart)
    return data_address(chart, "png")


def _sheet(run: Run, name: str, pictures: list[tuple[str, str]]) -> None:
    if pictures:
        _save_figure(run, name, contact_sheet(pictures, SIDE))


def _save_figure(run: Run, name: str, png: bytes) -> None:
    if may_write(location := f"{run.path}/figures/{name}.png", is_sealed):
        storage.write_bytes(location, sealed(png))


def _optional(run: Run, name: str) -> Any:
    return storage.read_json(run.state(name)) if storage.is_file(run.state(name)) else None
