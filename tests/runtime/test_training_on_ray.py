"""The real loop and data path, inside real Ray Train workers."""

import pickle
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
import pytest
import ray
import torch
from helpers import CPU, NUMBER_FORMATS, TINY, make_folders, make_task, setting
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest
from imgcls.data.shards import plan_shards
from imgcls.models import precision
from imgcls.planning.placement import Placement
from imgcls.runtime.crew import OwnProcessGroup
from imgcls.runtime.pipelines import pixel_dataset
from imgcls.study import Augmentation, Network
from imgcls.training.learner import Learner
from imgcls.training.loop import train
from imgcls.trials import Trial

pytestmark = pytest.mark.ray

NETWORK = Network(name="tiny", architecture=TINY, augmentation=Augmentation(rotation=20))
UNEVEN = torch.tensor([0, 0, 0, 0, 0, 1, 1, 0])  # the first worker sees one class only


@pytest.fixture(scope="module")
def outcome(ray_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    photos = audit(read_manifest(make_folders(folder / "data", count=16)), str(folder)).photos
    task, resident = make_task(NETWORK, folder)
    task.train_labels[:18] = 0  # so that the class weights differ
    pixels, chosen, labels = resident.views[0, :8], setting(optimizer="sgd", lr=0), UNEVEN
    odd_task = make_task(NETWORK, folder, count=31)
    trial = Trial("tiny", "odd", asdict(setting(batch_size=32, epochs=2)))
    formats = dict(NUMBER_FORMATS)

    def step(rows, team):
        """The learner, and its gradients in each number format."""
        gradients = {}
        for name, dtype in formats.items():
            with patch.object(precision, "fast_dtype", lambda device, dtype=dtype: dtype):
                learner = Learner(task, chosen, team)
                learner.step(pixels[rows], labels[rows], 0)
            gradients[name] = torch.cat([p.grad.flatten() for p in learner.module.parameters()])
        return learner, gradients

    def work():
        from imgcls.runtime.feed import make_batches
        from imgcls.runtime.worker import _form_team

        team = _form_team(Placement(workers=2))
        learner, gradients = step(slice(4 * team.rank, 4 * team.rank + 4), team)
        batches = make_batches(task, team, resident=False, encoded=None)
        found = {
            "gradients": gradients,
            "epochs": [torch.cat([x for x, _ in batches.train(8, seed)]) for seed in (0, 1)],
            "val": [int(p) for _, positions in batches.val(2) for p in positions],
            "logits": learner.validation_logits(batches),
        }
        odd, resident = odd_task
        *_, (found["odd"], _) = train(odd, trial, replace(resident, team=team), team)
        (folder / f"{team.rank}.pickle").write_bytes(pickle.dumps(found))

    parts = {"train": photos[:24], "val": photos[24:31]}
    shards = {
        n: plan_shards(part, TINY.preprocessing, str(folder), size=5) for n, part in parts.items()
    }
    DataParallelTrainer(
        work,
        backend_config=OwnProcessGroup(),
        scaling_config=ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
        datasets={name: pixel_dataset(part, name) for name, part in shards.items()},
        dataset_config=ray.train.DataConfig(["train"]),
        run_config=ray.train.RunConfig(storage_path=str(folder)),
    ).fit()
    alone = step(slice(8), CPU)
    val = torch.tensor(np.stack([TINY.preprocessing.read(p.path) for p in photos[24:31]]))
    return alone, val, [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in (0, 1)]


@pytest.mark.parametrize(("name", "tolerance"), [("fp32", 1e-5), ("bf16", 0.01)])
def test_two_workers_give_the_gradients_of_one(outcome, name, tolerance):
    (alone, gradients), _, workers = outcome
    assert alone.class_weights[1] > 2 * alone.class_weights[0]
    assert not torch.equal(gradients["fp32"], gradients["bf16"])
    for worker in workers:
        error = worker["gradients"][name] - gradients[name]
        assert error.norm() < tolerance * gradients[name].norm()


def test_augmentation_differs_between_epochs(outcome):
    first, second = (
        {image.numpy().tobytes() for worker in outcome[2] for image in worker["epochs"][epoch]}
        for epoch in (0, 1)
    )
    assert len(first) == len(second) == 24
    assert len(first & second) <= 1


def test_validation_counts_each_image_once(outcome):
    (alone, _), val, workers = outcome
    assert sorted(workers[0]["val"] + workers[1]["val"]) == list(range(7))
    np.testing.assert_allclose(workers[1]["logits"], alone.module.eval()(val).detach(), atol=1e-5)


def test_31_photos_train_on_two_workers_with_a_batch_of_32(outcome):
    assert [(w["odd"].status, w["odd"].epochs_run) for w in outcome[2]] == [("complete", 2)] * 2
