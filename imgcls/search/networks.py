"""One network's stage: prepare its data, search its settings, and finish the best."""

import math
import time
import timeit
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np
import safetensors.torch
import torch

from imgcls import storage
from imgcls.data.shards import select
from imgcls.errors import ImgclsError
from imgcls.models.backbones import fetch_weights
from imgcls.models.forward import Outputs, Pass, Weights
from imgcls.models.model import Model, batch_size_for, run_net
from imgcls.models.network import Net
from imgcls.report.tensorboard import TensorBoardLog
from imgcls.runtime import cluster, pipelines
from imgcls.runtime.crew import Job
from imgcls.runtime.network_search import Allowance, new_trial, search_network
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.search.embeddings import embed, embed_views, images_per_second
from imgcls.search.finish import Evidence, evidence_from_features, finish, new_card
from imgcls.search.placement import final_placement, search_placement
from imgcls.study import Network
from imgcls.terminal import duration
from imgcls.training.task import Task
from imgcls.trials import VAL_LOGITS, Trial, best_trial

LEAST_TRIALS = 3
MOST_TRIALS = 12
UNBOUNDED_TRIALS = 4
MAX_VIEWS = 8
VIEWS_BUDGET_SHARE = 0.08
HEAD_SEARCH_SECONDS = 20
START_SECONDS = 12
FINISH_SECONDS = 4
GRACE_SECONDS = 20
BUDGET_SLACK = 0.02
FEATURE_SAMPLE = 64
RESIDENT_BYTES = 2 * 2**30
SEARCH_SHARE = 0.5  # of a stage that ends with a run across the cluster


@dataclass(frozen=True, kw_only=True)
class Approach:
    """How to go about a network's search, beyond what its declaration says."""

    is_reference: bool = True
    least_trials: int = LEAST_TRIALS
    initial_head: dict[str, np.ndarray] | None = None
    images_per_second: float | None = None
    """Its inference speed, if that is known beforehand."""


def run_network(context: Context, network: Network, approach: Approach, share: Share) -> None:
    (_run_frozen if network.is_frozen else _run_on_pixels)(context, network, approach, share)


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
    trial = _search(context, job, approach, lambda: deadline, share)

    net = Net(network.architecture, context.classes)
    net.trunk.load_pretrained(plain.weights.location)
    net.head.load_state_dict(_best_state(task, trial)[0])
    model = Model(new_card(context, network.name, network.architecture), net)
    evidence = evidence_from_features(model, views[0], val, test, plain.images_per_second)
    finish(context, model, trial, evidence, plain.note, {"augmented_views": len(views) - 1})


def _run_on_pixels(context: Context, network: Network, approach: Approach, share: Share) -> None:
    split, architecture = context.split, network.architecture
    net = Net(architecture, context.classes)  # first, so that an impossible size fails at once
    train, val, test = (split.rows(name) for name in ("train", "val", "test"))
    has_gpus = any(node.gpus for node in cluster.nodes())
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

    def deadline() -> float:
        passes = [e["val_seconds"] for t in task.store.read_all() for e in t.history]
        speed = len(task.val_labels) / max(min(passes), 1e-3) if passes else expected_speed
        return share.deadline - FINISH_SECONDS - (len(scored_rows) / speed if speed else 0)

    trial = _search(context, job, approach, deadline, share)
    del job  # frees the object store

    weights = Weights(architecture, task.store.weights(trial.id), context.classes)
    passes = [Pass(weights, shard, rows) for shard, rows in select(shards, scored_rows)]
    advance = context.terminal.counting(f"Scoring {network.name}", len(scored_rows))
    outputs = Outputs.join(pipelines.run_passes(passes, f"score-{network.name}", advance))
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


def _search(
    context: Context, job: Job, approach: Approach, deadline: Callable[[], float], share: Share
) -> Trial:
    options, network, store = context.options, job.task.network, job.task.store
    log = TensorBoardLog(context.run, network.name)

    def on_record(trial: Trial) -> None:
        log.add(trial)
        score = f", best macro-F1 {trial.val['macro_f1']:.3f}" if trial.val else ""
        context.terminal.doing(
            f"Training {network.name}: trial {trial.id}, epoch {trial.epochs_run}{score}"
        )
        if trial.status == "failed":
            context.terminal.say(f"{network.name}: trial {trial.id} failed: {trial.error}")

    store.forget_failures()
    earlier = store.read_all()
    queue = [trial for trial in earlier if trial.status == "running" and trial.role != "final"]
    first = new_trial(
        network, asdict(network.reference), "reference" if approach.is_reference else "search"
    )
    if not any(trial.id == first.id for trial in earlier) and (
        approach.is_reference or not earlier
    ):
        queue.insert(0, first)
    done = sum(trial.status != "running" and trial.role != "final" for trial in earlier)
    most = options.trials or (MOST_TRIALS if deadline() < math.inf else UNBOUNDED_TRIALS)
    # Two images for each worker at the least, which batch normalisation needs.
    batch_size = min(network.reference.batch_size, len(job.task.train_labels))
    workers = min(options.workers or 1, batch_size // 2)
    spans = not (options.workers or network.is_frozen)
    spans = spans and final_placement(cluster.nodes(), batch_size).workers > 1
    search_until = time.time() + (deadline() - time.time()) * (SEARCH_SHARE if spans else 1)
    # Later stages lend what the least number of trials needs; the budget itself lends little.
    grace = (share.limit - share.deadline) / 2 if share.deadline < math.inf else 0
    grace = min(grace, GRACE_SECONDS) + BUDGET_SLACK * min(options.budget_seconds(), 300)

    context.terminal.doing(f"Training {network.name}")
    with log:
        if most > done and not any(trial.role == "final" for trial in earlier):
            allowance = Allowance(
                deadline=lambda: min(deadline(), search_until),
                grace=grace,
                least=min(most, approach.least_trials) - done,
                most=most - done,
            )
            placement = search_placement(cluster.nodes(), workers, small=not job.task.pretrained)
            search_network(job, queue, allowance, placement, context.mailbox, on_record)
        if spans and (best := best_trial(store.read_all())):
            final = next(
                (t for t in earlier if t.role == "final"), new_trial(network, best.params, "final")
            )
            if final.status == "running":
                placement = final_placement(cluster.nodes(), batch_size)
                allowance = Allowance(deadline=deadline, least=1, most=1)
                search_network(job, [final], allowance, placement, context.mailbox, on_record)
    trials = store.read_all()
    if not (best := best_trial(trials)):
        raise ImgclsError(f"every trial failed: {trials[-1].error}")
    return best


def _best_state(task: Task, trial: Trial) -> tuple[dict[str, torch.Tensor], np.ndarray]:
    state = safetensors.torch.load(storage.read_bytes(task.store.weights(trial.id)))
    return state, state.pop(VAL_LOGITS).numpy()
