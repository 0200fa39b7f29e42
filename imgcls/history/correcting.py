"""Applying corrections to a data set's photos, by their content."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.entries import SPLITS, Entry, Manifest, Skipped
from imgcls.data.facts import digest_at
from imgcls.hardware import map_in_threads
from imgcls.history.corrections import Correction
from imgcls.history.known import Known
from imgcls.terminal import counted, some

LEFT_OUT = "a correction leaves it out"


@dataclass
class Correcting:
    corrections: Mapping[str, Correction]
    known: Sequence[Known]
    """The photos of the run that was corrected."""
    multi_label: bool
    kept: dict[str, Correction] = field(default_factory=dict)
    """Those that still hold, with their photos' present paths."""
    added: set[str] = field(default_factory=set)
    """The digests of the photos that only a correction labels."""
    notes: list[str] = field(default_factory=list)
    _extra_paths: set[str] = field(default_factory=set)

    def with_new_photos(self, manifest: Manifest) -> Manifest:
        """One that has moved is looked for among the data's unlabelled photos."""
        new = [c for c in self.corrections.values() if c.given is None and c.label is not None]
        found = dict(_by_content(correction.path for correction in new))
        if any(correction.digest not in found for correction in new):
            found = dict(_by_content(file.path for file in manifest.skipped)) | found
        listed = {entry.path for entry in manifest.entries}
        extras = [Entry(found[c.digest], c.label or "") for c in new if c.digest in found]
        extras = [entry for entry in extras if entry.path not in listed]
        self._extra_paths = {entry.path for entry in extras}
        skipped = [file for file in manifest.skipped if file.path not in self._extra_paths]
        return replace(manifest, entries=manifest.entries + extras, skipped=skipped)

    def __call__(self, photos: Sequence[Photo]) -> tuple[list[Photo], list[Skipped]]:
        """A correction holds for all copies of its picture, unless a copy has its own."""
        in_data = {photo.digest for photo in photos if photo.path not in self._extra_paths}
        photos = [p for p in photos if p.path not in self._extra_paths or p.digest not in in_data]
        self.added = {photo.digest for photo in photos} - in_data
        if self.added:
            self.notes.append(f"Corrections add {counted(len(self.added), 'photo')} to the data.")
        self._keep_those_that_hold(photos)
        own = {digest: correction.label for digest, correction in self.kept.items()}
        shared = {photo.picture: own[photo.digest] for photo in photos if photo.digest in own}
        labels = [own.get(p.digest, shared.get(p.picture, p.label)) for p in photos]
        waiting, kept, skipped = self._too_rare(photos, labels), [], []
        for photo, label in zip(photos, labels, strict=True):
            if label is None or label in waiting:
                reason = LEFT_OUT if label is None else "its new class has too few photos"
                skipped.append(Skipped(photo.path, reason))
            else:
                kept.append(replace(photo, label=label))
        return kept, skipped

    def _keep_those_that_hold(self, photos: Sequence[Photo]) -> None:
        """A label that was changed in the data after its correction is the newer one."""
        copies: dict[str, list[Photo]] = {}
        for photo in (photo for photo in photos if photo.digest in self.corrections):
            copies.setdefault(photo.digest, []).append(photo)
        outdated, gone, then = [], [], {photo.digest: photo.label for photo in self.known}
        for digest, one in self.corrections.items():
            labels = [photo.label for photo in copies.get(digest, [])]
            if not labels:
                self.kept[digest] = one  # it may come back
                gone += [one.path] * (one.given is None and one.label is not None)
            elif one.given is None or {one.given, one.label, then.get(digest)}.intersection(labels):
                given = one.given if one.given in labels else labels[0]
                path = copies[digest][0].path
                self.kept[digest] = one._replace(
                    path=path, given=None if digest in self.added else given
                )
            else:
                outdated.append(one.path)
        for paths, why in ((outdated, "the data has a newer label"), (gone, "the photo is gone")):
            if paths:
                names = some(map(storage.basename, paths), 3)
                self.notes.append(
                    f"Not applied: {counted(len(paths), 'correction')}, as {why} ({names})."
                )

    def _too_rare(self, photos: Sequence[Photo], labels: Sequence[str | None]) -> set[str]:
        """Classes that only corrections name, and that could not yet fill each split."""
        old = {photo.label for photo in photos if photo.digest not in self.added}
        pairs = {(label, photo.picture) for label, photo in zip(labels, photos, strict=True)}
        sizes = Counter(label for label, _ in pairs if label and label not in old)
        rare = {name for name, size in sizes.items() if size < len(SPLITS) and not self.multi_label}
        if rare:
            self.notes.append(
                f"New classes wait until they have {len(SPLITS)} photos: {some(sorted(rare))}."
            )
        return rare


def _by_content(paths: Iterable[str]) -> Iterable[tuple[str | None, str]]:
    return map_in_threads(lambda path: (digest_at(path), path), paths)
