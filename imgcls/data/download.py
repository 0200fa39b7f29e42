"""Building class folders from lists of URLs."""

import csv
import itertools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from imgcls import storage
from imgcls.data.decode import decode
from imgcls.data.fetch import fetch, new_session
from imgcls.errors import ImgclsError, describe
from imgcls.outputs import check_output
from imgcls.tables import table_like, write_table
from imgcls.terminal import Terminal

THREADS = 16
PER_HOST = 4
EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}
FAILURES = "failures.csv"
FAILURE_COLUMNS = ("class", "url", "reason")
_is_failures = table_like("\0".join(FAILURE_COLUMNS))


@dataclass(frozen=True)
class Link:
    label: str
    url: str

    @property
    def stem(self) -> str:
        """A hash, so that no URL can choose a path or take another's file."""
        return storage.content_key(self.url)[:20]

    @property
    def host(self) -> str:
        """Empty unless the URL is http(s)."""
        try:
            parts = urlsplit(self.url)
        except ValueError:
            return ""
        return parts.netloc.lower() if parts.scheme in ("http", "https") else ""


def download_lists(lists: Path, destination: Path, max_bytes: int, timeout: float) -> str:
    """Returns a summary. Files that are already there are not fetched again."""
    if max_bytes <= 0 or timeout <= 0:
        raise ImgclsError("--max-mb and --timeout must be above 0.")
    links = read_lists(lists)
    check_output(str(destination / FAILURES), _is_failures)
    have = {(path.parent.name, path.stem) for path in destination.glob("*/*")}
    by_host = defaultdict(list)
    for link in links:
        if (link.label, link.stem) not in have:
            by_host[link.host].append(link)
    # Taking hosts in turn keeps the threads busy while each host sees few of them.
    wanted = [link for turn in itertools.zip_longest(*by_host.values()) for link in turn if link]
    turns = {host: threading.Semaphore(PER_HOST) for host in by_host}
    session = new_session(THREADS, PER_HOST)

    def save(link: Link) -> str | None:
        try:
            if not link.host:
                raise ImgclsError("not an http(s) URL")
            with turns[link.host]:
                content = fetch(session, link.url, max_bytes, timeout)
            kind = decode(content, needed=64).format
        except (
            ImgclsError,
            requests.RequestException,
            urllib3.exceptions.HTTPError,
            ValueError,
        ) as error:
            return describe(error)
        name = f"{link.stem}.{EXTENSIONS.get(kind, kind.lower())}"
        storage.write_bytes(str(destination / link.label / name), content)
        return None

    failures = []
    with session, ThreadPoolExecutor(THREADS) as pool, Terminal().live() as terminal:
        advance = terminal.counting("Downloading", len(wanted))
        for link, reason in zip(wanted, pool.map(save, wanted), strict=True):
            advance()
            if reason:
                failures.append({"class": link.label, "url": link.url, "reason": reason})
    write_table(str(destination / FAILURES), FAILURE_COLUMNS, failures, _is_failures)
    if len(failures) == len(links):
        raise ImgclsError(f"All {len(links)} downloads failed: see {destination / FAILURES}.")
    summary = f"{len(wanted) - len(failures)} downloaded, {len(links) - len(wanted)} already there"
    return f"{summary}, {len(failures)} failed" + f" (see {destination / FAILURES})" * bool(
        failures
    )


def read_lists(lists: Path) -> list[Link]:
    if not lists.exists():
        raise ImgclsError(f"{lists} does not exist.")
    files = sorted(lists.iterdir()) if lists.is_dir() else [lists]
    links = [
        Link(file.stem, url)
        for file in files
        if file.suffix.lower() in (".txt", ".csv")
        and not file.name.startswith(".")
        and file.name != FAILURES
        for url in _read_urls(file)
    ]
    if not links:
        raise ImgclsError(f"{lists} has no .txt or .csv file with a URL on each line.")
    return list(dict.fromkeys(links))


def _read_urls(file: Path) -> list[str]:
    try:
        lines = [line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise ImgclsError(f"{file} is not UTF-8 text: save it as UTF-8.") from None
    lines = [line for line in lines if line.strip(',;"\t ') and not line.startswith(("#", "sep="))]
    for delimiter in ",;\t":
        rows = [
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
            for line in lines
        ]
        if rows and "url" in (header := [cell.lower() for cell in rows[0]]):
            if len(header) > 1:
                return [
                    row[header.index("url")] for row in rows[1:] if len(row) > header.index("url")
                ]
            lines = lines[1:]
            break
    # With no header a line is one URL, whose commas are its own.
    return [line.strip(",;\t ").strip('"').strip() for line in lines]
