"""The Tune trial of a network: it relays between Tune's scheduler and a Ray Train crew."""

import time
from dataclasses import asdict, replace
from typing import Any

from ray import tune

from imgcls.planning.placement import LEAST_GPU_STEP, Placement, final_placement, search_placement
from imgcls.runtime import cluster
from imgcls.runtime.crew import Crew, CrewLostError
from imgcls.runtime.mailbox import CONTINUE, Assignment
from imgcls.targets.metrics import headline
from imgcls.trials import Trial

MAX_RESTARTS = 2


class NetworkTrial(tune.Trainable):
    def setup(self, config: dict, work: Assignment, placement: Placement, mailbox: Any) -> None:  # type: ignore[override]
        self.work, self.placement, self.mailbox = work, placement, mailbox
        self.crew: Crew | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict) -> bool:
        self.trial = Trial(**new_config["trial"])
        self.under_way = False
        return True

    def step(self) -> dict[str, Any]:
        progress = 0.0
        while True:
            try:
                self.trial, progress = self._advance()
                break
            except CrewLostError as lost:
                self.crew, self.under_way = None, False
                if not lost.retryable or self.trial.restarts == MAX_RESTARTS:
                    saved = self.work.task.store.read(self.trial.id) or self.trial
                    self.trial = replace(saved, restarts=self.trial.restarts)
                    self.trial.status, self.trial.error = "failed", lost.cause
                    self.trial.is_lost = lost.retryable
                    break
                self.trial.restarts += 1
                self.placement = self._placement_for_survivors()
        return {
            "record": asdict(self.trial),
            "score": headline(self.trial.val)[1] if self.trial.val else 0.0,
            "progress": round(100 * progress),
            "done": self.trial.status != "running",
        }

    def cleanup(self) -> None:
        if self.crew:
            self.crew.close()

    def _advance(self) -> tuple[Trial, float]:
        self.crew = self.crew or Crew(self.work, self.placement, self.mailbox)
        self.crew.deadline = self.config["deadline"]
        if self.under_way:
            return self.crew.ask(CONTINUE)
        self.crew.wait_until_ready()
        self.under_way = True
        return self.crew.ask((self.trial, self.config["deadline"] - time.time()))

    def _placement_for_survivors(self) -> Placement:
        """Ray takes a while to declare a node dead, so ask each one whether it answers."""
        nodes = cluster.responsive_nodes(self.work.without_gpus)
        if not any(node.cpus for node in nodes):
            return self.placement  # perhaps an autoscaler replaces them
        if self.placement.spread:
            step = LEAST_GPU_STEP * (self.placement.workers + 0.5)  # no more GPUs than it had
            return final_placement(nodes, self.trial.params["batch_size"], step)
        return search_placement(nodes, self.placement.workers, small=self.placement.gpus < 1)
