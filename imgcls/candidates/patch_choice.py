"""Fitted patch heads: choosing among them blind, and making a model of the one chosen."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from imgcls import storage
from imgcls.bench import Bench
from imgcls.candidates.contract import (
    FAMILIAR_PHOTOS,
    Finding,
    Trained,
    encoder_params,
    sample_note,
)
from imgcls.candidates.patch_work import fit_heads
from imgcls.evaluation.choice import PARTS, WORTH_WAITING, BlindChoice, parts_of
from imgcls.evaluation.nested import Nested, Nesting
from imgcls.features.bank import Features
from imgcls.hardware import cores
from imgcls.models.architecture import Architecture
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.network import as_tensors
from imgcls.models.patch_head import PatchHead
from imgcls.planning.offers import Step
from imgcls.targets.contract import Calibration
from imgcls.training.fits import Scored
from imgcls.training.patch_fits import member_logits, steps_for
from imgcls.trials import Trial


@dataclass
class FittedHead:
    bench: Bench
    encoder: Architecture
    """The probe's, which may go deeper than this head."""
    scored: Scored
    rows: np.ndarray
    held: np.ndarray
    logits: np.ndarray
    """Of `held`, each from the member that was fitted without it."""
    epochs: float

    @property
    def architecture(self) -> Architecture:
        return replace(self.encoder, blocks=self.scored.fit.blocks, patches=self.scored.fit.patches)

    @property
    def labels(self) -> np.ndarray:
        return self.bench.split.labels[self.held]

    @functools.cached_property
    def calibration(self) -> Calibration:
        return self.bench.targets.calibration(self.logits, self.labels)

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        return self.bench.targets.probabilities(self.calibration(self.logits))

    def merit(self, at: np.ndarray) -> float:
        """All blocks must earn their time."""
        found = self.bench.targets.merit(self.labels[at], self.probabilities[at]) if at.any() else 0
        return found - WORTH_WAITING * (self.architecture.blocks is None)

    def trial(self, candidate: str) -> Trial:
        params = {"blocks": encoder_params(self.architecture)["blocks"]}
        params["strongest"] = self.scored.fit.patches.strongest
        given, scores = self.probabilities, self.bench.targets.scores
        is_val = np.isin(self.held, self.bench.split.rows("val"))
        return Trial(
            *(candidate, storage.content_key(params)[:8], params, "complete"),
            val=scores(self.labels[is_val], given[is_val]),
            cv_macro_f1=scores(self.labels, given)["macro_f1"],
            seconds=round(self.scored.seconds, 2),
        )

    def trained(self, step: Step) -> Trained:
        """The mean of all members. Each photo has trained all of them but one."""
        split, features = self.bench.split, self._features
        is_val = np.isin(self.rows, split.rows("val"))
        train, val = (features.of(self.rows[at][:FAMILIAR_PHOTOS])[1] for at in (~is_val, is_val))
        gain = np.full(1, 1 / self.calibration.temperature, np.float32)
        state = self.scored.weights | {"gain": gain, "map_gain": gain}
        state["last_bias"] = state["last_bias"] + self.calibration.shifts  # so its maps hold too
        classes = self.bench.classes
        head = PatchHead(self.scored.fit.patches, state["first"].shape[1], classes)
        head.load_state_dict(as_tensors(state))
        weights = {f"patches.{name}": array for name, array in state.items()}
        weights[WEIGHT] = np.zeros((classes, train.shape[1]), np.float32)
        weights[BIAS] = np.zeros(classes, np.float32)
        return Trained(
            architecture=self.architecture,
            weights=features.encoder.load() | weights,
            rows=self.rows[split.learnable(self.rows)],
            train_features=train,
            val_features=val,
            test_logits=gain * member_logits(head, features.tokens(split.scored)).mean(axis=1),
            is_int8=features.int8,
            feature_store=features.place_in_cache,
        )

    @functools.cached_property
    def nested(self) -> Nested | None:
        nesting = Nesting.of(self.bench.split, np.r_[self.rows, self.bench.split.scored])
        held = np.stack([nesting.held(pair) for pair in nesting.pairs], axis=1)
        fit = replace(
            self.scored.fit,
            patches=replace(self.scored.fit.patches, members=held.shape[1]),
            labels=nesting.labels,
            teaches=~held,
            steps=steps_for(len(held), self.epochs),
            threads=cores(),
            start_by=np.inf,
        )
        tokens = {fit.blocks: self._features.tokens(nesting.rows)}
        if not (scored := fit_heads(self.bench, "Checking the score", [fit], tokens)[0]).grid:
            return None
        logits = scored.logits(0)
        return nesting.gathered(
            {pair: logits[held[:, n], n] for n, pair in enumerate(nesting.pairs)}
        )

    @property
    def _features(self) -> Features:
        return Features.quickest(self.bench, replace(self.architecture, patches=None))


def best_of(heads: Sequence[FittedHead], candidate: str, note: str | None) -> Finding:
    split, held = heads[0].bench.split, heads[0].held
    parts = parts_of(split.units[held])
    best = max(heads, key=lambda head: head.merit(np.ones(len(held), bool)))
    blind = BlindChoice.best(
        BlindChoice(
            parts, h.calibration(h.logits), np.array([h.merit(parts != n) for n in range(PARTS)])
        )
        for h in heads
    )
    used, available = (
        split.learnable(rows).sum() for rows in (best.rows, split.rows("train", "val"))
    )
    return Finding(
        rows=held,
        logits=blind.logits,
        trial=best.trial(candidate),
        params=encoder_params(best.architecture),
        shortened=sample_note(used, available) or note,
        fit=best.trained,
        architecture=best.architecture,
        nested=lambda: best.nested,
    )
