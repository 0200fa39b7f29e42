"""Which of a network's settings to try: the queued ones, and then Optuna's while time lasts."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from imgcls.planning.costs import another_trial_fits
from imgcls.study import Range
from imgcls.targets.metrics import headline
from imgcls.training.task import Task
from imgcls.trials import Trial

RANDOM_TRIALS = 4  # Optuna's default of ten would leave most searches wholly random
MAX_FAILURES_IN_A_ROW = 3
ATTEMPTS = 20


class Proposals:
    """It learns from the trials in the run folder, so a resumed search goes on where it was."""

    def __init__(self, task: Task, first: Trial, most: int, end: float) -> None:
        import optuna

        self.network, self.store, self.first, self.end = task.network, task.store, first, end
        is_final = first.role == "final"
        earlier = [
            t
            for t in self.store.read_all()
            if (t.id == first.id if is_final else t.role != "final")
        ]
        self.ended = [trial for trial in earlier if trial.status != "running"]
        self.most, self.given = most, {trial.id for trial in earlier or [first]}
        self.space = {name: _distribution(values) for name, values in self.network.search.items()}
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=task.seed)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in self.ended:
            self._learn(trial)
        running = [trial for trial in earlier if trial.status == "running"] if earlier else [first]
        self.queue = running or list(filter(None, [self._new()]))
        self.count = max(most - len(self.ended), len(self.queue))
        """The most that are still to come."""

    def propose(self) -> Trial | None:
        return self.queue.pop(0) if self.queue else self._new()

    def note(self, trial: Trial) -> None:
        self.store.write(trial)
        self.store.prune()
        self.ended.append(trial)
        self._learn(trial)

    def _new(self) -> Trial | None:
        """In a space of few choices Optuna repeats itself, and in the end has nothing new."""
        failures = sum(trial.val is None for trial in self.ended[-MAX_FAILURES_IN_A_ROW:])
        durations = [t.seconds for t in self.ended if t.status in ("complete", "shortened")]
        has_room = len(self.given) < self.most and failures < MAX_FAILURES_IN_A_ROW
        has_room &= another_trial_fits(durations, self.end - time.time())
        for _ in range(ATTEMPTS + len(self.given) if has_room else 0):
            values = {n: _rounded(v) for n, v in self.study.ask(self.space).params.items()}
            trial = self.first.with_params(asdict(replace(self.network.reference, **values)))
            if trial.id not in self.given:
                self.given.add(trial.id)
                return trial
        return None

    def _learn(self, trial: Trial) -> None:
        self.study.enqueue_trial({name: trial.params[name] for name in self.space})
        self.study.tell(self.study.ask(self.space), headline(trial.val)[1] if trial.val else 0)


def _distribution(values: Range | Sequence[Any]) -> Any:
    from optuna import distributions

    if isinstance(values, Range):
        return distributions.FloatDistribution(values.low, values.high, log=values.log)
    return distributions.CategoricalDistribution(values)


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
