"""Charts of the data and of each model's results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullLocator

from imgcls.report.canvas import BLUE, GREY, ORANGE, margin_for, panels, png, short
from imgcls.targets import Targets
from imgcls.targets.contract import same
from imgcls.targets.metrics import headline

NAMED_CLASSES = 40
NUMBERED_CELLS = 12
CURVES = 6
RELIABILITY_BINS = 8


def class_distribution(classes: Sequence[str], counts: dict[str, list[int]]) -> bytes:
    named = len(classes) <= NAMED_CLASSES
    (axes,) = panels(
        1, 6.4, 1.2 + 0.22 * len(classes) if named else 4, margin_for(classes) if named else 0.65
    )
    order, start = np.argsort(-np.sum(list(counts.values()), axis=0)), np.zeros(len(classes))
    for name, values in counts.items():
        axes.barh(range(len(classes)), np.take(values, order), left=start, label=name)
        start += np.take(values, order)
    if named:
        axes.set_yticks(range(len(classes)), short(classes[index] for index in order.tolist()))
    axes.set(
        xlabel="Photos",
        ylabel=None if named else "Classes, largest first",
        ylim=(len(classes) - 0.4, -0.6),
    )
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 0.98), borderaxespad=0)
    return png(axes)


def comparison(entries: Sequence[dict[str, Any]], baseline: float) -> bytes:
    names, rows = [entry["name"] for entry in entries], range(len(entries))
    (axes,) = panels(1, 6.4, 1.2 + 0.26 * len(entries), margin_for(names))
    axes.hlines(rows, *zip(*(e["test"]["macro_f1_interval"] for e in entries), strict=True), BLUE)
    axes.plot(
        [entry["test"]["macro_f1"] for entry in entries], rows, "o", label="test, with 95% interval"
    )
    axes.plot([entry["val"]["macro_f1"] for entry in entries], rows, "x", label="held out")
    axes.axvline(baseline, color=GREY, linestyle="--", label="majority class")
    axes.set_yticks(rows, short(names))
    axes.set(xlabel="Macro-F1", ylim=(len(entries) - 0.4, -0.6))
    axes.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98), borderaxespad=0, fontsize=8)
    return png(axes)


def score_and_speed(entries: Sequence[dict[str, Any]], min_speed: float | None) -> bytes | None:
    """Numbered in the leaderboard's order, since models on one backbone lie too close to name."""
    if len(entries) < 2:
        return None
    (axes,) = panels(1, 6.4, max(3.0, 0.9 + 0.17 * len(entries)))
    axes.figure.subplots_adjust(right=0.66)
    for place, (entry, name) in enumerate(
        zip(entries, short(e["name"] for e in entries), strict=True), 1
    ):
        point = max(entry["images_per_second"], 0.1), headline(entry["val"])[1]
        axes.plot(*point, "o", color=BLUE if place > 1 else ORANGE, label=f"{place}. {name}")
        axes.annotate(place, point, xytext=(5, -3), textcoords="offset points", fontsize=8)
    if min_speed:
        axes.axvline(min_speed, color=GREY, linestyle="--", label="--min-speed")
    axes.set(
        xscale="log", xlabel="Photos a second", ylabel=f"Held-out {headline(entries[0]['val'])[0]}"
    )
    axes.margins(0.12)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 3, 5, 7), numticks=9),
        major_formatter="{x:,g}",
        minor_locator=NullLocator(),
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, labelspacing=0.3)
    return png(axes)


def curves(history: Sequence[dict[str, float]]) -> bytes:
    for axes, name in zip(panels(2, 6.4, 2.7), ("loss", "accuracy"), strict=True):
        for split, label in (("train", "training"), ("val", "validation")):
            axes.plot(
                [e["epoch"] for e in history],
                [e[f"{split}_{name}"] for e in history],
                ".-",
                label=label,
            )
        axes.set(xlabel="Epoch", title=name.capitalize())
        axes.locator_params(nbins=4)
    axes.legend()
    return png(axes)


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> bytes:
    count, named = len(classes), len(classes) <= NAMED_CLASSES
    margin, side = margin_for(classes) + 0.2 if named else 0.65, min(6, 1.5 + 0.28 * count)
    (axes,) = panels(
        1, side + margin + 0.15, side + 0.75 * margin + 0.5, margin, 0.75 * margin + 0.2
    )
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if named:
        axes.set_xticks(
            range(count), short(classes), rotation=45, ha="right", rotation_mode="anchor"
        )
        axes.set_yticks(range(count), short(classes))
    for (row, column), cell in np.ndenumerate(matrix) if count <= NUMBERED_CELLS else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, cell, ha="center", va="center", color=colour)
    title = "Test photos" if named else "Test photos, with classes numbered in order of name"
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    return png(axes)


def _curve(is_true: np.ndarray, given: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Average precision, and recall and precision as the threshold falls."""
    hits = is_true[np.argsort(-given, kind="stable")]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return precision[hits].mean(), np.cumsum(hits) / hits.sum(), precision


def one_curve(is_true: np.ndarray, given: np.ndarray, threshold: float) -> bytes:
    (axes,) = panels(1, 3.0, 2.4)
    _, recall, precision = _curve(is_true, given)
    axes.plot(recall, precision)
    if taken := int((given >= threshold).sum()):
        axes.plot(recall[taken - 1], precision[taken - 1], "o", color=ORANGE)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.03))
    return png(axes)


def precision_recall(truth: np.ndarray, probabilities: np.ndarray, classes: Sequence[str]) -> bytes:
    """With many classes, the hardest ones."""
    present = np.flatnonzero(truth.any(axis=0)).tolist()
    lines = [(*_curve(truth[:, n], probabilities[:, n]), classes[n]) for n in present]
    (axes,) = panels(1, 4.4, 3.6)
    for average, recall, precision, name in sorted(lines, key=lambda line: line[0])[:CURVES]:
        axes.plot(recall, precision, label=f" {short([name])[0]} (AP {average:.2f})")
    title = f"The {CURVES} hardest classes" if len(lines) > CURVES else "Precision against recall"
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.03), title=title)
    axes.legend(loc="lower left", fontsize=8, frameon=True, edgecolor="none")
    return png(axes)


def reliability(targets: Targets, labels: np.ndarray, probabilities: np.ndarray) -> bytes:
    confidence = targets.confidence(probabilities)
    correct = same(labels, targets.decide(probabilities))
    bins = np.array_split(np.argsort(confidence), max(1, min(RELIABILITY_BINS, len(labels) // 15)))
    (axes,) = panels(1, 4.4, 3.6)
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="perfectly calibrated")
    points = [confidence[b].mean() for b in bins], [correct[b].mean() for b in bins]
    axes.plot(*points, "o-", color=ORANGE, label="test photos, in equal bins")
    axes.set(xlabel="Confidence", ylabel="Share correct", title="Reliability")
    axes.legend(loc="upper left")
    return png(axes)
