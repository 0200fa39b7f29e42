"""Running a network over one shard: the work behind both embedding and final scoring."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from imgcls import storage
from imgcls.data.augmentation import Augmentation
from imgcls.data.cache import read_cached, write_cached
from imgcls.data.shards import Shard
from imgcls.errors import ImgclsError
from imgcls.hardware import keep_freed_memory
from imgcls.models.architecture import Architecture
from imgcls.trials import VAL_LOGITS

if TYPE_CHECKING:
    from imgcls.models.network import Net


@dataclass(frozen=True)
class Weights:
    """With no classes, a pretrained backbone; otherwise a whole trained network."""

    architecture: Architecture
    location: str
    classes: int = 0

    def load(self) -> "Net":
        import safetensors.torch

        from imgcls.models.network import Net

        net = Net(self.architecture, self.classes)
        if self.classes:
            state = safetensors.torch.load(storage.read_bytes(self.location))
            del state[VAL_LOGITS]
            net.load_state_dict(state)
        else:
            net.trunk.load_pretrained(self.location)
        return net.eval()


@dataclass(frozen=True)
class Outputs:
    rows: np.ndarray
    features: np.ndarray
    logits: np.ndarray
    seconds: np.ndarray
    """One core's or one GPU's time for each image."""

    @classmethod
    def join(cls, parts: list["Outputs"]) -> "Outputs":
        joined = {name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
        order = np.argsort(joined["rows"])
        return cls(**{name: column[order] for name, column in joined.items()})


@dataclass(frozen=True)
class Pass:
    weights: Weights
    shard: Shard
    rows: np.ndarray
    augmentation: Augmentation | None = None
    seed: int = 0
    cached_at: str | None = None
    token_bytes: int = 0
    """The most to cache for each image of what enters a transformer's last blocks."""

    @property
    def tokens_at(self) -> str:
        return f"{self.cached_at}.tokens"

    def cached_tokens(self) -> np.ndarray:
        if not (content := read_cached(self.tokens_at)):
            self.run(self.weights.load())
        if not (content := content or read_cached(self.tokens_at)):
            raise ImgclsError("the cache is being cleared, and it held the tokens to train from")
        return safetensors.numpy.load(content)["tokens"]

    def cached(self) -> Outputs | None:
        content = self.cached_at and read_cached(self.cached_at)
        return Outputs(self.rows, **safetensors.numpy.load(content)) if content else None

    def run(self, net: "Net") -> Outputs:
        import torch

        from imgcls.data.augment import augment
        from imgcls.models.model import batch_size_for, run_net

        keep_freed_memory()
        pixels = self.shard.read(self.rows)
        if self.augmentation:
            pixels = augment(torch.from_numpy(pixels), self.augmentation, self.seed).numpy()
        size, batches = batch_size_for(pixels.shape[1], net.trunk.mean.device), []
        with self._caching_tokens(net):
            for start in range(0, len(pixels), size):
                started = time.perf_counter()
                features, logits = run_net(net, pixels[start : start + size])
                seconds = np.full(len(logits), (time.perf_counter() - started) / len(logits))
                batches.append((features, logits[:, : self.weights.classes], seconds))
        columns = map(np.concatenate, zip(*batches, strict=True))
        arrays = dict(zip(("features", "logits", "seconds"), columns, strict=True))
        if self.cached_at:
            write_cached(self.cached_at, safetensors.numpy.save(arrays))
        return Outputs(self.rows, **arrays)

    @contextlib.contextmanager
    def _caching_tokens(self, net: "Net") -> Iterator[None]:
        if not (self.token_bytes and (tail := net.trunk.tail)):
            yield
            return
        parts: list[np.ndarray] = []

        def keep(block: object, inputs: tuple) -> None:
            if (tokens := inputs[0].half())[0].nbytes <= self.token_bytes:
                parts.append(tokens.cpu().numpy())

        with tail[0].register_forward_pre_hook(keep):
            yield
        if parts and np.isfinite(tokens := np.concatenate(parts)).all():
            write_cached(self.tokens_at, safetensors.numpy.save({"tokens": tokens}))
