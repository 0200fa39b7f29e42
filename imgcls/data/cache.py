"""Where derived files are kept between runs.

Every cached file is named by a hash of what it was made from, is written atomically and ends with a
checksum. So nothing goes stale, no lock is needed, and a damaged file is simply made again.
"""

import contextlib
import os
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass

from imgcls import storage

KEY, MODEL = "[0-9a-f]{32}", r"[^/]+\.[^/]*-\d+px"
# For each kind, the names of its folders and of their files, as any release has written them.
OUR_NAMES = {
    "audits": ("[0-9a-f]{12}", r"facts-\d+\.(?:parquet|table)"),
    "demos": ("synthetic-[a-z]+-[0-9a-f]{8}", r"[^/]+/\d{4,5}\.jpg"),
    "shards": (r"\d+px-(?:rgb|grey)", rf"{KEY}\.(?:parquet|pixels)"),
    "embeddings": (f"sizes|{MODEL}", rf"{KEY}\.(?:json|size|(?:safetensors|outputs)(?:\.tokens)?)"),
    "weights": (MODEL, r"backbone\.(?:safetensors|weights)"),
}
PARTIAL = rf"(?:[^/]+/)?\.{KEY}\.partial"


def default_cache() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return storage.absolute(os.environ.get("IMGCLS_CACHE") or f"{base}/imgcls")


def write_cached(location: str, content: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):  # the cache is being cleared: a miss later on
        storage.write_bytes(location, content + _checksum(content))


def read_cached(location: str) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        with storage.open_file(location) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            content, checksum = file.read(max(0, size - 4)), file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return content if content and checksum == _checksum(content) else None


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


@dataclass(frozen=True)
class CacheEntry:
    name: str
    files: list[str]
    size: int


def list_cache(cache: str) -> list[CacheEntry]:
    """Only what imgcls wrote: the user may have named a folder that holds more."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for kind, (folders, files) in OUR_NAMES.items():
        for name in storage.list_folders(f"{cache}/{kind}"):
            if re.fullmatch(folders, name):
                for path, size in storage.file_sizes(f"{cache}/{kind}/{name}").items():
                    if re.fullmatch(f"{files}|{PARTIAL}", path):
                        found[f"{kind}/{name}"][path] = size
    return [CacheEntry(name, list(sizes), sum(sizes.values())) for name, sizes in found.items()]


def clear_cache(cache: str) -> None:
    for entry in list_cache(cache):
        storage.remove_files(f"{cache}/{entry.name}", entry.files)
