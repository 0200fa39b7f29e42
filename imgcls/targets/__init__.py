"""What one label or several mean: loss, decision, scores, calibration and maps."""

from collections.abc import Iterable, Sequence

from imgcls.targets.contract import Targets as Targets
from imgcls.targets.one import OneLabel
from imgcls.targets.several import SeveralLabels, names_in


def targets_in(labels: Iterable[str], multi_label: bool) -> Targets:
    """Of a data set, from its photos' labels as text."""
    if not multi_label:
        return OneLabel(sorted(set(labels)))
    classes = sorted({name for label in set(labels) for name in names_in(label)})
    return SeveralLabels(classes, [0.5] * len(classes))


def targets_for(classes: Sequence[str], thresholds: Sequence[float] | None = None) -> Targets:
    """Of a model. It has thresholds if it gives several labels."""
    return (
        OneLabel(list(classes))
        if thresholds is None
        else SeveralLabels(list(classes), [*thresholds])
    )
