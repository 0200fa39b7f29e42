"""Whole searches, on one Ray session."""

import math
import os
import re
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
from helpers import TINY, make_folders, picture, read_csv, save, setting
from PIL import Image

import imgcls
from imgcls import ImgclsError, storage
from imgcls.data.cache import clear_cache
from imgcls.inference.evaluate import evaluate
from imgcls.inference.provenance import pull
from imgcls.models.architecture import FLATTEN, Architecture, dense
from imgcls.options import Options
from imgcls.run import open_run
from imgcls.runtime import pipelines
from imgcls.runtime.prediction import predict_on_cluster
from imgcls.search.driver import run_study
from imgcls.search.leaderboard import Leaderboard
from imgcls.study import Augmentation, Estimator, Network, Range, Study

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_session")]

PIXELS = Architecture(size=16, layers=(FLATTEN,))
SVM = Estimator(
    name="svm",
    family="svm",
    features=PIXELS,
    grid={"kernel": ("linear", "rbf"), "C": (1, 10)},
    components=(None, 4, 2400),
    reference={"kernel": "rbf", "C": 1},
)
NETWORK = Network(
    name="tiny", architecture=TINY, reference=setting(), search={"lr": Range(1e-4, 1e-2)}
)


def search(data, *candidates, **options):
    study = Study(name="test", candidates=candidates, pretrained=False)
    return run_study(study, data, Options(**{"budget": "none"} | options), time.time())


def tune(data, **options):
    return run_study(Study(name="tune"), data, Options(**options), time.time())


def entries(run):
    return {entry["name"]: entry for entry in run.summary["candidates"]}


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


def test_failures_are_recorded_while_the_rest_go_on(tmp_path):
    either = {"lr": (3e-3, 1e30), "optimizer": ("sgd", "no-such-optimiser")}
    diverging = replace(
        NETWORK, reference=setting(lr=1e30, optimizer="sgd"), search={"lr": either["lr"]}
    )
    buggy = replace(
        NETWORK, name="buggy", reference=setting(optimizer=either["optimizer"][1]), search={}
    )
    enormous = replace(
        NETWORK, name="enormous", architecture=replace(PIXELS, layers=(FLATTEN, dense(10**12)))
    )
    run = search(make_folders(tmp_path), buggy, enormous, diverging, trials=4)
    found = entries(run)
    assert [found[name]["status"] for name in ("buggy", "enormous", "tiny")] == [
        "failed",
        "failed",
        "complete",
    ]
    assert "no-such-optimiser" in found["buggy"]["note"] and "memory" in found["enormous"]["note"]
    trials = read_csv(f"{run.path}/trials.csv")
    assert [(t["candidate"], t["restarts"]) for t in trials if t["status"] == "failed"] == [
        ("buggy", "0"),
        ("tiny", "0"),
    ]


def test_a_tight_budget_shortens_trials_and_still_tries_three(tmp_path, capsys):
    endless = replace(NETWORK, reference=setting(epochs=10**6, patience=10**6))
    run = search(make_folders(tmp_path), endless, budget="45s")
    trials = read_csv(f"{run.path}/trials.csv")
    assert len(trials) >= 3 and trials[0]["status"] == "shortened"
    assert {trial["reference"] for trial in trials} == {"False"}
    assert re.search(r"Training tiny: trial \w+, epoch [\d.]+ of", capsys.readouterr().out)


def test_general_study_and_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLS_CACHE", str(cache := tmp_path / "cache"))
    safetensors.torch.save_file(
        timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors"
    )
    data = make_folders(tmp_path / "data", "abc", 20)
    options = {
        "models": f"test_vit={tmp_path}/w.safetensors,knn",
        "image_size": 32,
        "epochs": 1,
        "trials": 1,
    }
    with monkeypatch.context() as short_of_time:
        short_of_time.setattr("imgcls.search.finetune.GOOD_EPOCHS", math.inf)
        short_of_time.setattr("imgcls.search.heads.QUICK_SIZE", 0)
        first = tune(data, budget="none", **options)
    assert list(cache.rglob("*.tokens"))
    assert {name: e["status"] for name, e in entries(first).items()} == dict.fromkeys(
        ("test_vit-probe", "knn", "test_vit-finetune"), "complete"
    )
    held_out = [row for row in read_csv(f"{first.path}/split.csv") if row["split"] == "test"]
    (tmp_path / "test.csv").write_text(
        "path,label\n" + "".join(f"{r['path']},{r['label']}\n" for r in held_out)
    )
    for name, entry in entries(first).items():
        again = evaluate(first.model(name), str(tmp_path / "test.csv"))
        assert again["loss"] == pytest.approx(entry["test"]["loss"], abs=5e-3)

    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*.*")}
    second = tune(data, budget="none", **options)
    depths = [entries(run)["test_vit-finetune"]["params"]["depth"] for run in (first, second)]
    assert depths == [0.25, 1]
    through_tune, in_the_driver = (entries(run)["test_vit-probe"] for run in (first, second))
    assert through_tune["val"] == pytest.approx(in_the_driver["val"], abs=1e-4)
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.*")} == written


def test_after_a_sample_only_the_other_photos_are_embedded(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("imgcls.search.finetune.LEAST_EPOCHS", math.inf)
    weights = tmp_path / "w.safetensors"
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), weights)
    embedded, distribute = [], pipelines.distribute

    def counting(function, orders, name, *gpus, **more):
        embedded.extend(row for order in orders if "embed" in name for row in order.rows)
        return distribute(function, orders, name, *gpus, **more)

    monkeypatch.setattr(pipelines, "distribute", counting)
    data = make_folders(tmp_path / "data", count=100)
    options = {"models": f"test_vit={weights}", "image_size": 32, "budget": "1h"}
    with monkeypatch.context() as short_of_time:
        short_of_time.setattr("imgcls.search.embeddings.NEGLIGIBLE_SECONDS", 0)
        short_of_time.setattr("imgcls.search.embeddings.AFTER_EMBEDDING_SECONDS", 3600)
        assert "trained on" in entries(tune(data, **options))["test_vit-probe"]["note"]
    whole = entries(tune(data, **options))["test_vit-probe"]
    assert whole["status"] == "complete" and whole["test"]["accuracy"] > 0.9
    assert sorted(embedded) == list(range(200))


