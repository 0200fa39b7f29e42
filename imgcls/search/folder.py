"""Opening a new run folder, or an unfinished one if its data and study are still the same."""

import contextlib
import datetime
import itertools
import platform
import shlex
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from typing import Any

from imgcls import storage
from imgcls.data.audit import Audit
from imgcls.data.entries import RUN_MARKER, SPLITS, Skipped
from imgcls.data.split import HAND_PICKED, Split
from imgcls.data.splitting import recall_split
from imgcls.errors import ImgclsError
from imgcls.history.known import write_known
from imgcls.options import Options, results_folder
from imgcls.run import FORMAT, Run, claim
from imgcls.study import Study
from imgcls.tables import read_table, write_table
from imgcls.terminal import some
from imgcls.trials import TrialStore

LIBRARIES = ("imgcls", "ray", "torch", "timm", "scikit-learn", "numpy", "pillow")
OPENING_FILES = (
    RUN_MARKER,
    "summary.json",
    "split.csv",
    "leaderboard.csv",
    "trials.csv",
    "ray.log",
    "corrections.csv",
    "state/corrected.json",
    "state/photos.csv",
)
FREE_ON_RESUME = ("budget", "results", "name", "resume", "address", "workers", "trials")


def start_run(
    study: Study,
    options: Options,
    audit: Audit,
    split: Split,
    synthetic: bool,
    say: Callable[[str], None],
) -> Run:
    results = results_folder(options.results)
    origin = _describe(study, options, audit, split)
    if options.resume:
        return _resumed(Run(f"{results}/{options.name}"), origin, say)
    if options.name:
        if not claim(folder := f"{results}/{options.name}"):
            raise ImgclsError(f"{folder} already exists: choose another --name, or add --resume.")
    else:
        stem = f"{study.name}{'-synthetic' * synthetic}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
        stem += f"-{uuid.uuid4().hex[:4]}" * storage.is_remote(results)  # S3 has no atomic claim
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        folder = next(f"{results}/{name}" for name in names if claim(f"{results}/{name}"))
    storage.write_json(f"{folder}/{RUN_MARKER}", origin)
    return Run(folder)


def write_split(run: Run, split: Split) -> None:
    photos = sorted(split.photos, key=lambda photo: photo.path)
    rows = (vars(photo) | {"note": split.aside.get(photo.path)} for photo in photos)
    write_table(f"{run.path}/split.csv", ("path", "label", "split", "group", "note"), rows)
    write_known(run, split)


def earlier_split(options: Options, audit: Audit) -> Split | None:
    """That of the run to resume, which another budget or release might make otherwise."""
    run = Run(f"{results_folder(options.results)}/{options.name}")
    paths = {below(audit.source, photo.path): photo.path for photo in audit.photos}
    # If the file is gone or no longer ours, the split is made anew, and checked like any other.
    with contextlib.suppress(OSError, KeyError, ValueError):
        rows, then = read_table(f"{run.path}/split.csv"), run.origin["audit"]["source"]
        found = {paths.get(below(then, row["path"]), row["path"]): row for row in rows}
        return recall_split(audit.photos, found, audit.targets.multi_label)
    return None


def below(source: str, path: str) -> str:
    """The data may have moved. `source` is its folder, or a label file in that."""
    return path.removeprefix(f"{source}/").removeprefix(f"{source.rpartition('/')[0]}/")


def record_loss(run: Run, split: Split, lost: Sequence[Skipped]) -> None:
    origin = run.origin
    origin["audit"]["skipped"] += map(asdict, lost)
    storage.write_json(f"{run.path}/{RUN_MARKER}", origin | _describe_split(split))
    write_split(run, split)


def abandon(run: Run) -> None:
    """Free the name of a run that was refused before any work."""
    storage.remove_files(run.path, OPENING_FILES)


def _resumed(run: Run, origin: dict[str, Any], say: Callable[[str], None]) -> Run:
    if not storage.is_file(f"{run.path}/{RUN_MARKER}"):
        raise ImgclsError(f"There is no run at {run.path} to resume.")
    earlier = run.origin
    changed = [
        f"--{n.replace('_', '-')}"
        for n, v in origin["options"].items()
        if (earlier["options"].get(n) or None) != (v or None)
    ]
    changed = changed or [
        f"the {part}"
        for part in ("study", "data")
        if earlier[f"{part}_key"] != origin[f"{part}_key"]
    ]
    has_summary = storage.is_file(f"{run.path}/summary.json")
    kept = [c["name"] for c in run.summary["candidates"] if c["val"]] if has_summary else []
    if changed:
        cause = f"{changed[0]} has changed since it started"
        usable = f" Its finished models still open: {some(kept)}." * bool(kept)
        raise ImgclsError(f"{run.name} cannot be resumed: {cause}.{usable}")
    if earlier["format"] < FORMAT:
        for name in set(storage.list_folders(run.state("trials"))) - set(kept):
            TrialStore(run.path, name).forget_all()
        storage.write_json(f"{run.path}/{RUN_MARKER}", earlier | {"format": FORMAT})
        say(
            f"An earlier imgcls started {run.name}. Its split and finished models are kept "
            f"({some(kept) or 'there are none'}), and the other candidates start afresh."
        )
    return run


def _describe(study: Study, options: Options, audit: Audit, split: Split) -> dict[str, Any]:
    fixed = asdict(replace(options, models=",".join(options.model_names())))
    return {
        "format": FORMAT,
        "study": study.name,
        "started": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "command": shlex.join([*_program(), *sys.argv[1:]]),
        "versions": {"python": platform.python_version()} | {n: _version(n) for n in LIBRARIES},
        "options": {name: value for name, value in fixed.items() if name not in FREE_ON_RESUME},
        "study_key": storage.content_key(study.candidates, study.shares, study.pretrained),
        "audit": audit.to_json(),
        "dropped": [asdict(file) for file in split.dropped],
        "notes": split.notes,
    } | _describe_split(split)


def _describe_split(split: Split) -> dict[str, Any]:
    photos = [photo for photo in split.photos if split.aside.get(photo.path) != HAND_PICKED]
    counts = Counter((p.split, name) for p in photos for name in split.targets.names(p.label))
    return {
        "data_key": storage.content_key([(p.digest, p.label, p.split) for p in split.photos]),
        "counts": {name: [counts[name, label] for label in split.classes] for name in SPLITS},
        "photos": {name: sum(photo.split == name for photo in photos) for name in SPLITS},
        "test_groups": len(set(split.units[split.fresh].tolist())),
    }


def _program() -> list[str]:
    script = sys.argv[0]
    return ["imgcls"] if script.endswith(("imgcls", "imgcls/__main__.py")) else ["python", script]


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # a checkout that was shipped to a cluster
        return "not installed"
