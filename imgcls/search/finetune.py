"""The last general candidate: fine-tuning a probe's backbone, as deep as the time allows."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imgcls.models.network import cpu_state
from imgcls.models.saving import load_model
from imgcls.search import pretrained
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.search.embeddings import token_passes
from imgcls.search.networks import FEATURE_SAMPLE, run_network
from imgcls.search.overrides import with_options
from imgcls.search.settings import Approach
from imgcls.study import Augmentation, Network, Range, Setting
from imgcls.training.passes import Pass

FINETUNE = "-finetune"
DEPTHS = (1.0, 0.5, 0.25)
LEAST_EPOCHS, GOOD_EPOCHS, MOST_EPOCHS = 1.5, 6, 12
MOST_TOKEN_EPOCHS = 4  # tokens are not augmented, so more would only overfit
OVERHEAD_SECONDS = 25
WITHIN_REACH = 0.03  # fine-tuning seldom makes up more macro-F1 than this
AUGMENTATION = Augmentation(flip=True, brightness=0.1)


@dataclass(frozen=True)
class Plan:
    depth: float
    epochs: int
    token_passes: Sequence[Pass] = ()


def finetune_needs(context: Context) -> float:
    images = LEAST_EPOCHS * _epoch_cost(context, DEPTHS[-1]) + _scoring_cost(context)
    speeds = [probe["images_per_second"] for probe in pretrained.scored_probes(context)]
    return OVERHEAD_SECONDS + images / max(speeds, default=math.inf)


def run_finetune(context: Context, rungs: Sequence[pretrained.Rung], share: Share) -> None:
    """Start from the best probe that there is time to train."""
    least = pretrained.best_probe(context)["val"]["macro_f1"] - WITHIN_REACH
    pretrained.stop_if_perfect(context)
    for probe in pretrained.scored_probes(context):
        if probe["val"]["macro_f1"] >= least:
            architecture = pretrained.probe_architecture(context, probe, rungs)
            if plan := _plan(context, probe, token_passes(context, architecture), share):
                break
    else:
        raise OutOfTimeError("the time left would not cover two epochs of a leading backbone")
    net = load_model(context.run.model(probe["name"])).net
    lr = 5e-5 if hasattr(net.trunk.body, "patch_embed") else 1e-4
    network = Network(
        name=probe["name"].removesuffix(pretrained.PROBE) + FINETUNE,
        architecture=architecture,
        reference=Setting(
            lr=lr,
            optimizer="adamw",
            schedule="cosine",
            epochs=plan.epochs,
            batch_size=16 if len(context.split.rows("train")) < 5000 else 64,
            depth=plan.depth,
        ),
        search={"lr": Range(lr / 10, lr * 3, log=True)},
        augmentation=None if plan.token_passes else AUGMENTATION,
    )
    approach = Approach(
        is_reference=False,
        least_trials=1,
        initial_head={name: tensor.numpy() for name, tensor in cpu_state(net.head).items()},
        images_per_second=probe["images_per_second"],
        token_passes=plan.token_passes,
    )
    run_network(context, with_options(network, context.options), approach, share)


def _plan(
    context: Context, probe: dict[str, Any], cached: Sequence[Pass], share: Share
) -> Plan | None:
    seconds = pretrained.or_an_hour(share.deadline - time.time()) - OVERHEAD_SECONDS
    images = seconds * probe["images_per_second"] - _scoring_cost(context)
    for depth in DEPTHS:
        if (epochs := images / _epoch_cost(context, depth)) >= GOOD_EPOCHS:
            break
    else:
        if cached:
            epochs = images / (depth * _epoch_cost(context, 1))  # only the last blocks run at all
            return _if_worthwhile(depth, min(epochs, MOST_TOKEN_EPOCHS), cached)
    return _if_worthwhile(depth, min(epochs, MOST_EPOCHS))


def _if_worthwhile(depth: float, epochs: float, cached: Sequence[Pass] = ()) -> Plan | None:
    return Plan(depth, math.ceil(epochs), cached) if epochs >= LEAST_EPOCHS else None


def _epoch_cost(context: Context, depth: float) -> float:
    """In forward passes. A backward pass costs about two, for the blocks that train."""
    return len(context.split.rows("train")) * (1.2 + 2.2 * depth) + len(context.split.rows("val"))


def _scoring_cost(context: Context) -> int:
    return len(context.split.rows("test")) + 2 * FEATURE_SAMPLE
