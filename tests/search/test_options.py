import math
import runpy

import pytest
from helpers import ROOT

from imgcls import ImgclsError
from imgcls.candidates.roster import LADDER, enter_candidates
from imgcls.options import Options, results_folder


def names(job, **options):
    study = runpy.run_path(str(ROOT / "jobs" / f"tune_{job}.py"))["STUDY"]
    return [candidate.name for candidate in enter_candidates(study, Options(**options))]


@pytest.mark.parametrize(
    ("job", "count"), [("bridge", 2), ("cracks", 5), ("car_bike", 14), ("car_models", 1)]
)
def test_every_job_enters_its_models_and_the_general_ones(job, count):
    assert len(names(job)) == count + 4 * len(LADDER) + 1


def test_models_option():
    assert names("cracks", models="CNN") == ["cnn-lstm", "cnn-adamw", "cnn-adam"]
    assert names("car_bike", models="knn") == ["knn", "knn-augmented"]
    assert names("bridge", models=["resnet18", "svm"]) == [
        "resnet18-probe",
        "svm",
        *("resnet18-patch", "resnet18-blend", "resnet18-finetune"),
    ]
    with pytest.raises(ImgclsError, match="resnet18"):
        names("bridge", models="resnet19")


@pytest.mark.parametrize(
    ("budget", "seconds"),
    [(None, 900), ("90s", 90), ("1.5H", 5400), ("1h30m", 5400), ("none", math.inf), (45, 45)],
)
def test_budgets(budget, seconds):
    assert Options(budget=budget).budget_seconds() == seconds


@pytest.mark.parametrize(
    "options",
    [
        {"budget": "15"},
        {"budget": "0s"},
        {"workers": 0},
        {"name": "../x"},
        {"recall": "a=1"},
        {"resume": True},
    ],
)
def test_bad_options(options):
    with pytest.raises(ImgclsError, match=f"--{next(iter(options))}"):
        Options(**options)


def test_results_never_land_in_rays_working_copy(tmp_path, monkeypatch):
    (copy := tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg").mkdir(parents=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("IMGCLS_RESULTS")
    assert results_folder(None) == str(tmp_path / "home" / "imgcls" / "results")
