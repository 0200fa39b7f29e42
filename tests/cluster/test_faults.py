"""Killing things while a job runs."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest
import requests
from helpers import RAY, ROOT, command, make_folders, run, started_head

from imgcls.run import Run
from imgcls.trials import TrialStore

pytestmark = [pytest.mark.ray, pytest.mark.slow]

JOB = [ROOT / "tests" / "cluster" / "tiny_job.py"]


@pytest.fixture
def arguments(tmp_path):
    data = make_folders(tmp_path / "data", count=30)
    return [
        "--data",
        data,
        "--results",
        tmp_path / "out",
        "--name",
        "r",
        "--budget",
        "none",
        "--trials",
        2,
    ]


def trials(tmp_path):
    found = TrialStore(str(tmp_path / "out" / "r"), "tiny").read_all()
    return [trial for trial in found if trial.role != "final"]


def wait_until(condition, seconds=120):
    deadline = time.time() + seconds
    while not (result := condition()):
        assert time.time() < deadline
        time.sleep(0.05)
    return result


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_killed_worker_continues_from_its_checkpoint(tmp_path, arguments):
    job = psutil.Popen(command(*arguments[:-1], 1, "--workers", 2, program=JOB))
    (before,) = wait_until(lambda: trials(tmp_path))
    next(
        p for p in job.children(recursive=True) if "RayTrainWorker" in " ".join(p.cmdline())
    ).kill()
    assert job.wait(240) == 0
    (after,) = trials(tmp_path)
    assert (after.status, after.restarts) == ("complete", 1)
    assert after.history[: len(before.history)] == before.history
    assert [entry["epoch"] for entry in after.history] == list(range(1, 26))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_leaves_no_process_and_resume_redoes_nothing(tmp_path, arguments, ending):
    job = psutil.Popen(command(*arguments, program=JOB))
    wait_until(lambda: len(trials(tmp_path)) == 2)
    family = job.children(recursive=True)
    job.send_signal(ending)
    assert job.wait(60) != 0
    wait_until(lambda: not any(map(is_running, family)), seconds=90)
    finished = trials(tmp_path)[0]
    assert "unfinished" in run("runs", tmp_path / "out").stdout
    run(*arguments, "--resume", program=JOB)
    assert trials(tmp_path)[0] == finished and len(trials(tmp_path)) == 2
    assert Run(str(tmp_path / "out" / "r")).summary["finished"]


def test_ray_job_stop_with_a_working_dir(tmp_path, arguments):
    def submit(*more):
        job = command(*arguments, *more, program=[JOB[0].name])
        return ["--working-dir", JOB[0].parent, "--", *job]

    def workers():
        titles = (" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
        return [t for t in titles if t.startswith("ray::") and "Train" in t or JOB[0].name in t]

    def metrics():
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        return requests.get("http://127.0.0.1:8266/metrics", headers=token, timeout=10).text

    with started_head(
        "--num-cpus=2", "--metrics-export-port=8266", RAY_metrics_report_interval_ms="500"
    ):
        run("job", "submit", "--no-wait", "--submission-id", "first", *submit(), program=RAY)
        wait_until(lambda: trials(tmp_path) and "imgcls_val_macro_f1{" in metrics())
        wait_until(lambda: trials(tmp_path)[0].status == "complete")
        assert workers()
        run("job", "stop", "first", program=RAY)
        wait_until(lambda: not workers(), seconds=60)
        finished = trials(tmp_path)[0]
        assert "unfinished" in run("runs", tmp_path / "out").stdout
        run("job", "submit", *submit("--resume"), program=RAY)
    assert trials(tmp_path)[0] == finished
    assert Run(str(tmp_path / "out" / "r")).summary["finished"]


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk(tmp_path, arguments):
    (disk := tmp_path / "out").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    try:
        assert "No space left" in run(*arguments, program=JOB, succeeds=False).stderr
        subprocess.run(["mount", "-o", "remount,size=200m", disk], check=True)
        run(*arguments, "--resume", program=JOB)
        assert trials(tmp_path)[0].status == "complete"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
