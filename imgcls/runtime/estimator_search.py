"""Estimator fits as light Tune trials: one core each, on reused actors."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray import tune

from imgcls.runtime import cluster
from imgcls.runtime.tuning import run_tuner
from imgcls.training.fits import Fit, Matrix, Scored, failed_trial, run_fit


class EstimatorTrial(tune.Trainable):
    def setup(self, config: dict, shared: dict[str, Any]) -> None:  # type: ignore[override]
        self.shared = shared

    def reset_config(self, new_config: dict) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        fit, scored = self.shared["fits"][self.config["name"]], None
        if time.time() < fit.start_by:
            scored = run_fit(fit, ray.get(self.shared["matrices"][fit.matrix]), self.shared["seed"])
        return {"scored": scored, "done": True}


def search_estimators(
    fits: Sequence[Fit],
    matrices: Mapping[str, Matrix],
    seed: int,
    on_scored: Callable[[Fit, Scored], None],
) -> None:
    """Runs the fits in order. Those that cannot start in time are left out."""
    if not fits:
        return
    named = {f"{fit.candidate.name}-{fit.id}": fit for fit in fits}
    references = {name: ray.put(matrix) for name, matrix in matrices.items()}
    shared = {"fits": named, "matrices": references, "seed": seed}

    def on_end(result: dict) -> None:
        fit = named[result["name"]]
        if "crash" in result:
            on_scored(fit, Scored([failed_trial(fit, result["crash"])]))
        elif result["scored"]:
            on_scored(fit, result["scored"])

    run_tuner(
        fits[0].candidate.name,
        tune.with_resources(tune.with_parameters(EstimatorTrial, shared=shared), {"CPU": 1}),
        lambda result: None,
        on_end,
        {"name": tune.grid_search(list(named))},
        max_concurrent_trials=cluster.cpus(),
    )
