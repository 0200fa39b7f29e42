"""A saved model's files. Whatever stops a writer, the folder holds the old model or the new one.

New files wait under their checksum until `model.json`, which lists those, has been replaced.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from imgcls import storage
from imgcls.errors import ImgclsError, describe

CARD = "model.json"
WEIGHTS, ESTIMATOR, SEEN = "weights.safetensors", "estimator.skops", "seen.safetensors"
WAITING = re.compile(r"\.[0-9a-f]{64}")


def find_model(location: str) -> str:
    """A saved model's folder, or a run folder, which stands for its best model."""
    for folder in (location, f"{location}/best"):
        if storage.is_file(f"{folder}/{CARD}"):
            return folder
    raise ImgclsError(f"{location} is not a saved model or a run with one: it has no {CARD}.")


def write_model_files(folder: str, card: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for name, content in files.items():
        storage.write_bytes(f"{folder}/.{digests[name]}", content)
    storage.write_json(f"{folder}/{CARD}", {**card, "files": digests})
    for name, digest in digests.items():
        storage.move(f"{folder}/.{digest}", f"{folder}/{name}")
    for name in storage.list_names(folder):
        if WAITING.fullmatch(name) or (name in (ESTIMATOR, SEEN) and name not in files):
            storage.remove(f"{folder}/{name}")


def read_card_fields(folder: str) -> dict[str, Any]:
    try:
        return dict(json.loads(storage.read_bytes(f"{folder}/{CARD}")))
    except (ValueError, TypeError) as error:
        raise damaged(folder, f"{CARD} cannot be read ({describe(error)})") from None


def read_model_files(folder: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The card's fields, and the files that it lists."""
    while True:
        card = read_card_fields(folder)
        listed = card["files"] if isinstance(card.get("files"), dict) else {}
        names = [WEIGHTS, *(name for name in (ESTIMATOR, SEEN) if name in listed)]
        try:
            return card, {name: _verified(folder, name, str(listed.get(name))) for name in names}
        except ImgclsError:
            if read_card_fields(folder) == card:  # or else a running search has a better model
                raise


def _verified(folder: str, name: str, digest: str) -> bytes:
    cause = "is missing"
    waiting = [f".{digest}", name] if WAITING.fullmatch(f".{digest}") else []
    for place in (name, *waiting):  # its name again, in case it has just been moved there
        with contextlib.suppress(FileNotFoundError):
            content = storage.read_bytes(f"{folder}/{place}")
            if hashlib.sha256(content).hexdigest() == digest:
                return content
            cause = "does not match its checksum"
    raise damaged(folder, f"{name} {cause}")


def damaged(folder: str, cause: str) -> ImgclsError:
    return ImgclsError(f"The model in {folder} is damaged: {cause}. Copy it again from its run.")
