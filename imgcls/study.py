"""The vocabulary of a study: what a job file declares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from imgcls.data.augmentation import Augmentation as Augmentation
from imgcls.data.demo import Demo as Demo
from imgcls.data.split import Shares as Shares
from imgcls.errors import ImgclsError
from imgcls.models.architecture import Architecture
from imgcls.options import Options


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Everything that one trial of a network fixes."""

    lr: float = 1e-3
    dropout: float = 0.0
    l2: float = 0.0
    """Penalty on dense layers' weights; with AdamW, their decoupled weight decay."""
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    epochs: int = 30
    batch_size: int = 32
    """Global: the workers share it."""
    schedule: Literal["plateau", "cosine", "constant"] = "plateau"
    patience: int = 10
    """Epochs without a better validation loss before stopping."""
    class_weights: bool = True
    depth: float = 0.0
    """The share of a backbone's blocks that train, from its end. 0 freezes it."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True, kw_only=True)
class Network:
    """A candidate that trains under Ray Train."""

    name: str
    architecture: Architecture
    reference: Setting = Setting()
    """Always the first trial."""
    search: Mapping[str, Range | Sequence[Any]] = field(default_factory=dict)
    """Fields of `Setting`, each with a range or a list of choices."""
    augmentation: Augmentation | None = None

    def __post_init__(self) -> None:
        for name, space in self.search.items():
            value = getattr(self.reference, name)
            if not (
                space.low <= value <= space.high if isinstance(space, Range) else value in space
            ):
                raise ImgclsError(f"{self.name}: the reference {name}, {value}, is not in {space}.")

    def with_options(self, options: Options) -> "Network":
        """A value that the user fixed is neither the study's nor searched."""
        given = {name: getattr(options, name) for name in ("batch_size", "epochs", "lr")}
        fixed = {name: value for name, value in given.items() if value is not None}
        return replace(
            self,
            architecture=replace(
                self.architecture, size=options.image_size or self.architecture.size
            ),
            reference=replace(self.reference, **fixed),
            search={name: space for name, space in self.search.items() if name not in fixed},
        )

    @property
    def is_frozen(self) -> bool:
        return self.architecture.backbone is not None and not self.reference.depth


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """A candidate that fits on a feature matrix, in light Tune trials."""

    name: str
    family: Literal["knn", "forest", "svm", "linear"]
    features: Architecture
    """Its backbone's embeddings or, with no backbone, its pixels."""
    grid: Mapping[str, Sequence[Any]]
    """`k` for knn, `trees` for forest, `kernel` and `C` for svm, `C` for linear."""
    components: Sequence[int | None] = (None,)
    """PCA sizes; None is no PCA."""
    reference: Mapping[str, Any] | None = None
    """A point of the grid, without PCA."""
    augmentation: Augmentation | None = None
    """Adds one augmented copy of each training image."""


Candidate = Network | Estimator


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    candidates: Sequence[Candidate] = ()
    shares: Shares = Shares()
    pretrained: bool = True
    """Also enter the general candidates: heads on pretrained backbones, then fine-tuning."""
    usual_data: str | None = None
    demo: Demo | None = None

    def __post_init__(self) -> None:
        names = [candidate.name for candidate in self.candidates]
        for name in names:
            if names.count(name) > 1 or not re.fullmatch(r"\w[\w.-]*", name):
                raise ImgclsError(f"Candidate {name!r} needs a unique name that suits a folder.")
