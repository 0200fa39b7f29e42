"""Running a network over one shard: the work behind both embedding and scoring."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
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
from imgcls.models import gpu
from imgcls.models.architecture import Architecture
from imgcls.models.engine import Engine, open_engine
from imgcls.models.network import Net, weights_of
from imgcls.models.transformers import transformer_of

IDLE_SECONDS = 2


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
        has_exits = bool(self.stores and transformer_of(self.encoder.architecture))
        with _LOADED.using(self.encoder, has_exits) as engine:
            return self._run(engine, has_exits)

    def _run(self, engine: Engine, has_exits: bool) -> Passed:
        began, working = time.perf_counter(), time.thread_time()
        mapper: Callable = map_in_threads if engine.on_gpu else map
        pixels = self.shard.read(mapper)
        if self.augmentation:
            pixels = np.concatenate(list(mapper(self._view, enumerate(pixels))))
        clock, asked = time.perf_counter if engine.on_gpu else time.thread_time, time.perf_counter()
        with gpu.TURN if engine.on_gpu else contextlib.nullcontext():
            started, logits = clock(), None
            if has_exits:
                exits, tokens = zip(*engine.exits(pixels), strict=True)
            else:
                features, logits = engine.run(pixels)[:2]
                exits, tokens = (features,), ()
            seconds = clock() - started
        for store, features in zip(self.stores, exits, strict=False):
            store.write(self.shard.digests, features)
        if self.position < self.tokens_before:
            for store, patches in zip(self.token_stores, tokens, strict=True):
                store.write(self.shard.digests, pack(patches))
        whole = time.perf_counter() - began
        crowding = whole / max(time.thread_time() - working, 1e-6)
        if engine.on_gpu:  # reading and writing may be what holds it back
            seconds, crowding = max(seconds, (whole - started + asked) / gpu.ORDERS_AT_ONCE), 1
        return Passed(self.position, exits[-1], None if self.stores else logits, seconds, crowding)

    def _view(self, numbered: tuple[int, np.ndarray]) -> np.ndarray:
        """Photo by photo, so that a view does not depend on its neighbours."""
        assert self.augmentation
        position, pixels = numbered
        seed = int(self.shard.digests[position][:8], 16) + self.view
        return augment(torch.from_numpy(pixels)[None], self.augmentation, seed).numpy()


class _Loaded:
    """This process's one engine. No worker is told when a map ends, so an idle one is let go."""

    def __init__(self) -> None:
        self._lock, self._engines = threading.Lock(), dict[tuple, Engine]()
        self._uses = self._users = 0

    @contextlib.contextmanager
    def using(self, encoder: Encoder, exits: bool) -> Iterator[Engine]:
        with self._lock:
            if (encoder, exits) not in self._engines:
                self._engines.clear()
                keep_freed_memory()
                opened = open_engine(encoder.architecture, encoder.load(), encoder.int8, 1, exits)
                self._engines[encoder, exits] = opened
                release_freed_memory()
            engine, self._users = self._engines[encoder, exits], self._users + 1
        try:
            yield engine
        finally:
            with self._lock:
                self._users, self._uses = self._users - 1, self._uses + 1
                timer = threading.Timer(IDLE_SECONDS, self._drop, [self._uses])
            timer.daemon = True
            timer.start()

    def _drop(self, uses: int) -> None:
        with self._lock:
            if uses == self._uses and not self._users:
                self._engines.clear()
                release_freed_memory()


_LOADED = _Loaded()
