"""Means of two candidates' calibrated logits: on one pass of a backbone, or on two backbones."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, Trained
from imgcls.candidates.patch import Patch
from imgcls.candidates.patch_work import NESTED_COST, patch_work
from imgcls.data.split import Split
from imgcls.evaluation.choice import CLEAR_LEAD, Gap
from imgcls.evaluation.nested import CHECKED_PHOTOS, Nested
from imgcls.models.architecture import Architecture
from imgcls.models.engine import BIAS, PARTNER, WEIGHT
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Step
from imgcls.training.gauges import work_of
from imgcls.training.patch_fits import LEAST_STEPS

SCALED = (WEIGHT, BIAS, "patches.gain")
SHARED_PHOTOS = 0.9  # of those that the leader was judged on


@dataclass(frozen=True)
class Blend:
    """A probe and its patch head."""

    patch: Patch

    @property
    def name(self) -> str:
        return f"{self.patch.probe.stem}-blend"

    def offers(self, bench: Bench) -> list[Offer]:
        probe, patch = map(bench.findings.get, (self.patch.probe.name, self.patch.at_full_depth))
        if not (probe and patch) or replace(patch.architecture, patches=None) != probe.architecture:
            return []
        offer = _offer(bench, self.name, patch.architecture, len(probe.rows))
        nested = patch_work(
            bench, probe.architecture, NESTED_COST * LEAST_STEPS * bench.split.has_thin_test
        )
        return [replace(offer, standing=self.patch.standing, score=(*offer.score, nested))]

    def search(self, bench: Bench, step: Step) -> Finding:
        probe = bench.findings[self.patch.probe.name]
        patch = bench.findings.pop(self.patch.at_full_depth)

        def joined(head: Trained, linear: Trained) -> Trained:
            return replace(
                head, weights=head.weights | {n: linear.weights[n] for n in (WEIGHT, BIAS)}
            )

        params = patch.trial.params | {"C": probe.trial.params["C"]}
        found = _mean(bench, self.name, patch, probe, params, joined)
        return replace(found, architecture=patch.architecture, shortened=probe.shortened)


@dataclass(frozen=True)
class Ensemble:
    """The best model, and the best on another backbone at that size: they err on other photos."""

    name: str = "ensemble"

    def offers(self, bench: Bench) -> list[Offer]:
        if not (names := self._members(bench)):
            return []
        first, second = (bench.findings[name] for name in names)
        had, described = bench.results.get(self.name), _describe(bench, names)
        if had and described.items() <= had.params.items():
            return []
        rows, *both = (part[:CHECKED_PHOTOS] for part in _shared(first, second))
        if not _gains(bench.split, rows, both):
            return []
        architecture = replace(first.architecture, partner=second.architecture)
        return [
            replace(
                _offer(bench, self.name, architecture, len(first.rows)), variant=names, follows=True
            )
        ]

    def search(self, bench: Bench, step: Step) -> Finding:
        def joined(first: Trained, second: Trained) -> Trained:
            return replace(
                first,
                architecture=replace(first.architecture, partner=second.architecture),
                weights=first.weights | {PARTNER + n: array for n, array in second.weights.items()},
            )

        def turn(finding: Finding) -> tuple[bool, float]:
            """The first scans large photos alone, so it is the quickest that traces."""
            assert finding.architecture
            return not finding.architecture.traces, work_of(finding.architecture)

        first, second = sorted((bench.findings[name] for name in step.offer.variant), key=turn)
        params = _describe(bench, step.offer.variant)
        return replace(_mean(bench, self.name, first, second, params, joined), params={})

    def _members(self, bench: Bench) -> tuple[str, str] | None:
        leader, *others = [name for name in bench.results if name in bench.findings] or [""]
        for name in others:
            first, second = bench.findings[leader], bench.findings[name]
            one, other = first.architecture, second.architecture
            is_as_wide = len(_shared(first, second)[0]) >= SHARED_PHOTOS * len(first.rows)
            if one.size == other.size and one.backbone != other.backbone and is_as_wide:
                return leader, name
        return None


def _describe(bench: Bench, members: tuple[str, str]) -> dict[str, Any]:
    """An ensemble is made again when any of this changes."""
    first, second = (bench.findings[name] for name in members)
    size, photos = first.params["image_size"], len(_shared(first, second)[0])
    return {"members": " + ".join(members), "image_size": size, "shared_photos": photos}


def _offer(bench: Bench, name: str, architecture: Architecture, photos: int) -> Offer:
    return Offer(
        candidate=name,
        standing="general",
        photos=photos,
        least_photos=photos,
        rounds=1,
        least_seen=0,
        learn=costs.fit_load("linear", None, bench.classes, 1),
        score=bench.settling(architecture),
        predict=bench.predicting(architecture, any(map(bench.runs_in_int8, architecture.parts))),
    )


def _shared(a: Finding, b: Finding) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that both held out, and the logits of each."""
    rows, here, there = np.intersect1d(a.rows, b.rows, return_indices=True)
    return rows, a.logits[here], b.logits[there]


def _mean(
    bench: Bench,
    name: str,
    a: Finding,
    b: Finding,
    params: dict[str, Any],
    joined: Callable[[Trained, Trained], Trained],
) -> Finding:
    rows, *both = _shared(a, b)
    labels, is_val = bench.split.labels[rows], np.isin(rows, bench.split.rows("val"))
    scores, fitted = bench.targets.scores_of_logits, bench.targets.calibration
    shares = [np.float32(0.5 / fitted(logits, labels).temperature) for logits in both]
    logits = shares[0] * both[0] + shares[1] * both[1]
    trial = replace(
        a.trial,
        candidate=name,
        params=params,
        val=scores(labels[is_val], logits[is_val]),
        cv_macro_f1=scores(labels, logits)["macro_f1"],
    )
    (store := bench.trials(name)).forget_all()
    store.write(trial)

    def fit(step: Step) -> Trained:
        one, other = a.fit(step), b.fit(step)
        for trained, share in zip((one, other), shares, strict=True):
            trained.weights.update(
                {n: share * trained.weights[n] for n in SCALED if n in trained.weights}
            )
        return replace(
            joined(one, other),
            rows=np.union1d(one.rows, other.rows),
            test_logits=shares[0] * one.test_logits + shares[1] * other.test_logits,
            is_int8=one.is_int8 or other.is_int8,
        )

    @functools.cache
    def nested() -> Nested | None:
        one, other = a.nested(), b.nested()
        return one and other and one.blended(other)

    return Finding(
        rows=rows,
        logits=logits,
        trial=trial,
        params=a.params,
        shortened=a.shortened,
        fit=fit,
        nested=nested,
    )


def _gains(split: Split, rows: np.ndarray, both: Sequence[np.ndarray]) -> bool:
    """Whether the mean of two sets of logits fits the labels clearly better than the first does.

    The two were chosen for their luck on these very photos, so a slight gain is likely more of it.
    """
    targets, labels = split.targets, split.labels[rows]
    first, second = (targets.calibrated(logits, labels) for logits in both)
    alone, together = map(
        targets.probabilities, (first, targets.calibrated(first + second, labels))
    )

    def leads(*given: np.ndarray) -> np.ndarray:
        return targets.merits(labels, together, *given) - targets.merits(labels, alone, *given)

    gain = Gap.of(leads, split.units[rows])
    return gain.lead > CLEAR_LEAD * gain.error
