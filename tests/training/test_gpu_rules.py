"""What the GPU path does, as far as a CPU can show it."""

import copy
import io
from types import SimpleNamespace

import pytest
import timm
import torch
from helpers import CPU, TINY, make_task, setting

from imgcls.models import gpu
from imgcls.study import Network
from imgcls.training import loop
from imgcls.training.learner import Learner, with_shared_norms
from imgcls.training.replay import WARM_UP_STEPS


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_efficientnet"])
def test_sharing_norms_between_gpus_keeps_the_activations(name):
    torch.manual_seed(0)
    model, images = timm.create_model(name).eval(), torch.randn(2, 3, 64, 64)
    shared = with_shared_norms(copy.deepcopy(model)).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in shared.modules())
    torch.testing.assert_close(shared(images), model(images), atol=0, rtol=1e-5)


def test_a_checkpoint_with_no_loss_scale_resumes_in_fp16(tmp_path, monkeypatch):
    task, _ = make_task(Network(name="tiny", architecture=TINY), tmp_path)
    checkpoint = Learner(task, setting(), CPU).checkpoint({"epoch": 1})
    assert not torch.load(io.BytesIO(checkpoint))["scaler"]
    monkeypatch.setattr("imgcls.models.precision.fast_dtype", lambda device: torch.float16)
    learner = Learner(task, setting(), CPU)
    assert learner.restore(checkpoint) == {"epoch": 1} and learner.scaler.get_scale() > 1


def test_a_gpus_slow_first_steps_do_not_advance_the_schedule(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    team = SimpleNamespace(on_gpu=True, from_leader=lambda value: value)
    clock = loop.Clock(team, seconds=20, steps=1000, done=0, reserve=0)
    for step in range(1, 1001):
        now.seconds += 1.2 if step <= WARM_UP_STEPS else 0.005
        assert clock.progress(step) == step / 1000


@pytest.mark.skipif(gpu.has_gpu(), reason="needs a machine with no GPU")
def test_a_driver_without_a_working_gpu_gives_torchs_reason(monkeypatch):
    monkeypatch.setattr(gpu, "may_have_gpu", lambda: True)
    assert any(word in gpu.gpu_problem.__wrapped__() for word in ("CUDA", "NVIDIA"))
