"""The general candidates: heads on the pretrained backbones that suit the time at hand."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from imgcls import storage
from imgcls.data.cache import read_cached, write_cached
from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.backbones import pretrained_config
from imgcls.models.card import read_card
from imgcls.runtime import cluster
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.search.heads import SEARCH_SECONDS, run_heads
from imgcls.search.sweep import run_sweep
from imgcls.study import Estimator
from imgcls.terminal import duration

PROBE = "-probe"
HEAD_GRID: dict[str, Sequence[Any]] = {"head": ("linear", "mlp"), "C": (10, 3, 1, 30, 0.3, 100)}
ESTIMATOR_GRIDS: dict[str, dict[str, Sequence[Any]]] = {
    "knn": {"k": (1, 3, 5, 9, 15, 25)},
    "svm": {"kernel": ("linear", "rbf"), "C": (1, 10)},
    "forest": {"trees": (100, 300)},
}
PROBE_OVERHEAD_SECONDS = 25
NOTHING_TO_GAIN = 0.995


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
        (224, 196, 168, 140, 112),
        12.5,
        0.7,
    ),
    Rung("dinov2-b", Backbone("vit_base_patch14_dinov2.lvd142m", "mean_max"), (224,), 46, 0.25),
)


def named_rung(name: str, file: str | None) -> Rung:
    config = pretrained_config(name)
    size = 224 if "dinov2" in name else config.input_size[-1]  # DINOv2's own 518 px is very slow
    return Rung(name, Backbone(name, "mean_max", file), (size,))


def probe_needs(context: Context, rung: Rung) -> float:
    return min(_embedding_seconds(context, rung).values())


def probe_wants(context: Context, rung: Rung) -> float:
    return PROBE_OVERHEAD_SECONDS + (max(_embedding_seconds(context, rung).values()) or math.inf)


def _embedding_seconds(context: Context, rung: Rung) -> dict[int, float]:
    """At each size, going by the first rung's measured speed."""
    sizes = (context.options.image_size,) if context.options.image_size else rung.sizes
    first, each = context.board.entries.get(LADDER[0].name + PROBE, {}), 0.0
    if first.get("val"):
        each = rung.cost / first["images_per_second"] / first["params"]["image_size"] ** 2
    return {size: each * size**2 * len(context.split.photos) for size in sizes}


def run_probe(context: Context, rung: Rung, share: Share) -> None:
    if rung.cost:
        size = _affordable_size(context, rung, share)
    else:
        size = context.options.image_size or rung.sizes[0]
    features = Architecture(size=size, backbone=rung.backbone)
    candidate = Estimator(name=rung.name + PROBE, family="head", features=features, grid=HEAD_GRID)
    run_heads(context, candidate, share)


def _affordable_size(context: Context, rung: Rung, share: Share) -> int:
    seconds, budget = _embedding_seconds(context, rung), context.options.budget_seconds()
    if not any(seconds.values()):
        raise OutOfTimeError(f"the quicker {LADDER[0].name}{PROBE} gave no result")
    stop_if_perfect(context)
    # The same command keeps its size. With the time that the cache saves it would embed anew.
    origin = context.run.origin
    command = [origin[part] for part in ("study_key", "data_key", "options")]
    key = storage.content_key(rung, budget, command, cluster.cpus(), cluster.gpus())
    if earlier := read_cached(chosen := f"{context.cache}/embeddings/sizes/{key}.size"):
        return int(earlier)
    left = share.deadline - time.time() - SEARCH_SECONDS
    allowed = min(rung.budget_share * or_an_hour(budget), left)
    if not (sizes := [size for size, needed in seconds.items() if needed <= allowed]):
        raise OutOfTimeError(f"embedding needs about {duration(min(seconds.values()))}")
    write_cached(chosen, str(sizes[0]).encode())
    return sizes[0]


def run_estimators(
    context: Context, families: Sequence[Any], rungs: Sequence[Rung], share: Share
) -> None:
    """KNN, SVM or forest on the best probe's embeddings."""
    features = replace(probe_architecture(context, best_probe(context), rungs), layers=())
    estimators = [
        Estimator(name=f, family=f, features=features, grid=ESTIMATOR_GRIDS[f]) for f in families
    ]
    run_sweep(context, estimators, share)


def or_an_hour(seconds: float) -> float:
    """With no budget, still choose sizes that suit the machine."""
    return seconds if seconds < math.inf else 3600


def scored_probes(context: Context) -> list[dict[str, Any]]:
    """Best first."""
    return [entry for entry in context.board.ranked() if entry["name"].endswith(PROBE)]


def best_probe(context: Context) -> dict[str, Any]:
    if probes := scored_probes(context):
        return probes[0]
    raise OutOfTimeError("no probe finished for it to start from")


def probe_architecture(
    context: Context, probe: dict[str, Any], rungs: Sequence[Rung]
) -> Architecture:
    backbone = next(rung.backbone for rung in rungs if rung.name + PROBE == probe["name"])
    return replace(read_card(context.run.model(probe["name"])).architecture, backbone=backbone)


def stop_if_perfect(context: Context) -> None:
    """Only a large validation split can show that no mistakes are left to fix."""
    best = context.board.ranked()[0]["val"]["macro_f1"]
    if best >= NOTHING_TO_GAIN and len(context.split.rows("val")) * (1 - NOTHING_TO_GAIN) >= 1:
        raise OutOfTimeError(f"nothing is left to gain: validation macro-F1 is {best:.3f}")
