"""Where derived files are kept between runs.

Every cached file is named by a hash of what it was made from and is written atomically. So nothing
goes stale, and neither an interrupted write nor two runs at once need a lock.
"""

import os
from dataclasses import dataclass

from imgcls import storage

KINDS = ("audits", "demos", "shards", "embeddings", "weights")


def default_cache() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return storage.absolute(os.environ.get("IMGCLS_CACHE") or f"{base}/imgcls")


@dataclass(frozen=True)
class CacheEntry:
    name: str
    files: int
    size: int


def list_cache(cache: str) -> list[CacheEntry]:
    entries = []
    for kind in KINDS:
        for name in storage.list_folders(f"{cache}/{kind}"):
            sizes = storage.list_files(f"{cache}/{kind}/{name}").values()
            entries.append(CacheEntry(f"{kind}/{name}", len(sizes), sum(sizes)))
    return entries


def clear_cache(cache: str) -> None:
    """Delete only what we put there: the user may have named a folder that holds more."""
    for entry in list_cache(cache):
        storage.remove(f"{cache}/{entry.name}")