def after_each_candidate(monkeypatch, action):
    add = Leaderboard.add
    monkeypatch.setattr(Leaderboard, "add", lambda board, entry: (add(board, entry), action(board)))


def test_photos_that_go_or_change_in_mid_run_are_skipped_and_named(tmp_path, monkeypatch, capsys):
    lost = []

    def tidy_up(board):
        if not lost:
            lost.extend(
                board.split.photos[board.split.rows(s)[0]].path for s in ("train", "val", "test")
            )
            (
                Path(lost[0]).unlink(),
                Path(lost[1]).write_bytes(b""),
                save(picture(900), Path(lost[2])),
            )

    after_each_candidate(monkeypatch, tidy_up)
    larger = replace(NETWORK, architecture=replace(TINY, size=20), search={})
    run = search(make_folders(tmp_path, count=20, first=300), SVM, larger)
    assert [entry["status"] for entry in entries(run).values()] == ["complete"] * 2
    said, split = capsys.readouterr().out, read_csv(f"{run.path}/split.csv")
    assert all(f"Skipped {path}: lost during the run" in said for path in lost)
    assert len(split) == 37 and {file["path"] for file in run.origin["audit"]["skipped"]} == set(
        lost
    )
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), f"{run.path}/split.csv")
        assert again["loss"] == pytest.approx(entry["test"]["loss"], abs=1e-4)


def test_a_run_survives_its_cache_being_cleared_and_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLS_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setattr("imgcls.search.finetune.GOOD_EPOCHS", math.inf)
    safetensors.torch.save_file(
        timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors"
    )
    distribute = pipelines.distribute

    def clearing_first(function, orders, name, *gpus, **more):
        if name.startswith("embed") and orders:
            clear_cache(str(cache))
        return distribute(function, orders, name, *gpus, **more)

    def truncate(board):
        for path in filter(Path.is_file, cache.rglob("*")):
            path.write_bytes(path.read_bytes()[:50])

    monkeypatch.setattr(pipelines, "distribute", clearing_first)
    after_each_candidate(monkeypatch, truncate)
    options = {"image_size": 32, "epochs": 1, "trials": 1, "budget": "none"}
    run = tune(
        make_folders(tmp_path / "data"), models=f"test_vit={tmp_path}/w.safetensors", **options
    )
    assert [entry["status"] for entry in entries(run).values()] == ["complete"] * 2


def test_an_error_in_a_worker_shows_its_cause():
    def divide(number):
        return 1 / number

    with pytest.raises(ImgclsError, match="sums: ZeroDivisionError: division by zero"):
        list(pipelines.distribute(divide, [1, 0], "sums"))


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


def test_everything_on_s3(tmp_path, s3_bucket):
    """Workers must start after the credentials are set, so this run has a Ray of its own."""
    from helpers import ROOT, run

    storage.copy_folder(str(make_folders(tmp_path / "data")), f"{s3_bucket}/data")
    run(
        *("--data", f"{s3_bucket}/data", "--results", f"{s3_bucket}/runs", "--name", "r"),
        *("--models", "lenet", "--trials", 1, "--epochs", 2),
        program=[ROOT / "jobs" / "tune_car_models.py"],
        env=os.environ | {"IMGCLS_CACHE": f"{s3_bucket}/cache"},
    )
    assert "lenet" in run("runs", f"{s3_bucket}/runs").stdout
    pull(remote := open_run(f"{s3_bucket}/runs/r"), str(tmp_path / "model"))
    assert len(imgcls.load(tmp_path / "model").predict(f"{s3_bucket}/data")) == 20
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    files = storage.list_files(remote.path)
    assert any(name.startswith("tensorboard/") for name in files)
    assert not any(secret in storage.read_bytes(f"{remote.path}/{name}") for name in files)


def test_refusals_and_resuming(tmp_path):
    data = make_folders(tmp_path / "data")
    with pytest.raises(ImgclsError, match="can never be scheduled"):
        search(data, SVM, name="once", workers=999)
    run = search(data, SVM, name="once")
    trials = read_csv(f"{run.path}/trials.csv")
    assert len(trials) == 12 and [t["reference"] for t in trials].count("True") == 1
    with pytest.raises(ImgclsError, match="already exists"):
        search(data, SVM, name="once")
    with pytest.raises(ImgclsError, match="study has changed"):
        search(data, NETWORK, name="once", resume=True)
    assert read_csv(f"{search(data, SVM, name='once', resume=True).path}/trials.csv") == trials
    save(picture(500), data / "a" / "new.png")
    with pytest.raises(ImgclsError, match="data has changed"):
        search(data, SVM, name="once", resume=True)


def test_prediction_on_the_cluster_keeps_the_order(tmp_path):
    from helpers import saved_model

    classifier = imgcls.load(saved_model(tmp_path / "model"))
    files = sorted(map(str, make_folders(tmp_path / "data", count=70).rglob("*.png")))
    spread = list(predict_on_cluster(classifier, files, address="auto"))
    assert [p.path for p in spread] == files
    assert [p.confidence for p in spread] == pytest.approx(
        [p.confidence for p in classifier.predict(files)], abs=1e-3
    )
