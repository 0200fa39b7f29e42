"""The search itself: ask the planner, do as it says, and enter the result."""

import contextlib
import errno
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from imgcls.bench import Bench, Result
from imgcls.candidates.contract import Candidate, Finding
from imgcls.data.cache import trim_cache
from imgcls.data.entries import SPLITS, Skipped
from imgcls.data.shards import LostPhotosError, find_lost
from imgcls.errors import ImgclsError, UnsuitedError, describe
from imgcls.hardware import release_freed_memory
from imgcls.models import gpu
from imgcls.planning import growth
from imgcls.planning.offers import Measure, Offer, Step, Stop
from imgcls.planning.planner import Lead, Situation, plan
from imgcls.report.text import describe_skipped
from imgcls.search.finish import finish
from imgcls.search.folder import record_loss
from imgcls.search.leaderboard import Leaderboard
from imgcls.targets.contract import varies
from imgcls.targets.metrics import headline

DISK_FULL = "No space left on device"
MOST_PHOTOS_KEPT = 30_000  # a finding holds its features


@dataclass
class Search:
    bench: Bench
    board: Leaderboard
    candidates: Sequence[Candidate]
    deadline: float
    is_brief: bool = False
    """So little is to be done that only a network is worth starting Ray for."""
    failed: set[str] = field(default_factory=set)
    awaiting_refit: dict[str, Finding] = field(default_factory=dict)
    cache_saved: float = 0

    def run(self) -> str:
        """Gives the reason for stopping."""
        while True:
            try:
                step = plan(situation := self._situation())
                if isinstance(step, Stop):
                    break
                if isinstance(step, Measure):
                    self._measure(step, situation.offers)
                elif not self._has_grown(situation, step.offer):
                    if self.is_brief and not step.offer.trials:
                        step = replace(step, on_ray=False, on_tune=False)
                    if step.on_ray:
                        self.bench.executor.start()
                    with self._failing(step.offer.candidate):
                        self._take(step)
                release_freed_memory()
            except LostPhotosError as error:
                self._go_on_without(find_lost(self.bench.split.photos) or error.lost)
        for name, note in step.notes.items():
            if name not in self.board.entries:
                self._mark(name, "not run", note)
        return step.reason

    def _situation(self) -> Situation:
        bench, ranked = self.bench, self.board.ranked()
        bench.results = {e["name"]: self._result(e, ranked) for e in ranked}
        offers: list[Offer] = []
        for candidate in (c for c in self.candidates if c.name not in self.failed):
            with self._failing(candidate.name):
                offers += candidate.offers(bench)
        offers += [finding.refit for finding in self.awaiting_refit.values() if finding.refit]
        leads = (
            Lead(e["name"], bench.results[e["name"]].score, e.get("held_out", 0)) for e in ranked
        )
        return Situation(
            now=time.time(),
            deadline=self.deadline,
            budget=bench.options.budget_seconds(),
            machine=bench.machine,
            offers=offers,
            lead=next(leads, None),
            models=len(ranked),
            cache_saved=self.cache_saved,
            workers=bench.options.workers,
            min_speed=bench.options.min_speed,
        )

    def _result(self, entry: dict[str, Any], ranked: Sequence[dict[str, Any]]) -> Result:
        """A leader that was judged on fewer photos, which may be easy ones, keeps just its lead."""
        split, score = self.bench.split, headline(entry["val"])[1]
        widest = max(ranked, key=lambda other: other.get("held_out", 0))
        if entry is ranked[0] and entry is not widest:
            score = min(score, headline(widest["val"])[1] - headline(widest["against_best"])[1])
        used = entry.get("trained_on", len(split.photos)) + len(split.rows("val")) * split.own_val
        return Result(score, used, entry["params"])

    def _measure(self, step: Measure, offers: Sequence[Offer]) -> None:
        bench, orders = self.bench, [(task, self.bench.gauges[task]) for task in sorted(step.tasks)]
        bench.terminal.doing("Measuring this hardware")
        for task, found in bench.executor.map(_gauge, orders, "Measuring speeds", on_gpus=True):
            if isinstance(found, float):
                bench.speeds[task] = found
                continue
            for name in {offer.candidate for offer in offers if task in offer.tasks}:
                self._fail(name, found)

    def _has_grown(self, situation: Situation, offer: Offer) -> bool:
        more = growth.slots_to_add(situation, offer)
        return bool(more) and self.bench.executor.grow(more, growth.PATIENCE)

    def _take(self, step: Step) -> None:
        bench, name = self.bench, step.offer.candidate
        self.cache_saved += step.cache_saves * (name not in bench.results)
        searched = self.awaiting_refit.pop(name, None)
        finding = searched or next(c for c in self.candidates if c.name == name).search(bench, step)
        entry = finish(bench, name, finding, finding.fit(step))
        release_freed_memory()
        self.board.add(entry)
        bench.findings.pop(name, None)
        if finding.architecture and len(finding.rows) <= MOST_PHOTOS_KEPT:
            bench.findings[name] = finding
        if searched:
            bench.terminal.say(f"{name}: refitted on {entry['trained_on']:,} photos")
        else:
            self.awaiting_refit |= {name: finding} if finding.refit else {}
            (kind, score), count = headline(entry["val"]), entry["held_out"]
            bench.terminal.say(f"{name}: validation {kind} {score:.3f} on {count:,} photos")
        trim_cache(bench.cache)

    @contextlib.contextmanager
    def _failing(self, name: str) -> Iterator[None]:
        """An error ends one candidate, and the others go on."""
        try:
            yield
        except LostPhotosError:
            if name not in self.board.entries:
                self.bench.trials(name).forget_all()  # they were scored on other rows
            raise
        except UnsuitedError as error:
            self.failed.add(name)
            self._mark(name, "not run", str(error))
        except Exception as error:
            traceback.print_exc()
            if DISK_FULL in str(error):  # every other candidate would fail too
                raise OSError(errno.ENOSPC, DISK_FULL) from error
            self._fail(name, describe(error))

    def _fail(self, name: str, cause: str) -> None:
        self.failed.add(name)
        if name in self.bench.results:
            self.bench.terminal.say(f"{name} keeps its model; training it further failed: {cause}")
        else:
            self._mark(name, "failed", cause)

    def _mark(self, name: str, status: str, note: str) -> None:
        self.board.add_unscored(name, status, note)
        self.bench.terminal.say(f"{name}: {status}: {note}")

    def _go_on_without(self, lost: Sequence[Skipped]) -> None:
        bench, paths = self.bench, {file.path for file in lost}
        rows = [row for row, photo in enumerate(bench.split.photos) if photo.path in paths]
        left = bench.split.without(rows)
        sizes, (first, *_) = [len(left.rows(name)) for name in SPLITS], lost
        if not varies(left.labels[left.rows("train")]) or not all(sizes):
            raise ImgclsError(f"Too few photos are left; for example {first.path}: {first.reason}")
        for line in describe_skipped([vars(file) for file in lost]):
            bench.terminal.say(line)
        self.board.leave_out(rows)
        bench.split, self.awaiting_refit = self.board.split, {}  # their rows have other numbers now
        bench.findings.clear()
        record_loss(bench.run, bench.split, lost)


def _gauge(order: tuple[str, Callable[[], float]]) -> tuple[str, float | str]:
    task, gauge = order
    try:
        with gpu.TURN if gpu.has_gpu() else contextlib.nullcontext():
            return task, gauge()
    except LostPhotosError:
        raise
    except Exception as error:
        return task, describe(error)
    finally:
        release_freed_memory()
