"""Labels and splits from the shape of a tree of folders."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from imgcls.data.entries import Entry, Skipped, composed
from imgcls.data.layouts.file_names import label_in_name, labels_in_names
from imgcls.data.layouts.words import (
    SITES,
    UNLABELLED,
    is_holder,
    is_source,
    split_hint,
    split_named,
    words,
)
from imgcls.errors import ImgclsError
from imgcls.terminal import some

FOLDERS, SUBFOLDERS, NAMES = "folders", "subfolders", "names"
PLACES = {
    FOLDERS: "a folder for each class",
    SUBFOLDERS: "the subfolders as classes",
    NAMES: "labels in the file names",
}


@dataclass
class Folder:
    name: str
    files: list[str] = field(default_factory=list)
    children: dict[str, "Folder"] = field(default_factory=dict)

    def below(self) -> Iterator[str]:
        yield from self.files
        for child in self.children.values():
            yield from child.below()

    @property
    def holds_folders(self) -> bool:
        """Most of its photos lie in subfolders."""
        return bool(self.children) and 2 * len(self.files) < sum(1 for _ in self.below())

    def unwrapped(self) -> "Folder":
        """Past lone folders, as in `train/train/` and `train/images/`. A lone class stays."""
        if len(self.children) == 1 and self.holds_folders:
            (child,) = self.children.values()
            if child.holds_folders or child.name == self.name or _is_neutral(child.name):
                return child.unwrapped()
        return self


@dataclass(frozen=True)
class FolderReading:
    description: str
    entries: list[Entry]
    skipped: list[Skipped]
    is_firm: bool
    """False if a label file that says otherwise is clearly the better witness."""


def read_folders(
    root: str, images: Sequence[str], place: str | None, known: Collection[str] = ()
) -> FolderReading:
    """`place` is where the user says the labels are, and `known` are a model's classes."""
    top = _tree(root, images, known)
    if not place and top.children and set(top.children) <= set(known):
        place = FOLDERS
    splits = _split_folders(top, place)
    wrappers = [
        name for name, kind in splits.items() if kind == "train" and not split_hint(name)[0]
    ]
    if wrappers and (inner := _split_folders(top.children[wrappers[0]].unwrapped(), place)):
        top, splits = top.children[wrappers[0]].unwrapped(), inner
    repeated = [] if splits or place else _repeating_the_classes(top)
    outside = {path for name in repeated for path in top.children.pop(name).below()}
    if splits:
        entries, description = _read_splits(root, top, splits, place)
    elif not place and _has_splits_in_classes(root, top):
        entries, description = _read_splits_in_classes(top), "split folders in each class's folder"
    else:
        place = place or _find_place(root, top)
        entries = [Entry(path, label) for path, label in _labelled(top, place)]
        description = PLACES[place]
    labels, taken = {entry.label for entry in entries}, {entry.path for entry in entries}
    if not entries:
        raise _no_labels(root, top)
    if splits:
        outside = {p for name, f in top.children.items() if name not in splits for p in f.below()}
    why = "outside the split folders" if splits else "in a second set of the class folders"
    skipped = [
        Skipped(path, why if path in outside else "no label in its folder or name")
        for path in images
        if path not in taken
    ]
    is_firm = (
        len(labels) > 1 and PLACES[NAMES] not in description and not all(map(is_source, labels))
    )
    return FolderReading(description, entries, skipped, is_firm)


def _tree(root: str, images: Sequence[str], known: Collection[str]) -> Folder:
    top = Folder(root.rpartition("/")[2])
    folders: dict[str, Folder] = {}
    for path in images:
        if (folder := folders.get(where := path.rpartition("/")[0])) is None:
            folder = top
            for name in map(composed, filter(None, where.split("/"))):
                folder = folder.children.setdefault(name, Folder(name))
            folders[where] = folder
        folder.files.append(path)
    while len(top.children) == 1 and top.children.keys().isdisjoint(known):
        (child,) = top.children.values()
        if not (top.holds_folders and (child.holds_folders or labels_in_names(child.files))):
            return top.unwrapped()
        top = child
    return top


def _repeating_the_classes(top: Folder) -> list[str]:
    """Downloads often hold the whole set again, beside its classes."""
    return [
        name
        for name, folder in top.children.items()
        if len(inside := folder.unwrapped().children.keys()) > 1
        and inside <= top.children.keys() - {name}
    ]


def _is_neutral(name: str) -> bool:
    return is_holder(name) or bool(split_named(name))


