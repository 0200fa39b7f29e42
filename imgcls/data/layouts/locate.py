"""Finding the photos that a label file names, when it gives less than their exact paths."""

import contextlib
import functools
import itertools
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

from imgcls import storage
from imgcls.data.entries import composed
from imgcls.data.formats import is_named_like_an_image
from imgcls.data.layouts.listing import OVERLAY, is_skipped, is_wanted, stem_of
from imgcls.data.layouts.masks import MASK_FOLDER, find_masks
from imgcls.data.layouts.sheets import Sheet
from imgcls.data.layouts.words import is_holder, snake, split_along, split_hint, split_named
from imgcls.errors import ImgclsError

MOST_FILES_SEARCHED = 2_000_000
UPLOAD_MARK = re.compile("^[0-9a-f]{8}-")  # Label Studio's
LABELS_FOLDER = re.compile("(^|_)(annotations?|labels?|meta(data)?|csvs?|lists?|splits?|exports?)$")


class Locator:
    """`images` are the photos to choose from. With none, those near the label file are sought."""

    def __init__(self, images: Sequence[str] | None = None, skip: Collection[str] = ()) -> None:
        self._images, self._skip = images, skip
        self._listings: dict[str, dict[str, str] | None] = {}
        self._nearby: dict[str, list[str]] | None = None

    def locate(self, sheet: Sheet, column: int) -> list[str | None]:
        folder, cells = storage.parent(sheet.location), sheet.column(column)
        direct = [self._existing(resolve(cell, folder)) if cell else None for cell in cells[:200]]
        if 2 * sum(map(bool, direct)) > sum(map(bool, cells[:200])):
            return [self._existing(resolve(cell, folder)) if cell else None for cell in cells]
        return _choose(sheet, cells, self._index(folder, cells))

    def in_folders(self, sheet: Sheet, column: int) -> list[list[str]]:
        """For each cell the photos below the folder that it names, if just one has that name."""
        home, cells = storage.parent(sheet.location), sheet.column(column)
        below: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
        for path in sorted(itertools.chain(*self._index(home, cells).values())):
            folders = _folder_parts(storage.parent(path))
            for depth in range(
                len(os.path.commonprefix([_folder_parts(home), folders])), len(folders)
            ):
                below[folders[depth]][folders[: depth + 1]].append(path)
        named = (list(below.get(_key(cell), {}).values()) for cell in cells)
        return [found[0] if len(found) == 1 else [] for found in named]

    def _index(self, folder: str, cells: Sequence[str]) -> dict[str, list[str]]:
        if self._nearby is None:
            self._nearby = defaultdict(list)
            for path in self._search(folder, cells) if self._images is None else self._images:
                self._nearby[_key(stem_of(path))].append(path)
        return self._nearby

    def unlisted_beside(self, paths: Collection[str]) -> list[str]:
        """The other images in the folders of these."""
        beside = (
            f"{folder}/{name}"
            for folder in sorted({storage.parent(path) for path in paths})
            for name in sorted(set((self._listing(folder) or {}).values()))
        )
        return [path for path in beside if path not in paths and _is_photo(path)]

    def _existing(self, path: str) -> str | None:
        """The file's name as it is stored, which may differ in Unicode form or in case."""
        found = self._stored(path)
        return (
            found if found and (is_named_like_an_image(found) or storage.is_file(found)) else None
        )

    def _stored(self, path: str) -> str | None:
        folder, name = storage.parent(path), storage.basename(path)
        if not name or folder == storage.S3[:-1] or "/" not in path:
            return path
        if self._listing(folder) == {}:
            folder = self._stored(folder) or folder
        if (names := self._listing(folder)) is None:
            return path
        found = names.get(name) or names.get(composed(name).casefold())
        return found and f"{folder.rstrip('/')}/{found}"

    def _listing(self, folder: str) -> dict[str, str] | None:
        """None where files may be read but not listed."""
        if folder not in self._listings:
            self._listings[folder] = None
            with contextlib.suppress(PermissionError):
                names = storage.list_names(folder)
                loose = {composed(name).casefold(): name for name in names}
                self._listings[folder] = loose | {name: name for name in names}
        return self._listings[folder]

    def _search(self, folder: str, cells: Sequence[str]) -> Iterator[str]:
        """Below the label file; if nothing is there, in the folders beside its own."""
        above = storage.parent(folder)
        is_top = above in ("/", storage.S3[:-1])
        is_apart = LABELS_FOLDER.search(snake(storage.basename(folder))) and not is_top
        found = self._below(folder)
        # What lies below a folder of annotations may be masks, which only their photos can show.
        if is_apart and (
            not found or all(MASK_FOLDER.search(snake(p[len(folder) :])) for p in found)
        ):
            found = self._below(above)
        yield from found
        named = {part for cell in cells[:200] for part in _parts(cell)[:-1]}
        for name in () if found or is_top else storage.list_folders(above):
            is_likely = is_holder(name) or split_named(name) or _key(name) in named
            if is_likely and not is_skipped(name, self._skip):
                yield from self._below(f"{above}/{name}")

    def _below(self, folder: str) -> list[str]:
        paths = []
        with contextlib.suppress(PermissionError):
            files = storage.walk(folder, lambda name: is_wanted(name) and storage.is_visible(name))
            for path in itertools.islice(files, MOST_FILES_SEARCHED):
                if _is_photo(path) and not is_skipped(path, self._skip):
                    paths.append(path)
        return [
            f"{folder}/{path}" for path in sorted(set(paths) - find_masks(folder, sorted(paths)))
        ]


