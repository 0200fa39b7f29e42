"""The options that `imgcls tune`, `imgcls.tune()` and every job share."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from imgcls import storage
from imgcls.errors import ImgclsError

DEFAULT_BUDGET = "15m"
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}
RAY_WORKING_COPY = "runtime_resources/working_dir_files"


@dataclass(frozen=True, kw_only=True)
class Options:
    budget: str | None = None
    """Time for the whole command: 90s, 15m, 2h, or none. Default: IMGCLS_BUDGET, or 15m."""
    results: str | None = None
    """Folder or s3:// address for runs. Default: IMGCLS_RESULTS, or ./results."""
    name: str | None = None
    """The run's name. Default: the study and the time."""
    resume: bool = False
    """Continue the run given by --name."""
    after: str | None = None
    """An earlier run: keep its splits, apply its corrections, and train its winner again."""
    models: str | None = None
    """Comma-separated candidates, timm names, TIMM_NAME=WEIGHTS_FILE, knn, svm or forest."""
    labels: str | None = None
    """Where the labels are, if that is unclear: folders, subfolders, names, or a file's column."""
    multi_label: bool = False
    """A photo can have several labels or none, if the files alone do not show it."""
    skip: str | None = None
    """Comma-separated folders or files of the data to leave out."""
    groups: str | None = None
    """Regular expression whose first capture, in a file's name or path, is its group; or none."""
    trials: int | None = None
    """The most settings to try for each network."""
    workers: int | None = None
    """Data-parallel workers for each network."""
    seed: int = 0
    """Seeds the split, the search and training."""
    address: str | None = None
    """Ray cluster to use. Default: RAY_ADDRESS, or a private one on this machine."""
    recall: str | None = None
    """CLASS=0.95, or a comma-separated list, stores a review threshold that finds that share."""
    background: str | None = None
    """The class that means "nothing here", if its name does not say so."""
    min_speed: float | None = None
    """Choose the best model that predicts this many photos a second here."""
    image_size: int | None = None
    """Fixes every network's input size, in pixels."""
    batch_size: int | None = None
    """Fixes every network's global batch size."""
    epochs: int | None = None
    """Fixes every network's number of epochs."""
    lr: float | None = None
    """Fixes every network's learning rate."""

    def __post_init__(self) -> None:
        least = {
            "trials": 1,
            "workers": 1,
            "epochs": 1,
            "batch_size": 2,
            "image_size": 16,
            "seed": 0,
        }
        for name, minimum in least.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                flag = name.replace("_", "-")
                raise ImgclsError(f"--{flag} must be at least {minimum}, not {value}.")
        if self.seed >= 2**31:
            raise ImgclsError(f"--seed must be below {2**31}, not {self.seed}.")
        for flag, given in (("lr", self.lr), ("min-speed", self.min_speed)):
            if given is not None and not 0 < given < math.inf:
                raise ImgclsError(f"--{flag} must be above 0, not {given}.")
        if self.resume and not self.name:
            raise ImgclsError("--resume needs --name: the run to continue.")
        if self.name is not None and not re.fullmatch(r"[^./\\][^/\\]*", self.name):
            raise ImgclsError(f"--name {self.name!r} must be a plain folder name, with no slash.")
        if self.after is not None:  # from Python it may be a Run or a Path
            object.__setattr__(self, "after", os.fspath(self.after))
        self.budget_seconds()
        self.recall_targets()

    def budget_or(self, default: str) -> str:
        return (os.environ.get("IMGCLS_BUDGET") or default) if self.budget is None else self.budget

    def budget_seconds(self) -> float:
        text = str(given := self.budget_or(DEFAULT_BUDGET)).strip().lower()
        if text == "none":
            return math.inf
        if isinstance(self.budget, int | float):  # from Python, a number is seconds
            text += "s"
        part = r"(\d+(?:\.\d+)?) ?([smh])(?:ec|in)?"
        seconds = sum(float(n) * UNIT_SECONDS[unit] for n, unit in re.findall(part, text))
        if not re.fullmatch(f"(?:{part})+", text) or not seconds:
            raise ImgclsError(f"--budget {given} is not a time such as 90s, 15m, 2h or none.")
        return seconds

    def recall_targets(self) -> dict[str, float]:
        if self.recall is None:
            return {}
        part = r"((?:(?!=[.\d]+,).)+)=(0?\.\d*[1-9]\d*)(?:, *|$)"
        if not re.fullmatch(f"(?:{part})+", self.recall):
            raise ImgclsError(f"--recall {self.recall} must be CLASS=SHARE, such as cracks=0.95.")
        return {name: float(share) for name, share in re.findall(part, self.recall)}

    def model_names(self) -> list[str]:
        return listed(self.models)


def listed(given: str | Sequence[str] | None) -> list[str]:
    """A comma-separated option, which from Python may also be a list."""
    names = given.split(",") if isinstance(given, str) else given or []
    return list(dict.fromkeys(name.strip() for name in names if name.strip()))


def results_folder(given: str | os.PathLike[str] | None) -> str:
    """Under `--working-dir` a job runs in a copy that Ray deletes, so results go beside HOME."""
    location = os.fspath(given or os.environ.get("IMGCLS_RESULTS") or "results")
    if RAY_WORKING_COPY in storage.absolute(location):
        location = f"~/imgcls/{os.path.relpath(location)}"
    return storage.absolute(location)
