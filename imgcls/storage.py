"""Files on a local disk or in S3, named by plain strings so that any process can use them."""

import contextlib
import functools
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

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


def open_with_size(location: str) -> tuple[IO[bytes], int]:
    """For reading it whole. Unbuffered, since threads queue up at each system call."""
    if is_remote(location):
        remote: Any = open_file(location)
        return remote, remote.size()
    file = open(location, "rb", buffering=0)  # noqa: SIM115
    return file, os.fstat(file.fileno()).st_size


def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def write_bytes(location: str, content: bytes) -> None:
    """Write all or nothing: a reader never sees half a file, whatever stops the writer."""
    if not is_remote(location):
        with writing(location) as partial:
            partial.write_bytes(content)
        return
    # Arrow cannot abort an upload. An interrupted one is completed with whatever it has.
    staged = f"{parent(location)}/{_partial_name()}"
    filesystem, path = _s3(staged)
    try:
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)
        move(staged, location)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.delete_file(path)
        raise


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
    partial = target.with_name(_partial_name())
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def move(source: str, destination: str) -> None:
    """Within one disk or bucket. The destination changes in one step."""
    if is_remote(source):
        filesystem, path = _s3(source)
        filesystem.move(path, destination.removeprefix(S3))
    else:
        os.replace(source, destination)


def read_json(location: str) -> Any:
    return json.loads(read_bytes(location))


def write_json(location: str, value: object) -> None:
    write_bytes(location, json.dumps(value, indent=1, allow_nan=False).encode())


def is_visible(name: str) -> bool:
    return not name.startswith(".")


def list_files(folder: str, keep: Callable[[str], bool] = is_visible) -> list[str]:
    """The relative path of every file below `folder`. `keep` judges each file and folder name."""
    return sorted(walk(folder, keep))


def walk(folder: str, keep: Callable[[str], bool] = is_visible) -> Iterator[str]:
    """Like `list_files`, but lazy and in no order."""
    if not is_remote(folder):
        return _walk(folder, "", (), keep)
    start = len(folder) - len(S3) + 1
    paths = (info.path[start:] for info in _remote_listing(folder, True) if info.is_file)
    return (path for path in paths if all(map(keep, path.split("/"))))


def list_names(folder: str) -> list[str]:
    """The files and folders directly in `folder`, hidden ones too."""
    if is_remote(folder):
        return sorted(info.base_name for info in _remote_listing(folder, False))
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError, ValueError):  # or no name for this disk
        return []


class Stat(NamedTuple):
    modified: float
    size: int


def file_stats(folder: str) -> dict[str, Stat]:
    """Of every file below `folder`, hidden ones too."""
    if is_remote(folder):
        start, files = len(folder) - len(S3) + 1, _remote_listing(folder, True)
        return {i.path[start:]: Stat(i.mtime_ns / 1e9, i.size) for i in files if i.is_file}
    stats = {}
    for path in walk(folder, bool):
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(f"{folder}/{path}")
            stats[path] = Stat(found.st_mtime, found.st_size)
    return stats


def list_folders(folder: str) -> list[str]:
    if is_remote(folder):
        return sorted(i.base_name for i in _remote_listing(folder, False) if not i.is_file)
    return sorted(path.name for path in Path(folder).glob("*") if path.is_dir())


def copy_folder(source: str, destination: str) -> None:
    for path in list_files(source):
        write_bytes(f"{destination}/{path}", read_bytes(f"{source}/{path}"))


def remove(location: str) -> None:
    """Delete one file, if it is there. No call deletes a folder whole: it may hold a user's."""
    if not is_remote(location):
        Path(location).unlink(missing_ok=True)
    elif is_file(location):
        filesystem, path = _s3(location)
        filesystem.delete_file(path)


def remove_files(folder: str, paths: Collection[str]) -> None:
    """Delete these files below `folder`, and the folders up to it that this leaves empty."""
    for path in paths:
        remove(f"{folder}/{path}")
    folders = {above.parts for path in paths for above in PurePosixPath(path).parents}
    for parts in sorted(folders, key=len, reverse=True):
        location = "/".join((folder, *parts))
        with contextlib.suppress(OSError):
            if not is_remote(location):
                os.rmdir(location)
            elif not list_names(location):
                filesystem, key = _s3(location)
                filesystem.delete_dir(key)


def _partial_name() -> str:
    return f".{uuid.uuid4().hex}{PARTIAL}"


def _walk(
    folder: str, prefix: str, above: tuple[str, ...], keep: Callable[[str], bool]
) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link may lead back to its own ancestor
        return
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if not keep(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real), keep)
        elif entry.is_file() or entry.is_symlink():  # whoever reads a broken link can say so
            yield prefix + entry.name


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
    if not endpoint:  # the variables name the caller's region, which need not be the bucket's
        with contextlib.suppress(OSError):
            region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or "us-east-1",
        request_timeout=60,
        allow_delayed_open=True,
    )
