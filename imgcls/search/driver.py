"""A whole run, from the photos to the report."""

import contextlib
import math
import os
import shlex
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from imgcls import storage
from imgcls.data.audit import Audit, audit
from imgcls.data.cache import cache_limit, default_cache
from imgcls.data.groups import NO_MATCHES, is_off
from imgcls.data.landmarks import Landmarks
from imgcls.data.manifest import read_manifest
from imgcls.data.matching import match_photos
from imgcls.data.split import NO_PINS, Split
from imgcls.data.splitting import make_split
from imgcls.errors import ImgclsError
from imgcls.evaluation.recall import allowed_misses
from imgcls.hardware import cores, may_have_gpu
from imgcls.models import gpu
from imgcls.options import Options, listed
from imgcls.planning import costs
from imgcls.planning.placement import check_workers
from imgcls.report.text import describe_audit, describe_changes, show_leaderboard
from imgcls.run import Run
from imgcls.search.after import Earlier
from imgcls.search.folder import abandon, earlier_split, start_run, write_split
from imgcls.search.leaderboard import Leaderboard
from imgcls.study import Study
from imgcls.terminal import Terminal, duration
from imgcls.trials import TrialStore

if TYPE_CHECKING:
    from imgcls.bench import Bench
    from imgcls.executor import Executor

TOLERANCE = 0.05  # of the budget: a run that leaves more unspent says why


def run_study(
    study: Study,
    data: str | os.PathLike[str],
    options: Options,
    started: float,
    synthetic: bool = False,
    executor: "Executor | None" = None,
) -> Run:
    """`started` is when the budget began to run. With no `executor`, Ray does the work."""
    cache_limit()  # a bad value is refused before any work
    is_a_repeat = bool(options.after) and options.budget is None and not options.models
    if earlier := Earlier(options.after) if options.after else None:
        options = earlier.inherited(options, os.fspath(data), study.name)
    terminal, cache = Terminal(deadline=started + options.budget_seconds()), default_cache()
    with terminal.live():
        checked, split = _audit_and_split(study, data, options, cache, terminal, earlier)
        for note in split.notes:
            terminal.say(note)
        _check_recall(split, options)
        split.targets.background(options.background)

        run = start_run(study, options, checked, split, synthetic, terminal.say)
        board = Leaderboard(run, split, synthetic, started)
        try:
            write_split(run, split)
            if earlier and not options.resume:
                earlier.hand_over(run)
            board.publish()
            terminal.say(_outlook(run, options, is_a_repeat))
            with _logging_to(run), contextlib.ExitStack() as stack:
                stack.enter_context(_stop_on_sigterm())
                executor = executor or _on_demand(stack, options, board, cache, terminal)
                from imgcls.bench import Bench

                bench = Bench(
                    options=options,
                    run=run,
                    cache=cache,
                    split=board.split,
                    executor=executor,
                    terminal=terminal,
                )
                board.ended = _search(study, bench, board, earlier, is_a_repeat)
        except BaseException as error:
            if isinstance(error, ImgclsError) and not options.resume and not board.entries:
                abandon(run)
            else:
                kept = f" The best model so far is {run.best}." * bool(board.ranked())
                name = shlex.quote(run.name)
                terminal.say(f"Stopped.{kept} Add --name {name} --resume to continue.")
            raise
        if not board.ranked():
            notes = (f"{entry['name']}: {entry['note']}" for entry in board.entries.values())
            raise ImgclsError(f"No model was trained. {next(notes)} (log: {run.path}/ray.log)")
        terminal.doing("Writing the report")
        changes = earlier.record_changes(run, board.split) if earlier else None
        _write_report(board)
    is_early = terminal.deadline - time.time() > TOLERANCE * options.budget_seconds()
    for line in describe_changes(changes) if changes else ():
        terminal.say(line)
    show_leaderboard(terminal, run, is_early and not is_a_repeat)
    return run


def _audit_and_split(
    study: Study,
    data: str | os.PathLike[str],
    options: Options,
    cache: str,
    terminal: Terminal,
    earlier: Earlier | None,
) -> tuple[Audit, Split]:
    terminal.doing("Listing photos")
    manifest = read_manifest(data, options.labels, listed(options.skip), options.multi_label)
    manifest = earlier.correcting.with_new_photos(manifest) if earlier else manifest
    count, is_matched = len(manifest.entries), not is_off(options.groups)
    share = costs.share_to_match(count, options.budget_seconds(), cores())
    landmarks, advance = Landmarks(cache, count, share), terminal.counting("Checking photos", count)
    look = landmarks.note if is_matched else None
    correcting = earlier.correcting if earlier else None
    checked = audit(manifest, cache, advance, look, correcting)
    checked.notes.extend(correcting.notes if correcting else ())
    for line in describe_audit(checked.to_json()):
        terminal.say(line)
    if not (options.labels or options.resume):
        checked.check_conflicts()
    if options.resume and (split := earlier_split(options, checked)):
        return checked, split
    terminal.doing("Looking for shots of one thing")
    matches = match_photos(checked.photos, landmarks) if is_matched else NO_MATCHES
    split = make_split(
        checked.photos,
        study.shares,
        options.groups,
        options.seed,
        matches,
        checked.source,
        manifest.multi_label,
        earlier.pins(checked) if earlier else NO_PINS,
    )
    return checked, replace(split, checked=frozenset(correcting.kept if correcting else ()))


