import math
import runpy

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from imgcls.search.stages import plan_stages
from imgcls.training.placement import Node, check_workers, final_placement, search_placement

from imgcls import ImgclsError
from imgcls.options import Options, results_folder


def names(job, **options):
    study = runpy.run_path(str(ROOT / "jobs" / f"tune_{job}.py"))["STUDY"]
    return [name for stage in plan_stages(study, Options(**options)) for name in stage.names]


@pytest.mark.parametrize(
    ("job", "count"), [("bridge", 2), ("cracks", 5), ("car_bike", 14), ("car_models", 1)]
)
def test_every_job_enters_its_models_and_the_general_ones(job, count):
    assert len(names(job)) == count + 4


def test_models_option():
    assert names("cracks", models="CNN") == ["cnn-lstm", "cnn-adamw", "cnn-adam"]
    assert names("car_bike", models="knn") == ["knn", "knn-augmented"]
    assert names("bridge", models=["resnet18", "svm"]) == ["resnet18-probe", "svm", "finetune"]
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


@given(st.lists(st.integers(1, 64), min_size=1, max_size=5), st.integers(1, 16))
def test_cpu_trials_fit_and_leave_room_for_ray_data(sizes, workers):
    plan = search_placement([Node(0), *map(Node, sizes)], workers, small=True)
    assert plan.concurrent >= 1 and plan.workers == min(workers, sum(sizes))
    assert plan.concurrent * plan.workers * plan.reserved_cpus + 0.25 <= sum(sizes)


def test_gpu_plan():
    nodes = [Node(0), Node(32, 4), Node(32, 4)]
    small, large = (search_placement(nodes, 1, small) for small in (True, False))
    assert (small.gpus, small.concurrent, large.gpus, large.concurrent) == (0.5, 16, 1, 8)
    assert search_placement(nodes, 2, small=True).gpus == 1  # NCCL cannot share a GPU
    assert [final_placement(nodes, batch).workers for batch in (32, 8)] == [8, 2]
    with pytest.raises(ImgclsError, match="8 GPUs"):
        check_workers(nodes, 9)