def _split_folders(top: Folder, place: str | None) -> dict[str, str]:
    """Each of the top folders that is a split, with its kind."""
    hints = {name: hint for name in top.children if (hint := split_hint(name))[0]}
    inside = {name: set(top.children[name].unwrapped().children) for name in top.children}
    splits = {
        name: str(kind)
        for name, (kind, rest) in hints.items()
        # `test tube` is a class. `seg_test` is a split, given `seg_train` or its subfolders.
        if not rest
        or any(
            other_kind != kind and (other_rest == rest or inside[name] & inside[other])
            for other, (other_kind, other_rest) in hints.items()
        )
    }
    kinds, others = set(splits.values()), [name for name in top.children if name not in splits]
    if place == FOLDERS and not (len(kinds) > 1 and any(inside[name] for name in splits)):
        return {}
    if "val" not in kinds and list(splits.values()).count("test") > 1:
        splits |= {name: "val" for name in splits if words(name)[0].startswith("eval")}
    if not splits or not others or (len(kinds) > 1 and "train" in kinds):
        return splits
    if "train" not in kinds and len(others) == 1 and len(inside[others[0]]) > 1:
        return splits | {others[0]: "train"}
    are_classes = kinds == {UNLABELLED} or any(inside[name] & set(others) for name in splits)
    if "train" not in kinds and len(others) > 1 and are_classes:
        return splits  # the others are the classes to train on
    return {}


def _read_splits(
    root: str, top: Folder, splits: dict[str, str], place: str | None
) -> tuple[list[Entry], str]:
    parts = [(kind, top.children[name].unwrapped()) for name, kind in splits.items()]
    if "train" not in splits.values() and len(top.children) > len(splits) + 1:
        parts.append(("train", Folder(top.name, [], _without(top.children, splits))))
    parts = [(kind, folder) for kind, folder in parts if kind != UNLABELLED]
    if not parts:
        raise _no_labels(root, top)
    _, lead = min(parts, key=lambda part: (part[0] != "train", not part[1].holds_folders))
    rests = {name: "_".join(split_hint(name)[1]) for name in splits}
    if (
        not place
        and not lead.holds_folders
        and all(rests.values())
        and len(set(rests.values())) > 1
    ):
        labelled = ((name, path) for name in splits for path in top.children[name].below())
        entries = [Entry(path, rests[name], splits[name]) for name, path in labelled]
        return entries, "folders named by their split and class"
    if not place and not lead.holds_folders and not labels_in_names(lead.files):
        raise _no_labels(root, top)
    place = place or _find_place(f"{root}, in {lead.name},", lead)
    training = [folder for kind, folder in parts if kind == "train"] or [lead]
    entries = [Entry(p, label, "train") for f in training for p, label in _labelled(f, place)]
    classes = {entry.label for entry in entries}
    entries = entries if any(kind == "train" for kind, _ in parts) else []
    for kind, folder in parts:
        if kind != "train":
            entries += [Entry(p, c, kind) for p, c in _held_out(root, folder, place, classes)]
    used = {entry.split for entry in entries}
    named = (f"{name} ({kind if kind in used else 'unsorted'})" for name, kind in splits.items())
    return entries, f"the splits {some(named)}, with {PLACES[place]}"


def _held_out(root: str, folder: Folder, place: str, classes: set[str]) -> list[tuple[str, str]]:
    """Photos in `test/unknown/` or `val/images/` have no label, and are left out."""
    spelling = {label.casefold(): label for label in classes} | {c: c for c in classes}
    if place == NAMES or not folder.holds_folders:
        named = [(path, label_in_name(path).casefold()) for path in folder.below()]
        if (
            matched := [(p, spelling[n]) for p, n in named if n in spelling]
        ) or not folder.children:
            return matched if 2 * len(matched) > len(named) else []
    found = [
        (p, spelling.get(c, spelling.get(c.casefold(), c))) for p, c in _labelled(folder, place)
    ]
    new = {label for _, label in found} - classes
    meaningless = {c for c in new if is_source(c) or split_named(c) or words(c) == ("unknown",)}
    is_renamed = new - meaningless and classes - {label for _, label in found}
    if any(label in classes for _, label in found) and not is_renamed:
        return [(path, label) for path, label in found if label not in meaningless]
    if len(new - meaningless) > 1 or any(label in classes for _, label in found):
        raise ImgclsError(
            f"{root}: {folder.name} has folders ({some(sorted(new), 3)}) that differ from the "
            f"training classes ({some(sorted(classes), 3)}). If they are the classes, name them "
            f"alike; to do without its photos, pass --skip {folder.name!r}."
        )
    return []


