"""The run folder: a run's only state."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from imgcls import storage
from imgcls.data.entries import RUN_MARKER
from imgcls.errors import ImgclsError
from imgcls.options import results_folder

FORMAT = 2
SCORED = ("complete", "shortened")


@dataclass(frozen=True)
class Run:
    path: str

    def __fspath__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return storage.basename(self.path)

    @property
    def report(self) -> str:
        return f"{self.path}/report.html"

    @property
    def best(self) -> str:
        return f"{self.path}/best"

    @property
    def summary(self) -> dict[str, Any]:
        return self._read("summary.json")

    @property
    def origin(self) -> dict[str, Any]:
        """What was run, on which data, with which versions."""
        return self._read(RUN_MARKER)

    @property
    def sizes(self) -> dict[str, int]:
        """The photos in each split. Format 1 counted them only by class."""
        origin = self.origin
        return origin.get("photos") or {name: sum(n) for name, n in origin["counts"].items()}

    def model(self, candidate: str) -> str:
        return f"{self.path}/models/{candidate}"

    def state(self, name: str) -> str:
        return f"{self.path}/state/{name}"

    def _read(self, name: str) -> dict[str, Any]:
        try:
            content = storage.read_json(f"{self.path}/{name}")
        except ValueError:
            raise ImgclsError(f"{self.path}/{name} is damaged: it is not JSON.") from None
        if not (isinstance(content, dict) and isinstance(content.get("format"), int)):
            raise ImgclsError(f"{self.path} is not a run: imgcls did not write its {name}.")
        if content["format"] > FORMAT:
            raise ImgclsError(f"{self.path} was saved by a newer imgcls: upgrade imgcls.")
        return content


def open_run(location: str | os.PathLike[str]) -> Run:
    """A run's folder, or its name in the results folder."""
    for folder in (storage.absolute(location), f"{results_folder(None)}/{os.fspath(location)}"):
        if _is_run(folder):
            return Run(folder)
    raise ImgclsError(
        f"{os.fspath(location)} is not a run: it has no summary.json and {RUN_MARKER}."
    )


def list_runs(results: str) -> Iterator[Run]:
    for name in storage.list_folders(results):
        if _is_run(f"{results}/{name}"):
            yield Run(f"{results}/{name}")


def _is_run(folder: str) -> bool:
    return all(storage.is_file(f"{folder}/{name}") for name in ("summary.json", RUN_MARKER))


def claim(folder: str) -> bool:
    """Take a new run folder. Locally this is atomic, so two runs never share one."""
    if storage.is_remote(folder):
        return not storage.list_names(folder)
    try:
        os.makedirs(folder)
    except FileExistsError:
        return False
    return True


def best_entry(summary: dict[str, Any]) -> dict[str, Any] | None:
    return next((c for c in summary["candidates"] if c["name"] == summary["best"]), None)
