"""`model.json`: all there is to know about a saved model but its weights."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from imgcls import storage
from imgcls.errors import ImgclsError, describe
from imgcls.models.architecture import Architecture

FORMAT = 1
FILE = "model.json"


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
    temperature: float = 1.0
    unfamiliar_distance: float | None = None
    recall: dict[str, Any] | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Each file's SHA-256."""

    def write(self, folder: str, normalisation: dict[str, Any]) -> None:
        architecture = self.architecture
        if architecture.backbone:  # where the weights once lay is no part of the model
            architecture = replace(architecture, backbone=replace(architecture.backbone, file=None))
        preprocessing = asdict(architecture.preprocessing) | normalisation
        fields = asdict(replace(self, architecture=architecture))
        storage.write_json(
            f"{folder}/{FILE}", {"format": FORMAT, **fields, "preprocessing": preprocessing}
        )


def find_model(location: str) -> str:
    """A saved model's folder, or a run folder, which stands for its best model."""
    for folder in (location, f"{location}/best"):
        if storage.is_file(f"{folder}/{FILE}"):
            return folder
    raise ImgclsError(f"{location} is not a saved model or a run with one: it has no {FILE}.")


def read_card(folder: str) -> Card:
    try:
        fields = storage.read_json(f"{folder}/{FILE}")
        if (found := fields.pop("format")) > FORMAT:
            raise ImgclsError(
                f"{folder} is a model of format {found}, newer than this imgcls reads ({FORMAT}): "
                "upgrade imgcls."
            )
        del fields["preprocessing"]  # restates the architecture and the weights, for other readers
        return Card(**fields | {"architecture": Architecture.from_json(fields["architecture"])})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder, f"{FILE} cannot be read ({describe(error)})") from None


def damaged(folder: str, cause: str) -> ImgclsError:
    return ImgclsError(f"The model in {folder} is damaged: {cause}. Copy it again from its run.")
