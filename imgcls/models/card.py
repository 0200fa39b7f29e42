"""`model.json`: all there is to know about a saved model but its weights."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from imgcls.data.tones import Tones
from imgcls.errors import ImgclsError, describe
from imgcls.models.architecture import Architecture
from imgcls.models.files import CARD, damaged, read_card_fields
from imgcls.targets import Targets, targets_for

FORMAT = 2

Recall = dict[str, Any] | list[dict[str, Any]] | None
"""A class's review threshold, or a list if there are several."""


def recall_rules(recall: Recall) -> list[dict[str, Any]]:
    return [recall] if isinstance(recall, dict) else recall or []


@dataclass(frozen=True, kw_only=True)
class Card:
    name: str
    classes: list[str]
    architecture: Architecture
    estimator: dict[str, Any] | None = None
    """The family and parameters of a scikit-learn model; None for a torch one."""
    photo_size: list[int] = field(default_factory=list)
    """The training photos' median width and height."""
    class_counts: list[int] = field(default_factory=list)
    background: str | None = None
    """If the user named one."""
    temperature: float = 1.0
    thresholds: list[float] | None = None
    """Set if it gives several labels: the probability from which it gives each."""
    close_call: float | None = None
    """Set if it may run in int8: a photo with a smaller margin goes again in fp32."""
    unfamiliar_distance: float | None = None
    recall: Recall = None
    scores: dict[str, Any] = field(default_factory=dict)
    tones: Tones = Tones()

    @property
    def targets(self) -> Targets:
        return targets_for(self.classes, self.thresholds)

    @property
    def has_maps(self) -> bool:
        return not self.estimator and self.architecture.has_feature_map

    def to_json(self, normalisation: dict[str, Any]) -> dict[str, Any]:
        architecture = self.architecture.without_files()
        preprocessing = asdict(architecture.preprocessing) | normalisation
        fields = asdict(replace(self, architecture=architecture))
        return {"format": FORMAT, **fields, "preprocessing": preprocessing}

    @classmethod
    def from_json(cls, stored: dict[str, Any], folder: str) -> "Card":
        try:
            if (found := stored["format"]) > FORMAT:
                raise ImgclsError(
                    f"{folder} is a model of format {found}, newer than this imgcls reads "
                    f"({FORMAT}): upgrade imgcls."
                )
            # `preprocessing` restates the architecture and the weights, for other readers.
            fields = {
                k: v for k, v in stored.items() if k not in ("format", "files", "preprocessing")
            }
            fields["architecture"] = Architecture.from_json(fields["architecture"])
            fields["tones"] = (
                Tones.from_json(fields["tones"]) if found > 1 else Tones(managed=False)
            )
            if len(fields.get("thresholds") or fields["classes"]) != len(fields["classes"]):
                raise ValueError("it needs one threshold for each class")
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(folder, f"{CARD} cannot be read ({describe(error)})") from None


def read_card(folder: str) -> Card:
    return Card.from_json(read_card_fields(folder), folder)
