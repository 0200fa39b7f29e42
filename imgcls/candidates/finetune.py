"""Fine-tuning a probe's backbone, as deep as the time allows."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from imgcls.bench import Bench
from imgcls.candidates.contract import Finding
from imgcls.candidates.network import ENOUGH_STEPS, offer_for, search_network, still_open
from imgcls.candidates.probe import PENALTIES, Probe
from imgcls.candidates.sources import FromPixels, FromTokens
from imgcls.features.bank import Features
from imgcls.models.backbones import create_backbone
from imgcls.models.estimators import Projection, fit_linear
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Step
from imgcls.study import Augmentation, Network, Range, Setting

TAIL = 0.25
# Best first: the share of blocks that train, whether from tokens, and the least and most epochs.
# Tokens are not augmented, so more epochs would only overfit.
WAYS = (
    (1.0, False, 6, 12),
    (0.5, False, 6, 12),
    (TAIL, False, 6, 12),
    (TAIL, True, 1, 4),
    (TAIL, False, 1.5, 6),
)
HOPE = 0.015
SLACK = 0.15  # of an epoch; a larger part of one is trained, and the clock ends it
HEAD_PHOTOS = 20_000
AUGMENTATION = Augmentation(flip=True, brightness=0.1)


@dataclass(frozen=True)
class Finetune:
    probe: Probe

    @property
    def name(self) -> str:
        return f"{self.probe.stem}-finetune"

    def offers(self, bench: Bench) -> list[Offer]:
        if self.name in bench.results or not (probe := bench.results.get(self.probe.name)):
            return []
        size, rows = probe.params["image_size"], bench.split.rows("train", "val", "test", "twin")
        has_tokens = self._features(bench, size).count_cached(rows, "tokens") == len(rows)
        base, offers = offer_for(FromPixels(bench, self._network(bench, size, TAIL, 1)), None), []
        for depth, from_tokens, least, most in WAYS:
            if has_tokens or not from_tokens:
                epochs = bench.options.epochs or most
                seen = min(min(least, epochs) * base.photos, ENOUGH_STEPS * base.batch_size)
                offer = replace(
                    costs.at_depth(base, TAIL, depth, from_tokens, bench.machine),
                    standing="optional",
                    variant=(size, depth, from_tokens),
                    promise=probe.macro_f1 + HOPE,
                    rounds=epochs,
                    least_seen=seen,
                    least_photos=int(min(base.photos, max(seen, probe.photos))),
                )
                offers.append(offer)
        return still_open(bench, self.name, offers)

    def search(self, bench: Bench, step: Step) -> Finding:
        size, depth, from_tokens = step.offer.variant
        is_transformer = hasattr(create_backbone(self.probe.backbone, size), "patch_embed")
        epochs, lr = math.ceil(step.rounds - SLACK), 5e-5 if is_transformer else 1e-4
        network = self._network(bench, size, depth, epochs, lr)
        source = FromTokens(bench, network) if from_tokens else FromPixels(bench, network)
        return search_network(source, step, "search", partial(self._head, bench, size))

    def _features(self, bench: Bench, size: int) -> Features:
        return Features(bench, self.probe.architecture(size))

    def _network(
        self, bench: Bench, size: int, depth: float, epochs: int, lr: float = 1
    ) -> Network:
        batch_size = 16 if len(bench.split.rows("train")) < 5000 else 64
        setting = Setting(optimizer="adamw", schedule="cosine", batch_size=batch_size, depth=depth)
        return Network(
            name=self.name,
            architecture=self.probe.architecture(size),
            reference=replace(setting, lr=lr, epochs=epochs),
            search={"lr": Range(lr / 10, lr * 3, log=True)},
            augmentation=AUGMENTATION,
        ).with_options(bench.options)

    def _head(self, bench: Bench, size: int, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Fitted anew: the probe's own has seen the validation photos that judge this network."""
        ordered, least = bench.in_turn("train", "val")
        wanted = ordered[np.isin(ordered, rows)][:HEAD_PHOTOS]
        rows, features = self._features(bench, size).of(wanted, least, start_by=0)
        path = [c for c in PENALTIES if c <= bench.results[self.probe.name].params["C"]]
        projection = Projection.fit(features, each_feature=True)
        return fit_linear(
            path or PENALTIES[:1], projection, features, bench.split.labels[rows], bench.classes
        )
