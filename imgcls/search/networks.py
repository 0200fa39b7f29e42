"""One network's stage: prepare its data, search its settings, and finish the best."""

import math
import time
import timeit
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from imgcls import storage
from imgcls.data.shards import select
from imgcls.models.backbones import fetch_weights
from imgcls.models.model import Model, batch_size_for, run_net
from imgcls.models.network import Net
from imgcls.runtime import cluster, pipelines
from imgcls.runtime.crew import Job
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.search.embeddings import embed, embed_views, images_per_second, read_tokens
from imgcls.search.finish import Evidence, evidence_from_features, finish, new_card
from imgcls.search.settings import Approach, search_settings
from imgcls.study import Network
from imgcls.terminal import duration
from imgcls.training.passes import Outputs, Pass, Weights
from imgcls.training.task import Task
from imgcls.trials import VAL_LOGITS, Trial

MAX_VIEWS = 8
VIEWS_BUDGET_SHARE = 0.08
HEAD_SEARCH_SECONDS = 20
START_SECONDS = 12
FINISH_SECONDS = 4
SCORING_MARGIN = 1.25  # the speed is that of the quicker batches, in a process that is warm
FEATURE_SAMPLE = 64
RESIDENT_BYTES = 2 * 2**30


def run_network(context: Context, network: Network, approach: Approach, share: Share) -> None:
    (_run_frozen if network.is_frozen else _run_whole)(context, network, approach, share)


def _run_frozen(context: Context, network: Network, approach: Approach, share: Share) -> None:
    split, ready_by = context.split, share.deadline - HEAD_SEARCH_SECONDS
    plain = embed(context, network.architecture, share)
    views = [plain.of(plain.train_rows)]
    if network.augmentation:
        # Set by the whole budget where it can be, so that a second run wants the same views.
        seconds = min(VIEWS_BUDGET_SHARE * context.options.budget_seconds(), ready_by - time.time())
        affordable = max(0, seconds * plain.images_per_second / len(plain.train_rows))
        count = int(min(affordable, MAX_VIEWS, network.reference.epochs))
        views += embed_views(context, plain, network.augmentation, count)
    val, test = plain.of(split.rows("val")), plain.of(split.rows("test"))
    task = replace(_task(context, network, plain.train_rows), embedding_width=val.shape[1])
    job = Job(task=task, embeddings=cluster.share((np.stack(views), val)))
    approach = replace(approach, is_reference=approach.is_reference and not plain.note)
    deadline = share.at_least(HEAD_SEARCH_SECONDS) - FINISH_SECONDS / 2
    trial = search_settings(context, job, approach, lambda trials: deadline, share)

    net = Net(network.architecture, context.classes)
    net.trunk.load_pretrained(plain.weights.location)
    net.head.load_state_dict(_best_state(task, trial)[0])
    model = Model(new_card(context, network.name, network.architecture), net)
    evidence = evidence_from_features(model, views[0], val, test, plain.images_per_second)
    finish(context, model, trial, evidence, plain.note, {"augmented_views": len(views) - 1})


def _run_whole(context: Context, network: Network, approach: Approach, share: Share) -> None:
    split, architecture = context.split, network.architecture
    net = Net(architecture, context.classes)  # first, so that an impossible size fails at once
    train, val, test = (split.rows(name) for name in ("train", "val", "test"))
    has_gpus = cluster.gpus() > 0
    expected_speed = approach.images_per_second or (None if has_gpus else _speed_here(net))
    least = (len(val) + len(test)) / expected_speed if expected_speed else 0
    if time.time() + START_SECONDS + least > share.limit:
        raise OutOfTimeError(
            f"starting and scoring it would take {duration(START_SECONDS + least)}"
        )
    task = replace(
        _task(context, network, train),
        pretrained=fetch_weights(architecture, context.cache) if architecture.backbone else None,
        initial_head=approach.initial_head,
    )
    shards = context.shards(architecture.preprocessing)
    context.terminal.doing(f"Starting {network.name}")
    if cached := approach.token_passes:
        job = _from_tokens(task, *read_tokens(cached, train, val))
    else:
        job = Job(
            task=task,
            datasets={
                name: pipelines.pixel_dataset(shards, rows, f"{network.name}-{name}")
                for name, rows in (("train", train), ("val", val))
            },
            resident=has_gpus and pipelines.shard_bytes(shards) <= RESIDENT_BYTES,
        )
    train, val = train[:FEATURE_SAMPLE], val[:FEATURE_SAMPLE]
    scored_rows = np.sort(np.r_[train, val, test])

    def deadline(trials: Iterable[Trial]) -> float:
        passes = [epoch["val_seconds"] for trial in trials for epoch in trial.history]
        speed = expected_speed
        if passes and not cached:  # validating from tokens is quicker than scoring from pixels
            speed = len(task.val_labels) / max(min(passes), 1e-3)
        scoring = SCORING_MARGIN * len(scored_rows) / speed if speed else 0
        return share.deadline - FINISH_SECONDS - scoring

    trial = search_settings(context, job, approach, deadline, share)
    del job  # frees the object store

    weights = Weights(architecture, task.store.weights(trial.id), context.classes)
    passes = [Pass(weights, shard, rows) for shard, rows in select(shards, scored_rows)]
    advance = context.terminal.counting(f"Scoring {network.name}", len(scored_rows))
    name, speed = f"score-{network.name}", expected_speed or math.inf
    outputs = Outputs.join(pipelines.run_passes(passes, name, advance, speed))
    state, val_logits = _best_state(task, trial)
    net.load_state_dict(state)
    evidence = Evidence(
        train_features=outputs.features[np.isin(outputs.rows, train)],
        val_features=outputs.features[np.isin(outputs.rows, val)],
        val_logits=val_logits,
        test_logits=outputs.logits[np.isin(outputs.rows, test)],
        images_per_second=images_per_second(outputs),
    )
    finish(context, Model(new_card(context, network.name, architecture), net), trial, evidence)


def _from_tokens(task: Task, train: np.ndarray, val: np.ndarray) -> Job:
    return Job(task=task, embeddings=cluster.share((train[None], val)))


def _speed_here(net: Net) -> float:
    """Images a second on the driver's cores, which stand in for a worker's."""
    architecture = net.trunk.architecture
    count = batch_size_for(architecture.size, torch.device("cpu")) // 2 + 1
    pixels = np.zeros((count, *architecture.preprocessing.shape), np.uint8)
    return count / min(timeit.repeat(lambda: run_net(net, pixels), number=1, repeat=3))


def _task(context: Context, network: Network, train_rows: np.ndarray) -> Task:
    split = context.split
    return Task(
        network=network,
        classes=context.classes,
        train_labels=split.labels[train_rows],
        val_labels=split.labels[split.rows("val")],
        store=context.trials(network.name),
        seed=context.options.seed,
    )


def _best_state(task: Task, trial: Trial) -> tuple[dict[str, torch.Tensor], np.ndarray]:
    state = safetensors.torch.load(storage.read_bytes(task.store.weights(trial.id)))
    return state, state.pop(VAL_LOGITS).numpy()
