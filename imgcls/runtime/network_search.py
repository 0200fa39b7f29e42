"""Searching one network's settings with Ray Tune, where ASHA stops the laggards."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from imgcls.planning.placement import Placement
from imgcls.runtime.cluster import ON_HEAD
from imgcls.runtime.mailbox import Assignment
from imgcls.runtime.network_trial import NetworkTrial
from imgcls.runtime.tuning import run_tuner
from imgcls.training.proposals import Proposals
from imgcls.trials import Trial


class ProposedTrials(Searcher):
    def __init__(self, proposals: Proposals) -> None:
        super().__init__("score", "max")
        self.proposals = proposals

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self.proposals.propose()):
            return self.FINISHED
        name = f"{trial.candidate}-{trial.id}"
        return {"name": name, "trial": asdict(trial), "deadline": self.proposals.end}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """`on_end` tells the proposals."""

    def save(self, checkpoint_path: str) -> None:
        """The run folder is the only state."""


class SparingASHA(ASHAScheduler):
    """Lets the reference setting run to its end, so that the report can show it."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config["trial"]["role"] == "search" else self.CONTINUE


def search_network(
    work: Assignment,
    proposals: Proposals,
    placement: Placement,
    mailbox: Any,
    on_record: Callable[[Trial], None],
) -> None:
    task = work.task

    def on_end(result: dict) -> None:
        trial = Trial(**result.get("record", result["trial"]))
        if "crash" in result:
            trial = task.store.read(trial.id) or trial
            trial.status, trial.error, trial.is_lost = "failed", result["crash"], True
        elif trial.status == "running":
            trial.status = "stopped"
        proposals.note(trial)
        on_record(trial)

    trainable = tune.with_parameters(NetworkTrial, work=work, placement=placement, mailbox=mailbox)
    run_tuner(
        task.network.name,
        # On the head node a trial outlives any worker, and takes none of their CPUs.
        tune.with_resources(trainable, tune.PlacementGroupFactory([ON_HEAD])),
        lambda result: on_record(Trial(**result["record"])),
        on_end,
        search_alg=ProposedTrials(proposals),
        scheduler=SparingASHA(
            "progress",
            "score",
            "max",
            max_t=100,
            grace_period=25,
            reduction_factor=2,
            stop_last_trials=False,
        ),
        num_samples=proposals.count,
        max_concurrent_trials=min(placement.concurrent, proposals.count),
    )
