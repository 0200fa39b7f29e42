"""The record of each trial, and where its files lie while a search runs."""

import re
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from imgcls import storage
from imgcls.targets.metrics import rank

Status = Literal["running", "complete", "shortened", "stopped", "failed"]
Role = Literal["reference", "search", "final"]
OUR_FILE = re.compile(
    r"[0-9a-f]{8}(-\d+)?\.(safetensors|checkpoint|held|json)|\.[0-9a-f]{32}\.partial"
)


@dataclass
class Trial:
    candidate: str
    id: str
    params: dict[str, Any]
    status: Status = "running"
    """`shortened` by the budget; `stopped` by ASHA, for trailing the others."""
    role: Role = "search"
    """`final` refits the best setting on the validation photos too, and keeps its `val`."""
    val: dict[str, float] | None = None
    cv_macro_f1: float | None = None
    epochs_run: float = 0
    seconds: float = 0
    workers: int = 1
    nodes: int = 1
    restarts: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    error: str | None = None
    is_lost: bool = False
    """It failed because a process or a node died, so a resumed run goes on with it."""
    started: float = field(default_factory=time.time)
    variant: str | None = None
    photos: int = 0
    """With `variant`, what a network trains from. A resumed run keeps to both."""

    def with_params(self, params: dict[str, Any], role: Role = "search") -> "Trial":
        """Named by its setting, so that a resumed run finds its checkpoint."""
        key = storage.content_key(sorted(params.items()), role == "final", self.variant)[:8]
        return Trial(
            self.candidate, key, params, role=role, variant=self.variant, photos=self.photos
        )

    @property
    def is_reference(self) -> bool:
        """The reference setting counts as the reference only if it ran in full."""
        return self.role == "reference" and self.status == "complete"


def best_trial(trials: list[Trial]) -> Trial | None:
    """One that failed in a late epoch still has the weights of its best."""
    scored = [trial for trial in trials if trial.val and trial.role != "final"]
    return max(scored, key=lambda trial: rank(trial.val or {}), default=None)


@dataclass(frozen=True)
class TrialStore:
    run: str
    candidate: str

    @property
    def records(self) -> str:
        return f"{self.run}/state/trials/{self.candidate}"

    @property
    def scratch(self) -> str:
        return f"{self.run}/state/checkpoints/{self.candidate}"

    def weights(self, trial: str) -> str:
        return f"{self.scratch}/{trial}.safetensors"

    def checkpoint(self, trial: str) -> str:
        return f"{self.scratch}/{trial}.checkpoint"

    def held_out(self, trial: str) -> str:
        return f"{self.scratch}/{trial}.held"

    def write(self, *trials: Trial) -> None:
        """Settings that were scored by one fit share a file, named after the first."""
        storage.write_json(f"{self.records}/{trials[0].id}.json", [asdict(t) for t in trials])

    def read(self, trial: str) -> Trial | None:
        location = f"{self.records}/{trial}.json"
        return Trial(**storage.read_json(location)[0]) if storage.is_file(location) else None

    def read_all(self) -> list[Trial]:
        files = (storage.read_json(f"{self.records}/{f}") for f in storage.list_files(self.records))
        return sorted((Trial(**row) for rows in files for row in rows), key=lambda t: t.started)

    def forget_failures(self) -> None:
        """A resumed run tries them again: the cause, such as a full disk, may be gone.

        An interrupted refit is planned again too, and then finds its checkpoint.
        """
        for trial in self.read_all():
            is_empty = trial.status == "failed" and not trial.val
            if is_empty or (trial.role == "final" and trial.status in ("running", "failed")):
                storage.remove(f"{self.records}/{trial.id}.json")
            elif trial.is_lost:
                self.write(replace(trial, status="running", error=None, is_lost=False, restarts=0))

    def clear_scratch(self) -> None:
        self._remove("checkpoints")

    def forget_all(self) -> None:
        self.clear_scratch()
        self._remove("trials")

    def _remove(self, kind: str) -> None:
        folder = f"{self.run}/state/{kind}"
        names = filter(OUR_FILE.fullmatch, storage.list_names(f"{folder}/{self.candidate}"))
        storage.remove_files(folder, [f"{self.candidate}/{name}" for name in names])

    def prune(self) -> None:
        """Of the finished trials keep only the best one's weights."""
        finished = [trial for trial in self.read_all() if trial.status != "running"]
        best = best_trial(finished)
        for trial in (trial for trial in finished if not trial.is_lost):
            storage.remove(self.checkpoint(trial.id))
            if trial is not best and trial.role != "final":
                storage.remove(self.weights(trial.id))