def resolve(cell: str, folder: str) -> str:
    """The path that a cell gives, taken literally."""
    if storage.is_remote(cell) or (os.path.isabs(cell) and os.path.lexists(cell)):
        return cell
    if os.path.isabs(path := cell.replace("\\", "/")):
        return path
    scheme = storage.S3 if storage.is_remote(folder) else ""
    return scheme + posixpath.normpath(f"{folder.removeprefix(scheme)}/{path}")


def _is_photo(path: str) -> bool:
    is_visible = storage.is_visible(storage.basename(path))
    return is_visible and is_named_like_an_image(path) and not OVERLAY.search(path)


def _key(name: str) -> str:
    """A spreadsheet drops the zeros before a number."""
    return (name.lstrip("0") or "0") if name.isdigit() else composed(name).casefold()


@functools.lru_cache(maxsize=4096)
def _folder_parts(folder: str) -> tuple[str, ...]:
    return tuple(map(_key, folder.split("/")))


def _parts(cell: str) -> list[str]:
    if "://" in cell or cell.startswith("/data/"):  # an address, perhaps one of Label Studio's
        address, _, query = cell.partition("?")
        cell = unquote(query.removeprefix("d=") if query.startswith("d=") else address)
    return [_key(part) for part in cell.replace("\\", "/").split("/")]


def _choose(sheet: Sheet, cells: Sequence[str], index: dict[str, list[str]]) -> list[str | None]:
    home = _folder_parts(storage.parent(sheet.location))
    own_name = stem_of(sheet.location)
    own_split = split_along([storage.basename(storage.parent(sheet.location)), own_name])

    def evidence(
        path: str, given: Sequence[str], row: Sequence[str]
    ) -> tuple[int, bool, bool, bool]:
        folders = _folder_parts(storage.parent(path))
        pairs = zip(reversed(folders), reversed(given[:-1]), strict=False)
        agreeing = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        near = folders[len(os.path.commonprefix([home, folders])) :]
        in_row = {_key(cell) for cell in row} | {kind for c in row if (kind := split_named(c))}
        is_in_row = any(name in in_row or split_hint(name)[0] in in_row for name in near)
        suits_file = _key(own_name) in near or bool(own_split and own_split == split_along(near))
        return agreeing, is_in_row, folders[: len(home)] == home, suits_file

    options = []
    for cell in cells:
        *_, name = given = _parts(cell)
        stems = (name, stem_of(name), stem_of(UPLOAD_MARK.sub("", name)))
        paths = next((index[key] for key in map(_key, stems) if key in index), [])
        exact = [path for path in paths if _key(storage.basename(path)) == name]
        options.append((given, exact or paths))
    coverage = Counter(storage.parent(path) for _, paths in options for path in paths)
    chosen: list[str | None] = []
    beaten = set()
    for number, (given, paths) in enumerate(options):
        if len(paths) > 1:
            row = sheet.rows[number]
            ranks = {p: (*evidence(p, given, row), coverage[storage.parent(p)]) for p in paths}
            paths = sorted(paths, key=ranks.__getitem__, reverse=True)
            if ranks[paths[0]] == ranks[paths[1]]:
                raise ImgclsError(
                    f"{sheet.where(number)}: {cells[number]} may be {paths[0]} or {paths[1]}. Give "
                    "fuller paths, or pass --skip with the folder that is not meant."
                )
            beaten |= {storage.parent(path) for path in paths[1:]} - {storage.parent(paths[0])}
        chosen.append(paths[0] if paths else None)
    # A photo that is missing from train/ is not its namesake in test/.
    for number, path in enumerate(chosen):
        if path and storage.parent(path) in beaten:
            agreeing, is_in_row, *_ = evidence(path, options[number][0], sheet.rows[number])
            chosen[number] = path if agreeing or is_in_row else None
    return chosen
