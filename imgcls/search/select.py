"""The selector: candidates are compared on the held-out photos that they share, photo by photo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgcls.data.split import Split
from imgcls.evaluation.choice import CLEAR_LEAD, WORTH_WAITING, Gap
from imgcls.targets import Targets
from imgcls.targets.metrics import summarise

STEADY_LEAD = 0.5  # standard errors
NEGLIGIBLE = 0.002
SLOWER = 1.25


@dataclass(frozen=True)
class HeldOut:
    name: str
    targets: Targets
    rows: np.ndarray
    probabilities: np.ndarray
    """Calibrated."""
    is_cross_validated: bool
    images_per_second: float
    traces: bool = False


def ranking(candidates: Sequence[HeldOut], split: Split, min_speed: float = 0) -> list[str]:
    """Those that are too slow come last."""
    quick = [candidate for candidate in candidates if candidate.images_per_second >= min_speed]
    slow = [candidate for candidate in candidates if candidate.images_per_second < min_speed]
    return _ordered(quick, split) + _ordered(slow, split)


def _ordered(candidates: Sequence[HeldOut], split: Split) -> list[str]:
    """The steadiest, one that traces, and the fastest holds each place until another beats it."""
    left = sorted(
        candidates, key=lambda c: (-c.is_cross_validated, -c.traces, -c.images_per_second)
    )
    names = []
    while left:
        holder = left[0]
        for challenger in left[1:]:
            holder = challenger if _beats(challenger, holder, split) else holder
        names.append(holder.name)
        left = [candidate for candidate in left if candidate is not holder]
    return names


def shared_rows(a: HeldOut, b: HeldOut, split: Split) -> np.ndarray:
    rows = np.intersect1d(a.rows, b.rows)
    return rows[split.judging(rows)]


def gap(a: HeldOut, b: HeldOut, rows: np.ndarray, split: Split, soft: bool = False) -> Gap:
    """`a`'s macro-F1 less `b`'s, or if `soft` its merit less `b`'s."""

    def scores(candidate: HeldOut, blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        targets, labels = candidate.targets, split.labels[rows]
        given = candidate.probabilities[np.searchsorted(candidate.rows, rows)]
        if soft:
            return targets.merits(labels, given, blocks, weights)
        counts = targets.counts(labels, targets.decide(given), blocks)
        return summarise(np.tensordot(weights, counts, 1))["macro_f1"]

    return Gap.of(lambda *given: scores(a, *given) - scores(b, *given), split.units[rows])


def _beats(challenger: HeldOut, holder: HeldOut, split: Split) -> bool:
    """A clear lead decides. In a near tie the probabilities do, on all the photos both held out."""
    judges, rows = (
        shared_rows(challenger, holder, split),
        np.intersect1d(challenger.rows, holder.rows),
    )
    answers, soft = (
        gap(challenger, holder, judges, split),
        gap(challenger, holder, rows, split, True),
    )
    # Few photos give no reliable standard error, so a photo's worth or two is never a lead.
    if abs(answers.lead) > CLEAR_LEAD * max(answers.error, 1 / len(judges), NEGLIGIBLE):
        return answers.lead > 0
    slowdown = holder.images_per_second / challenger.images_per_second
    least = WORTH_WAITING * max(1, math.log2(slowdown)) if slowdown > SLOWER else NEGLIGIBLE
    if holder.traces and not challenger.traces:
        least = max(least, WORTH_WAITING)
    if (
        holder.is_cross_validated > challenger.is_cross_validated
        or holder.traces > challenger.traces
    ):
        return soft.lead > max(STEADY_LEAD * soft.error, 1 / len(rows), least)
    return soft.lead > least
