"""Whole searches on photos that come in several shots."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import make_folders, picture, read_csv, save, shot, texture
from searching import NETWORK, PIXELS, entries, search
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from imgcls.candidates.checks import Frozen
from imgcls.data.audit import Photo
from imgcls.data.split import Shares
from imgcls.data.splitting import make_split
from imgcls.evaluation.nested import nested_scores
from imgcls.inference.evaluate import evaluate
from imgcls.models.estimators import fit_linear
from imgcls.models.fitted import Projection
from imgcls.study import Estimator

KNN = Estimator(name="knn", family="knn", features=PIXELS, grid={"k": (1, 3, 9)})
LINEAR = Estimator(name="linear", family="linear", features=PIXELS, grid={"C": (100, 1000)})


def burst(folder, thing, numbers):
    """A thing's label says nothing of it, and so can only be remembered."""
    for number in numbers:
        left = 3 * number
        frame = texture(thing, 200).crop((left, 0, left + 180, 180))
        save(frame, folder / "ab"[thing % 2] / f"{thing}x{number}.jpg")


def text_of(run):
    return " ".join(re.sub(r"<[^>]+>", "", Path(run.report).read_text()).split())


def test_what_can_only_be_remembered_scores_at_chance_and_the_report_shows_why(tmp_path):
    for thing in range(100):
        burst(tmp_path, thing, range(3))
    run = search(tmp_path, KNN, LINEAR)
    for entry in entries(run).values():
        low, high = entry["test"]["accuracy_interval"]
        assert low < 0.5 < high and entry["val"]["accuracy"] < 0.63
    assert len({(r["group"], r["split"]) for r in read_csv(f"{run.path}/split.csv")}) == 100
    folds = entries(run)["linear"]["random_folds"]
    assert (gain := folds["macro_f1"] - folds["grouped_macro_f1"]) > 0.25
    assert f"flattered macro-F1 by {gain:.3f}" in text_of(run) and ": 3 photos" in text_of(run)
    assert not run.summary["nested"]
    assert entries(search(tmp_path, KNN, groups="none"))["knn"]["test"]["accuracy"] > 0.85


def test_given_test_photos_with_twins_are_left_out_of_the_headline(tmp_path, capsys):
    data, options = tmp_path / "data", {"results": str(tmp_path), "name": "r"}
    for thing in range(100):
        burst(data / ("train" if thing < 60 else "test"), thing, [0])
    for thing in range(50):
        burst(data / "test", thing, [1])
    nearest = replace(KNN, grid={"k": (1,)})
    run = search(data, nearest, NETWORK, trials=1, **options)
    rows, knn = read_csv(f"{run.path}/split.csv"), entries(run)["knn"]
    assert all((row["split"] == "test") == ("/test/" in row["path"]) for row in rows)
    assert (run.summary["tested_on"], run.summary["twins"]) == (40, 50)
    assert knn["test_with_twins"]["accuracy"] > knn["test"]["accuracy"] + 0.1
    leaky = entries(run)[run.summary["best"]]["test_with_twins"]["macro_f1"]
    assert f"With them it is {leaky:.3f}" in text_of(run) and "With them" in capsys.readouterr().out
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), str(data))
        assert (again["images"], again["accuracy"]) == (40, entry["test"]["accuracy"])

    data.rename(tmp_path / "moved")
    resumed = search(tmp_path / "moved", nearest, NETWORK, resume=True, **options)
    assert resumed.summary["twins"] == 50 and entries(resumed)["knn"]["test"] == knn["test"]


def test_given_validation_photos_with_twins_are_reported(tmp_path, capsys):
    for thing in range(40):
        burst(tmp_path / "train", thing, [0])
    for thing in range(35, 45):
        burst(tmp_path / "val", thing, [1])
    rows = read_csv(f"{search(tmp_path, KNN).path}/split.csv")
    trained = {row["group"] for row in rows if row["split"] == "train"}
    twins = sum(row["group"] in trained for row in rows if row["split"] == "val")
    assert twins and f"{twins} of the given validation photos share" in capsys.readouterr().out


