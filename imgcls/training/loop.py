"""The one training loop."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch

from imgcls import storage
from imgcls.evaluation.choice import BlindChoice
from imgcls.hardware import release_freed_memory
from imgcls.models.network import cpu_state
from imgcls.study import Setting
from imgcls.targets.metrics import rank
from imgcls.training.batches import Batches, mix
from imgcls.training.learner import Learner
from imgcls.training.optimiser import learning_rate
from imgcls.training.replay import WARM_UP_STEPS
from imgcls.training.task import Task
from imgcls.training.team import Team
from imgcls.trials import Trial, TrialStore

MIN_SAVE_INTERVAL = 1.0
SAVE_COST_RATIO = 20  # saving takes at most a twentieth of the time
CLOCK_INTERVAL = 0.25
KEPT_SCORES = ("loss", "accuracy", "macro_f1", "mean_average_precision")
REPORTS = 4  # at fixed shares of the schedule, so that ASHA decides alike on any machine


class Clock:
    """How far a trial is through its schedule: by steps or, if they will not fit, by time."""

    def __init__(self, team: Team, seconds: float, steps: int, done: int, reserve: float) -> None:
        self.team, self.seconds, self.steps, self.first = team, seconds, steps, done
        self.started = time.monotonic()
        self.reserve = reserve
        self._time_progress, self._next_look = 0.0, done + 1
        self._warm_at, self._warming = done + (WARM_UP_STEPS + 1) * team.on_gpu, 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def progress(self, step: int) -> float:
        if self.first < step <= self._warm_at:  # a GPU's first steps say nothing of its speed
            self._warming = self.elapsed
        elif step >= self._next_look and self.seconds < math.inf:
            allowed = self.seconds - self.reserve - self._warming
            used = (self.elapsed - self._warming) / max(allowed, 1e-3)
            gap = max(1, int(CLOCK_INTERVAL * (step - self.first) / self.elapsed))
            # All workers follow the leader's clock, or they would stop at different steps.
            used, self._next_look = self.team.from_leader((used, step + gap))
            if used > 0.1:  # before that, warm-up would pass for slowness
                before = self.first / self.steps
                self._time_progress = before + (1 - before) * used
        return min(1.0, max(step / self.steps, self._time_progress))


@dataclass
class Unsaved:
    weights: dict[str, torch.Tensor] | None = None
    choice: BlindChoice | None = None

    def write(
        self, store: TrialStore, trial: Trial, team: Team, going_on: Learner | None = None
    ) -> None:
        """The record goes last, so it never names weights that are not there."""
        weights, self.weights = self.weights, None
        if not team.is_leader:
            return
        if weights:
            storage.write_bytes(store.weights(trial.id), safetensors.torch.save(weights))
        if self.choice:
            storage.write_bytes(store.held_out(trial.id), self.choice.to_bytes())
        if going_on:
            storage.write_bytes(store.checkpoint(trial.id), going_on.checkpoint(asdict(trial)))
        store.write(trial)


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
    photos = len(task.train_labels) // team.size  # for each worker
    batch_size = min(max(setting.batch_size, 2 * team.size), photos * team.size)
    steps_per_epoch = photos // math.ceil(batch_size / team.size)
    learner, unsaved = Learner(task, setting, team), Unsaved()
    if storage.is_file(checkpoint := task.store.checkpoint(trial.id)):
        saved = Trial(**learner.restore(storage.read_bytes(checkpoint)))
        trial.history, trial.val, trial.seconds = saved.history, saved.val, saved.seconds
        trial.epochs_run = saved.epochs_run
        learner.steps = len(trial.history) * steps_per_epoch
        unsaved.choice = BlindChoice.from_bytes(storage.read_bytes(task.store.held_out(trial.id)))
    steps = setting.epochs * steps_per_epoch
    clock = Clock(team, seconds, steps, learner.steps, task.validation_seconds)
    earlier_seconds, next_save = trial.seconds, MIN_SAVE_INTERVAL

    while trial.status == "running":
        reports = REPORTS * learner.steps // steps
        try:
            epoch = _train_one_epoch(
                learner, batches, trial, clock, batch_size, steps_per_epoch, on_step
            )
            started, epochs = clock.elapsed, learner.steps / steps_per_epoch
            logits = learner.validation_logits(batches, functools.partial(on_step, epochs))
        except Exception:
            if unsaved.weights:  # the earlier epochs' best; its checkpoint stays as it is
                unsaved.write(task.store, trial, team)
            raise
        clock.reserve = clock.elapsed - started
        if np.isfinite(logits).all() and math.isfinite(epoch["train_loss"]):
            epoch = {"epoch": round(epochs, 2), **epoch, "val_seconds": round(clock.reserve, 3)}
            _record(learner, trial, epoch, logits, unsaved)
            losses = [entry["val_loss"] for entry in trial.history]
            waited = len(losses) - 1 - int(np.argmin(losses))
            if learner.steps >= steps or (waited >= setting.patience and trial.role != "final"):
                trial.status = "complete"
            elif clock.progress(learner.steps) >= 1:
                trial.status = "shortened"
        else:
            trial.status, trial.error = (
                "failed",
                "the loss became NaN: the learning rate is too high",
            )
        trial.seconds = round(earlier_seconds + clock.elapsed, 2)
        is_due = trial.status != "running" or REPORTS * learner.steps // steps > reports
        if team.from_leader(is_due or clock.elapsed >= next_save):
            started = clock.elapsed
            unsaved.write(task.store, trial, team, learner if trial.status == "running" else None)
            release_freed_memory()  # or the gaps that validation and saving leave add up
            cost = clock.elapsed - started
            next_save = clock.elapsed + max(MIN_SAVE_INTERVAL, SAVE_COST_RATIO * cost)
            yield trial, clock.progress(learner.steps)


def _record(
    learner: Learner, trial: Trial, epoch: dict[str, float], logits: np.ndarray, unsaved: Unsaved
) -> None:
    task = learner.task
    val = task.targets.scores_of_logits(task.val_labels, logits)
    trial.history.append(epoch | {f"val_{n}": val[n] for n in KEPT_SCORES if n in val})
    trial.epochs_run = epoch["epoch"]
    this = BlindChoice.of(task.targets, task.val_labels, logits, task.val_parts)
    unsaved.choice = BlindChoice.best([unsaved.choice or this, this])
    if trial.role == "final":
        unsaved.weights = cpu_state(learner.module)
    elif trial.val is None or rank(val) > rank(trial.val):
        trial.val, unsaved.weights = val, cpu_state(learner.module)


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
    val_losses = list(task.replayed_losses[: len(val_losses)]) or val_losses
    totals = torch.zeros(3, device=team.device)
    learner.start_epoch()
    epoch = batches.train(batch_size, mix(task.seed, len(trial.history)))
    progress = min(clock.progress(learner.steps), 0.999)
    with contextlib.closing(epoch):  # type: ignore[type-var]
        for inputs, labels in itertools.islice(epoch, steps):
            rate = learning_rate(learner.setting, progress, val_losses)
            totals += learner.step(inputs, labels, rate)
            on_step(learner.steps / steps)
            if (progress := clock.progress(learner.steps)) >= 1:
                break
    loss, correct, images = team.sum(totals).tolist()
    return {
        "lr": rate,
        "train_loss": loss / images,
        "train_accuracy": correct / images,
        "images_per_second": round(images / (clock.elapsed - started), 1),
    }
