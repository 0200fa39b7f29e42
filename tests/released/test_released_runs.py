"""Runs that released code saved open whole.

`format-1.tar.xz` holds what commit 569b6f6 made of 36 generated photos, some of 12 bits or floats:
a run of a tiny CNN, KNN, SVM and forest without its figures and logs, and each one's predictions.
"""

import json
import os
import shutil
import subprocess
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, in_process, make_folders, read_csv, run
from searching import SVM, InProcess, entries, search

import imgcls
from imgcls import storage
from imgcls.options import Options
from imgcls.review.desk import Desk
from imgcls.run import Run
from imgcls.search.driver import run_study
from imgcls.study import Study

RELEASES = {"run 1, model 1": "569b6f6"}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    split = tmp_path / "run" / "split.csv"
    split.write_text(split.read_text().replace("/data/", f"{tmp_path}/"))
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("run/summary.json").read_text())


@pytest.mark.parametrize("name", ["cnn", "knn", "svm", "forest"])
def test_a_stored_model_gives_its_labels_and_scores(stored, name):
    in_process("pull", "run", "model", "--model", name)
    then = read_csv(f"predicted/{name}.csv")
    for model in (f"run/models/{name}", "model"):
        in_process("predict", model, "photos", "--out", f"predicted/{name}.csv")
        for now, before in zip(read_csv(f"predicted/{name}.csv"), then, strict=True):
            assert float(now["confidence"]) == pytest.approx(float(before["confidence"]), abs=1e-4)
            assert [now[c] for c in ("path", "label")] == [before[c] for c in ("path", "label")]
    reported = next(c["test"] for c in stored["candidates"] if c["name"] == name)
    again = json.loads(in_process("evaluate", "model", "run/split.csv", "--json"))
    assert all(again[s] == pytest.approx(reported[s], abs=1e-4) for s in ("macro_f1", "loss"))


def test_a_stored_run_is_listed_reported_and_exported(stored):
    assert stored["best"] in in_process("runs", ".")
    in_process("report", "run")
    page = Path("run/report.html").read_text()
    assert all(f"{c['test']['macro_f1']:.3f}" in page for c in stored["candidates"])
    in_process("export", "run/models/cnn", "--onnx", "m.onnx")
    card, then = imgcls.load("run/models/cnn").card, read_csv("predicted/cnn.csv")
    pixels = np.stack([card.architecture.preprocessing.read(r["path"], card.tones) for r in then])
    found = onnxruntime.InferenceSession("m.onnx").run(None, {"pixels": pixels})[0]
    assert [card.classes[i] for i in found.argmax(1)] == [r["label"].lstrip("'") for r in then]


def test_a_stored_run_is_reviewed_followed_and_compared(stored):
    desk = Desk(old := Run(storage.absolute("run")))
    desk.prepare()
    photo = next(photo for photo in desk.photos.values() if photo.split == "train")
    assert not desk.activity and len(desk.neighbours(photo.digest)) == 4
    desk.decide([{"id": photo.digest, "labels": None}])
    new = search("photos", SVM, after=old, budget=None)
    then, now = (
        {r["path"]: r["split"] for r in read_csv(f"{r.path}/split.csv")} for r in (old, new)
    )
    assert now == {path: split for path, split in then.items() if path != photo.path}
    result = json.loads(in_process("compare", "run", new.path, "--json"))
    assert result["old"] == pytest.approx(stored["candidates"][0]["test"]["macro_f1"])


def test_a_report_replaces_only_its_own_files(stored):
    for _ in range(2):
        in_process("report", "run")
    Path("run/figures/reliability.png").write_text("mine")
    in_process("report", "run")
    Path("run/report.html").write_text("mine")
    with pytest.raises(imgcls.ImgclsError, match="left alone"):
        in_process("report", "run")
    assert Path("run/report.html").read_text() == Path("run/figures/reliability.png").read_text()


def test_a_stored_run_knows_its_training_photos_while_they_are_there(stored):
    training = sum(row["split"] == "train" for row in read_csv("run/split.csv"))
    in_process("pull", "run", "model")
    shutil.copytree("photos", "copied")
    assert json.loads(in_process("evaluate", "run", "copied", "--json"))["trained_on"] == training
    shutil.rmtree("photos")
    assert json.loads(in_process("evaluate", "model", "copied", "--json"))["trained_on"] == training
    assert "no record of the photos" in in_process("evaluate", "run", "copied")


def test_an_unfinished_stored_run_keeps_its_finished_models(stored, capsys):
    """As if it had stopped while the forest was being searched."""
    study = Study(
        name="test",
        candidates=[replace(SVM, name="svm"), replace(SVM, name="forest")],
        pretrained=False,
    )
    origin = json.loads(Path("run/run.json").read_text())
    origin["study_key"] = storage.content_key(study.candidates, study.shares, study.pretrained)
    Path("run/run.json").write_text(json.dumps(origin))
    kept = [c for c in stored["candidates"] if c["name"] != "forest"]
    Path("run/summary.json").write_text(
        json.dumps(stored | {"candidates": kept, "finished": False})
    )
    options = Options(**origin["options"], results=".", name="run", resume=True, budget="none")
    resumed = run_study(study, "photos", options, time.time(), executor=InProcess())
    found = entries(resumed)
    assert (
        all(found[c["name"]]["test"] == c["test"] for c in kept) and found["forest"]["trained_on"]
    )
    assert "finished models are kept" in capsys.readouterr().out and resumed.summary["finished"]

    Path("run/run.json").write_text(json.dumps(origin | {"data_key": "another split"}))
    with pytest.raises(
        imgcls.ImgclsError, match="has changed since it started. Its finished models"
    ):
        run_study(study, "photos", options, time.time(), executor=InProcess())


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_run_made_afresh_by_a_release_opens_and_resumes(tmp_path, commit):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (old := tmp_path / "old").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=old, check=True)
    (old / "pi_heif.py").write_text("from pillow_heif import *")  # no longer installed
    data, folder = make_folders(tmp_path / "data", count=20), tmp_path / "results" / "r"
    options = ["--data", data, "--results", folder.parent, "--name", "r", "--budget", "none"]
    options += ["--models", "knn,cnn-1", "--trials", 1, "--epochs", 1]
    job, released = "jobs/tune_car_bike.py", os.environ | {"PYTHONPATH": str(old)}
    run(*options, program=[old / job], env=released, cwd=old)  # workers import from there
    candidates = json.loads((folder / "summary.json").read_text())["candidates"]
    trials = read_csv(folder / "trials.csv")

    assert "finished" in run("runs", folder.parent).stdout
    (folder / "report.html").unlink()
    run("report", folder)
    for candidate in candidates:
        assert candidate["name"] in (folder / "report.html").read_text()
        run("pull", folder, model := tmp_path / candidate["name"], "--model", candidate["name"])
        again = json.loads(run("evaluate", model, folder / "split.csv", "--json").stdout)
        assert again["loss"] == pytest.approx(candidate["test"]["loss"], abs=5e-3)
    run(*options, "--resume", program=[ROOT / job])
    assert sorted(map(str, read_csv(folder / "trials.csv"))) == sorted(map(str, trials))
