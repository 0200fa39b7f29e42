"""The general candidates: which backbones suit the time at hand, and how deep to fine-tune."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.backbones import pretrained_config
from imgcls.models.card import read_card
from imgcls.models.network import cpu_state
from imgcls.models.saving import load_model
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.search.heads import SEARCH_SECONDS, run_heads
from imgcls.search.networks import run_network
from imgcls.search.overrides import with_options
from imgcls.search.settings import Approach
from imgcls.search.sweep import run_sweep
from imgcls.study import Augmentation, Estimator, Network, Range, Setting
from imgcls.terminal import duration

PROBE, FINETUNE = "-probe", "-finetune"
HEAD_GRID: dict[str, Sequence[Any]] = {"head": ("linear", "mlp"), "C": (10, 3, 1, 30, 0.3, 100)}
ESTIMATOR_GRIDS: dict[str, dict[str, Sequence[Any]]] = {
    "knn": {"k": (1, 3, 5, 9, 15, 25)},
    "svm": {"kernel": ("linear", "rbf"), "C": (1, 10)},
    "forest": {"trees": (100, 300)},
}
NOTHING_TO_GAIN = 0.995
DEPTHS = (1.0, 0.5, 0.25)
LEAST_EPOCHS, GOOD_EPOCHS, MOST_EPOCHS = 1.5, 6, 12
FINETUNE_OVERHEAD = 25
FINETUNE_AUGMENTATION = Augmentation(flip=True, brightness=0.1)


@dataclass(frozen=True)
class Rung:
    name: str
    backbone: Backbone
    sizes: tuple[int, ...]
    """Best first; a smaller one is used when time is short."""
    cost: float = 0
    """Time for a 224 px image, relative to the first rung's. 0: run it whatever it costs."""
    budget_share: float = 1


# All under the Apache 2.0 licence.
LADDER = (
    Rung("mobilenetv3", Backbone("mobilenetv3_large_100.ra_in1k", "mean_max"), (224,)),
    Rung(
        "dinov2-s",
        Backbone("vit_small_patch14_dinov2.lvd142m", "mean_max"),
        (224, 168, 140, 112),
        14,
        0.65,
    ),
    Rung("dinov2-b", Backbone("vit_base_patch14_dinov2.lvd142m", "mean_max"), (224,), 52, 0.25),
)


def named_rung(name: str, file: str | None) -> Rung:
    config = pretrained_config(name)
    size = 224 if "dinov2" in name else config.input_size[-1]  # DINOv2's own 518 px is very slow
    return Rung(name, Backbone(name, "mean_max", file), (size,))


def probe_needs(context: Context, rung: Rung) -> float:
    return min(_embedding_seconds(context, rung).values())


def finetune_needs(context: Context) -> float:
    probes = [entry for entry in context.board.ranked() if entry["name"].endswith(PROBE)]
    images = LEAST_EPOCHS * _epoch_cost(context, DEPTHS[-1]) + len(context.split.rows("test"))
    return FINETUNE_OVERHEAD + min((images / p["images_per_second"] for p in probes), default=0)


def _embedding_seconds(context: Context, rung: Rung) -> dict[int, float]:
    """At each size, going by the first rung's measured speed."""
    sizes = (context.options.image_size,) if context.options.image_size else rung.sizes
    first, each = context.board.entries.get(LADDER[0].name + PROBE, {}), 0.0
    if first.get("val"):
        each = rung.cost / first["images_per_second"] / first["params"]["image_size"] ** 2
    return {size: each * size**2 * len(context.split.photos) for size in sizes}


def _epoch_cost(context: Context, depth: float) -> float:
    """In forward passes. A backward pass costs about two, for the blocks that train."""
    return len(context.split.rows("train")) * (1.2 + 2.5 * depth) + len(context.split.rows("val"))


