"""Files on a local disk or in S3, named by plain strings so that any process can use them."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from imgcls.errors import ImgclsError

S3 = "s3://"
PARTIAL = ".partial"


def is_remote(location: str) -> bool:
    return location.startswith(S3)


def absolute(location: str | os.PathLike[str]) -> str:
    """Ray's workers run in other folders, so paths are resolved once, where they are given."""
    text = os.fspath(location)
    if is_remote(text):
        return text.rstrip("/")
    if "://" in text:
        raise ImgclsError(f"{text} is neither a local path nor an s3:// address.")
    return Path(os.path.abspath(os.path.expanduser(text))).as_posix()


def parent(location: str) -> str:
    return location.rpartition("/")[0] or "/"


def basename(location: str) -> str:
    return location.rpartition("/")[2]


def content_key(*parts: object) -> str:
    """A stable name for whatever the parts describe."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def is_file(location: str) -> bool:
    return _remote_kind(location) == "File" if is_remote(location) else os.path.isfile(location)


def is_folder(location: str) -> bool:
    return _remote_kind(location) == "Directory" if is_remote(location) else os.path.isdir(location)


def open_file(location: str) -> IO[bytes]:
    if is_remote(location):
        filesystem, path = _s3(location)
        return filesystem.open_input_file(path)
    return open(location, "rb")


def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def write_bytes(location: str, content: bytes) -> None:
    """Write all or nothing: a reader never sees half a file, whatever stops the writer."""
    if is_remote(location):
        filesystem, path = _s3(location)
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)
        return
    with writing(location) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def writing(location: str) -> Iterator[Path]:
    """Give a local scratch file that goes to `location` only if the block succeeds."""
    if is_remote(location):
        with tempfile.TemporaryDirectory() as scratch:
            yield (partial := Path(scratch, PARTIAL))
            write_bytes(location, partial.read_bytes())
        return
    target = Path(location)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read_json(location: str) -> Any:
    return json.loads(read_bytes(location))


def write_json(location: str, value: object) -> None:
    write_bytes(location, json.dumps(value, indent=1, allow_nan=False).encode())


def list_files(folder: str) -> dict[str, int]:
    """The size of every file below `folder`, by relative path. Hidden entries are left out."""
    if is_remote(folder):
        start = len(folder) - len(S3) + 1
        found = {i.path[start:]: i.size for i in _remote_listing(folder, True) if i.is_file}
        return {path: size for path, size in sorted(found.items()) if "/." not in f"/{path}"}
    return dict(sorted(_walk(folder, "", ())))


def list_folders(folder: str) -> list[str]:
    if is_remote(folder):
        return sorted(i.base_name for i in _remote_listing(folder, False) if not i.is_file)
    return sorted(path.name for path in Path(folder).glob("*") if path.is_dir())


def copy_folder(source: str, destination: str) -> None:
    for path in list_files(source):
        write_bytes(f"{destination}/{path}", read_bytes(f"{source}/{path}"))


def remove(location: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    if is_remote(location):
        filesystem, path = _s3(location)
        if is_file(location):
            filesystem.delete_file(path)
        elif is_folder(location):
            filesystem.delete_dir(path)
    elif os.path.isdir(location):
        shutil.rmtree(location)
    else:
        Path(location).unlink(missing_ok=True)


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(folder):  # a link may lead back to its own ancestor
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
        elif entry.is_file():
            yield prefix + entry.name, entry.stat().st_size
        elif entry.is_symlink():  # broken, so that whoever reads it can say so
            yield prefix + entry.name, 0


def _remote_kind(location: str) -> str:
    filesystem, path = _s3(location)
    return filesystem.get_file_info(path).type.name


def _remote_listing(folder: str, recursive: bool) -> list[Any]:
    from pyarrow.fs import FileSelector

    filesystem, path = _s3(folder)
    return filesystem.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))


def _s3(location: str) -> tuple[Any, str]:
    path = location.removeprefix(S3)
    return _s3_filesystem(path.partition("/")[0], os.environ.get("AWS_ENDPOINT_URL")), path


@functools.cache
def _s3_filesystem(bucket: str, endpoint: str | None) -> Any:
    """Credentials come from each process's environment, so they are never stored or sent."""
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, request_timeout=60)
