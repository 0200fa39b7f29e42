"""A study's comparisons, drawn from its trial table. All scores here are on validation data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imgcls.report.canvas import BLUE, GREY, ORANGE, margin_for, panels, png, short
from imgcls.trials import Trial

AUGMENTED = "-augmented"
LOG_SCALED = ("lr", "l2", "C")
Trials = Mapping[str, Sequence[Trial]]


def searched_values(trials: Sequence[Trial]) -> bytes | None:
    """Score against each value that the trials differ in."""
    trials = [trial for trial in trials if trial.val]
    varied = [
        n
        for n in (trials[0].params if trials else ())
        if len({t.params.get(n) for t in trials}) > 1
    ]
    if not varied:
        return None
    is_folded = all(trial.cv_macro_f1 is not None for trial in trials)
    scores = np.array([t.cv_macro_f1 if is_folded else t.val["macro_f1"] for t in trials if t.val])
    row = panels(len(varied), max(4.0, 0.6 + 2.3 * len(varied)), 2.6, sharey=True)
    for axes, name in zip(row, varied, strict=True):
        values: list[Any] = [trial.params.get(name) for trial in trials]
        if is_continuous := all(isinstance(value, float) for value in values):
            places = np.log10(np.maximum(values, 1e-9)) if name in LOG_SCALED else np.array(values)
            axes.locator_params(axis="x", nbins=4)
        else:
            choices = sorted(set(values), key=lambda value: (value is None, value))
            places = np.array([choices.index(value) for value in values])
            ticks = range(0, len(choices), 1 + len(choices) // 9)
            axes.set_xticks(ticks, [str(choices[t] or "none") for t in ticks], fontsize=7)
            best = [scores[places == place].max() for place in range(len(choices))]
            axes.plot(best, "o" if isinstance(choices[0], str) else ".-", color=BLUE)
            axes.margins(x=0.15)
        axes.plot(
            places,
            scores,
            ".",
            color=BLUE if is_continuous else GREY,
            markersize=4 + 4 * is_continuous,
        )
        reference = [index for index, trial in enumerate(trials) if trial.is_reference]
        axes.plot(places[reference], scores[reference], "D", color=ORANGE)
        label = {"components": "PCA components"}.get(name, name)
        axes.set_xlabel(f"log10 {label}" if is_continuous and name in LOG_SCALED else label)
    row[0].set_ylabel("Macro-F1")
    return png(row[0])


def pairings(trials: Trials) -> Iterator[tuple[str, str, bytes]]:
    """File name, caption and chart of each comparison that the trials allow."""
    rows: dict[str, tuple] = {
        n: (_best(t, lambda t: t.is_reference), _best(t)) for n, t in trials.items()
    }
    yield from _paired("reference_tuned", ("reference setting", "tuned"), rows)
    rows = {n: (_best(t), _best(trials.get(n + AUGMENTED, []))) for n, t in trials.items()}
    yield from _paired("plain_augmented", ("plain", "augmented"), rows)
    families: dict[str, list[Trial]] = {}
    for name, members in trials.items():
        families.setdefault(name.removesuffix("-adamw").removesuffix("-adam"), []).extend(members)
    rows = {
        name: tuple(
            _best([t for t in members if t.params.get("optimizer") == o]) for o in ("adam", "adamw")
        )
        for name, members in families.items()
    }
    yield from _paired("adam_adamw", ("Adam", "AdamW"), rows)


def _paired(
    name: str, sides: tuple[str, str], rows: dict[str, tuple]
) -> Iterator[tuple[str, str, bytes]]:
    if not (rows := {label: pair for label, pair in rows.items() if None not in pair}):
        return
    (axes,) = panels(1, 5.4, 1.1 + 0.4 * len(rows), margin_for(rows))
    for side, (label, colour) in enumerate(zip(sides, (GREY, BLUE), strict=True)):
        places, values = (
            np.arange(len(rows)) + 0.4 * side - 0.2,
            [pair[side] for pair in rows.values()],
        )
        axes.bar_label(
            axes.barh(places, values, 0.38, color=colour, label=label),
            fmt="%.3f",
            padding=2,
            fontsize=8,
        )
    axes.set_yticks(range(len(rows)), short(rows))
    axes.set(xlabel="Best validation macro-F1", xlim=(0, 1.12), ylim=(len(rows) - 0.5, -0.5))
    axes.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 0.98), borderaxespad=0)
    yield name, f"{sides[0][0].upper()}{sides[0][1:]} against {sides[1]}", png(axes)


def _best(trials: Sequence[Trial], wanted: Any = bool) -> float | None:
    return max(
        (trial.val["macro_f1"] for trial in trials if trial.val and wanted(trial)), default=None
    )
