"""Where derived files are kept between runs.

Every cached file is named by a hash of what it was made from, is written atomically and ends with a
checksum. So nothing goes stale, no lock is needed, and a damaged file is simply made again.
"""

import contextlib
import os
import re
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass

from imgcls import storage
from imgcls.errors import ImgclsError

DEFAULT_GB = "10"
DAY = 86_400
KEY, MODEL = "[0-9a-f]{32}", r"[^/]+\.[^/]*-\d+px"
PACK = rf"{KEY}/{KEY}\.pack"
# For each kind, the names of its folders and of their files, as any release has written them.
OUR_NAMES = {
    "audits": ("[0-9a-f]{12}", r"facts-\d+\.(?:parquet|table)"),
    "demos": ("synthetic-[a-z]+-[0-9a-f]{8}", r"[^/]+/\d{4,5}\.jpg"),
    "landmarks": (r"\d+px", PACK),
    "shards": (r"\d+px-(?:rgb|grey)", rf"{PACK}|{KEY}\.parquet"),
    "embeddings": (f"sizes|{MODEL}", rf"{PACK}|{KEY}\.(?:json|safetensors(?:\.tokens)?)"),
    "weights": (MODEL, r"(?:backbone|trunk)\.(?:safetensors|weights)"),
}
PARTIAL = rf"(?:[^/]+/)?\.{KEY}\.partial"


def default_cache() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return storage.absolute(os.environ.get("IMGCLS_CACHE") or f"{base}/imgcls")


def cache_limit() -> float:
    """In bytes."""
    given = os.environ.get("IMGCLS_CACHE_GB") or DEFAULT_GB
    if not re.fullmatch(r"\d*\.?\d+", given):
        raise ImgclsError(f"IMGCLS_CACHE_GB must be a number of gigabytes, not {given!r}.")
    return float(given) * 1e9


def mark_used(location: str) -> None:
    """To the day, which is enough to tell what is oldest. S3 knows only when a file was written."""
    with contextlib.suppress(OSError):
        if not storage.is_remote(location) and os.path.getmtime(location) < time.time() - DAY:
            os.utime(location)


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
    mark_used(location)
    return content if content and checksum == _checksum(content) else None


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


@dataclass(frozen=True)
class CacheEntry:
    name: str
    files: dict[str, storage.Stat]

    @property
    def size(self) -> int:
        return sum(stat.size for stat in self.files.values())


def list_cache(cache: str) -> list[CacheEntry]:
    """Only what imgcls wrote: the user may have named a folder that holds more."""
    found: dict[str, dict[str, storage.Stat]] = defaultdict(dict)
    for kind, (folders, files) in OUR_NAMES.items():
        for name in storage.list_folders(f"{cache}/{kind}"):
            if re.fullmatch(folders, name):
                for path, stat in storage.file_stats(f"{cache}/{kind}/{name}").items():
                    if re.fullmatch(f"{files}|{PARTIAL}", path):
                        found[f"{kind}/{name}"][path] = stat
    return [CacheEntry(name, files) for name, files in found.items()]


def clear_cache(cache: str) -> None:
    for entry in list_cache(cache):
        storage.remove_files(f"{cache}/{entry.name}", entry.files)


def trim_cache(cache: str) -> None:
    """Evict what has gone unused for longest, down to the limit. A demo may be a run's photos."""
    entries = list_cache(cache)
    excess = sum(entry.size for entry in entries) - cache_limit()
    files = [(stat, e.name, path) for e in entries for path, stat in e.files.items()]
    for stat, name, path in sorted(files):
        if excess > 0 and not name.startswith("demos/"):
            storage.remove_files(f"{cache}/{name}", [path])
            excess -= stat.size