def _outlook(run: Run, options: Options, is_a_repeat: bool) -> str:
    if is_a_repeat:
        return f"Training the earlier winner again, into {run.path}. To search on, give a --budget."
    seconds = options.budget_seconds()
    limit = "with no time limit" if seconds == math.inf else f"for up to {duration(seconds)}"
    return f"Searching {limit} (--budget), into {run.path}. Ctrl-C keeps the best model so far."


def _on_demand(
    stack: contextlib.ExitStack,
    options: Options,
    board: Leaderboard,
    cache: str,
    terminal: Terminal,
) -> "Executor":
    """Only on one machine, with one GPU at most, does the work begin without Ray."""
    terminal.doing("Loading torch")
    from imgcls.runtime.on_demand import OnDemand

    is_in_a_session = (ray := sys.modules.get("ray")) and ray.is_initialized()
    is_local = not (options.address or os.environ.get("RAY_ADDRESS") or is_in_a_session)
    if is_local and may_have_gpu() and (problem := gpu.gpu_problem()):
        terminal.say(gpu.unusable("this machine", problem))
    own_gpu = is_local and gpu.local_gpus() == 1
    executor = OnDemand(
        lambda: stack.enter_context(_ray(options, board, cache, terminal, own_gpu)), own_gpu
    )
    if not is_local or options.workers or gpu.local_gpus() > 1:
        executor.start()
    return executor


@contextlib.contextmanager
def _ray(
    options: Options, board: Leaderboard, cache: str, terminal: Terminal, own_gpu: bool
) -> Iterator["Executor"]:
    # Imported late, so that bad input is refused before Ray and torch are loaded.
    terminal.doing("Starting Ray")
    from imgcls.runtime import autoscaler, cluster

    with cluster.connected(options.address) as dashboard, _stop_on_sigterm():
        if board.synthetic and (len(cluster.nodes()) > 1 or autoscaler.is_present()):
            raise ImgclsError("The demo is for one machine: pass --data, or set IMGCLS_DATA.")
        if dashboard:
            terminal.say(f"Ray dashboard: {dashboard}")
        scaler = autoscaler.Autoscaler(terminal.doing)
        scaler.provide(options.workers or 1)
        cluster.check_storage(
            {"the results (--results)": board.run.path, "the cache (IMGCLS_CACHE)": cache},
            {"the photos (--data)": board.split.photos[0].path},
        )
        from imgcls.runtime.executor import RayExecutor

        executor = RayExecutor(terminal.say, scaler)
        if not own_gpu:
            executor.gpus.warm()
        check_workers(cluster.nodes(), options.workers or 1)
        cluster.import_in_workers("timm", "ray.data")
        yield executor


def _search(
    study: Study, bench: "Bench", board: Leaderboard, earlier: Earlier | None, is_a_repeat: bool
) -> str:
    from imgcls.candidates.repeat import repeating
    from imgcls.candidates.roster import enter_candidates
    from imgcls.search.run import Search

    scratch_size = study.demo.image_size if study.demo and board.synthetic else None
    candidates = enter_candidates(study, bench.options, scratch_size)
    board.test_only(bench.held_out("test"))
    bench.split, deadline = board.split, bench.terminal.deadline
    if earlier:
        scored = {entry["name"]: entry for entry in earlier.summary["candidates"] if entry["val"]}
        photos = earlier.run.sizes["train"] + earlier.run.sizes["val"]
        Search(bench, board, repeating(candidates, scored, photos), deadline, is_brief=True).run()
        if is_a_repeat and board.ranked():
            return "the earlier winner was trained again, and no --budget asked for more"
    return Search(bench, board, candidates, deadline).run()


def _write_report(board: Leaderboard) -> None:
    from imgcls.report.evidence import save_examples
    from imgcls.report.page import write_report

    board.publish()
    save_examples(board.run, board.split)
    write_report(board.run)
    for name in storage.list_folders(board.run.state("checkpoints")):
        TrialStore(board.run.path, name).clear_scratch()
    board.publish(finished=True)


def _check_recall(split: Split, options: Options) -> None:
    counts = split.targets.class_counts(split.labels[split.rows("val")])
    for name, target in options.recall_targets().items():
        if name not in split.classes:
            raise ImgclsError(f"--recall: {name!r} is not one of {', '.join(split.classes)}.")
        allowed_misses(name, int(counts[split.classes.index(name)]), target)


@contextlib.contextmanager
def _logging_to(run: Run) -> Iterator[None]:
    """Send whatever Ray and the libraries print to the run's `ray.log`."""
    target, remote = f"{run.path}/ray.log", storage.is_remote(run.path)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "ray.log") if remote else Path(target)
        # Never closed: libraries keep handlers that were bound to it while it was standard error.
        log = path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
        try:
            with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
                yield
        finally:
            if remote:
                storage.write_bytes(target, path.read_bytes())


@contextlib.contextmanager
def _stop_on_sigterm() -> Iterator[None]:
    """`ray job stop` sends SIGTERM; treat it as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
