"""Which photos are not independent of each other, and so must stay in one split."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from imgcls.data.audit import Photo
from imgcls.data.names import Naming, are_sources, namings
from imgcls.data.neighbours import components
from imgcls.terminal import counted

LIKELY, SURE = 6, 12  # matching patches; things of one kind can reach the first
SMALL_SHARE, SMALL_GROUP = 0.02, (12, 40)
VIEW_OF_SET, VIEW_OF_CLASS = 0.4, 2 / 3
STANDS_OUT = 1.2  # times the match that any two of a fixed camera's frames have
MOSTLY = 2 / 3


@dataclass(frozen=True)
class Matches:
    pairs: Sequence[tuple[str, str, int]] = ()
    """The digests of two shots of one thing, and how many patches of theirs match."""
    unmatched: frozenset[str] = frozenset()
    """The digests of the photos that there was no time to compare."""


NO_MATCHES = Matches()


@dataclass(frozen=True)
class Groups:
    units: np.ndarray
    """For each photo, the position of the first in its group."""
    names: list[str | None]
    """Where names or labels give one."""
    overlaps: np.ndarray
    """Pairs of photos that show one spot, in sources too large to join for that."""
    notes: list[str]


def is_off(pattern: str | None) -> bool:
    return pattern is not None and pattern.lower() == "none"


def find_groups(
    photos: Sequence[Photo], pattern: str | None, matches: Matches, root: str = ""
) -> Groups:
    copies = sharing(photo.picture for photo in photos)
    if is_off(pattern):
        return Groups(components(len(photos), copies), [None] * len(photos), copies[:0], [])
    position = {photo.digest: at for at, photo in enumerate(photos)}
    found = [
        (position[a], position[b], n) for a, b, n in matches.pairs if {a, b} <= position.keys()
    ]
    scenes = sharing(photo.scene for photo in photos)
    links = np.r_[np.array(found, int).reshape(-1, 3), np.c_[scenes, np.full(len(scenes), SURE)]]
    for naming in namings(photos, pattern, root):
        groups = _joined(photos, naming, copies, links, np.arange(len(links)) >= len(found))
        # `exp1_num_12` names an exposure and no source, which shows when all such groups join up.
        named = [u if n else None for u, n in zip(groups.units.tolist(), naming.names, strict=True)]
        is_intact = len(set(named)) == len(set(naming.names))
        if not naming.is_guess or is_intact or are_sources(named, photos):
            break
    return groups


def alike_sets(photos: Sequence[Photo], matches: Matches) -> dict[str, str]:
    """By digest, a key for each small set of sure shots of one thing."""
    position = {photo.digest: at for at, photo in enumerate(photos)}
    sure = [(a, b) for a, b, n in matches.pairs if n >= SURE and {a, b} <= position.keys()]
    pairs = np.array([(position[a], position[b]) for a, b in sure], int).reshape(-1, 2)
    sets = components(len(photos), np.r_[pairs, sharing(photo.scene for photo in photos)])
    sizes = np.bincount(sets)[sets]
    few = np.flatnonzero((sizes > 1) & (sizes <= SMALL_GROUP[0]))
    return {photos[at].digest: str(sets[at]) for at in few}


def sharing(keys: Iterable[Hashable]) -> np.ndarray:
    """Pairs that join each position to the first with its key. None is no key."""
    first: dict[Hashable, int] = {}
    pairs = ((first.setdefault(key, at), at) for at, key in enumerate(keys) if key is not None)
    return np.array([(a, b) for a, b in pairs if a != b], int).reshape(-1, 2)


def _joined(
    photos: Sequence[Photo],
    naming: Naming,
    copies: np.ndarray,
    links: np.ndarray,
    is_scene: np.ndarray,
) -> Groups:
    """A sure match binds, but for those of a fixed camera and between large sources.

    Any other holds while its group stays small: chains of them would gather a whole kind of thing.
    """
    count, pairs, patches = len(photos), links[:, :2], links[:, 2]
    small = max(2, min(np.clip(SMALL_SHARE * count, *SMALL_GROUP), count // 10))
    named = np.r_[copies, sharing(naming.names)]
    sources, is_sure = components(count, named), patches >= SURE
    in_view = _fixed_views(photos, components(count, np.r_[copies, pairs[is_sure]]), small)
    is_sure &= ~in_view[pairs[:, 0]]
    binds = is_sure & (is_scene | ~_grazes(sources, pairs, is_sure))
    holds, units = ~binds, components(count, np.r_[named, pairs])
    margins = np.where(in_view[pairs[:, 0]], STANDS_OUT, 1)
    for weakest in np.unique(patches[holds]):
        is_large = np.bincount(units)[units[pairs[:, 0]]] > small
        if (breaking := holds & is_large & (patches <= weakest * margins)).any():
            holds &= ~breaking
            units = components(count, np.r_[named, pairs[binds | holds]])

    notes = [naming.note] if naming.note else []
    if len(joined := units[np.isin(units, units[units != sources])]):
        notes.append(
            f"{len(joined):,} photos are in {counted(len(set(joined.tolist())), 'group')} with "
            "other shots of the same thing; each group stays in one split."
        )
    if in_view.any():
        notes.append(
            f"{in_view.sum():,} photos look like a fixed camera's frames. They are split like any "
            "others, so the scores hold for that view only."
        )
    is_apart = units[pairs[:, 0]] != units[pairs[:, 1]]
    return Groups(units, naming.names, pairs[is_sure & is_apart], notes)


def _fixed_views(photos: Sequence[Photo], alike: np.ndarray, small: float) -> np.ndarray:
    """Which photos are among so many alike that, kept together, they could not be split."""
    labels = np.unique([photo.stratum for photo in photos], return_inverse=True)[1]
    _, kind, counts = np.unique(
        alike * len(photos) + labels, return_inverse=True, return_counts=True
    )
    sizes = np.bincount(alike)[alike]
    pictures = {(unit, p.picture) for unit, p in zip(alike.tolist(), photos, strict=True)}
    is_varied = np.bincount([unit for unit, _ in pictures])[alike] > small
    is_most = counts[kind] > VIEW_OF_CLASS * np.bincount(labels)[labels]
    return np.isin(alike, alike[is_varied & (is_most | (sizes > VIEW_OF_SET * len(photos)))])


def _grazes(sources: np.ndarray, pairs: np.ndarray, is_sure: np.ndarray) -> np.ndarray:
    """Which pairs join two sources that mostly show other things, as a deck's photos overlap."""
    has_twin = np.zeros(len(sources))
    has_twin[pairs[is_sure & (sources[pairs[:, 0]] != sources[pairs[:, 1]])]] = 1
    is_its_own = np.bincount(sources, has_twin) < MOSTLY * np.bincount(sources)
    return is_its_own[sources[pairs]].all(axis=1)
