"""A library call leaves its process as it was."""

import os
import signal
import subprocess
import textwrap

import psutil
import pytest
import safetensors.torch
import timm
from helpers import command, make_folders, run, saved_model

import imgcls
from imgcls import ImgclsError
from imgcls.models.architecture import Architecture, Backbone

HOST = """
import gc, logging, os, random, signal, sys, warnings
import numpy, PIL.Image, torch

def state():
    return dict(
        environment=dict(os.environ),
        signals=[signal.getsignal(number) for number in signal.valid_signals()],
        hooks=(sys.excepthook, sys.stdout, sys.stderr, gc.get_threshold()),
        logging=(list(logging.root.handlers), logging.root.level, logging.root.manager.disable),
        random=(random.getstate(), str(numpy.random.get_state()), torch.get_rng_state().tolist()),
        pillow=(PIL.Image.MAX_IMAGE_PIXELS, [f for f in warnings.filters if "Bomb" in str(f)]),
        threads=torch.get_num_threads(),
    )

before = state()
import imgcls
{}
after = state()
print("changed:", [name for name in before if before[name] != after[name]])
"""


def in_a_host(code, *arguments):
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("TORCH", "KMP_"))}
    return run(HOST.format(textwrap.dedent(code)), *arguments, program=["-c"], env=bare)


@pytest.fixture
def small_search(tmp_path):
    weights = tmp_path / "w.safetensors"
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), weights)
    options = {"models": f"test_vit={weights}", "image_size": 32, "budget": "1s"}
    return str(make_folders(tmp_path / "data")), options | {"results": str(tmp_path)}


def test_loading_and_predicting(tmp_path):
    attention = Architecture(size=32, backbone=Backbone("test_vit"))
    code = "print(len(imgcls.load(sys.argv[1]).predict(sys.argv[2], explain=True)))"
    done = in_a_host(
        code, saved_model(tmp_path / "m", architecture=attention), make_folders(tmp_path / "data")
    )
    assert done.stdout == "20\nchanged: []\n"


def test_the_command_line_leaves_the_exit_status_to_its_host():
    code = (
        "import sys, imgcls.cli; sys.argv[1:] = ['cache', 'list']; imgcls.cli.main(); sys.exit(7)"
    )
    assert subprocess.run(command(code, program=["-c"]), capture_output=True).returncode == 7


@pytest.mark.ray
def test_tuning(small_search):
    data, options = small_search
    done = in_a_host(f"print(imgcls.tune({data!r}, **{options}).summary['best'])")
    assert "Report: " in done.stdout and done.stdout.endswith("test_vit-probe\nchanged: []\n")


@pytest.mark.ray
def test_tuning_uses_the_callers_ray_and_leaves_it_open(small_search, ray_session):
    import ray

    data, options = small_search
    jobs = len(ray._private.state.jobs())
    assert imgcls.tune(data, **options).summary["best"] == "test_vit-probe"
    assert len(ray._private.state.jobs()) == jobs + 1


def test_a_refusal_reaches_the_caller(tmp_path):
    with pytest.raises(ImgclsError, match="holds no images"):
        imgcls.tune(tmp_path)


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_search_ends_with_its_caller(small_search, ending):
    data, options = small_search
    code = f"import imgcls; imgcls.tune({data!r}, **{options | {'budget': 'none'}})"
    host = psutil.Popen(command(code, program=["-c"]), stdout=subprocess.PIPE, text=True)
    next(line for line in host.stdout if "validation macro-F1" in line)
    family = host.children(recursive=True)
    host.send_signal(ending)
    assert host.wait(60) != 0
    _, left = psutil.wait_procs(family, timeout=60)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
