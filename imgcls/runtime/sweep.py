"""Fits of estimators and patch heads as light Tune trials: one core each, on reused actors."""

from collections.abc import Sequence
from typing import Any

import ray
from ray import tune

from imgcls.runtime import cluster
from imgcls.runtime.tuning import run_tuner
from imgcls.training.fits import Fittable, Scored


class FitTrial(tune.Trainable):
    def setup(self, config: dict, fits: dict[str, Fittable], shared: list) -> None:  # type: ignore[override]
        self.fits, self.shared = fits, shared[0]

    def reset_config(self, new_config: dict) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        return {"scored": self.fits[self.config["name"]].run(ray.get(self.shared)), "done": True}


def run_sweep(name: str, fits: Sequence[Fittable], shared: Any) -> list[Scored]:
    named = {f"{name}-{fit.name}": fit for fit in fits}
    results = {trial: Scored(fit) for trial, fit in named.items()}

    def on_end(result: dict) -> None:
        trial = result["name"]
        results[trial] = result.get("scored") or Scored(named[trial], error=result["crash"])

    trainable = tune.with_parameters(FitTrial, fits=named, shared=[ray.put(shared)])
    run_tuner(
        name,
        tune.with_resources(trainable, {"CPU": 1}),
        lambda result: None,
        on_end,
        {"name": tune.grid_search(list(named))},
        max_concurrent_trials=cluster.cpus(),
    )
    return list(results.values())
