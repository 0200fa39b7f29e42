"""A frozen backbone's embeddings, computed once by Ray Data and cached beside the shards."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from imgcls import storage
from imgcls.data.shards import Shard, select
from imgcls.hardware import map_in_threads
from imgcls.models.architecture import Architecture
from imgcls.models.backbones import fetch_weights, weights_name
from imgcls.runtime import cluster, pipelines
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.study import Augmentation
from imgcls.terminal import duration
from imgcls.training.passes import Outputs, Pass, Weights

LEAST_PER_CLASS = 20
TOKEN_BYTES = 2**30
AFTER_EMBEDDING_SECONDS = 10
SUSTAINED = 0.9  # of the quicker batches' speed, with reading and Ray's own work
NEGLIGIBLE_SECONDS = 5  # beside what starting the stage has already cost


@dataclass(frozen=True)
class Embeddings:
    weights: Weights
    outputs: Outputs
    train_rows: np.ndarray
    """All training rows, unless time allowed only a sample."""
    note: str | None

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self.outputs.features[np.searchsorted(self.outputs.rows, rows)]

    @property
    def images_per_second(self) -> float:
        return images_per_second(self.outputs)


def images_per_second(outputs: Outputs) -> float:
    """From the quicker batches, since a process's first ones pay for warming up."""
    return pipelines.pass_slots() / float(np.quantile(outputs.seconds, 0.3))


def embed(context: Context, architecture: Architecture, share: Share) -> Embeddings:
    """Shards are a random order, so when time is short the first ones are a fair sample."""
    weights = _weights(context, architecture)
    split, shards = context.split, context.shards(architecture.preprocessing)
    name = f"embed-{weights_name(architecture)}"
    advance = context.terminal.counting(f"Embedding with {name[6:]}", len(split.photos))
    train, every_row = split.rows("train"), np.arange(len(split.photos))
    first_of_each = [
        train[split.labels[train] == c][:LEAST_PER_CLASS] for c in range(context.classes)
    ]
    optional = np.setdiff1d(train, np.concatenate(first_of_each))
    needed = np.setdiff1d(every_row, optional)

    # A shard is embedded whole or, outside a sample, as its needed rows and later its others.
    outputs: list[Outputs] = []
    for rows in (every_row, needed, optional):
        passes = _passes(context, weights, shards, _not_in(outputs, rows))
        outputs += pipelines.cached_outputs(passes, advance)
    if not outputs:
        smallest = sorted(_passes(context, weights, shards, every_row), key=lambda p: len(p.rows))
        outputs = pipelines.run_passes(smallest[: pipelines.pass_slots()], name, advance)
    speed = images_per_second(Outputs.join(outputs))
    needed, optional = _not_in(outputs, needed), _not_in(outputs, optional)
    if len(needed) / speed > max(share.limit - time.time(), NEGLIGIBLE_SECONDS):
        raise OutOfTimeError(f"embedding needs {duration(len(split.photos) / speed)}")
    seconds = max(share.stretch - AFTER_EMBEDDING_SECONDS - time.time(), NEGLIGIBLE_SECONDS)
    images = seconds * speed * SUSTAINED
    parts = [part for _, part in select(shards, optional)]
    affordable = len(needed) + np.cumsum([len(part) for part in parts]) <= images
    rest = np.sort(np.concatenate([needed, *parts[: affordable.sum()]]))
    outputs += pipelines.run_passes(_passes(context, weights, shards, rest), name, advance, speed)
    done = Outputs.join(outputs)
    used = np.intersect1d(train, done.rows)
    note = f"trained on {len(used):,} of {len(train):,} photos" if len(used) < len(train) else None
    return Embeddings(weights, done, used, note)


def embed_views(
    context: Context, plain: Embeddings, augmentation: Augmentation, count: int
) -> list[np.ndarray]:
    """`count` augmented views of each training image."""
    weights, rows = plain.weights, plain.train_rows
    shards, name = (
        context.shards(weights.architecture.preprocessing),
        weights_name(weights.architecture),
    )
    advance = context.terminal.counting(f"Embedding views with {name}", count * len(rows))
    views = (_passes(context, weights, shards, rows, augmentation, view) for view in range(count))
    speed = plain.images_per_second
    outputs = (pipelines.run_passes(view, f"views-{name}", advance, speed) for view in views)
    return [Outputs.join(parts).features for parts in outputs]


def token_passes(context: Context, architecture: Architecture) -> list[Pass]:
    """The passes over every photo, if all of them left their tokens in the cache; or none."""
    shards = context.planned_shards(architecture.preprocessing)
    every_row = np.arange(len(context.split.photos))
    passes = _passes(context, _weights(context, architecture), shards, every_row)
    return passes if all(map_in_threads(storage.is_file, (p.tokens_at for p in passes))) else []


def read_tokens(passes: Sequence[Pass], *splits: np.ndarray) -> list[np.ndarray]:
    shards = [(order.rows, order.cached_tokens()) for order in passes]
    return [np.concatenate([t[np.isin(rows, split)] for rows, t in shards]) for split in splits]


def _not_in(outputs: Sequence[Outputs], rows: np.ndarray) -> np.ndarray:
    return rows[~np.isin(rows, [row for output in outputs for row in output.rows])]


def _weights(context: Context, architecture: Architecture) -> Weights:
    context.terminal.doing(f"Fetching {weights_name(architecture)}")
    architecture = replace(architecture, layers=())
    return Weights(architecture, fetch_weights(architecture, context.cache))


def _passes(
    context: Context,
    weights: Weights,
    shards: list[Shard],
    rows: np.ndarray,
    augmentation: Augmentation | None = None,
    view: int = 0,
) -> list[Pass]:
    backbone = weights.architecture.backbone
    assert backbone
    folder = f"{context.cache}/embeddings/{storage.basename(storage.parent(weights.location))}"
    # A GPU has time to train from the pixels, which it can augment.
    keeps_tokens = not (augmentation or cluster.gpus())
    passes = []
    for shard, part in select(shards, rows):
        content = storage.basename(shard.location), (part - shard.first_row).tolist()
        key = storage.content_key(content, backbone.pooling, augmentation, view)
        order = Pass(
            weights, shard, part, augmentation, int(key[:8], 16), f"{folder}/{key}.outputs"
        )
        if keeps_tokens and len(part) == len(shard.paths):
            order = replace(order, token_bytes=TOKEN_BYTES // len(context.split.photos))
        passes.append(order)
    return passes