def _has_splits_in_classes(root: str, top: Folder) -> bool:
    inner = {name: _split_folders(f.unwrapped(), None) for name, f in top.children.items()}
    with_splits = [name for name, splits in inner.items() if len(set(splits.values())) > 1]
    if not with_splits:
        return False
    are_flat = all(
        splits
        and not any(
            f.unwrapped().children for f in top.children[name].unwrapped().children.values()
        )
        for name, splits in inner.items()
    )
    if not are_flat:
        raise two_readings(
            root,
            _as_classes(top),
            f"{with_splits[0]} may be a data set of its own, with splits: pass that folder as DATA",
        )
    return True


def _read_splits_in_classes(top: Folder) -> list[Entry]:
    return [
        Entry(path, label, kind)
        for label, folder in top.children.items()
        for name, kind in _split_folders(folder.unwrapped(), None).items()
        if kind != UNLABELLED
        for path in folder.unwrapped().children[name].below()
    ]


def _find_place(root: str, top: Folder) -> str:
    """Where the labels are, in a folder that holds no splits."""
    names = list(top.children)
    in_names = (not top.holds_folders or all(map(is_source, names))) and labels_in_names(
        list(top.below())
    )
    if len(names) < 2:
        return NAMES if in_names else FOLDERS
    inside = {name: f.unwrapped().children for name, f in top.children.items() if f.holds_folders}
    holders = Counter(sub for children in inside.values() for sub in children)
    shared = [sub for sub, count in holders.items() if count > 1]
    are_numbered_sources = all(map(str.isdigit, holders)) and len(holders) > len(names)
    are_alike = len(shared) > 1 and 2 * len(shared) >= len(holders) and 2 * len(inside) > len(names)
    if are_alike and not (all(map(is_source, shared)) or are_numbered_sources):
        if all(is_source(name, SITES) for name in names):
            return SUBFOLDERS
        other = f"the classes may be {some(shared, 4)}: pass --labels {SUBFOLDERS}"
        raise two_readings(root, _as_classes(top), other)
    if in_names:
        if all(map(is_holder, names)):
            return NAMES
        found = some(sorted(set(filter(None, in_names))), 4)
        other = f"the file names may give them ({found}): pass --labels {NAMES}"
        raise two_readings(root, _as_classes(top), other)
    if all(map(is_holder, names)):
        raise _no_labels(root, top)
    for name in names:
        subfolders = [sub for sub in inside.get(name, ()) if not is_source(sub)]
        is_among_classes = len(names) > 2 and words(name) == ("train",)
        if _is_neutral(name) and len(subfolders) > 1 and not is_among_classes:
            other = f"they may be those in {name} ({some(subfolders, 4)}): pass that folder as DATA"
            raise two_readings(root, _as_classes(top), other)
        if split_named(name) in ("val", "test") and len(names) > 2 and words(name) != ("valid",):
            other = f"{name} may hold unlabelled photos: pass --skip {name!r}"
            raise two_readings(root, _as_classes(top), other)
    return FOLDERS


def _labelled(folder: Folder, place: str) -> list[tuple[str, str]]:
    if place == FOLDERS:
        return [(path, name) for name, child in folder.children.items() for path in child.below()]
    if place == SUBFOLDERS:
        children = folder.children.values()
        return [pair for child in children for pair in _labelled(child.unwrapped(), FOLDERS)]
    paths = list(folder.below())
    labels = labels_in_names(paths, chosen=True) or []
    return [(path, label) for path, label in zip(paths, labels, strict=True) if label]


def _without(children: dict[str, Folder], names: Collection[str]) -> dict[str, Folder]:
    return {name: folder for name, folder in children.items() if name not in names}


def _as_classes(top: Folder) -> str:
    return f"The classes may be {some(top.children, 4)}: pass --labels {FOLDERS}"


def two_readings(root: str, first: str, second: str) -> ImgclsError:
    return ImgclsError(f"{root} can be read in two ways. {first}. Or {second}.")


def _no_labels(root: str, top: Folder) -> ImgclsError:
    ways = f"If the file names begin with the class, pass --labels {NAMES}."
    if len(top.children) > 1:
        ways += f" If {some(top.children, 4)} are the classes, pass --labels {FOLDERS}."
    return ImgclsError(
        f"{root} has no class folders and no label file: put each class's photos in its own "
        f"folder, or list them in a CSV with path and label. {ways}"
    )
