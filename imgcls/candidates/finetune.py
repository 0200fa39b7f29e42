"""Fine-tuning a backbone under its patch head or its probe, as deep as the time allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import safetensors.numpy

from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, encoder_params
from imgcls.candidates.network import ENOUGH_STEPS, offer_for, search_network, still_open
from imgcls.candidates.patch import Patch
from imgcls.candidates.probe import PENALTIES
from imgcls.candidates.sources import FromPixels
from imgcls.data.layouts.words import words
from imgcls.features.bank import Features
from imgcls.models.architecture import Architecture
from imgcls.models.backbones import pretrained_config
from imgcls.models.card import read_card
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.estimators import fit_linear
from imgcls.models.files import WEIGHTS, read_model_files
from imgcls.models.fitted import Projection
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Step
from imgcls.study import Augmentation, Network, Range, Setting

TAIL = 0.25
# Best first: the share of blocks that train, and the least and most epochs.
WAYS = ((1.0, 6, 12), (0.5, 6, 12), (TAIL, 6, 12), (TAIL, 1.5, 6))
HOPE = 0.015
SLACK = 0.15  # of an epoch; a larger part of one is trained, and the clock ends it
HEAD_PHOTOS = 20_000
SIDED = {"left", "right", "east", "west", "clockwise", "mirrored", "flipped"}


def augmentation_for(classes: Sequence[str]) -> Augmentation:
    """It never turns a photo, and mirrors none if a class is named after a side."""
    is_sided = any(SIDED.intersection(words(name)) for name in classes)
    return Augmentation(flip=not is_sided, brightness=0.1)


@dataclass(frozen=True)
class Finetune:
    patch: Patch
    lr: float | None = None
    """If an earlier run has found it."""

    @property
    def name(self) -> str:
        return f"{self.patch.probe.stem}-finetune"

    def offers(self, bench: Bench) -> list[Offer]:
        if self.name in bench.results or not (start := self._start(bench)):
            return []
        result, offers = bench.results[start], []
        architecture = self._architecture(bench, start)
        base = offer_for(FromPixels(bench, self._network(bench, architecture, TAIL, 1)), None)
        for depth, least, most in WAYS:
            epochs = bench.options.epochs or most
            seen = min(min(least, epochs) * base.photos, ENOUGH_STEPS * base.batch_size)
            offer = replace(
                costs.at_depth(base, TAIL, depth),
                standing="asked" if self.lr else "optional",
                variant=(start, architecture.size, architecture.blocks, depth),
                promise=result.score + HOPE,
                follows=bool(self.lr),
                rounds=epochs,
                least_seen=seen,
                least_photos=int(min(base.photos, max(seen, result.photos))),
            )
            offers.append(offer)
        return still_open(bench, self.name, offers)

    def search(self, bench: Bench, step: Step) -> Finding:
        start, *_, depth = step.offer.variant
        is_transformer = "patch_embed" in str(
            pretrained_config(self.patch.probe.backbone.name).first_conv
        )
        epochs, lr = math.ceil(step.rounds - SLACK), 5e-5 if is_transformer else 1e-4
        network = self._network(bench, self._architecture(bench, start), depth, epochs, lr)
        head = self._first_member if start == self.patch.name else self._linear_head
        found = search_network(FromPixels(bench, network), step, "search", partial(head, bench))
        return replace(found, params=found.params | encoder_params(network.architecture))

    def _start(self, bench: Bench) -> str | None:
        """The better of the two."""
        names = self.patch.name, self.patch.probe.name
        return next((name for name in bench.results if name in names), None)

    def _architecture(self, bench: Bench, start: str) -> Architecture:
        if start != self.patch.name and (encoder := self.patch.probe.encoder(bench)):
            return encoder
        saved = read_card(bench.run.model(start)).architecture
        assert saved.patches
        return replace(
            saved, backbone=self.patch.probe.backbone, patches=replace(saved.patches, members=1)
        )

    def _network(
        self, bench: Bench, architecture: Architecture, depth: float, epochs: int, lr: float = 1
    ) -> Network:
        batch_size = 16 if len(bench.split.rows("train")) < 5000 else 64
        setting = Setting(optimizer="adamw", schedule="cosine", batch_size=batch_size, depth=depth)
        return Network(
            name=self.name,
            architecture=architecture,
            reference=replace(setting, lr=self.lr or lr, epochs=epochs),
            search={} if self.lr else {"lr": Range(lr / 10, lr * 3, log=True)},
            augmentation=augmentation_for(bench.split.classes),
        ).with_options(bench.options)

    def _first_member(self, bench: Bench, rows: np.ndarray) -> dict[str, np.ndarray]:
        """It alone has not seen the validation photos that judge this network."""
        saved = safetensors.numpy.load(
            read_model_files(bench.run.model(self.patch.name))[1][WEIGHTS]
        )
        first = {name: array[:1] for name, array in saved.items() if name.startswith("patches.")}
        return first | {name: saved[name] for name in (WEIGHT, BIAS)}

    def _linear_head(self, bench: Bench, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Fitted anew: the probe's own has seen the validation photos that judge this network."""
        probe = self.patch.probe.name
        ordered, least = bench.in_turn("train", "val")
        wanted = ordered[np.isin(ordered, rows)][:HEAD_PHOTOS]
        rows, features = Features.quickest(bench, self._architecture(bench, probe)).of(
            wanted, least, start_by=0
        )
        path = [c for c in PENALTIES if c <= bench.results[probe].params["C"]]
        projection = Projection.fit(features, each_feature=True)
        return fit_linear(
            path or PENALTIES[:1], projection, features, bench.split.labels[rows], bench.targets
        )
