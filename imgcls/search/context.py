"""What every stage of a search works with."""

import functools
import math
import time
from dataclasses import dataclass
from typing import Any

from imgcls.data.decode import Preprocessing
from imgcls.data.shards import Shard, plan_shards
from imgcls.data.split import Split
from imgcls.options import Options
from imgcls.run import Run
from imgcls.runtime import pipelines
from imgcls.runtime.mailbox import open_mailbox
from imgcls.search.leaderboard import Leaderboard
from imgcls.terminal import Terminal
from imgcls.trials import TrialStore


class OutOfTimeError(Exception):
    """The message says why a candidate was not run."""


@dataclass(frozen=True)
class Share:
    """One stage's part of the budget, as times on the clock."""

    deadline: float = math.inf
    stretch: float = math.inf
    """How far to run over rather than train on a sample, which costs much accuracy."""
    limit: float = math.inf
    """If even the least useful work would end after this, the stage is not run."""

    def at_least(self, seconds: float) -> float:
        """The deadline, put back if slow preparation has left less than `seconds`."""
        return max(self.deadline, min(time.time() + seconds, self.limit))


@dataclass(frozen=True, kw_only=True)
class Context:
    options: Options
    run: Run
    cache: str
    board: Leaderboard
    terminal: Terminal

    @functools.cached_property
    def mailbox(self) -> Any:
        return open_mailbox()

    @property
    def split(self) -> Split:
        return self.board.split

    @property
    def classes(self) -> int:
        return len(self.split.classes)

    def trials(self, candidate: str) -> TrialStore:
        return TrialStore(self.run.path, candidate)

    def planned_shards(self, preprocessing: Preprocessing) -> list[Shard]:
        return plan_shards(self.split.photos, preprocessing, self.cache, self.split.tones)

    def shards(self, preprocessing: Preprocessing) -> list[Shard]:
        shards = self.planned_shards(preprocessing)
        activity = f"Decoding at {preprocessing.size} px"
        pipelines.decode_missing(shards, self.terminal.counting(activity, len(self.split.photos)))
        return shards
