"""Writing where the user points. Only an earlier output of the same kind may be replaced."""

import contextlib
import io
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from imgcls import storage
from imgcls.errors import ImgclsError

IsOurs = Callable[[IO[bytes]], bool]
"""Given an existing file, whether it is such an output, as imgcls left it."""


PAGE_MARK = b"default-src 'none'; img-src 'self' data: file:"  # in every page of every release
SEAL = b"<!-- imgcls %08x -->\n"


def sealed(content: bytes) -> bytes:
    """With a checksum after it, which browsers and image viewers pass over."""
    return content + SEAL % zlib.crc32(content)


def is_sealed(file: IO[bytes]) -> bool:
    content = file.read()
    return content == sealed(content[: -len(SEAL % 0)])


def is_our_page(file: IO[bytes]) -> bool:
    """Those of the first release have no seal."""
    content = file.read()
    return is_sealed(io.BytesIO(content)) if SEAL[:12] in content else PAGE_MARK in content[:1024]


def may_write(location: str, is_ours: IsOurs) -> bool:
    if not storage.is_file(location):
        return not (storage.is_folder(location) or os.path.lexists(location))
    with storage.open_file(location) as file:
        if not file.seek(0, os.SEEK_END):
            return True
        file.seek(0)
        return is_ours(file)


def check_output(location: str, is_ours: IsOurs) -> None:
    if not may_write(_target(location), is_ours):
        raise ImgclsError(
            f"{location} already exists and is not an unchanged output of this command, so it was "
            "left alone: choose another name, or move it."
        )


@contextlib.contextmanager
def writing_output(location: str, is_ours: IsOurs) -> Iterator[Path]:
    """Like `storage.writing`. It looks again at the end, since the work may take hours."""
    check_output(location, is_ours)
    with storage.writing(_target(location)) as partial:
        yield partial
        check_output(location, is_ours)


def _target(location: str) -> str:
    """A link is the user's, so it stays and what it names is written."""
    location = storage.absolute(location)
    return location if storage.is_remote(location) else os.path.realpath(location)
