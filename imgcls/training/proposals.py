"""Which of a network's settings to try: the queued ones, and then Optuna's while time lasts."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from imgcls.planning.costs import another_trial_fits
from imgcls.study import Network, Range
from imgcls.trials import Trial, TrialStore

RANDOM_TRIALS = 4  # Optuna's default of ten would leave most searches wholly random
MAX_FAILURES_IN_A_ROW = 3
ATTEMPTS = 20


class Proposals:
    """It learns from the trials in the run folder, so a resumed search goes on where it was."""

    def __init__(
        self, network: Network, store: TrialStore, first: Trial, most: int, end: float, seed: int
    ) -> None:
        import optuna

        self.network, self.store, self.first, self.end = network, store, first, end
        earlier = [t for t in store.read_all() if (t.role == "final") == (first.role == "final")]
        self.ended = [trial for trial in earlier if trial.status != "running"]
        self.queue = (
            [trial for trial in earlier if trial.status == "running"] if earlier else [first]
        )
        self.most, self.given = most - len(self.ended), {trial.id for trial in self.ended}
        self.space = {name: _distribution(values) for name, values in network.search.items()}
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in self.ended:
            self._learn(trial)

    def propose(self) -> Trial | None:
        last = [trial.val is None for trial in self.ended[-MAX_FAILURES_IN_A_ROW:]]
        if len(self.given) - len(self.ended) >= self.most or sum(last) == MAX_FAILURES_IN_A_ROW:
            return None
        durations = [t.seconds for t in self.ended if t.status in ("complete", "shortened")]
        if self.queue:
            trial: Trial | None = self.queue.pop(0)
        else:
            trial = self._new() if another_trial_fits(durations, self.end - time.time()) else None
        self.given |= {trial.id} if trial else set()
        return trial

    def note(self, trial: Trial) -> None:
        self.store.write(trial)
        self.store.prune()
        self.ended.append(trial)
        self.most -= 1
        self._learn(trial)

    def _new(self) -> Trial | None:
        """In a space of few choices Optuna repeats itself, and in the end has nothing new."""
        for _ in range(ATTEMPTS + len(self.given)):
            values = {n: _rounded(v) for n, v in self.study.ask(self.space).params.items()}
            trial = self.first.with_params(asdict(replace(self.network.reference, **values)))
            if trial.id not in self.given:
                return trial
        return None

    def _learn(self, trial: Trial) -> None:
        self.study.enqueue_trial({name: trial.params[name] for name in self.space})
        self.study.tell(self.study.ask(self.space), trial.val["macro_f1"] if trial.val else 0)


def _distribution(values: Range | Sequence[Any]) -> Any:
    from optuna import distributions

    if isinstance(values, Range):
        return distributions.FloatDistribution(values.low, values.high, log=values.log)
    return distributions.CategoricalDistribution(values)


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
