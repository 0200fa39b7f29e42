"""Speeds, measured where the work will run: the seconds for one unit on one core or one GPU."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from imgcls.data.shards import Shard
from imgcls.data.tokens import pack
from imgcls.hardware import keep_freed_memory
from imgcls.models.architecture import Architecture, Patches
from imgcls.models.engine import open_engine
from imgcls.models.transformers import transformer_of
from imgcls.planning import costs
from imgcls.targets import Targets
from imgcls.training.task import Task

PACE_SECONDS = 0.02  # what `time_pace` takes where the planner's fixed costs hold
GAUGE_SECONDS, MOST_REPEATS = 0.15, 6
TIMED_PATCHES = 256


def _quickest(work: Callable[[], object], on_gpu: bool = False) -> float:
    """The first call warms up. A core's own clock is not misled by Ray's processes starting."""
    clock = time.perf_counter if on_gpu else time.thread_time
    times: list[float] = []
    while len(times) < 2 + 2 * on_gpu or (sum(times) < GAUGE_SECONDS and len(times) < MOST_REPEATS):
        started = clock()
        work()
        times.append(clock() - started)
    return max(min(times), 1e-6)


def time_pace() -> float:
    """Starting processes, importing and drawing all go at the pace of plain Python."""
    return _quickest(lambda: {str(n): n for n in range(100_000)}) / PACE_SECONDS


def time_arithmetic() -> float:
    square = np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        return _quickest(lambda: square @ square) / len(square) ** 3


GENERAL = {costs.PACE: time_pace, costs.ARITHMETIC: time_arithmetic}


def time_decoding(shard: Shard) -> float:
    count = len(shard.paths)
    return _quickest(replace(shard, places=(None,) * count, to_store=()).read) / count


def work_of(architecture: Architecture) -> float:
    """For one photo, in the units of `time_running`."""
    shape = transformer_of(architecture)
    return shape.work if shape else math.prod(architecture.preprocessing.shape)


def time_running(architecture: Architecture, int8: bool) -> float:
    from imgcls.models.network import Net, weights_of

    pixels = _batch(architecture, math.inf)[1].numpy()
    engine = open_engine(architecture, weights_of(Net(architecture, 2)), int8, threads=1)
    seconds = _quickest(lambda: engine.run(pixels), engine.on_gpu)
    return seconds / len(pixels) / work_of(architecture)


def time_patch_steps(patches: Patches, width: int, targets: Targets) -> float:
    """For each token."""
    from imgcls.training.patch_fits import BATCH, PatchLearner

    keep_freed_memory()
    records = pack(np.random.default_rng(0).random((BATCH, TIMED_PATCHES, width), np.float32))
    learner = PatchLearner(patches, records, targets, seed=0, threads=1)
    labels = targets.encode(targets.classes[:1] * BATCH)
    weights = np.ones((BATCH, patches.members, *labels.shape[1:]), np.float32)
    seconds = _quickest(lambda: learner.step(records, labels, weights, 0), learner.mean.is_cuda)
    return seconds / BATCH / TIMED_PATCHES


def time_training(task: Task) -> float:
    import torch

    from imgcls.data.augment import augment
    from imgcls.training.learner import Learner
    from imgcls.training.replay import WARM_UP_STEPS
    from imgcls.training.team import Team

    setting, augmentation = task.network.reference, task.network.augmentation
    device, inputs = _batch(task.network.architecture, setting.batch_size)
    if task.embedding_width:
        inputs, augmentation = torch.randn(setting.batch_size, task.embedding_width), None
    inputs = inputs.to(device)
    labels = torch.tensor(task.train_labels[[0] * len(inputs)], device=device)
    learner = Learner(task, replace(setting, optimizer="adam"), Team(device))
    learner.start_epoch()

    def step() -> object:
        batch = augment(inputs, augmentation, 0) if augmentation else inputs
        return learner.step(batch, labels, 0).tolist()

    for _ in range(WARM_UP_STEPS * learner.team.on_gpu):
        step()
    return _quickest(step, device.type == "cuda") / len(inputs)


def _batch(architecture: Architecture, most: float) -> tuple:
    import torch

    from imgcls.models.precision import worker_device
    from imgcls.models.torch_engine import batch_size_for

    keep_freed_memory()
    device = worker_device()
    count = batch_size_for(architecture.size, device) // (1 if device.type == "cuda" else 2)
    shape = (int(max(2, min(count, most))), *architecture.preprocessing.shape)
    return device, torch.randint(256, shape, dtype=torch.uint8)
