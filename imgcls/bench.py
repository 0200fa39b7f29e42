"""What every candidate works with."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imgcls.data.decode import Preprocessing
from imgcls.data.shards import PHOTOS_PER_SHARD, Shard, plan_shards
from imgcls.data.split import Split
from imgcls.evaluation.recall import positives_needed
from imgcls.executor import Executor
from imgcls.models.architecture import Architecture
from imgcls.models.int8 import int8_pays
from imgcls.models.transformers import transformer_of
from imgcls.options import Options
from imgcls.planning import costs
from imgcls.planning.offers import Load
from imgcls.run import Run
from imgcls.targets import Targets
from imgcls.terminal import Terminal
from imgcls.training import gauges
from imgcls.trials import TrialStore

LEAST_PHOTOS, LEAST_PER_CLASS, MOST_CHECKED = 300, 20, 1000
DECODED_TO_MEASURE, BLOCKS_TO_MEASURE = 6, 3


@dataclass(frozen=True)
class Result:
    """What candidates may know of each other: nothing of the test."""

    score: float
    photos: int
    """That it trained on or, in a user's validation split, was judged by."""
    params: dict[str, Any]


@dataclass(kw_only=True)
class Bench:
    options: Options
    run: Run
    cache: str
    split: Split
    executor: Executor
    terminal: Terminal
    results: dict[str, Result] = field(default_factory=dict)
    """Best first."""
    findings: dict[str, Any] = field(default_factory=dict)
    """By name, those that may yet be combined."""
    speeds: dict[str, float] = field(default_factory=dict)
    gauges: dict[str, Callable[[], float]] = field(default_factory=lambda: dict(gauges.GENERAL))

    @property
    def classes(self) -> int:
        return len(self.split.classes)

    @property
    def targets(self) -> Targets:
        return self.split.targets

    @property
    def machine(self) -> costs.Machine:
        return costs.Machine(self.executor.nodes(), self.speeds, self.executor.is_started)

    def trials(self, candidate: str) -> TrialStore:
        return TrialStore(self.run.path, candidate)

    def in_turn(self, *splits: str) -> tuple[np.ndarray, int]:
        """Their rows in the order in which samples take them, and how many every sample has."""
        least = min(max(LEAST_PHOTOS * 2 // self.classes, 2), LEAST_PER_CLASS)
        least = max([least, *map(positives_needed, self.options.recall_targets().values())])
        rows = self.split.in_sampling_order(self.split.rows(*splits), least)
        count = max(LEAST_PHOTOS, least * self.classes * len(splits))
        if (checked := self.split.checked) and splits != ("test",):
            is_checked = np.array(
                [digest in checked for digest in self.split.digests[rows[count:]]], bool
            )
            rows[count:] = rows[count:][np.argsort(~is_checked, kind="stable")]
            count += min(int(is_checked.sum()), MOST_CHECKED)
        return rows, min(len(rows), count)

    def held_out(self, split: str) -> np.ndarray:
        """All of the test or validation rows, unless scoring so many would waste the budget."""
        rows, least = self.in_turn(split)
        count = costs.photos_to_test(len(rows), self.options.budget_seconds(), self.machine)
        return np.sort(rows[: max(count, least)])

    def shards(
        self, preprocessing: Preprocessing, rows: np.ndarray, size: int = PHOTOS_PER_SHARD
    ) -> list[Shard]:
        photos = [self.split.photos[row] for row in rows]
        return plan_shards(photos, preprocessing, self.cache, self.split.tones, size)

    def load(self, task: str, gauge: Callable[[], float], units: float = 1) -> Load:
        """`gauge` gives the seconds for one unit. It runs on a worker, if the planner asks."""
        self.gauges.setdefault(task, gauge)
        return Load(task, units)

    def decoding(self) -> Load:
        if costs.DECODE not in self.speeds:
            rows = np.arange(min(DECODED_TO_MEASURE, len(self.split.photos)))
            (shard,) = self.shards(Preprocessing(224), rows)
            self.gauges[costs.DECODE] = functools.partial(gauges.time_decoding, shard)
        return Load(costs.DECODE)

    def running(self, architecture: Architecture, photos: float = 1, int8: bool = False) -> Load:
        kind = architecture.backbone.name if architecture.backbone else architecture
        timed = replace(architecture, patches=None)
        if transformer_of(timed):
            timed = replace(timed, blocks=BLOCKS_TO_MEASURE)
        gauge = functools.partial(gauges.time_running, timed, int8)
        return self.load(f"run {kind} {int8}", gauge, photos * gauges.work_of(architecture))

    def predicting(
        self, architecture: Architecture, int8: bool, redone: float = costs.CLOSE_CALLS
    ) -> tuple[Load, ...]:
        """One file, by a saved model that runs some again in fp32."""
        loads = [self.decoding()]
        for part in architecture.parts:
            loads += [self.running(part, int8=int8 and self.runs_in_int8(part))]
            loads += [self.running(part, redone)] * int8
        return tuple(loads)

    def settling(self, architecture: Architecture) -> tuple[Load, ...]:
        """The test photos that a saved model runs in fp32, whatever scored them before."""
        photos, parts = costs.photos_to_settle(len(self.split.scored)), architecture.parts
        return tuple(
            self.running(part, photos) for part in parts if any(map(transformer_of, parts))
        )

    def runs_in_int8(self, architecture: Architecture) -> bool:
        return bool(transformer_of(architecture)) and self._int8_pays

    @functools.cached_property
    def _int8_pays(self) -> bool:
        return not self.machine.gpus and int8_pays()
