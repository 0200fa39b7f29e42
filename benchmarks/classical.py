"""The car-or-bike classical sweep beside GridSearchCV over the same grid.

python benchmarks/classical.py DATA [--only imgcls|gridsearch]
"""

import argparse
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import HERE, split_of, store, timed
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from imgcls.data.augment import augment

JOB = HERE.parent / "jobs" / "tune_car_bike.py"
MODELS = {
    "knn": KNeighborsClassifier(),
    "forest": RandomForestClassifier(class_weight="balanced", random_state=0),
    "svm": SVC(gamma=1, class_weight="balanced"),
}
SKLEARN_NAMES = {"k": "n_neighbors", "trees": "n_estimators"}


def grid_search(data: Path) -> dict:
    """One validation split, no refit, PCA cached by the pipeline, no SVM probabilities."""
    job, best = runpy.run_path(str(JOB)), {}
    with tempfile.TemporaryDirectory() as scratch:
        split = split_of(data, scratch, 0, job["STUDY"].shares)
        read = job["PIXELS"].preprocessing.read
        train, val = (
            np.stack([read(split.photos[row].path) for row in split.rows(name)])
            for name in ("train", "val")
        )
        for suffix, augmentation in job["VARIANTS"].items():
            parts = (
                [train, augment(torch.tensor(train), augmentation, 0).numpy()]
                if suffix
                else [train]
            )
            rows = len(train) * len(parts)
            x = np.concatenate([*parts, val]).reshape(rows + len(val), -1).astype(np.float32)
            x = (x - x[:rows].mean(0)) / np.sqrt(x[:rows].var(0).sum())
            y = split.labels[np.r_[np.tile(split.rows("train"), len(parts)), split.rows("val")]]
            reducers = [PCA(min(n, rows)) if n else "passthrough" for n in job["COMPONENTS"]]
            grids = [
                {"pca": reducers, "model": [MODELS[family]]}
                | {f"model__{SKLEARN_NAMES.get(name, name)}": list(v) for name, v in grid.items()}
                for family, (grid, _) in job["CLASSICAL"].items()
            ]
            results = (
                GridSearchCV(
                    Pipeline([("pca", PCA()), ("model", SVC())], memory=scratch),
                    grids,
                    scoring="f1_macro",
                    cv=PredefinedSplit([-1] * rows + [0] * len(val)),
                    refit=False,
                    n_jobs=2,
                )
                .fit(x, y)
                .cv_results_
            )
            for family, model in MODELS.items():
                mine = [type(m) is type(model) for m in results["param_model"]]
                best[family + suffix] = round(float(results["mean_test_score"][mine].max()), 4)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=("imgcls", "gridsearch"))
    parser.add_argument("--scores", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.scores:
        pd.Series(grid_search(arguments.data)).to_json(arguments.scores)
        return
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "imgcls":
            timing = timed(
                [sys.executable, __file__, arguments.data, "--scores", f"{scratch}/s.json"]
            )
            scores = pd.read_json(f"{scratch}/s.json", typ="series").round(4).to_dict()
            store("classical", "gridsearch", {"seconds": timing.seconds, "val_macro_f1": scores})
        if arguments.only != "gridsearch":
            options = ["--models", "knn,forest,svm", "--budget", "none", "--name", "run"]
            command = [
                sys.executable,
                JOB,
                "--data",
                arguments.data,
                "--results",
                scratch,
                *options,
            ]
            timing = timed(command, IMGCLS_CACHE=f"{scratch}/cache")
            trials = pd.read_csv(f"{scratch}/run/trials.csv")
            scores = trials.groupby("candidate").val_macro_f1.max().round(4).to_dict()
            store("classical", "imgcls", {"seconds": timing.seconds, "val_macro_f1": scores})


if __name__ == "__main__":
    main()
