"""An estimator's search: the first fold chooses the PCA size, and all folds the setting."""

import functools
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imgcls import storage
from imgcls.bench import Bench
from imgcls.errors import ImgclsError
from imgcls.evaluation.choice import BlindChoice, parts_of
from imgcls.planning import costs
from imgcls.planning.offers import Step
from imgcls.study import Estimator
from imgcls.targets import Targets
from imgcls.targets.metrics import rank
from imgcls.training.fits import Fit, Matrix, Scored, run_in_threads
from imgcls.trials import Trial, best_trial


class Folded(NamedTuple):
    positions: np.ndarray
    logits: np.ndarray
    trial: Trial
    note: str | None


def run_fits(bench: Bench, name: str, fits: list, inputs: Any, on_tune: bool) -> list[Scored]:
    if on_tune and fits:
        return bench.executor.sweep(name, fits, inputs)
    return run_in_threads(fits, inputs)


def left_out(done: Sequence[Scored]) -> str | None:
    missed = sum(not s.grid and not s.error and s.fit.start_by < time.time() for s in done)
    return f"the budget left out {missed} of {len(done)} fits" if missed else None


def cross_validate(bench: Bench, spec: Estimator, step: Step, matrix: Matrix) -> Folded:
    def run(fits: list[Fit], on_tune: bool) -> list[Scored]:
        return run_fits(bench, spec.name, fits, matrix, on_tune)

    def blindly(tries: Iterable[np.ndarray], at: np.ndarray) -> np.ndarray:
        labels, parts = matrix.labels[at], parts_of(matrix.units[at])
        choices = (BlindChoice.of(bench.targets, labels, one, parts) for one in tries)
        return BlindChoice.best(choices).logits.copy()

    bench.terminal.doing(f"Cross-validating {spec.name}")
    is_val, (views, _, width) = matrix.folds == 0, matrix.scaled.shape
    most, others = min(views * int((~is_val).sum()), width), set(matrix.folds.tolist()) - {0}
    first, *sizes = dict.fromkeys(size and min(size, most) for size in spec.components)
    start_by = max(step.search_by, time.time() + costs.LEAST_FITTING)
    fit = functools.partial(Fit, spec, seed=bench.options.seed, start_by=start_by)
    sizes.sort(key=lambda size: size or most)  # a deadline should cut the dear ones
    rest = [fit(size, 0) for size in sizes] or [fit(first, fold) for fold in others]
    done = run([replace(fit(first, 0), start_by=math.inf), *rest], step.on_tune)
    on_val = [scored for scored in done if scored.fit.fold == 0]
    trials = [_trials(scored, bench.targets, matrix.labels[is_val]) for scored in on_val]
    if not (best := best_trial([trial for of_fit in trials for trial in of_fit])):
        raise ImgclsError(f"every trial failed: {done[0].error}")
    chosen, grid = next(pair for pair in zip(on_val, trials, strict=True) if best in pair[1])
    if sizes:
        on_tune = step.on_tune and costs.outlasts_tune(chosen.seconds, bench.machine)
        done += run([fit(chosen.fit.components, fold) for fold in others], on_tune)

    folded = [s for s in done if s.fit.components == chosen.fit.components and s.grid]
    positions = np.concatenate([np.flatnonzero(matrix.folds == s.fit.fold) for s in folded])
    tries = [[s.logits(n) for s in folded] for n in range(len(grid))]
    joined = [np.concatenate(logits)[positions.argsort()] for logits in tries]
    positions.sort()
    merits = {}
    for trial, logits in zip(grid, joined, strict=True):
        found = bench.targets.scores_of_logits(matrix.labels[positions], logits)
        merits[trial.id], trial.cv_macro_f1 = rank(found), found["macro_f1"]
    logits = blindly(joined, positions)
    if sizes:
        logits[is_val[positions]] = blindly((one for s in on_val for _, one in s.grid), is_val)
    (store := bench.trials(spec.name)).forget_all()
    for of_fit in filter(None, trials):
        store.write(*of_fit)
    return Folded(positions, logits, max(grid, key=lambda trial: merits[trial.id]), left_out(done))


def _trials(scored: Scored, targets: Targets, labels: np.ndarray) -> list[Trial]:
    spec, size = scored.fit.estimator, {"components": scored.fit.components}
    key = storage.content_key(size)[:8]
    if scored.error:
        return [Trial(spec.name, key, size, "failed", error=scored.error)]
    return [
        Trial(
            *(spec.name, f"{key}-{number}" if number else key, params | size, "complete"),
            role="reference" if params == spec.reference and not size["components"] else "search",
            val=targets.scores_of_logits(labels, logits),
            seconds=round(scored.seconds, 2),
        )
        for number, (params, logits) in enumerate(scored.grid)
    ]
