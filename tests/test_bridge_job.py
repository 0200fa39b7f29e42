"""The bridge job and the commands that read its run, as a user types them."""

import json
import os
import shutil

import pytest
from helpers import AWKWARD_CLASSES, ROOT, read_csv, run
from sklearn.metrics import accuracy_score, f1_score

pytestmark = pytest.mark.ray


def test_the_run_folder(bridge_run):
    folder, _, done = bridge_run
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["format"], summary["classes"], summary["synthetic"]) == (
        2,
        AWKWARD_CLASSES,
        False,
    )
    assert {(c["name"], c["trials"]) for c in summary["candidates"]} == {
        ("cnn", 3),
        ("mobilenetv2", 3),
    }
    assert (summary["best"], summary["candidates"][0]["trained_on"]) == (
        summary["candidates"][0]["name"],
        105 - summary["tested_on"],
    )
    per_model = {
        f"{kind}_{name}"
        for kind in ("curves", "confusion", "gradcam")
        for name in ("cnn", "mobilenetv2")
    }
    figures = {path.stem for path in (folder / "figures").iterdir()}
    assert figures >= per_model | {
        "class_distribution",
        "sample_grid",
        "model_comparison",
        "reliability",
    }
    assert not (folder / "state" / "checkpoints").exists()
    assert {t["workers"] for t in read_csv(folder / "trials.csv")} == {"2"}
    assert read_csv(folder / "leaderboard.csv")[-1]["status"] == "baseline"
    assert (
        "Ray dashboard: http://127.0.0.1:" in done.stdout
        and "broken.jpg: empty file" in done.stdout
    )
    assert done.stdout.endswith(f"Report: {folder}/report.html\n")
    assert "\x1b" not in done.stdout and "INFO" not in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["cnn", "mobilenetv2"])
def test_a_copied_model_gives_the_reports_score_offline(bridge_run, tmp_path, name):
    folder, _, _ = bridge_run
    run("pull", folder, tmp_path / "model", "--model", name)
    test = [row for row in read_csv(folder / "split.csv") if row["split"] == "test"]
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
        "IMGCLS_CACHE": str(tmp_path),
    }
    run(
        "predict",
        tmp_path / "model",
        *(row["path"] for row in test),
        "--out",
        tmp_path / "p.csv",
        env=offline,
    )
    truth, predicted = (
        [row["label"] for row in rows] for rows in (test, read_csv(tmp_path / "p.csv"))
    )
    candidates = json.loads((folder / "summary.json").read_text())["candidates"]
    reported = next(candidate["test"] for candidate in candidates if candidate["name"] == name)
    assert reported["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))
    assert reported["accuracy"] == pytest.approx(accuracy_score(truth, predicted))


def test_class_names_stay_text(bridge_run):
    labels = {row["label"] for row in read_csv(bridge_run[0] / "split.csv")}
    assert labels == set(AWKWARD_CLASSES) - {"=1+1"} | {"'=1+1"}
    assert "<img src=x" not in (bridge_run[0] / "report.html").read_text()


def test_a_runs_own_split_gives_its_reported_score(bridge_run):
    folder, _, _ = bridge_run
    again = json.loads(run("evaluate", folder, folder / "split.csv", "--json").stdout)
    reported = json.loads((folder / "summary.json").read_text())["candidates"][0]["test"]
    assert (again["macro_f1"], again["trained_on"]) == (pytest.approx(reported["macro_f1"]), 0)


def test_evaluate_with_a_class_absent(bridge_run, tmp_path):
    folder, data, _ = bridge_run
    shutil.copytree(data, tmp_path / "some", ignore=shutil.ignore_patterns("007"))
    everything, some = (
        json.loads(run("evaluate", folder, d, "--json").stdout) for d in (data, tmp_path / "some")
    )
    training = [row for row in read_csv(folder / "split.csv") if row["split"] != "test"]
    assert (everything["images"], everything["trained_on"]) == (105 - len(training), len(training))
    assert some["images"] + some["trained_on"] == 84
    assert some["trained_on"] == sum(row["label"] != "007" for row in training)
    assert all(
        some["classes"][c]["recall"] == everything["classes"][c]["recall"]
        for c in AWKWARD_CLASSES[1:]
    )


def test_a_missing_data_path_is_never_the_demo(tmp_path):
    done = run(
        "--data", tmp_path / "typo", program=[ROOT / "jobs" / "tune_bridge.py"], succeeds=False
    )
    assert done.stderr == f"Error: {tmp_path}/typo does not exist.\n"
