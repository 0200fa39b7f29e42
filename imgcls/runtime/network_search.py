"""Searching one network's settings with Ray Tune: Optuna proposes, ASHA stops the laggards."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from imgcls import storage
from imgcls.errors import describe
from imgcls.runtime.cluster import ON_HEAD
from imgcls.runtime.crew import Job
from imgcls.runtime.network_trial import NetworkTrial
from imgcls.runtime.tuning import run_tuner
from imgcls.study import Network, Range
from imgcls.training.placement import Placement
from imgcls.trials import Trial

RANDOM_TRIALS = 4  # Optuna's default of ten would leave most searches wholly random
MAX_FAILURES_IN_A_ROW = 3
PROPOSALS = 20


@dataclass(frozen=True, kw_only=True)
class Allowance:
    deadline: Callable[[], float]
    """Asked again for each trial, since the time to keep for scoring is learnt on the way."""
    grace: float = 0
    """Seconds past the deadline in which one of the `least` may still start."""
    least: int
    """Settings to try even if that means shortening each."""
    most: int


def new_trial(network: Network, params: dict[str, Any], role: Any = "search") -> Trial:
    """Named by its setting, so that a resumed run finds its checkpoint."""
    key = storage.content_key(sorted(params.items()), role == "final")[:8]
    return Trial(network.name, key, params, role=role)


class BudgetedSearch(OptunaSearch):
    """Gives out the queued trials first, and ends when time or the count is used up."""

    _ot_study: Any

    def __init__(
        self, network: Network, queue: Sequence[Trial], allowance: Allowance, slots: int, seed: int
    ) -> None:
        space = {name: _distribution(values) for name, values in network.search.items()}
        super().__init__(
            space or {"nothing": optuna.distributions.IntDistribution(0, 0)},
            metric="score",
            mode="max",
            points_to_evaluate=[{n: t.params[n] for n in space} for t in queue if space],
            sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed),
        )
        self.network, self.queue, self.allowance, self.slots = (
            network,
            list(queue),
            allowance,
            slots,
        )
        self.given: set[str] = set()
        self.earlier: set[str] = set()
        self.durations: list[float] = []
        self.failures = 0

    def suggest(self, trial_id: str) -> Any:
        deadline, owed = self.allowance.deadline(), self.allowance.least - len(self.given)
        needed = -self.allowance.grace if owed > 0 else statistics.median(self.durations or [0])
        if self.given and (
            len(self.given) >= self.allowance.most
            or self.failures >= MAX_FAILURES_IN_A_ROW
            or deadline - time.time() <= needed
        ):
            return self.FINISHED
        if not (trial := self._untried(trial_id)):
            return self.FINISHED
        self.given.add(trial.id)
        rounds = max(1, math.ceil(owed / self.slots))
        name = f"{trial.candidate}-{trial.id}"
        return {"name": name, "trial": asdict(trial), "deadline": deadline, "rounds": rounds}

    def _untried(self, trial_id: str) -> Trial | None:
        """In a space of few choices Optuna repeats itself, and in the end has nothing new."""
        for _ in range(PROPOSALS + len(self.earlier)):
            proposal = super().suggest(trial_id) or {}
            values = {name: _rounded(proposal[name]) for name in self.network.search}
            params = asdict(replace(self.network.reference, **values))
            trial = self.queue.pop(0) if self.queue else new_trial(self.network, params)
            if trial.id not in self.given | self.earlier:
                return trial
            self._ot_study.tell(self._ot_trials.pop(trial_id), state=optuna.trial.TrialState.FAIL)
        return None

    def note(self, trial: Trial) -> None:
        self.failures = self.failures + 1 if trial.status == "failed" else 0
        if trial.status in ("complete", "shortened"):
            self.durations.append(trial.seconds)

    def save(self, checkpoint_path: str) -> None:
        """The run folder is the only state."""


class SparingASHA(ASHAScheduler):
    """Lets the reference setting run to its end, so that the report can show it."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config["trial"]["role"] == "search" else self.CONTINUE


def search_network(
    job: Job,
    queue: Sequence[Trial],
    allowance: Allowance,
    placement: Placement,
    mailbox: Any,
    on_record: Callable[[Trial], None],
) -> None:
    task, store = job.task, job.task.store
    slots = min(placement.concurrent, allowance.most)
    searcher = BudgetedSearch(task.network, queue, allowance, slots, task.seed)
    searcher.earlier = {trial.id for trial in store.read_all() if trial.status != "running"}

    def on_end(result: dict) -> None:
        trial = Trial(**result.get("record", result["trial"]))
        if "crash" in result:
            trial.status, trial.error = "failed", describe(result["crash"])
        elif trial.status == "running":
            trial.status = "stopped"
        store.write(trial)
        store.prune()
        searcher.note(trial)
        on_record(trial)

    trainable = tune.with_parameters(NetworkTrial, job=job, placement=placement, mailbox=mailbox)
    run_tuner(
        task.network.name,
        # On the head node a trial outlives any worker, and takes none of their CPUs.
        tune.with_resources(trainable, tune.PlacementGroupFactory([ON_HEAD])),
        lambda result: on_record(Trial(**result["record"])),
        on_end,
        search_alg=searcher,
        scheduler=SparingASHA(
            "progress",
            "score",
            "max",
            max_t=100,
            grace_period=25,
            reduction_factor=2,
            stop_last_trials=False,
        ),
        num_samples=allowance.most,
        max_concurrent_trials=slots,
    )


def _distribution(values: Range | Sequence[Any]) -> optuna.distributions.BaseDistribution:
    if isinstance(values, Range):
        return optuna.distributions.FloatDistribution(values.low, values.high, log=values.log)
    return optuna.distributions.CategoricalDistribution(values)


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
