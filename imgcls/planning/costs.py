"""Every estimate of time: measured speeds, and fixed costs that scale with the machine's pace."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from imgcls.planning.offers import Load, Offer
from imgcls.planning.placement import Node, Placement

DECODE, PACE, ARITHMETIC = "decode", "pace", "arithmetic"
CROWDING = "crowding"  # seconds on the clock for each of a core's, with Ray's own work

# Seconds at a pace of one.
MEASURE, PASS_START, RAY_START, TUNE_START, TRAIN_START = 3.0, 1.0, 10.0, 6.0, 9.0
WORKER_START = 5.0  # Tune and Train use up the processes that had imported torch
SAVE, REPORT, REPORT_EACH, RAY_STOP = 1.0, 1.0, 0.3, 2.0
NODE_START = 240  # at any pace: a VM boots and pulls its image

LEAST_FITTING = 1.0  # after features that came late: a small set's folds all start within it
SAVE_PHOTOS = 20  # building, saving and explaining a backbone take as long as embedding these
NOISE_PHOTOS, CLOSE_CALLS = 24, 0.03  # to measure int8's error on; the usual share that it redoes

MARGIN = 1.35  # on work that cannot be cut short
THREAD_EXPONENT, WORKER_GAIN = 0.65, 0.7
FITS_AT_ONCE = 5
# Multiply-adds, or their like in time, for each feature of each photo in one fit of a grid.
FIT_WORK = {"linear": 1800, "knn": 1500, "svm": 15_000, "forest": 25_000}
USUAL_WIDTH, PCA_WORK = 1500, 12
TASK_SECONDS, SHARD_SECONDS = 4, 0.7
TESTED, TESTED_EACH_SECOND = (2000, 20_000), 20
TESTED_EACH_CORE_SECOND, TESTED_EACH_GPU_SECOND = 0.5, 10
MATCHED_LEAST, MATCHED_EACH_CORE_SECOND = 10_000, 50


@dataclass(frozen=True)
class Machine:
    nodes: Sequence[Node]
    speeds: Mapping[str, float]
    """For each task, the seconds that a unit takes on one core or one GPU."""
    has_ray: bool = True

    @property
    def cores(self) -> int:
        return max(1, sum(node.cpus for node in self.nodes))

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    @property
    def slots(self) -> int:
        return self.gpus or self.cores

    @property
    def pace(self) -> float:
        return self.speeds.get(PACE, 1)

    @property
    def ray_start(self) -> float:
        return 0 if self.has_ray else self.pace * RAY_START

    def seconds(self, loads: Iterable[Load], power: float | None = None) -> float:
        """On all cores or GPUs, or on `power` times one."""
        powers = {DECODE: self.cores, ARITHMETIC: power or self.cores}
        each = min(power or self.slots, self.slots)
        return self.speeds.get(CROWDING, 1.1) * sum(
            self.speeds[task] * units / powers.get(task, each) for task, units in loads
        )

    def seconds_alone(self, loads: Iterable[Load]) -> float:
        """With none of a search's own processes beside it, as when a saved model predicts."""
        return replace(self, speeds={**self.speeds, CROWDING: 1}).seconds(loads)

    def shard_sizes(self, loads: Iterable[Load]) -> tuple[int, int]:
        """Photos in a shard, and shards in a task: a deadline is kept to a shard's time."""
        each = max(self.seconds(loads) * self.slots, 1e-6)
        photos = min(max(int(SHARD_SECONDS / each), 8), 128 if self.gpus else 256)
        return photos, max(1, int(TASK_SECONDS / (photos * each)))

    def ending(self, candidates: int) -> float:
        return self.pace * (REPORT + REPORT_EACH * candidates + RAY_STOP * self.has_ray)


