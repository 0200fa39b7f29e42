"""Searches without Ray: the same candidates, loop and planner, on an executor in this process."""

import time
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import CPU, TINY, picture, save, setting

import imgcls
from imgcls.errors import describe
from imgcls.inference.evaluate import evaluate
from imgcls.models.architecture import FLATTEN, Architecture, Backbone, dense
from imgcls.options import Options
from imgcls.planning.placement import Node
from imgcls.search.driver import run_study
from imgcls.search.leaderboard import Leaderboard
from imgcls.study import Augmentation, Estimator, Network, Range, Study
from imgcls.training.batches import ResidentBatches
from imgcls.training.fits import run_in_threads
from imgcls.training.loop import train
from imgcls.training.task import Encoded

PIXELS = Architecture(size=16, layers=(FLATTEN,))
SVM = Estimator(
    name="svm",
    family="svm",
    features=PIXELS,
    grid={"kernel": ("linear", "rbf"), "C": (1, 10)},
    components=(None, 4, 2400),
    reference={"kernel": "rbf", "C": 1},
)
NETWORK = Network(
    name="tiny", architecture=TINY, reference=setting(), search={"lr": Range(1e-4, 1e-2)}
)


class InProcess:
    is_started = True

    def start(self):
        pass

    def __init__(self):
        self.mapped = []

    def nodes(self):
        return [Node(1)]

    def grow(self, more, seconds):
        return False

    def map(self, function, orders, name, *arguments, **options):
        self.mapped += [(name, order) for order in orders]
        return map(function, orders)

    def sweep(self, name, fits, matrix):
        return run_in_threads(fits, matrix)

    def train(self, task, inputs, proposals, placement, on_record, on_progress):
        if isinstance(inputs, Encoded):
            views, val, augmentation = inputs.views, inputs.val, None
        else:
            views, val = (
                np.concatenate([s.read() for s in part]) for part in vars(inputs).values()
            )
            views, augmentation = views[None], task.network.augmentation
        tensors = map(torch.tensor, (views, task.train_labels, val))
        batches = ResidentBatches(CPU, *tensors, augmentation)
        while trial := proposals.propose():
            try:
                for record, _ in train(task, trial, batches, CPU, proposals.end - time.time()):
                    on_record(record)
            except Exception as error:
                trial.status, trial.error = "failed", describe(error)
            proposals.note(trial)

    def embedded(self):
        passes = (order for name, order in self.mapped if name.startswith("Embedding"))
        return [path for order in passes for path in order.shard.paths]


def search(data, *candidates, executor=None, on_ray=False, **options):
    """With no candidates, the general study."""
    study = Study(
        name="test" if candidates else "tune", candidates=candidates, pretrained=not candidates
    )
    executor = None if on_ray else executor or InProcess()
    options = Options(**{"budget": "none"} | options)
    return run_study(study, data, options, time.time(), executor=executor)


def entries(run):
    return {entry["name"]: entry for entry in run.summary["candidates"]}


def tiny_backbone(folder):
    """Options that put a very small, untrained transformer in place of the pretrained ones."""
    torch.manual_seed(0)
    safetensors.torch.save_file(
        timm.create_model("test_vit").state_dict(), folder / "w.safetensors"
    )
    return {
        "models": f"test_vit={folder}/w.safetensors",
        "image_size": 32,
        "epochs": 1,
        "trials": 1,
    }


def hard_photos(folder, count=40, classes="abc"):
    """A fifth of the labels are wrong, so that no model is faultless."""
    for number in range(count * len(classes)):
        kind = number % len(classes)
        save(picture(number, kind), folder / classes[kind - (number % 5 == 0)] / f"p{number}.png")
    return folder


def every_kind(folder):
    backbone = Backbone("test_vit", file=tiny_backbone(folder)["models"].partition("=")[2])
    frozen = Architecture(size=32, backbone=backbone, layers=(dense(8),))
    return [
        SVM,
        Estimator(
            name="linear", family="linear", features=PIXELS, grid={"C": (1, 9)}, components=(5,)
        ),
        replace(NETWORK, search={}),
        replace(NETWORK, name="frozen", architecture=frozen, augmentation=Augmentation(flip=True)),
    ]


def assert_scores_are_those_of_the_saved_models(run, near=1e-4):
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), f"{run.path}/split.csv")
        is_from_tokens = name.endswith(("-patch", "-blend", "ensemble"))  # which are stored rounded
        allowed = 5e-3 if is_from_tokens else near
        assert again["loss"] == pytest.approx(entry["test"]["loss"], abs=allowed)
        assert again["accuracy"] == entry["test"]["accuracy"]
        counted = sum(imgcls.load(run.model(name)).card.class_counts)
        assert run.summary["multi_label"] or counted == entry["trained_on"]


def after_each_candidate(monkeypatch, action):
    add = Leaderboard.add
    monkeypatch.setattr(Leaderboard, "add", lambda board, entry: (add(board, entry), action(board)))