def run_probe(context: Context, rung: Rung, share: Share) -> None:
    sizes = tuple(seconds := _embedding_seconds(context, rung))
    if rung.cost and not any(seconds.values()):
        raise OutOfTimeError(f"the quicker {LADDER[0].name}{PROBE} gave no result")
    if rung.cost:
        _stop_if_perfect(context)
        # Judged by the whole budget where it can be, so that a second run picks the same size.
        allowed = rung.budget_share * _or_an_hour(context.options.budget_seconds())
        allowed = min(allowed, share.deadline - time.time() - SEARCH_SECONDS)
        if not (sizes := tuple(size for size in sizes if seconds[size] <= allowed)):
            raise OutOfTimeError(f"embedding needs about {duration(min(seconds.values()))}")
    features = Architecture(size=sizes[0], backbone=rung.backbone)
    candidate = Estimator(name=rung.name + PROBE, family="head", features=features, grid=HEAD_GRID)
    run_heads(context, candidate, share)


def run_estimators(
    context: Context, families: Sequence[Any], rungs: Sequence[Rung], share: Share
) -> None:
    """KNN, SVM or forest on the best probe's embeddings."""
    features = replace(_architecture(context, _probes(context)[0], rungs), layers=())
    estimators = [
        Estimator(name=f, family=f, features=features, grid=ESTIMATOR_GRIDS[f]) for f in families
    ]
    run_sweep(context, estimators, share)


def run_finetune(context: Context, rungs: Sequence[Rung], share: Share) -> None:
    """Start from the best probe that there is time to train, as deep as the time allows."""
    probes = _probes(context)
    _stop_if_perfect(context)
    train, test = (len(context.split.rows(name)) for name in ("train", "test"))
    for probe in probes:
        speed = probe["images_per_second"]
        images = (_or_an_hour(share.deadline - time.time()) - FINETUNE_OVERHEAD) * speed - test
        epochs = {depth: images / _epoch_cost(context, depth) for depth in DEPTHS}
        if epochs[DEPTHS[-1]] >= LEAST_EPOCHS:
            break
    else:
        raise OutOfTimeError("the time left would not cover two epochs")
    depth = next((depth for depth in DEPTHS if epochs[depth] >= GOOD_EPOCHS), DEPTHS[-1])
    architecture = _architecture(context, probe, rungs)
    model = load_model(context.run.model(probe["name"]))
    lr = 5e-5 if hasattr(model.net.trunk.body, "patch_embed") else 1e-4
    network = Network(
        name=probe["name"].removesuffix(PROBE) + FINETUNE,
        architecture=architecture,
        reference=Setting(
            lr=lr,
            optimizer="adamw",
            schedule="cosine",
            epochs=math.ceil(min(epochs[depth], MOST_EPOCHS)),
            batch_size=16 if train < 5000 else 64,
            depth=depth,
        ),
        search={"lr": Range(lr / 10, lr * 3, log=True)},
        augmentation=FINETUNE_AUGMENTATION,
    )
    head = {name: tensor.numpy() for name, tensor in cpu_state(model.net.head).items()}
    approach = Approach(
        is_reference=False, least_trials=1, initial_head=head, images_per_second=speed
    )
    run_network(context, with_options(network, context.options), approach, share)


def _or_an_hour(seconds: float) -> float:
    """With no budget, still choose sizes that suit the machine."""
    return seconds if seconds < math.inf else 3600


def _probes(context: Context) -> list[dict[str, Any]]:
    if probes := [entry for entry in context.board.ranked() if entry["name"].endswith(PROBE)]:
        return probes
    raise OutOfTimeError("no probe finished for it to start from")


def _architecture(context: Context, probe: dict[str, Any], rungs: Sequence[Rung]) -> Architecture:
    backbone = next(rung.backbone for rung in rungs if rung.name + PROBE == probe["name"])
    return replace(read_card(context.run.model(probe["name"])).architecture, backbone=backbone)


def _stop_if_perfect(context: Context) -> None:
    """Only a large validation split can show that no mistakes are left to fix."""
    best = context.board.ranked()[0]["val"]["macro_f1"]
    if best >= NOTHING_TO_GAIN and len(context.split.rows("val")) * (1 - NOTHING_TO_GAIN) >= 1:
        raise OutOfTimeError(f"nothing is left to gain: validation macro-F1 is {best:.3f}")
