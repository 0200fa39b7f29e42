"""What a candidate tells the planner, and what the planner answers."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from imgcls.planning.placement import Placement

Standing = Literal["first", "asked", "general", "optional", "again", "refit"]


class Load(NamedTuple):
    """Work, in the units of a task whose speed is measured."""

    task: str
    units: float = 1


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One way to run a candidate. A round is an epoch, or one fit of a grid."""

    candidate: str
    standing: Standing
    """`first` gives the early model. The last three have what `asked` and `general` leave."""
    variant: Any = None
    """The candidate's own name for this way, such as an image size."""
    lavish: bool = False
    """Worth it only with time to spare."""
    follows: bool = False
    """It builds on the others' results, so it comes after them."""
    promise: float = 1
    """The held-out macro-F1 to hope for, which orders the optional ones."""

    photos: int
    least_photos: int
    rounds: float
    least_seen: float
    """Photos times rounds, below which it learns too little to be worth starting."""
    trials: int = 0
    """The most settings to try under Ray Train; none for what is fitted on a matrix."""
    batch_size: int = 0
    """Set if more workers would make a round quicker."""
    shares_gpu: bool = True

    encode: tuple[Load, ...] = ()
    """For each photo whose features are not cached."""
    cached: int = 0
    uncached_held_out: int = 0
    cached_held_out: int = 0
    prepare: tuple[Load, ...] = ()
    learn: Load
    """For each photo in each round."""
    validate: tuple[Load, ...] = ()
    """After each round."""
    score: tuple[Load, ...] = ()
    """For the test photos, if that takes more than their features."""
    predict: tuple[Load, ...] = ()
    """What its saved model takes for each file."""
    refits: bool = True
    """Fitting its model on all photos takes one more round, on one core."""
    leaves: tuple[Load, ...] = ()
    """Time for a candidate that builds on its features."""

    def as_refit(self, photos: int, rounds: float) -> "Offer":
        """One whole trial, from inputs that are ready."""
        whole = replace(self, photos=photos, least_photos=photos, rounds=rounds, trials=1)
        ready = replace(whole, cached=photos, uncached_held_out=0, lavish=False, validate=())
        return replace(ready, standing="refit", least_seen=photos * rounds)

    @property
    def tasks(self) -> set[str]:
        loads = (*self.encode, *self.prepare, self.learn, *self.validate, *self.score)
        return {load.task for load in (*loads, *self.predict, *self.leaves)}


@dataclass(frozen=True)
class Measure:
    tasks: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Step:
    offer: Offer
    photos: int
    rounds: float
    encode_by: float
    """Photos that have no features by this time are left out."""
    search_by: float
    validation: float = 0
    placement: Placement = Placement()
    on_ray: bool = True
    """Otherwise time is too short to start Ray, if it is not running."""
    on_tune: bool = True
    """Otherwise its fits are too few, or time too short, to wait for Tune's processes."""
    cache_saves: float = 0


@dataclass(frozen=True)
class Stop:
    reason: str
    notes: dict[str, str] = field(default_factory=dict)
    """Why each candidate that still has an offer is not run."""
