"""A frozen encoder's features for a run's photos: read from the store, or computed and stored."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.bench import Bench
from imgcls.data.augmentation import Augmentation
from imgcls.data.cache import cache_limit
from imgcls.data.store import Store, read_records
from imgcls.data.tokens import GONE, StoredTokens, record_bytes
from imgcls.errors import ImgclsError
from imgcls.features.encoder import Encoder, Pass, Passed
from imgcls.models.architecture import Architecture
from imgcls.models.backbones import fetch_weights, weights_name
from imgcls.models.transformers import transformer_of, with_earlier_exits
from imgcls.planning import costs
from imgcls.planning.offers import Load

VERSION = 2
TOKEN_SHARE = 0.5  # of the cache
SHARDS_TO_LEARN_FROM = 8


@dataclass(frozen=True)
class Features:
    bench: Bench
    architecture: Architecture
    int8: bool = False
    augmentation: Augmentation | None = None
    view: int = 0

    @classmethod
    def quickest(cls, bench: Bench, architecture: Architecture) -> "Features":
        return cls(bench, architecture, bench.runs_in_int8(architecture))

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
        weights = fetch_weights(self.architecture, self.bench.cache)
        return Encoder(self.architecture, weights, int8=self.int8)

    @property
    def loads(self) -> tuple[Load, ...]:
        return self.bench.decoding(), self.bench.running(self.architecture, int8=self.int8)

    @property
    def token_room(self) -> int:
        """For how many photos patch tokens are kept."""
        if self.augmentation or not (shape := transformer_of(self.architecture)):
            return 0
        each = record_bytes(shape.side**2, shape.width) * len(self._exits)
        return int(TOKEN_SHARE * cache_limit() / each)

    @property
    def place_in_cache(self) -> str:
        return self._store("features").folder.removeprefix(f"{self.bench.cache}/")

    def count_cached(self, rows: np.ndarray, kind: str = "features") -> int:
        return sum(map(bool, self._store(kind).find(self._digests(rows))))

    def cached_first(self, rows: np.ndarray, fixed: int, kind: str = "features") -> np.ndarray:
        """After the first `fixed`: what costs nothing belongs in any sample."""
        places = self._store(kind).find(self._digests(rows[fixed:]))
        return np.r_[rows[:fixed], rows[fixed:][np.argsort([not p for p in places], kind="stable")]]

    def of(
        self, rows: np.ndarray, needed: float = math.inf, start_by: float = math.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that were had in time, sorted, and their features. The first `needed` are."""
        digests = self._digests(rows)
        found = read_records(digests, self._store("features").find(digests), np.float32)
        missing = np.array([at for at in range(len(rows)) if at not in found], int)
        counts = (missing < needed).sum(), (missing < self.token_room).sum()
        for outputs in self._compute(rows[missing], *counts, start_by):
            found |= zip(missing[outputs.position :], outputs.features, strict=False)
        order = sorted(found, key=rows.__getitem__)
        return rows[order], np.array([found.pop(at) for at in order])

    def tokens(self, rows: np.ndarray) -> StoredTokens:
        shape, digests = transformer_of(self.architecture), self._digests(rows)
        assert shape
        for _ in range(2):
            stored = StoredTokens(
                digests, self._store("tokens").find(digests), shape.side**2, shape.width
            )
            if not (missing := stored.missing()):
                return stored
            list(self._compute(rows[missing], len(missing), len(missing), math.inf))
        raise ImgclsError(GONE)

    @property
    def _exits(self) -> list["Features"]:
        return [replace(self, architecture=each) for each in with_earlier_exits(self.architecture)]

    def _compute(
        self, rows: np.ndarray, needed: int, with_tokens: int, start_by: float
    ) -> Iterator:
        if not len(rows):
            return iter(())
        return run_over(
            *(self.bench, self.encoder, rows, f"Embedding with {self.name}", needed, start_by),
            augmentation=self.augmentation,
            view=self.view,
            stores=[each._store("features") for each in self._exits],
            token_stores=[each._store("tokens") for each in self._exits],
            tokens_before=with_tokens,
        )

    def _digests(self, rows: np.ndarray) -> list[str]:
        return self.bench.split.digests[rows].tolist()

    def _store(self, kind: str) -> Store:
        shape, backbone = self.architecture, self.architecture.backbone
        key = storage.content_key(
            *(VERSION, kind, self.int8, shape.blocks, shape.grey, shape.standardise, shape.layers),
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
) -> Iterator[Passed]:
    """Each shard's outputs. Their times correct the planner's speeds."""
    machine, running = bench.machine, bench.running(encoder.architecture, int8=encoder.int8)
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
