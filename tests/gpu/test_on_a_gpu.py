"""What only a CUDA device can show. The CPU's answers are the independent ones."""

import copy
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from helpers import CPU, TINY, learnable_pixels, make_task, setting
from searching import (
    assert_scores_are_those_of_the_saved_models,
    entries,
    every_kind,
    hard_photos,
    search,
    tiny_backbone,
)

from imgcls.features.encoder import Encoder
from imgcls.models import precision
from imgcls.models.architecture import BATCH_NORM, FLATTEN, Architecture, Backbone, conv, dense
from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.gpu import has_gpu
from imgcls.models.network import Net, load_net, weights_of
from imgcls.models.torch_engine import TorchEngine, run_net
from imgcls.runtime import cluster, pipelines
from imgcls.runtime.gpu_pool import GpuPool
from imgcls.study import Augmentation, Network
from imgcls.training import loop
from imgcls.training.learner import Learner
from imgcls.training.team import Team
from imgcls.trials import Trial

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="needs a CUDA device")]

GPU = Team(torch.device("cuda"))
NETWORK = Network(name="tiny", architecture=TINY, augmentation=Augmentation(flip=True, rotation=9))
TRANSFORMER = Architecture(size=32, backbone=Backbone("test_vit"))


def test_a_model_trained_on_a_gpu_loads_on_a_cpu(tmp_path, number_format):
    task, batches = make_task(NETWORK, tmp_path, team=GPU)
    *_, (trial, _) = loop.train(task, Trial("tiny", "t", asdict(setting(epochs=10))), batches, GPU)
    assert trial.val["accuracy"] == 1
    net = load_net(TINY, Encoder(TINY, str(next(tmp_path.rglob("t.safetensors"))), 1).load())
    pixels, labels = learnable_pixels(TINY, 7, first=1000)
    assert net(torch.tensor(pixels)).argmax(1).tolist() == labels.tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_replayed_steps_are_those_taken_singly(tmp_path, monkeypatch, optimizer, dtype):
    monkeypatch.setattr(precision, "fast_dtype", lambda device: dtype)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    architecture = Architecture(size=16, layers=(conv(4), BATCH_NORM, FLATTEN, dense(8)))
    task, batches = make_task(replace(NETWORK, architecture=architecture), tmp_path, 240, GPU)
    replayed, singly = (Learner(task, setting(optimizer=optimizer), GPU) for _ in range(2))
    singly._replayed = None
    for learner in (replayed, singly):
        learner.start_epoch()
        for step, batch in enumerate(batches.train(8, 0)):
            learner.step(*batch, rate=1e-4 * (step % 7))
    assert replayed._replayed._graph
    torch.testing.assert_close(
        replayed.module.state_dict(), singly.module.state_dict(), atol=2e-4, rtol=1e-3
    )


def test_a_network_that_waits_for_the_gpu_still_trains(tmp_path):
    task, batches = make_task(NETWORK, tmp_path, 240, GPU)
    learner, seen = Learner(task, setting(), GPU), []
    learner.module.register_forward_hook(lambda *call: seen.append(call[2].sum().item()))
    for batch in batches.train(8, 0):
        learner.step(*batch, rate=1e-3)
    assert len(set(seen)) == 30


@pytest.mark.parametrize("teams", [(CPU, GPU), (GPU, CPU), (GPU, GPU)])
def test_a_trial_resumes_on_another_device(tmp_path, teams):
    for team in teams:
        task, batches = make_task(NETWORK, tmp_path, 64, team)
        records = loop.train(task, Trial("tiny", "t", asdict(setting(epochs=8))), batches, team)
        first = copy.deepcopy(next(records)[0])
    *_, (trial, _) = records
    assert len(first.history) > 2
    assert (trial.status, len(trial.history), trial.val["accuracy"]) == ("complete", 8, 1)


@pytest.mark.parametrize("name", [*ARCHITECTURES, "transformer"])
def test_every_network_gives_the_cpus_logits_and_trains(tmp_path, name):
    architecture = replace(ARCHITECTURES.get(name, TRANSFORMER), size=64)
    torch.manual_seed(0)
    net, (pixels, _) = Net(architecture, 2), learnable_pixels(architecture, 5)
    found = TorchEngine(architecture, weights_of(net), None).run(pixels, explain=True)
    np.testing.assert_allclose(found.logits, run_net(net, pixels)[1], atol=5e-3)
    assert np.isfinite(found.heat).all()
    network = replace(NETWORK, architecture=architecture)
    task, batches = make_task(network, tmp_path, 104, GPU)
    learner = Learner(task, setting(depth=1), GPU)
    learner.start_epoch()
    assert all(learner.step(*batch, 1e-4).isfinite().all() for batch in batches.train(8, 0))
    assert learner._replayed._graph


@pytest.mark.ray
def test_the_general_study(tmp_path, cache):
    run = search(hard_photos(tmp_path / "data"), on_ray=True, **tiny_backbone(tmp_path))
    assert [e["status"] for e in entries(run).values()] == ["complete"] * 4
    assert all(e["test"]["accuracy"] > 0.6 for e in entries(run).values())
    assert_scores_are_those_of_the_saved_models(run, near=5e-3)


@pytest.mark.ray
def test_a_cluster_runs_every_kind_of_candidate_on_streamed_pixels(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("imgcls.runtime.executor.RESIDENT_BYTES", 0)
    with cluster.connected("local"):
        data = hard_photos(tmp_path / "data")
        run = search(data, *every_kind(tmp_path), on_ray=True, trials=1)
    assert {e["status"] for e in entries(run).values()} == {"complete"}
    assert_scores_are_those_of_the_saved_models(run, near=5e-3)


@pytest.mark.ray
def test_a_clusters_passes_run_on_its_gpus():
    with cluster.connected("local"):
        found = pipelines.distribute(
            lambda order: precision.best_device().type, range(64), "", GpuPool(pytest.fail)
        )
        assert list(found) == ["cuda"] * 64
