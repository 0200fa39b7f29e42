"""A frozen encoder's features for a run's photos: read from the store, or computed and stored."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.bench import Bench
from imgcls.data.augmentation import Augmentation
from imgcls.data.cache import cache_limit
from imgcls.data.store import Store, read_records
from imgcls.errors import ImgclsError
from imgcls.features.encoder import Encoder, Outputs, Pass
from imgcls.models.architecture import Architecture
from imgcls.models.backbones import fetch_weights, weights_name
from imgcls.planning import costs
from imgcls.planning.offers import Load

VERSION, PRECISION = 1, "fp32"
TOKEN_BYTES = 2**30
SHARDS_TO_LEARN_FROM = 8


@dataclass(frozen=True)
class Features:
    bench: Bench
    architecture: Architecture
    augmentation: Augmentation | None = None
    view: int = 0

    @functools.cached_property
    def name(self) -> str:
        size = self.architecture.size
        return (
            weights_name(self.architecture) if self.architecture.backbone else f"pixels.0-{size}px"
        )

    @functools.cached_property
    def encoder(self) -> Encoder:
        if not self.architecture.backbone:
            return Encoder(self.architecture)
        self.bench.terminal.doing(f"Fetching {self.name}")
        return Encoder(self.architecture, fetch_weights(self.architecture, self.bench.cache))

    @property
    def loads(self) -> tuple[Load, ...]:
        return self.bench.decoding(), self.bench.running(self.architecture)

    def count_cached(self, rows: np.ndarray, kind: str = "features") -> int:
        return sum(map(bool, self._store(kind).find(self._digests(rows))))

    def cached_first(self, rows: np.ndarray, fixed: int) -> np.ndarray:
        """After the first `fixed`: what costs nothing belongs in any sample."""
        places = self._store("features").find(self._digests(rows[fixed:]))
        return np.r_[rows[:fixed], rows[fixed:][np.argsort([not p for p in places], kind="stable")]]

    def of(
        self, rows: np.ndarray, needed: float = math.inf, start_by: float = math.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that were had in time, sorted, and their features. The first `needed` are."""
        found = self._read(rows, "features", np.float32)
        missing = np.array([at for at in range(len(rows)) if at not in found], int)
        for outputs in self._compute(rows[missing], (missing < needed).sum(), start_by):
            found |= zip(missing[outputs.position :], outputs.features, strict=False)
        order = sorted(found, key=rows.__getitem__)
        return rows[order], np.array([found.pop(at) for at in order])

    def tokens(self, rows: np.ndarray) -> np.ndarray:
        width = self.of(rows[:1])[1].size // 2  # a feature is a class token and a maximum
        for _ in range(2):
            if len(found := self._read(rows, "tokens", np.float16)) == len(rows):
                return np.array([found.pop(at).reshape(-1, width) for at in range(len(rows))])
            list(self._compute(np.delete(rows, list(found)), math.inf, math.inf))
        raise ImgclsError("the cache is being cleared, and it held the tokens to train from")

    def _compute(self, rows: np.ndarray, needed: float, start_by: float) -> Iterator:
        if not len(rows):
            return iter(())
        bench = self.bench
        keeps_tokens = not (self.augmentation or bench.machine.gpus)  # a GPU trains from pixels
        return run_over(
            *(bench, self.encoder, rows, f"Embedding with {self.name}", needed, start_by),
            augmentation=self.augmentation,
            view=self.view,
            store=self._store("features"),
            token_store=self._store("tokens") if keeps_tokens else None,
            token_bytes=min(TOKEN_BYTES, cache_limit() / 4) / len(bench.split.photos),
        )

    def _read(self, rows: np.ndarray, kind: str, dtype: type) -> dict[int, np.ndarray]:
        digests = self._digests(rows)
        return read_records(digests, self._store(kind).find(digests), dtype)

    def _digests(self, rows: np.ndarray) -> list[str]:
        return self.bench.split.digests[rows].tolist()

    def _store(self, kind: str) -> Store:
        shape, backbone = self.architecture, self.architecture.backbone
        key = storage.content_key(
            *(VERSION, kind, PRECISION, shape.grey, shape.standardise, shape.layers),
            *(backbone and backbone.pooling, self.bench.split.tones, self.augmentation, self.view),
        )
        return Store(f"{self.bench.cache}/embeddings/{self.name}/{key}")


def run_over(
    bench: Bench,
    encoder: Encoder,
    rows: np.ndarray,
    activity: str,
    needed: float = math.inf,
    start_by: float = math.inf,
    **settings: Any,
) -> Iterator[Outputs]:
    """Each shard's outputs. Their times correct the planner's speeds."""
    machine, running = bench.machine, bench.running(encoder.architecture)
    size, per_task = machine.shard_sizes([bench.decoding(), running])
    shards = bench.shards(encoder.architecture.preprocessing, rows, size)
    passes = [
        Pass(
            encoder=encoder,
            shard=shard,
            position=number * size,
            start_by=start_by if number * size >= needed else math.inf,
            **settings,
        )
        for number, shard in enumerate(shards)
    ]
    advance, times = bench.terminal.counting(activity, len(rows)), []
    largest = max(shard.largest_pixels for shard in shards)
    for outputs in bench.executor.map(Pass.run, passes, activity, True, per_task, largest):
        if outputs:
            advance(count := len(outputs.features))
            times.append((outputs.net_seconds / count / running.units, outputs.crowding))
            yield outputs
    if len(times) >= SHARDS_TO_LEARN_FROM:
        bench.speeds[running.task], bench.speeds[costs.CROWDING] = np.median(times, 0).tolist()
