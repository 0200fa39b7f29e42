"""A whole run, from the photos to the report."""

import contextlib
import math
import os
import shlex
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from imgcls import storage
from imgcls.data.audit import audit
from imgcls.data.cache import default_cache
from imgcls.data.manifest import read_manifest
from imgcls.data.split import Split, make_split
from imgcls.errors import ImgclsError
from imgcls.evaluation.calibration import allowed_misses
from imgcls.options import Options, listed
from imgcls.report.text import describe_audit, show_leaderboard
from imgcls.run import Run
from imgcls.search.leaderboard import Leaderboard
from imgcls.search.origin import abandon, start_run, write_split
from imgcls.study import Study
from imgcls.terminal import Terminal, duration
from imgcls.trials import TrialStore

REPORT_SECONDS = 4
REPORT_SECONDS_PER_CANDIDATE = 0.5


def run_study(
    study: Study,
    data: str | os.PathLike[str],
    options: Options,
    started: float,
    synthetic: bool = False,
) -> Run:
    """`started` is when the budget began to run."""
    terminal, cache = Terminal(deadline=started + options.budget_seconds()), default_cache()
    with terminal.live():
        terminal.doing("Listing photos")
        manifest = read_manifest(data, options.labels, listed(options.skip))
        checked = audit(
            manifest, cache, terminal.counting("Checking photos", len(manifest.entries))
        )
        for line in describe_audit(checked.to_json()):
            terminal.say(line)
        split = make_split(checked.photos, study.shares, options.groups, options.seed)
        for note in split.notes:
            terminal.say(note)
        _check_recall(split, options)

        run = start_run(study, options, checked, split, synthetic)
        board = Leaderboard(run, split, synthetic, started)
        try:
            write_split(run, split)
            board.publish()
            terminal.say(_outlook(run, options))
            with _logging_to(run):
                _search(study, options, board, cache, terminal)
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
        _write_report(board)
    show_leaderboard(terminal, run)
    return run


def _outlook(run: Run, options: Options) -> str:
    seconds = options.budget_seconds()
    limit = "with no time limit" if seconds == math.inf else f"for up to {duration(seconds)}"
    return f"Searching {limit} (--budget), into {run.path}. Ctrl-C keeps the best model so far."


def _search(
    study: Study, options: Options, board: Leaderboard, cache: str, terminal: Terminal
) -> None:
    # Imported late, so that bad input is refused before Ray and torch are loaded.
    terminal.doing("Starting Ray")
    from imgcls.runtime import cluster

    run, split = board.run, board.split
    with cluster.connected(options.address) as dashboard, _stop_on_sigterm():
        if board.synthetic and not cluster.is_one_machine():
            raise ImgclsError("The demo is for one machine: pass --data, or set IMGCLS_DATA.")
        if dashboard:
            terminal.say(f"Ray dashboard: {dashboard}")
        with cluster.scaled_up(options.workers or 1, terminal.doing):
            cluster.check_storage(
                {"the results (--results)": run.path, "the cache (IMGCLS_CACHE)": cache},
                {"the photos (--data)": split.photos[0].path},
            )
            terminal.doing("Loading torch")
            if study.pretrained and not options.models:
                cluster.import_in_workers("timm", "ray.data")  # while this process does the same
            from imgcls.search.context import Context
            from imgcls.search.stages import plan_stages, run_stages

            stages = plan_stages(study, options)
            context = Context(options=options, run=run, cache=cache, board=board, terminal=terminal)
            reserve = REPORT_SECONDS + REPORT_SECONDS_PER_CANDIDATE * sum(
                len(s.names) for s in stages
            )
            run_stages(context, stages, terminal.deadline - reserve)


def _write_report(board: Leaderboard) -> None:
    from imgcls.report.evidence import save_examples
    from imgcls.report.page import write_report

    save_examples(board.run, board.split)
    write_report(board.run)
    for name in storage.list_folders(board.run.state("checkpoints")):
        TrialStore(board.run.path, name).clear_scratch()
    board.publish(finished=True)


def _check_recall(split: Split, options: Options) -> None:
    if wanted := options.recall_target():
        name, target = wanted
        if name not in split.classes:
            raise ImgclsError(f"--recall: {name!r} is not one of {', '.join(split.classes)}.")
        positives = split.labels[split.rows("val")] == split.classes.index(name)
        allowed_misses(name, int(positives.sum()), target)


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