def test_evaluate_leaves_out_new_shots_of_training_photos_that_lie_beside_them(tmp_path):
    for thing in range(20):
        burst(tmp_path, thing, [0])
    before = evaluate((run := search(tmp_path, KNN)).best, str(tmp_path))
    for row in read_csv(f"{run.path}/split.csv"):
        thing = int(Path(row["path"]).stem.split("x")[0])
        save(shot(texture(thing, 200), 0), Path(row["path"]).with_name(f"{thing}x1.jpg"))
    after = evaluate(run.best, str(tmp_path))
    assert (after["images"], after["groups"]) == (2 * before["images"], before["images"])


def test_with_few_groups_the_headline_is_nested_cross_validation(tmp_path, capsys):
    make_folders(tmp_path, count=8)
    save(picture(9, 0), tmp_path / "b" / "mislabelled.png")
    run = search(tmp_path, KNN, LINEAR)
    nested = run.summary["nested"]
    assert (nested["photos"], nested["accuracy"]) == (17, pytest.approx(16 / 17))
    assert f"expect a macro-F1 of {nested['macro_f1']:.3f}" in text_of(run)
    assert "Go by nested cross-validation on 17 photos" in capsys.readouterr().out


def grouped_points(random, groups, shares, noise):
    """Groups of uneven size, each of one class, whose points lie close together."""
    units = np.arange(groups).repeat(1 + random.lognormal(1, 0.8, groups).astype(int))
    kinds = np.r_[np.arange(len(shares)).repeat(3), random.choice(len(shares), groups, p=shares)]
    centres = 2 * np.eye(6)[kinds[:groups]] + random.normal(0, noise, (groups, 6))
    return centres[units] + random.normal(0, 0.3, (len(units), 6)), kinds[units], units


def frozen_on(estimator, x, labels, units, seed):
    photos = [
        Photo(f"/{n}", str(label), f"{n:032x}", f"{n:032x}", 8, 8, group=f"g{unit}")
        for n, (label, unit) in enumerate(zip(labels, units, strict=True))
    ]
    split = make_split(photos, Shares(), None, seed)
    return split, Frozen(estimator, {}, Projection.fit(x, False), np.arange(len(x)), (x, x[:0]))


def test_nested_cross_validation_is_scikit_learns():
    x, labels, units = grouped_points(np.random.default_rng(0), 60, (0.5, 0.3, 0.2), 1)
    split, frozen = frozen_on(KNN, x, labels, units, 0)
    logits, _, rows, _ = frozen.nested(split, 0).predictions().values()
    folds, expected = split.even_folds(rows, 5), np.zeros(len(x), int)
    for fold in range(5):
        train = folds != fold
        models = [KNeighborsClassifier(k) for k in KNN.grid["k"]]
        inner = PredefinedSplit(folds[train])
        held = (cross_val_predict(m, x[train], labels[train], cv=inner) for m in models)
        found = [f1_score(labels[train], answers, average="macro") for answers in held]
        expected[~train] = models[np.argmax(found)].fit(x[train], labels[train]).predict(x[~train])
    assert (logits.argmax(axis=1) == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "shares"),
    [(20, (0.6, 0.4)), (60, (0.7, 0.24, 0.06)), (100, (0.6, 0.15, 0.1, 0.06, 0.05, 0.04))]
    + [(400, (0.8, 0.15, 0.05))],
)
def test_the_headlines_interval_covers_the_saved_models_score_on_new_groups(groups, shares):
    covered, random = [], np.random.default_rng(0)
    new, truth, _ = grouped_points(random, 20_000, shares, 0.9)
    for seed in range(200):
        x, labels, units = grouped_points(random, groups, shares, 0.9)
        split, frozen = frozen_on(replace(LINEAR, grid={"C": (10,)}), x, labels, units, seed)
        train, test = split.rows("train", "val"), split.rows("test")
        head = fit_linear([10], frozen.projection, x[train], labels[train], split.targets)
        weight, bias = head.values()
        given = split.targets.probabilities(x[test] @ weight.T + bias)
        found = split.targets.scores_with_intervals(labels[test], given, units[test])
        if split.has_thin_test:
            found = nested_scores({"linear": frozen.nested(split, seed).predictions()}, split)
        low, high = found["macro_f1_interval"]
        score = f1_score(truth, (new @ weight.T + bias).argmax(axis=1), average="macro")
        covered.append((low <= score <= high, split.has_thin_test))
    print(f"{groups} groups: covered and nested in", np.mean(covered, axis=0))
    assert np.mean(covered, axis=0)[0] >= 0.93
