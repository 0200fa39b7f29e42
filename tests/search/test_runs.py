"""Whole searches: every candidate's contract."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, make_folders, picture, read_csv, save, setting
from PIL import Image
from searching import (
    NETWORK,
    PIXELS,
    SVM,
    assert_scores_are_those_of_the_saved_models,
    entries,
    every_kind,
    hard_photos,
    search,
    tiny_backbone,
)

import imgcls
from imgcls.inference.evaluate import evaluate
from imgcls.planning import costs
from imgcls.study import Augmentation, Estimator


def test_shuffled_labels_score_at_chance(tmp_path):
    """Each picture has a near copy, which would be learnt if it reached the test split."""
    for number, label in enumerate(np.random.default_rng(0).choice(["a", "b"], 300)):
        image = picture(number, number % 2, (96, 96))
        save(image, tmp_path / label / f"p{number}.png")
        save(image.resize((80, 80)), tmp_path / label / f"copy{number}.jpg", quality=90)
    knn = Estimator(name="knn", family="knn", features=PIXELS, grid={"k": (1, 3)})
    augmented = replace(knn, name="knn-augmented", augmentation=Augmentation(noise=0.01))
    run = search(tmp_path, knn, augmented, SVM)
    for entry in entries(run).values():
        low, high = entry["test"]["accuracy_interval"]
        assert low - 0.03 < 0.5 < high + 0.03
    assert (Path(run.path) / "figures" / "plain_augmented.png").exists()


def test_every_kind_of_candidate_meets_the_contract(tmp_path):
    """And none can tell when the test labels change."""
    first = search(hard_photos(tmp_path / "data"), *every_kind(tmp_path), trials=2)
    assert_scores_are_those_of_the_saved_models(first)
    rows = read_csv(f"{first.path}/split.csv")
    others, val = (sum(row["split"] in s for row in rows) for s in (("train", "val"), ("val",)))
    for name, entry in entries(first).items():
        is_cheap = name in ("svm", "linear")
        assert entry["held_out"] == (others if is_cheap else val)
        is_refitted = is_cheap or name == first.summary["best"]
        assert (entry["trained_on"] == others) >= is_refitted

    def with_test_labels(change):
        lines = (
            f"{r['path']},{change(r['label']) if r['split'] == 'test' else r['label']},{r['split']}"
            for r in rows
        )
        (tmp_path / "given.csv").write_text("\n".join(["path,label,split", *lines]))
        run = search(tmp_path / "given.csv", *every_kind(tmp_path), trials=2)
        files = (Path(run.model(name), "weights.safetensors") for name in entries(run))
        return [
            (e["name"], e["val"], f.read_bytes())
            for e, f in zip(entries(run).values(), files, strict=True)
        ]

    assert with_test_labels(str) == with_test_labels({"a": "b", "b": "c", "c": "a"}.get)


def test_a_winning_network_is_refitted_on_the_validation_photos_too(tmp_path):
    run = search(data := hard_photos(tmp_path), NETWORK, trials=2)
    tested = sum(row["split"] == "test" for row in read_csv(f"{run.path}/split.csv"))
    assert (entries(run)["tiny"]["trials"], entries(run)["tiny"]["trained_on"]) == (2, 120 - tested)
    assert evaluate(run.best, str(data))["images"] == tested
    assert_scores_are_those_of_the_saved_models(run)
    assert f"It trained on all {120 - tested} photos" in Path(run.report).read_text()


def test_a_users_validation_folder_judges_and_is_never_trained_on(tmp_path):
    hard_photos(tmp_path / "train")
    make_folders(tmp_path / "val", "abc", count=9, first=500)
    run = search(tmp_path, SVM, NETWORK, trials=1, epochs=1)
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), str(tmp_path / "val"))
        assert (again["images"], again["trained_on"], entry["held_out"]) == (27, 0, 27)
    assert again["loss"] > 0 and entries(run)["tiny"]["val"]["loss"] == pytest.approx(
        evaluate(run.model("tiny"), str(tmp_path / "val"))["loss"], abs=1e-4
    )


def test_a_network_that_could_not_learn_in_time_says_what_it_needs(tmp_path, capsys):
    slow = replace(NETWORK, architecture=replace(TINY, size=512), reference=setting(epochs=10**4))
    run = search(make_folders(tmp_path), SVM, slow, budget="40s")
    assert entries(run)["tiny"]["status"] == "not run"
    assert re.fullmatch(r"needs about \d+ minutes?", entries(run)["tiny"]["note"])
    assert "Ended early: tiny: needs about" in capsys.readouterr().out
    assert "Why the search ended: tiny: needs" in Path(run.report).read_text()


def test_a_tight_budget_gives_one_shortened_trial(tmp_path, monkeypatch):
    for fixed in (
        "TRAIN_START",
        "WORKER_START",
        "REPORT",
        "REPORT_EACH",
        "RAY_STOP",
        "SAVE",
        "PASS_START",
    ):
        monkeypatch.setattr(costs, fixed, 0)
    endless = replace(NETWORK, reference=setting(epochs=10**6, patience=10**6))
    trials = read_csv(f"{search(make_folders(tmp_path), endless, budget='3s').path}/trials.csv")
    assert [(t["status"], t["reference"]) for t in trials] == [("shortened", "False")]


@pytest.mark.parametrize("route", ["int8", "fp32", "torch"])
def test_the_general_study(tmp_path, monkeypatch, cache, route):
    """A GPU takes the route through torch."""
    for module in ("bench", "models.int8"):
        monkeypatch.setattr(f"imgcls.{module}.int8_pays", lambda: route == "int8")
    monkeypatch.setattr("imgcls.models.engine.has_gpu", lambda: route == "torch")
    options = tiny_backbone(tmp_path)
    run = search(hard_photos(tmp_path / "data"), **options | {"models": options["models"] + ",knn"})
    names = ("knn", *(f"test_vit-{kind}" for kind in ("probe", "patch", "blend", "finetune")))
    assert {name: e["status"] for name, e in entries(run).items()} == dict.fromkeys(
        names, "complete"
    )
    assert {e["precision"] for e in entries(run).values()} == {route.replace("torch", "fp32")}
    assert all(e["test"]["accuracy"] > 0.6 for e in entries(run).values())
    assert_scores_are_those_of_the_saved_models(run)


@pytest.mark.parametrize("start", ["test_vit-probe", "test_vit-patch"])
def test_fine_tuning_starts_from_a_head_that_has_not_seen_its_judges(tmp_path, start):
    """The saved heads know even random labels by heart."""
    for number, label in enumerate(np.random.default_rng(0).choice(["a", "b"], 100)):
        save(picture(number, number % 7), tmp_path / "data" / label / f"p{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imgcls.candidates.probe.PENALTIES", (1e4,))
        patch.setattr("imgcls.candidates.finetune.PENALTIES", (1e4,))
        patch.setattr("imgcls.models.estimators.LINEAR_STEPS", 500)
        patch.setattr(
            "imgcls.candidates.finetune.Finetune._start",
            lambda _, bench: start in bench.results and start,
        )
        patch.setattr("imgcls.planning.planner.WITHIN_REACH", 1)
        run = search(tmp_path / "data", **tiny_backbone(tmp_path), lr=1e-9)
    val = [row for row in read_csv(f"{run.path}/split.csv") if row["split"] == "val"]
    by_probe = imgcls.load(run.model("test_vit-probe")).predict([row["path"] for row in val])
    assert [p.label for p in by_probe] == [row["label"] for row in val]
    assert entries(run)["test_vit-finetune"]["val"]["accuracy"] < 0.85
    first, tuned = (imgcls.load(run.model(name)).model for name in (start, "test_vit-finetune"))
    for name in filter(lambda name: name.startswith("patches."), first.weights):
        np.testing.assert_allclose(tuned.weights[name], first.weights[name][:1], atol=1e-6)


def test_temperatures_are_learnt_and_predicted_on_one_scale(tmp_path):
    def thermal(seed, kelvin):
        return np.asarray(picture(seed).convert("L"), np.float32) / 100 + kelvin

    for seed in range(30):
        label, kelvin = ("cool", 290) if seed % 2 else ("warm", 296)
        save(Image.fromarray(thermal(seed, kelvin)), tmp_path / label / f"t{seed}.tif")
    run = search(tmp_path, SVM)
    assert entries(run)["svm"]["test"]["accuracy"] == 1
    new = save(Image.fromarray(thermal(99, 296)), tmp_path / "new.tif")
    found = imgcls.load(run).predict([new, thermal(99, 296), thermal(99, 290)])
    assert [p.label for p in found] == ["warm", "warm", "cool"]
