"""Fitting a patch head on stored tokens: one member for each fold, all in the same passes."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from imgcls.data.tokens import StoredTokens, unpack
from imgcls.errors import describe
from imgcls.models import precision
from imgcls.models.architecture import Patches
from imgcls.models.network import weights_of
from imgcls.models.patch_head import PatchHead
from imgcls.study import Setting
from imgcls.targets import Targets
from imgcls.training.fits import Scored
from imgcls.training.optimiser import learning_rate

BATCH, LEAST_STEPS = 32, 200
SCHEDULE, WEIGHT_DECAY = Setting(lr=0.012, schedule="cosine"), 0.6
DROPPED_FEATURES = 0.3  # of each photo, in each step
PHOTOS_FOR_SCALES = 128


def steps_for(photos: int, epochs: float) -> int:
    return max(LEAST_STEPS, math.ceil(epochs * photos / BATCH))


@dataclass(frozen=True, kw_only=True)
class PatchFit:
    patches: Patches
    blocks: int | None
    labels: np.ndarray
    targets: Targets
    teaches: np.ndarray
    """Shaped (photos, members): whether that member learns from that photo."""
    steps: int
    seed: int
    threads: int
    start_by: float = math.inf

    @property
    def name(self) -> str:
        return f"blocks-{self.blocks or 'all'}-strongest-{self.patches.strongest or 'soft'}"

    def run(self, tokens: Mapping[int | None, StoredTokens]) -> Scored:
        """Its one entry holds every member's logits for every photo."""
        if (started := time.time()) > self.start_by:
            return Scored(self)
        try:
            head = self._trained(tokens[self.blocks])
            logits = member_logits(head, tokens[self.blocks])
        except Exception as error:
            return Scored(self, error=describe(error))
        return Scored(self, [({}, logits)], time.time() - started, weights=weights_of(head))

    def _trained(self, tokens: StoredTokens) -> PatchHead:
        balances = [self.targets.balance(self.labels[taught]) for taught in self.teaches.T]
        first = tokens.chunks()[0]
        (sample,) = tokens.batches(first, [np.array(first[:PHOTOS_FOR_SCALES])])
        learner = PatchLearner(self.patches, sample, self.targets, self.seed, self.threads)
        for step, (at, records) in zip(range(self.steps), self._shuffled(tokens), strict=False):
            rate = learning_rate(SCHEDULE, step / self.steps, [])
            learner.step(records, self.labels[at], self._weights(balances, at), rate)
        return learner.on_raw_tokens()

    def _weights(self, balances: Sequence[np.ndarray], at: np.ndarray) -> np.ndarray:
        """For each of these photos' losses, in each member."""
        each = [self.targets.weights(balance, self.labels[at]) for balance in balances]
        weights = np.sqrt(np.stack(each, axis=1, dtype=np.float32))
        weights[~self.teaches[at]] = 0
        return weights

    def _shuffled(self, tokens: StoredTokens) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Photos are in the order of their hashes, so a chunk is as good as a random sample."""
        random, is_taught = np.random.default_rng(self.seed), self.teaches.max(axis=1)
        while True:
            for chunk in tokens.chunks():
                if len(order := random.permutation(np.array(chunk)[is_taught[chunk]])):
                    batches = np.array_split(order, math.ceil(len(order) / BATCH))
                    yield from zip(batches, tokens.batches(chunk, batches), strict=True)


class PatchLearner:
    def __init__(
        self, patches: Patches, sample: np.ndarray, targets: Targets, seed: int, threads: int
    ) -> None:
        """It standardises the tokens by those of `sample`."""
        torch.set_num_threads(threads)
        self.targets, self.random = targets, torch.Generator().manual_seed(seed)
        tokens = _tokens(sample, precision.best_device()).flatten(0, 1)
        self.mean = tokens.mean(dim=0)
        self.deviation = (tokens - self.mean).square().mean(dim=0).sqrt().clamp_min(1e-4)
        self.head = PatchHead(patches, len(self.mean), len(targets.classes), self.random)
        self.head.to(tokens.device)
        self.optimiser = torch.optim.AdamW(
            self.head.parameters(), weight_decay=WEIGHT_DECAY, fused=True
        )

    def step(
        self, records: np.ndarray, labels: np.ndarray, weights: np.ndarray, rate: float
    ) -> None:
        device = self.mean.device
        least, step, levels = _unpacked(records, device)
        kept = (torch.rand(step.shape, generator=self.random) > DROPPED_FEATURES).to(device)
        gain = kept / (self.deviation * (1 - DROPPED_FEATURES))
        is_mixed = (dtype := precision.fast_dtype(device.type)) == torch.bfloat16
        dtype = dtype if is_mixed else torch.float32  # fp16 would need its loss scaled
        tokens = levels.to(dtype).mul_((step * gain).to(dtype))
        tokens += ((least - self.mean) * gain).to(dtype)
        with precision.mixed_precision(device, training=is_mixed):
            logits = self.head.of_members(tokens)
        shares = torch.from_numpy(weights / weights.sum(axis=0).clip(1e-6)).to(device)
        truth = torch.from_numpy(labels).to(device)[:, None].expand(shares.shape)
        losses = self.targets.losses(logits, truth)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.zero_grad()
        (losses * shares).sum().backward()
        self.optimiser.step()

    @torch.no_grad()
    def on_raw_tokens(self) -> PatchHead:
        self.head.first.div_(self.deviation[:, None])
        self.head.first_bias.sub_(self.mean @ self.head.first)
        return self.head


@torch.inference_mode()
def member_logits(head: PatchHead, tokens: StoredTokens) -> np.ndarray:
    """Shaped (photos, members, classes)."""
    head = head.to(device := precision.best_device())
    parts = [
        head.of_members(_tokens(records, device))
        for chunk in tokens.chunks()
        for records in tokens.batches(chunk, np.array_split(chunk, math.ceil(len(chunk) / 8)))
    ]
    return torch.cat(parts).cpu().numpy()


def _unpacked(records: np.ndarray, device: torch.device) -> list[torch.Tensor]:
    return [torch.from_numpy(part).to(device) for part in unpack(records)]


def _tokens(records: np.ndarray, device: torch.device) -> torch.Tensor:
    least, step, levels = _unpacked(records, device)
    return levels.float().mul_(step).add_(least)
