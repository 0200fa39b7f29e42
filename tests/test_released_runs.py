"""A run that released code saved opens whole. It is made afresh, since no weights are tracked."""

import json
import os
import subprocess

import pytest
from helpers import ROOT, make_folders, read_csv, run

RELEASES = {"run 1, model 1": "693c0e8"}

pytestmark = [pytest.mark.slow, pytest.mark.ray]


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_released_run_opens(tmp_path, commit):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (old := tmp_path / "old").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=old, check=True)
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
