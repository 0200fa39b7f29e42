"""What a network trains from: pixels, or a frozen backbone's features."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from imgcls.bench import Bench
from imgcls.data.shards import Shard
from imgcls.features.bank import Features, run_over
from imgcls.features.encoder import Encoder
from imgcls.models.network import load_net
from imgcls.planning.offers import Offer, Step
from imgcls.study import Network
from imgcls.training.task import Encoded, Inputs, Pixels

LEAST_FROZEN_PHOTOS, MOST_FROZEN_PHOTOS = 1000, 100_000


@dataclass(frozen=True)
class FromPixels:
    bench: Bench
    network: Network

    @functools.cached_property
    def plain(self) -> Features:
        return Features(self.bench, replace(self.network.architecture, layers=(), patches=None))

    @property
    def int8(self) -> bool:
        return self.bench.runs_in_int8(self.network.architecture)

    def priced(self, offer: Offer, train: np.ndarray, val: np.ndarray, scored: np.ndarray) -> Offer:
        return replace(
            offer,
            batch_size=min(self.network.reference.batch_size, len(train)),
            shares_gpu=not self.network.architecture.backbone,
            encode=(self.bench.decoding(),),
            uncached_held_out=len(val) + len(scored),
            validate=(self.bench.running(self.network.architecture, len(val)),),
            score=(
                self.bench.running(self.network.architecture, len(scored), self.int8),
                *self.bench.settling(self.network.architecture),
            ),
        )

    def ready_by(self, train: np.ndarray, val: np.ndarray, step: Step) -> int:
        """How many of the first training rows have their inputs in time."""
        return len(train)

    def inputs(self, train: np.ndarray, val: np.ndarray, views_by: float) -> Inputs:
        return Pixels(self._shards(train), self._shards(val))

    def outputs(self, encoder: Encoder, rows: np.ndarray) -> tuple[dict, np.ndarray, np.ndarray]:
        """The trained weights, with its features and logits."""
        found = run_over(self.bench, encoder, rows, f"Scoring {self.network.name}")
        parts = [(o.features, o.logits) for o in sorted(found, key=lambda o: o.position)]
        features, logits = map(np.concatenate, zip(*parts, strict=True))
        return encoder.load(), features, logits

    def _shards(self, rows: np.ndarray) -> list[Shard]:
        """Large photos are decoded into the cache first, and small ones as they are streamed."""
        bench, preprocessing = self.bench, self.network.architecture.preprocessing
        shards = bench.shards(preprocessing, rows)
        if due := [shard for shard in shards if any(shard.to_store) and not all(shard.places)]:
            name, largest = f"Decoding for {self.network.name}", max(s.largest_pixels for s in due)
            advance = bench.terminal.counting(name, sum(len(shard.paths) for shard in due))
            for count in bench.executor.map(Shard.cache, due, name, False, 6, largest):
                advance(count)
            shards = bench.shards(preprocessing, rows)
        return shards


@dataclass(frozen=True)
class FromFeatures(FromPixels):
    views: int = 0
    """Augmented ones of each photo, among which every epoch draws."""

    @property
    def int8(self) -> bool:
        return False

    def priced(self, offer: Offer, train: np.ndarray, val: np.ndarray, scored: np.ndarray) -> Offer:
        views, held = self._views(), np.union1d(val, scored)
        train, least = train[:MOST_FROZEN_PHOTOS], self.bench.in_turn("train")[1]
        return replace(
            offer,
            lavish=self.views > 1,
            photos=len(train),
            least_photos=min(len(train), max(least, LEAST_FROZEN_PHOTOS)),
            encode=self.plain.loads * len(views),
            cached=sum(view.count_cached(train) for view in views) // len(views),
            uncached_held_out=(len(held) - self.plain.count_cached(held)) // len(views),
        )

    def ready_by(self, train: np.ndarray, val: np.ndarray, step: Step) -> int:
        held = np.r_[val, self.bench.split.scored]
        needed = len(held) + self.bench.in_turn("train")[1]
        had = self.plain.of(np.r_[held, train], needed, step.encode_by)[0]
        return int(np.isin(train, had).cumprod().sum())

    def inputs(self, train: np.ndarray, val: np.ndarray, views_by: float) -> Inputs:
        rows, found = self.plain.of(np.union1d(train, val))
        views = np.stack([found[np.isin(rows, train)]] * (1 + self.views))
        for view, augmented in zip(views[1:], self._views()[1:], strict=True):
            had, features = augmented.of(train, 0, views_by)  # the other photos stay plain
            view[np.isin(train, had)] = features.reshape(-1, view.shape[1])
        return Encoded(views, found[np.isin(rows, val)])

    def outputs(self, encoder: Encoder, rows: np.ndarray) -> tuple[dict, np.ndarray, np.ndarray]:
        trained = {f"head.{name}": array for name, array in encoder.load().items()}
        weights, features = self.plain.encoder.load() | trained, self.plain.of(rows)[1]
        return weights, features, load_net(encoder.architecture, weights).head.logits(features)

    def _views(self) -> list[Features]:
        augmented = replace(self.plain, augmentation=self.network.augmentation)
        return [self.plain, *(replace(augmented, view=view + 1) for view in range(self.views))]
