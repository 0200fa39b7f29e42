"""The one training loop."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict

import numpy as np
import safetensors.torch
import torch

from imgcls import storage
from imgcls.evaluation.metrics import rank, scores, softmax
from imgcls.models.network import cpu_state
from imgcls.study import Setting
from imgcls.training.batches import Batches, mix
from imgcls.training.learner import Learner
from imgcls.training.optimiser import learning_rate
from imgcls.training.task import Task
from imgcls.training.team import Team
from imgcls.trials import VAL_LOGITS, Trial

MIN_SAVE_INTERVAL = 1.0
SAVE_COST_RATIO = 20  # saving takes at most a twentieth of the time
CLOCK_INTERVAL = 0.25
# Of a training step's time, for estimating the first validation, which is always in fp32.
FORWARD_SHARE, FORWARD_SHARE_OF_MIXED = 0.3, 0.75


class Clock:
    """How far a trial is through its schedule: by steps or, if they will not fit, by time."""

    def __init__(self, team: Team, seconds: float, steps: int, done: int) -> None:
        self.team, self.seconds, self.steps, self.first = team, seconds, steps, done
        self.started = time.monotonic()
        self.reserve = 0.0
        self._time_progress, self._next_look = 0.0, done + 1

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def progress(self, step: int) -> float:
        if step >= self._next_look and self.seconds < math.inf:
            used = self.elapsed / max(self.seconds - self.reserve, 1e-3)
            gap = max(1, int(CLOCK_INTERVAL * (step - self.first) / self.elapsed))
            # All workers follow the leader's clock, or they would stop at different steps.
            used, self._next_look = self.team.from_leader((used, step + gap))
            if used > 0.1:  # before that, warm-up would pass for slowness
                before = self.first / self.steps
                self._time_progress = before + (1 - before) * used
        return min(1.0, max(step / self.steps, self._time_progress))


def train(
    task: Task,
    trial: Trial,
    batches: Batches,
    team: Team,
    seconds: float = math.inf,
    on_step: Callable[[float], None] = lambda epochs: None,
) -> Iterator[tuple[Trial, float]]:
    """Train from the trial's checkpoint, if it has one, for about `seconds` at most.

    Yields the record and its progress whenever they have been saved. The caller may stop there.
    """
    setting = Setting(**trial.params)
    batch_size = min(setting.batch_size, len(task.train_labels))
    steps_per_epoch = len(task.train_labels) // team.size // math.ceil(batch_size / team.size)
    learner = Learner(task, setting, team)
    if storage.is_file(checkpoint := task.store.checkpoint(trial.id)):
        saved = Trial(**learner.restore(storage.read_bytes(checkpoint)))
        trial.history, trial.val, trial.seconds = saved.history, saved.val, saved.seconds
        trial.epochs_run = saved.epochs_run
        learner.steps = len(trial.history) * steps_per_epoch
    clock = Clock(team, seconds, setting.epochs * steps_per_epoch, learner.steps)
    best_weights, earlier_seconds, next_save = None, trial.seconds, MIN_SAVE_INTERVAL

    while trial.status == "running":
        epoch = _train_one_epoch(
            learner, batches, trial, clock, batch_size, steps_per_epoch, on_step
        )
        started = clock.elapsed
        logits = learner.validation_logits(batches)
        clock.reserve = clock.elapsed - started
        if not (np.isfinite(logits).all() and math.isfinite(epoch["train_loss"])):
            trial.status, trial.error = (
                "failed",
                "the loss became NaN: the learning rate is too high",
            )
        else:
            val = scores(task.val_labels, softmax(logits))
            trial.epochs_run = round(learner.steps / steps_per_epoch, 2)
            epoch |= {f"val_{name}": val[name] for name in ("loss", "accuracy", "macro_f1")}
            epoch["val_seconds"] = round(clock.reserve, 3)
            trial.history.append({"epoch": trial.epochs_run, **epoch})
            if trial.val is None or rank(val) > rank(trial.val):
                trial.val = val
                best_weights = cpu_state(learner.module) | {VAL_LOGITS: torch.tensor(logits)}
            losses = [entry["val_loss"] for entry in trial.history]
            stalled = len(losses) - 1 - int(np.argmin(losses)) >= setting.patience
            if learner.steps >= clock.steps or stalled:
                trial.status = "complete"
            elif clock.progress(learner.steps) >= 1:
                trial.status = "shortened"
        trial.seconds = round(earlier_seconds + clock.elapsed, 2)
        if team.from_leader(trial.status != "running" or clock.elapsed >= next_save):
            started = clock.elapsed
            if team.is_leader:
                _save(learner, trial, best_weights)
            best_weights, cost = None, clock.elapsed - started
            next_save = clock.elapsed + max(MIN_SAVE_INTERVAL, SAVE_COST_RATIO * cost)
            yield trial, clock.progress(learner.steps)


def _train_one_epoch(
    learner: Learner,
    batches: Batches,
    trial: Trial,
    clock: Clock,
    batch_size: int,
    steps: int,
    on_step: Callable[[float], None],
) -> dict[str, float]:
    task, team, started = learner.task, learner.team, clock.elapsed
    val_losses = [entry["val_loss"] for entry in trial.history]
    totals = torch.zeros(3, device=team.device)
    learner.start_epoch()
    epoch = batches.train(batch_size, mix(task.seed, len(trial.history)))
    progress = min(clock.progress(learner.steps), 0.999)
    with contextlib.closing(epoch):  # type: ignore[type-var]
        for step, (inputs, labels) in enumerate(itertools.islice(epoch, steps), start=1):
            rate = learning_rate(learner.setting, progress, val_losses)
            totals += learner.step(inputs, labels, rate)
            on_step(learner.steps / steps)
            if not val_losses and step > 2:
                each_image = (clock.elapsed - started) / (step * batch_size)
                share = FORWARD_SHARE_OF_MIXED if learner.is_mixed else FORWARD_SHARE
                clock.reserve = share * each_image * len(task.val_labels)
            if (progress := clock.progress(learner.steps)) >= 1:
                break
    loss, correct, images = team.sum(totals).tolist()
    return {
        "lr": rate,
        "train_loss": loss / images,
        "train_accuracy": correct / images,
        "images_per_second": round(images / (clock.elapsed - started), 1),
    }


def _save(learner: Learner, trial: Trial, best_weights: dict[str, torch.Tensor] | None) -> None:
    """The record goes last, so it never names weights that are not there."""
    store = learner.task.store
    if best_weights:
        storage.write_bytes(store.weights(trial.id), safetensors.torch.save(best_weights))
    if trial.status == "running":
        storage.write_bytes(store.checkpoint(trial.id), learner.checkpoint(asdict(trial)))
    store.write(trial)
