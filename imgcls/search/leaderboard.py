"""The candidates' results so far. The run folder is brought up to date after each one."""

import json
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.split import Split
from imgcls.evaluation.intervals import resampled, scores_with_intervals
from imgcls.evaluation.metrics import rank, scores
from imgcls.evaluation.predictions import read_predictions, write_predictions
from imgcls.models.files import read_model_files, write_model_files
from imgcls.run import FORMAT, SCORED, Run
from imgcls.tables import write_table
from imgcls.trials import Trial, TrialStore

SCORES = ("macro_f1", "accuracy", "loss")
BASELINE = "majority-class baseline"
LEADERBOARD_COLUMNS = (
    *("name", "status", "best", "tied_with_best"),
    *(f"val_{score}" for score in SCORES),
    *("test_macro_f1", "test_macro_f1_low", "test_macro_f1_high"),
    *("test_accuracy", "test_accuracy_low", "test_accuracy_high"),
    *("test_macro_precision", "test_macro_recall", "test_loss"),
    *("size_mb", "images_per_second", "trials", "params", "note"),
)
TRIAL_COLUMNS = (
    *("candidate", "id", "status", "reference"),
    *(f"val_{score}" for score in SCORES),
    *("cv_macro_f1", "epochs_run", "seconds", "workers", "nodes", "restarts", "error"),
)


class Leaderboard:
    def __init__(self, run: Run, split: Split, synthetic: bool, started: float) -> None:
        self.run, self.split, self.synthetic, self.started = run, split, synthetic, started
        self.entries: dict[str, dict[str, Any]] = {}
        self._published_best: str | None = None
        self._draws: dict[str, np.ndarray] = {}
        self._trials: dict[str, list[Trial]] = {}
        self._baseline = self._majority_baseline()
        if storage.is_file(f"{run.path}/summary.json"):
            earlier = run.summary
            self.started -= earlier["seconds"]
            self.entries = {c["name"]: c for c in earlier["candidates"] if c["status"] in SCORED}

    def ranked(self) -> list[dict[str, Any]]:
        """The scored candidates, best on validation first."""
        scored = [entry for entry in self.entries.values() if entry["status"] in SCORED]
        return sorted(scored, key=lambda entry: rank(entry["val"]), reverse=True)

    def add(self, entry: dict[str, Any]) -> None:
        self.entries[entry["name"]] = entry
        self.publish()

    def add_unscored(self, name: str, status: str, note: str) -> None:
        self.add(
            {"name": name, "status": status, "note": note, "params": {}, "val": None, "test": None}
        )

    def leave_out(self, lost: Sequence[int]) -> None:
        """Take rows out of the split, and score the finished candidates again without them."""
        before, self.split = self.split, self.split.without(lost)
        val, test = self.split.rows("val"), self.split.rows("test")
        for entry in self.ranked():
            arrays = read_predictions(self.run, entry["name"])
            rows = {"val": before.rows("val"), "test": before.rows("test")}
            rows |= {"test_labels": rows["test"]}
            if "train_rows" in arrays:
                rows |= dict.fromkeys(("train", "train_rows"), arrays["train_rows"])
                arrays["train_rows"] = rows["train"] - np.searchsorted(lost, rows["train"])
            arrays = {name: array[~np.isin(rows[name], lost)] for name, array in arrays.items()}
            write_predictions(self.run, entry["name"], arrays)
            entry["val"] = scores(self.split.labels[val], arrays["val"])
            entry["test"] = scores_with_intervals(
                arrays["test_labels"], arrays["test"], self.split.units[test]
            )
        self._draws, self._baseline = {}, self._majority_baseline()
        self.publish()

    def publish(self, finished: bool = False) -> None:
        ranked = self.ranked()
        best = ranked[0]["name"] if ranked else None
        for entry in ranked:
            gap = self._test_draws(ranked[0]["name"]) - self._test_draws(entry["name"])
            low, high = np.percentile(gap, [2.5, 97.5])
            entry["tied_with_best"] = entry["name"] != best and bool(low <= 0 <= high)
        if best and best != self._published_best:
            write_model_files(self.run.best, *read_model_files(self.run.model(best)))
            self._published_best = best
        candidates = ranked + [e for e in self.entries.values() if e["status"] not in SCORED]
        baseline = {"name": BASELINE, "status": "baseline", **self._baseline}
        rows = [_flattened(e) | {"best": e["name"] == best} for e in (*candidates, baseline)]
        write_table(f"{self.run.path}/leaderboard.csv", LEADERBOARD_COLUMNS, rows)
        self._write_trials()
        summary = {
            "format": FORMAT,
            "classes": self.split.classes,
            "best": best,
            "seconds": round(time.time() - self.started, 1),
            "synthetic": self.synthetic,
            "finished": finished,
            "baseline": self._baseline,
            "candidates": candidates,
        }
        storage.write_json(f"{self.run.path}/summary.json", summary)

    def _test_draws(self, name: str) -> np.ndarray:
        if name not in self._draws:
            rows, probabilities = self.split.rows("test"), read_predictions(self.run, name)["test"]
            draws = resampled(self.split.labels[rows], probabilities, self.split.units[rows])
            self._draws[name] = draws["macro_f1"]
        return self._draws[name]

    def _majority_baseline(self) -> dict[str, Any]:
        split, result = self.split, {}
        counts = np.bincount(split.labels[split.rows("train")], minlength=len(split.classes))
        for name in ("val", "test"):
            rows = split.rows(name)
            prior = np.tile(counts / counts.sum(), (len(rows), 1))
            result[name] = scores_with_intervals(split.labels[rows], prior, split.units[rows])
        return result

    def _write_trials(self) -> None:
        for name in self.entries.keys() - self._trials.keys():  # an entry's trials are all over
            self._trials[name] = TrialStore(self.run.path, name).read_all()
        trials = [trial for name in self.entries for trial in self._trials[name]]
        searched = dict.fromkeys(name for trial in trials for name in trial.params)
        rows = [_flattened(vars(t)) | t.params | {"reference": t.is_reference} for t in trials]
        write_table(f"{self.run.path}/trials.csv", (*TRIAL_COLUMNS, *searched), rows)


def _flattened(entry: dict[str, Any]) -> dict[str, Any]:
    row = entry | {"params": json.dumps(entry["params"]) if entry.get("params") else None}
    for split in ("val", "test"):
        for name, value in (entry.get(split) or {}).items():
            if name.endswith("_interval"):
                stem = f"{split}_{name.removesuffix('_interval')}"
                row[f"{stem}_low"], row[f"{stem}_high"] = value
            else:
                row[f"{split}_{name}"] = value
    return {name: round(v, 6) if isinstance(v, float) else v for name, v in row.items()}
