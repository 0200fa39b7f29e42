"""A run that follows another: what it takes over from that one, and what has changed since."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from imgcls import storage
from imgcls.data.audit import Audit
from imgcls.data.split import Pins, Split
from imgcls.evaluation.paired import Answered, compared
from imgcls.history.correcting import Correcting
from imgcls.history.corrections import Corrections, carry_into
from imgcls.history.known import opinions, read_known
from imgcls.options import Options
from imgcls.run import Run, best_entry, open_run
from imgcls.search.folder import below
from imgcls.targets import targets_for

INHERITED = ("groups", "seed", "recall", "background", "min_speed", "image_size", "multi_label")
OF_THE_SAME_DATA = ("labels", "skip")
CHANGES = "changes.json"


class Earlier:
    def __init__(self, location: str) -> None:
        self.run = open_run(location)
        self.origin, self.summary = self.run.origin, self.run.summary
        self.known = read_known(self.run)
        corrections = Corrections(self.run, self.known).current()
        self.correcting = Correcting(
            corrections, self.known, self.summary.get("multi_label", False)
        )

    def inherited(self, options: Options, data: str, study: str) -> Options:
        """Each option that is not given is as it was."""
        then = self.origin["options"] | {"multi_label": self.correcting.multi_label}
        is_same_data = storage.absolute(data) == self.origin["audit"]["source"]
        names = INHERITED + OF_THE_SAME_DATA * is_same_data
        names += ("models",) * (study == self.origin["study"])
        taken = {
            name: then[name] for name in names if then.get(name) and not getattr(options, name)
        }
        return replace(options, after=self.run.path, **taken)

    def pins(self, audit: Audit) -> Pins:
        """A photo is known by its content or, if it was edited, by its place in the data."""
        source = self.origin["audit"]["source"]
        by_place = {below(source, photo.path): photo.split for photo in self.known}
        splits = {
            photo.digest: by_place[place]
            for photo in audit.photos
            if (place := below(audit.source, photo.path)) in by_place
        }
        splits |= {photo.digest: photo.split for photo in self.known}
        return Pins(splits, frozenset(self.correcting.added))

    def hand_over(self, run: Run) -> None:
        carry_into(run, self.correcting.kept.values())

    def changes(self, split: Split) -> dict[str, Any]:
        then = {photo.digest: photo.label for photo in self.known}
        now = {photo.digest: photo.label for photo in split.photos}
        unread = sum(not photo.digest for photo in self.known)
        return {
            "after": self.run.name,
            "relabelled": sum(then.get(digest, label) != label for digest, label in now.items()),
            "added": max(0, len(now.keys() - then.keys()) - unread),
            "removed": len(then.keys() - now.keys() - {""}),
            "classes": sorted(set(split.classes) - set(self.summary["classes"])),
        }

    def record_changes(self, run: Run, split: Split) -> dict[str, Any]:
        """With both winners on the test photos that they share, under today's labels."""
        known = read_known(run)
        old, new = dict(_answers(self.run, self.known)), dict(_answers(run, known))
        shared = [
            Answered(p.path, p.label, p.group, old[p.digest], new[p.digest])
            for p in known
            if p.digest in old and p.digest in new
        ]
        changes = self.changes(split)
        if shared:
            changes["comparison"] = compared(shared, split.targets.multi_label)
        storage.write_json(run.state(CHANGES), changes)
        return changes


def _answers(run: Run, known: list) -> Iterator[tuple[str, str]]:
    if best := best_entry(summary := run.summary):
        targets = targets_for(summary["classes"], best.get("thresholds"))
        for digest, probabilities in opinions(run, best["name"], known, "test").items():
            yield digest, targets.answer(probabilities)
