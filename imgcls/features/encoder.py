"""Running a network over one shard: the work behind both embedding and scoring."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch

from imgcls import storage
from imgcls.data.augment import augment
from imgcls.data.augmentation import Augmentation
from imgcls.data.shards import Shard
from imgcls.data.store import Store
from imgcls.hardware import keep_freed_memory, map_in_threads, release_freed_memory
from imgcls.models.architecture import Architecture
from imgcls.models.folding import for_inference
from imgcls.models.model import run_net
from imgcls.models.network import Net
from imgcls.models.precision import worker_device


@dataclass(frozen=True)
class Encoder:
    """With no classes, a pretrained backbone or plain pixels; otherwise a trained network."""

    architecture: Architecture
    weights: str | None = None
    classes: int = 0
    version: float = 0
    """Tells a worker that the weights in that place are not the ones that it has loaded."""

    def load(self, new_outputs: int = 0) -> Net:
        net = Net(self.architecture, self.classes or new_outputs)
        if self.weights and self.classes:
            net.load_state_dict(safetensors.torch.load(storage.read_bytes(self.weights)))
        elif self.weights:
            net.trunk.load_pretrained(self.weights)
        return net.eval()


@dataclass(frozen=True)
class Outputs:
    position: int
    features: np.ndarray
    logits: np.ndarray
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
    store: Store | None = None
    token_store: Store | None = None
    token_bytes: float = 0
    """The most to keep for each photo of what enters a transformer's last blocks."""

    def run(self) -> Outputs | None:
        if time.time() > self.start_by:
            return None
        net = _loaded(self.encoder)
        on_gpu = net.trunk.mean.is_cuda
        clock = time.perf_counter if on_gpu else time.thread_time
        began, working = time.perf_counter(), clock()
        pixels = self.shard.read(map_in_threads if on_gpu else map)
        if self.augmentation:  # photo by photo, so that a view does not depend on its neighbours
            seeds = (int(digest[:8], 16) + self.view for digest in self.shard.digests)
            pairs = zip(torch.from_numpy(pixels).split(1), seeds, strict=True)
            pixels = torch.cat([augment(one, self.augmentation, s) for one, s in pairs]).numpy()
        started = clock()
        with self._keeping_tokens(net):
            features, logits = run_net(net, pixels)
            seconds = clock() - started
        if self.store:
            self.store.write(self.shard.digests, features)
        crowding = (time.perf_counter() - began) / max(clock() - working, 1e-6)
        return Outputs(
            self.position, features, logits[:, : self.encoder.classes], seconds, crowding
        )

    @contextlib.contextmanager
    def _keeping_tokens(self, net: Net) -> Iterator[None]:
        if not (self.token_store and (tail := net.trunk.tail)):
            yield
            return
        parts: list[np.ndarray] = []

        def keep(block: object, inputs: tuple) -> None:
            if (tokens := inputs[0].half())[0].nbytes <= self.token_bytes:
                parts.append(tokens.cpu().numpy())

        with tail[0].register_forward_pre_hook(keep):
            yield
        if parts and np.isfinite(tokens := np.concatenate(parts)).all():
            self.token_store.write(self.shard.digests, tokens)


@functools.lru_cache(maxsize=1)
def _loaded(encoder: Encoder) -> Net:
    release_freed_memory()  # what the last network needed
    keep_freed_memory()
    return for_inference(encoder.load()).to(worker_device())
