"""The candidates' results so far. The run folder is brought up to date after each one."""

import json
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.split import Split
from imgcls.evaluation.nested import nested_scores
from imgcls.evaluation.predictions import held_out_predictions, read_predictions, write_predictions
from imgcls.models.files import read_model_files, write_model_files
from imgcls.run import FORMAT, SCORED, Run
from imgcls.search.select import HeldOut, gap, ranking, shared_rows
from imgcls.tables import write_table
from imgcls.targets import Targets, targets_for
from imgcls.trials import Trial, TrialStore

SCORES = ("macro_f1", "accuracy", "loss")
BASELINE = "majority-class baseline"
LEADERBOARD_COLUMNS = (
    *("name", "status", "best", "tied_with_best"),
    *(f"val_{score}" for score in SCORES),
    *("test_macro_f1", "test_macro_f1_low", "test_macro_f1_high"),
    *("test_accuracy", "test_accuracy_low", "test_accuracy_high"),
    *("test_macro_precision", "test_macro_recall", "test_loss"),
    *("size_mb", "images_per_second", "trials", "params", "note", "trained_on", "held_out"),
)
PRECISION_COLUMNS = (
    "val_mean_average_precision",
    *(f"test_mean_average_precision{end}" for end in ("", "_low", "_high")),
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
        self.ended: str | None = None
        self._published_best: str | None = None
        self._order: list[str] = []
        self._min_speed = run.origin["options"].get("min_speed") or 0
        self._held: dict[str, HeldOut] = {}
        self._draws: dict[str, np.ndarray] = {}
        self._trials: dict[str, list[Trial]] = {}
        if storage.is_file(f"{run.path}/summary.json"):
            earlier = run.summary
            self.started -= earlier["seconds"]
            self.entries = {c["name"]: c for c in earlier["candidates"] if c["status"] in SCORED}
        for name in list(self.entries):
            self.split = split.testing_only(self._predictions(name)["test_rows"])
            if any(trial.status == "running" for trial in TrialStore(run.path, name).read_all()):
                del self.entries[name]  # its refit was interrupted
        self._baseline = self._majority_baseline()
        self._rank()

    def test_only(self, rows: np.ndarray) -> None:
        """A resumed run keeps the sample that its models were tested on."""
        if not self.entries:
            self.split = self.split.testing_only(rows)
            self._baseline = self._majority_baseline()

    def ranked(self) -> list[dict[str, Any]]:
        """The scored candidates, in the selector's order."""
        return [self.entries[name] for name in self._order]

    def add(self, entry: dict[str, Any]) -> None:
        self.entries[name := entry["name"]] = entry
        for known in (self._held, self._draws, self._trials):
            known.pop(name, None)
        self._published_best = None if name == self._published_best else self._published_best
        if entry["val"]:
            self._rank()
        self.publish()

    def add_unscored(self, name: str, status: str, note: str) -> None:
        self.add(
            {"name": name, "status": status, "note": note, "params": {}, "val": None, "test": None}
        )

    def leave_out(self, lost: Sequence[int]) -> None:
        """Take rows out of the split, and score the finished candidates again without them."""
        arrays = {name: self._predictions(name) for name in self._order}
        split = self.split = self.split.without(lost)
        for name, found in arrays.items():
            kept = {k: ~np.isin(rows, lost) for k, rows in found.items() if k.endswith("_rows")}
            found = {k: array[kept[f"{k.split('_')[0]}_rows"]] for k, array in found.items()}
            for key in kept:
                found[key] -= np.searchsorted(lost, found[key])
            write_predictions(self.run, name, found)
            rows, units = found["held_rows"], split.units[found["test_rows"]]
            judging, targets = split.judging(rows), self._targets(name)
            self.entries[name] |= {
                "val": targets.scores(split.labels[rows[judging]], found["held"][judging]),
                "test": targets.scores_with_intervals(found["test_labels"], found["test"], units),
            }
        self._held, self._draws, self._baseline = {}, {}, self._majority_baseline()
        self._rank()
        self.publish()

    def publish(self, finished: bool = False) -> None:
        ranked = self.ranked()
        best = ranked[0]["name"] if ranked else None
        for entry in ranked:
            lead = self._test_draws(ranked[0]["name"]) - self._test_draws(entry["name"])
            low, high = np.percentile(lead, [2.5, 97.5])
            entry["tied_with_best"] = entry["name"] != best and bool(low <= 0 <= high)
        if best and best != self._published_best:
            write_model_files(self.run.best, *read_model_files(self.run.model(best)))
            self._published_best = best
        candidates = ranked + [e for e in self.entries.values() if e["status"] not in SCORED]
        baseline = {"name": BASELINE, "status": "baseline", **self._baseline}
        rows = [_flattened(e) | {"best": e["name"] == best} for e in (*candidates, baseline)]
        columns = LEADERBOARD_COLUMNS + PRECISION_COLUMNS * (PRECISION_COLUMNS[0] in rows[-1])
        write_table(f"{self.run.path}/leaderboard.csv", columns, rows)
        self._write_trials()
        summary = {
            "format": FORMAT,
            "classes": self.split.classes,
            "multi_label": self.split.targets.multi_label,
            "best": best,
            "seconds": round(time.time() - self.started, 1),
            "synthetic": self.synthetic,
            "finished": finished,
            "ended": self.ended,
            "tested_on": len(self.split.rows("test")),
            "set_aside": sum(
                p.split != "test" and p.path in self.split.aside for p in self.split.photos
            ),
            "twins": len(self.split.rows("twin")),
            "has_thin_test": self.split.has_thin_test,
            "nested": self._nested,
            "baseline": self._baseline,
            "candidates": candidates,
        }
        storage.write_json(f"{self.run.path}/summary.json", summary)

    def _predictions(self, name: str) -> dict[str, np.ndarray]:
        return held_out_predictions(self.run, name, self.split)

    def _targets(self, name: str) -> Targets:
        return targets_for(self.split.classes, self.entries[name].get("thresholds"))

    def _rank(self) -> None:
        for name, entry in self.entries.items():
            if entry["val"] and name not in self._held:
                found = self._predictions(name)
                rows, speed = found["held_rows"], entry["images_per_second"]
                is_folded = np.isin(rows, self.split.rows("train")).any()
                facts = bool(is_folded), speed, entry.get("traces", False)
                self._held[name] = HeldOut(name, self._targets(name), rows, found["held"], *facts)
        self._order = ranking(list(self._held.values()), self.split, self._min_speed)
        for name in self._order:
            pair = self._held[name], self._held[self._order[0]]
            rows = shared_rows(*pair, self.split)
            against = {"photos": len(rows), "macro_f1": gap(*pair, rows, self.split).lead}
            if (soft := "mean_average_precision") in self.entries[name]["val"]:
                against[soft] = gap(*pair, rows, self.split, soft=True).lead
            self.entries[name]["against_best"] = against
        thin = self._order if self.split.has_thin_test else []
        self._nested = nested_scores({name: self._predictions(name) for name in thin}, self.split)

    def _test_draws(self, name: str) -> np.ndarray:
        if name not in self._draws:
            rows, probabilities = self.split.rows("test"), read_predictions(self.run, name)["test"]
            labels, units = self.split.labels[rows], self.split.units[rows]
            self._draws[name] = self._targets(name).resampled(labels, probabilities, units)
        return self._draws[name]

    def _majority_baseline(self) -> dict[str, Any]:
        split, targets, result = self.split, self.split.targets, {}
        shares = targets.class_counts(split.labels[train := split.rows("train")]) / len(train)
        others = split.rows("train", "val")
        for name, rows in (("val", others[split.judging(others)]), ("test", split.rows("test"))):
            prior = np.tile(shares, (len(rows), 1))
            result[name] = targets.scores(labels := split.labels[rows], prior)
        result["test"] = targets.scores_with_intervals(labels, prior, split.units[rows])
        return result

    def _write_trials(self) -> None:
        for name in self.entries.keys() - self._trials.keys():  # an entry's trials are all over
            self._trials[name] = TrialStore(self.run.path, name).read_all()
        trials = [trial for name in self.entries for trial in self._trials[name]]
        searched = dict.fromkeys(name for trial in trials for name in trial.params)
        rows = [_flattened(vars(t)) | t.params | {"reference": t.is_reference} for t in trials]
        more = PRECISION_COLUMNS[:1] * any(PRECISION_COLUMNS[0] in row for row in rows)
        write_table(f"{self.run.path}/trials.csv", (*TRIAL_COLUMNS, *more, *searched), rows)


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
