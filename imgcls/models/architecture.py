"""Architectures as plain data, so that a saved model describes itself and holds no code."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from imgcls.data.decode import Preprocessing


@dataclass(frozen=True)
class Layer:
    kind: Literal["conv", "norm", "pool", "dropout", "average", "flatten", "lstm", "dense"]
    width: int = 0
    kernel: int = 0
    padded: bool = True
    rate: float | None = None


def conv(filters: int, kernel: int = 3, padded: bool = True) -> Layer:
    """Convolution, then ReLU."""
    return Layer("conv", filters, kernel, padded)


def dense(units: int) -> Layer:
    """Fully connected, then ReLU."""
    return Layer("dense", units)


def lstm(units: int) -> Layer:
    """Reads a feature map position by position. The last LSTM gives its final state."""
    return Layer("lstm", units)


def dropout(rate: float | None = None) -> Layer:
    """With no rate, the trial's `dropout` applies."""
    return Layer("dropout", rate=rate)


BATCH_NORM = Layer("norm")
MAX_POOL = Layer("pool")
GLOBAL_AVERAGE = Layer("average")
FLATTEN = Layer("flatten")


@dataclass(frozen=True)
class Backbone:
    """A pretrained timm model without its classifier."""

    name: str
    pooling: Literal["mean", "mean_max"] = "mean"
    """`mean_max` adds each feature's maximum, which keeps a defect that fills few patches."""
    file: str | None = None
    """Local weights to use instead of the hub's."""


@dataclass(frozen=True, kw_only=True)
class Patches:
    """Small heads that score each of a transformer's patches. Their mean adds to the logits."""

    members: int
    width: int
    strongest: int | None
    """A photo takes the mean of so many patches' logits; with None, their log-sum-exp."""
    background: int | None = None
    """The class that means "nothing here". Its logit is zero in every patch."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Input, optional backbone and hidden layers. The output layer is sized from the data."""

    size: int
    grey: bool = False
    standardise: bool = False
    """Scale each image by its own mean and deviation, not to 0..1."""
    backbone: Backbone | None = None
    layers: tuple[Layer, ...] = ()
    # No study declares these three, and a study's text is the key by which its runs resume.
    blocks: int | None = field(default=None, repr=False)
    """How many of a transformer's blocks run, if not all."""
    patches: Patches | None = field(default=None, repr=False)
    partner: "Architecture | None" = field(default=None, repr=False)
    """Another network on the same pixels, whose logits are added."""

    @property
    def parts(self) -> list["Architecture"]:
        return [replace(self, partner=None), self.partner] if self.partner else [self]

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.size, self.grey)

    @property
    def traces(self) -> bool:
        """Whether it scores each patch, and so can outline a defect."""
        return any(part.patches for part in self.parts)

    @property
    def has_feature_map(self) -> bool:
        return self.backbone is not None or any(layer.kind == "conv" for layer in self.layers)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        backbone = Backbone(**fields["backbone"]) if fields["backbone"] else None
        layers = tuple(Layer(**layer) for layer in fields["layers"])
        patches = Patches(**fields["patches"]) if fields.get("patches") else None
        partner = cls.from_json(fields["partner"]) if fields.get("partner") else None
        return replace(
            cls(**fields), backbone=backbone, layers=layers, patches=patches, partner=partner
        )

    def without_files(self) -> "Architecture":
        """Where the weights once lay is no part of a model."""
        backbone = self.backbone and replace(self.backbone, file=None)
        return replace(
            self, backbone=backbone, partner=self.partner and self.partner.without_files()
        )
