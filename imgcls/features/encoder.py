"""Running a network over one shard: the work behind both embedding and scoring."""

import functools
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch

from imgcls import storage
from imgcls.data.augment import augment
from imgcls.data.augmentation import Augmentation
from imgcls.data.shards import Shard
from imgcls.data.store import Store
from imgcls.data.tokens import pack
from imgcls.hardware import keep_freed_memory, map_in_threads, release_freed_memory
from imgcls.models.architecture import Architecture
from imgcls.models.engine import Engine, open_engine
from imgcls.models.network import Net, weights_of
from imgcls.models.transformers import transformer_of

_loading = threading.Lock()


@dataclass(frozen=True)
class Encoder:
    """A trained network, or else a pretrained backbone or plain pixels."""

    architecture: Architecture
    weights: str | None = None
    trained_at: float = 0
    """Tells a worker that the weights in that place are not the ones that it has loaded."""
    int8: bool = False

    def load(self) -> dict[str, np.ndarray]:
        if not self.weights:
            return weights_of(Net(self.architecture, 0))
        if self.trained_at:
            return safetensors.numpy.load(storage.read_bytes(self.weights))
        from imgcls.models.backbones import trunk_weights  # timm is slow to import

        return trunk_weights(self.architecture, self.weights)


@dataclass(frozen=True)
class Passed:
    position: int
    features: np.ndarray
    logits: np.ndarray | None
    net_seconds: float
    crowding: float


@dataclass(frozen=True, kw_only=True)
class Pass:
    encoder: Encoder
    shard: Shard
    position: int
    start_by: float = math.inf
    augmentation: Augmentation | None = None
    view: int = 0
    stores: Sequence[Store] = ()
    """For each of a frozen encoder's exits, as are `token_stores`."""
    token_stores: Sequence[Store] = ()
    tokens_before: int = 0
    """The position from which no tokens are kept."""

    def run(self) -> Passed | None:
        if time.time() > self.start_by:
            return None
        with _loading:
            engine = _loaded(self.encoder)
        clock = time.perf_counter if engine.on_gpu else time.thread_time
        began, working = time.perf_counter(), clock()
        pixels = self.shard.read(map_in_threads if engine.on_gpu else map)
        if self.augmentation:  # photo by photo, so that a view does not depend on its neighbours
            seeds = (int(digest[:8], 16) + self.view for digest in self.shard.digests)
            pairs = zip(torch.from_numpy(pixels).split(1), seeds, strict=True)
            pixels = torch.cat([augment(one, self.augmentation, s) for one, s in pairs]).numpy()
        started, logits = clock(), None
        if self.stores and transformer_of(self.encoder.architecture):
            exits, tokens = zip(*engine.exits(pixels), strict=True)
        else:
            features, logits, _ = engine.run(pixels)
            exits, tokens = (features,), ()
        seconds = clock() - started
        for store, features in zip(self.stores, exits, strict=False):
            store.write(self.shard.digests, features)
        if self.position < self.tokens_before:
            for store, patches in zip(self.token_stores, tokens, strict=True):
                store.write(self.shard.digests, pack(patches))
        crowding = (time.perf_counter() - began) / max(clock() - working, 1e-6)
        return Passed(self.position, exits[-1], None if self.stores else logits, seconds, crowding)


@functools.lru_cache(maxsize=1)
def _loaded(encoder: Encoder) -> Engine:
    release_freed_memory()  # what the last network needed
    keep_freed_memory()
    return open_engine(encoder.architecture, encoder.load(), encoder.int8, threads=1)
