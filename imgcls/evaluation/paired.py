"""Two models on the same photos: whether one is better, and where they differ."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgcls.targets import targets_in
from imgcls.targets.contract import same
from imgcls.targets.intervals import EXTRA_WEIGHT, TAIL, drawn
from imgcls.targets.metrics import per_class, summarise


class Answered(NamedTuple):
    path: str
    label: str
    group: str
    old: str
    new: str


def compared(photos: Sequence[Answered], multi_label: bool) -> dict[str, Any]:
    """By macro-F1. Classes are matched by name, so the two need not know the same ones."""
    _, labels, groups, *answers = zip(*(photos := sorted(photos)), strict=True)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    targets = targets_in(itertools.chain(labels, *answers), multi_label)
    truth, units = targets.encode(labels), np.array([numbers[group] for group in groups])
    given = [targets.encode(texts) for texts in answers]
    before, after = (targets.counts(truth, each, units) for each in given)
    totals = before.sum(axis=0), after.sum(axis=0)
    old, new = (float(_macro_f1(total)) for total in totals)
    low, high = _interval(before, after)
    was_right, is_right = (same(truth, each) for each in given)
    f1 = [per_class(*total)["f1"].tolist() for total in totals]
    return {
        "images": len(photos),
        "groups": len(before),
        "old": old,
        "new": new,
        "difference": new - old,
        "interval": [low, high],
        "verdict": "better" if low > 0 else "worse" if high < 0 else "cannot tell",
        "classes": {
            name: {"images": int(count), "old": a, "new": b, "difference": b - a}
            for name, count, a, b in zip(targets.classes, totals[0][1], *f1, strict=True)
        },
        "fixed": [photos[at]._asdict() for at in np.flatnonzero(is_right & ~was_right)],
        "broken": [photos[at]._asdict() for at in np.flatnonzero(was_right & ~is_right)],
    }


def _interval(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """A paired bootstrap of groups. Each end supposes one more group that goes its way.

    So three groups that all gain prove nothing, and six do, as in a sign test.
    """
    if len(before) < 2:
        return -1.0, 1.0
    draws = _macro_f1(drawn(after)) - _macro_f1(drawn(before))
    changes, total = (after - before)[(after != before).any(axis=(1, 2))], after.sum(axis=0)
    effects = abs(_macro_f1(total) - _macro_f1(total - changes))
    extra = EXTRA_WEIGHT * np.sqrt(np.square(effects).sum() / max(1, len(effects)))
    low, high = np.quantile(draws - extra, TAIL), np.quantile(draws + extra, 1 - TAIL)
    return max(float(low), -1.0), min(float(high), 1.0)


def _macro_f1(counts: np.ndarray) -> np.ndarray:
    return summarise(counts.astype(np.float64))["macro_f1"]