@dataclass(frozen=True)
class Price:
    """An offer's parts, in seconds."""

    offer: Offer
    start: float
    encode: float
    learn: float
    validate: float
    finish: float
    refit: float

    @classmethod
    def of(cls, offer: Offer, machine: Machine, placement: Placement) -> "Price":
        encode, pace = machine.seconds(offer.encode), machine.pace
        start = offer.uncached_held_out * encode
        start += pace * PASS_START * bool(encode and (start or offer.cached < offer.photos))
        power: float = min(machine.cores, FITS_AT_ONCE)
        start += machine.seconds(offer.prepare, power)
        if offer.trials:
            start += machine.ray_start + pace * TRAIN_START
            power = power_of(placement) if offer.batch_size else 1
        finish = pace * (SAVE + WORKER_START * bool(offer.trials and offer.score))
        finish += machine.seconds(offer.score) + machine.seconds(offer.leaves, power)
        finish += pace * SAVE * bool(offer.leaves)
        finish += SAVE_PHOTOS * machine.seconds(x for x in offer.encode if x.task != DECODE)
        learn, validate = (machine.seconds(x, power) for x in ([offer.learn], offer.validate))
        refit = learn * power if offer.refits and not offer.trials else 0
        return cls(offer, start, encode, learn, validate, MARGIN * finish, MARGIN * refit)

    def fewest_rounds(self, photos: int) -> float:
        return min(max(self.offer.least_seen / photos, 1), self.offer.rounds)

    def learning(self, photos: int, rounds: float) -> float:
        return photos * rounds * self.learn + math.ceil(rounds) * self.validate

    def finishing(self, photos: int) -> float:
        return self.finish + photos * self.refit

    def total(self, photos: int, rounds: float | None = None) -> float:
        encoding = self.encode * max(0, photos - self.offer.cached)
        learning = self.learning(photos, rounds or self.fewest_rounds(photos))
        return self.start + encoding + learning + self.finishing(photos)

    @property
    def caution(self) -> float:
        """A slow start must still leave a network the time to learn."""
        return (MARGIN - 1) * self.start * bool(self.offer.trials)

    @property
    def least(self) -> float:
        return self.total(self.offer.least_photos) + self.caution

    @property
    def full(self) -> float:
        return self.total(self.offer.photos, self.offer.rounds)

    @property
    def most(self) -> float:
        return self.total(self.offer.photos, self.offer.rounds * max(1, self.offer.trials))

    @property
    def cache_saves(self) -> float:
        return self.encode * (self.offer.cached + self.offer.cached_held_out)


def power_of(placement: Placement) -> float:
    """A trial's speed, where one core's or one GPU's is one."""
    each = placement.gpus or placement.threads**THREAD_EXPONENT
    return each * max(1, WORKER_GAIN * placement.workers)


def fit_load(
    family: str, width: int | None, classes: int, views: int, multi_label: bool = False
) -> Load:
    outputs = max(min(classes - 1, 5), classes / 4) if family == "linear" else 1
    outputs = classes if multi_label else outputs  # a fit for each
    return Load(ARITHMETIC, FIT_WORK[family] * (width or USUAL_WIDTH) * outputs * views)


def grid_rounds(components: Sequence[int | None], width: int | None) -> float:
    return sum(min(1, (size or math.inf) / (width or USUAL_WIDTH)) for size in components)


def pca_load(photos: int, width: int | None) -> Load:
    return Load(
        ARITHMETIC, PCA_WORK * min(photos, width or USUAL_WIDTH) * (width or USUAL_WIDTH) ** 2
    )


def at_depth(offer: Offer, measured: float, depth: float) -> Offer:
    """A backward pass costs two forward ones, in the blocks that train."""
    task, units = offer.learn
    return replace(offer, learn=Load(task, units * (1 + 2 * depth) / (1 + 2 * measured)))


def photos_to_settle(tested: int) -> float:
    return min(NOISE_PHOTOS, tested) + CLOSE_CALLS * tested


def outlasts_tune(fit_seconds: float, machine: Machine) -> bool:
    return fit_seconds > TUNE_START * machine.pace


def another_trial_fits(durations: Sequence[float], seconds: float) -> bool:
    """Only whole ones: a second shortened trial would learn less than the first."""
    return seconds > statistics.median(durations or [0])


def photos_to_test(available: int, budget: float, machine: Machine) -> int:
    """From the machine's shape and not its speed, so that a command always tests the same ones."""
    rate = machine.gpus * TESTED_EACH_GPU_SECOND or machine.cores * TESTED_EACH_CORE_SECOND
    affordable = max(min(TESTED[0], TESTED_EACH_SECOND * budget), min(rate * budget, TESTED[1]))
    return available if available < 1.5 * affordable or budget == math.inf else int(affordable)


def share_to_match(photos: int, budget: float, cores: int) -> float:
    """Among how many to look for shots of one thing: more than a run has time to learn from."""
    affordable = max(MATCHED_LEAST, MATCHED_EACH_CORE_SECOND * min(cores, 16) * budget)
    return 1 if photos < 1.5 * affordable else affordable / photos
