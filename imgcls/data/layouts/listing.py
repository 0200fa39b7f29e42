"""The image files below a folder, without clutter or what imgcls itself wrote there."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from imgcls import storage
from imgcls.data.entries import RUN_MARKER, composed
from imgcls.data.formats import is_image_file, is_named_like_an_image
from imgcls.errors import ImgclsError

CLUTTER = re.compile(
    r"\._.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|__pycache__|System Volume Information|lost\+found"
    r"|\.(git|svn|hg|dvc|venv|cache|thumbnails|ipynb_checkpoints|Trash.*|Spotlight.*|fseventsd)"
)
OVERLAY = re.compile(r"-[0-9a-f]{8}-overlay\.jpg$")


@dataclass(frozen=True)
class Listing:
    """Paths are relative to the folder."""

    images: list[str]
    others: list[str]
    hidden_images: list[str]


def is_wanted(name: str) -> bool:
    return not CLUTTER.fullmatch(name)


def list_folder(folder: str, skip: Collection[str] = ()) -> Listing:
    files = storage.list_files(folder, is_wanted)
    markers = [path.removesuffix(RUN_MARKER) for path in files if path.endswith(f"/{RUN_MARKER}")]
    runs = tuple(run for run in markers if storage.is_file(f"{folder}/{run}split.csv"))
    for name in skip:
        if not any(is_skipped(path, [name]) for path in files):
            raise ImgclsError(f"--skip {name} is no folder or file in {folder}.")
    listing = Listing([], [], [])
    for path in files:
        if path.startswith(runs) or OVERLAY.search(path) or is_skipped(path, skip):
            continue
        if "/." in f"/{path}":
            listing.hidden_images.extend([path] * is_named_like_an_image(path))
        else:
            (listing.images if is_image_file(f"{folder}/{path}") else listing.others).append(path)
    return listing


def is_skipped(path: str, skip: Collection[str]) -> bool:
    return any(f"/{composed(name).strip('/')}/" in f"/{composed(path)}/" for name in skip)


def stem_of(path: str) -> str:
    name = storage.basename(path)
    return name.rpartition(".")[0] or name
