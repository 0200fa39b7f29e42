"""Results in words and tables, for the terminal."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from imgcls.models.card import recall_rules
from imgcls.run import Run, best_entry, list_runs
from imgcls.targets.metrics import headline
from imgcls.terminal import Terminal, counted, duration, some

BRIEF = 5
MOST_COPIES = 4
RANKING = "mean_average_precision"
MOST_NAMED = 10
NOT_AUDITED = (
    "Not looked for: other shots of one thing, such as bursts, exposures and turned or cropped "
    "copies. imgcls tune finds those and keeps them in one split."
)


def with_interval(scores: dict[str, Any], name: str) -> str:
    low, high = scores[f"{name}_interval"]
    return f"{scores[name]:.3f} ({low:.3f}–{high:.3f})"


def describe_audit(audit: dict[str, Any], full: bool = False) -> Iterator[str]:
    """The totals come last, where a long list cannot push them off the screen."""

    def short(path: str) -> str:
        return path.removeprefix(f"{audit['source']}/")

    classes, skipped = audit["classes"], audit["skipped"]
    yield audit["reading"]
    lines = describe_skipped(skipped, short)
    for copies in audit["conflicts"]:
        labelled = (f"{short(copy['path'])} ({copy['label']})" for copy in copies)
        shown = [*itertools.islice(labelled, None if full else MOST_COPIES)]
        shown += [f"{len(copies) - len(shown)} more"] * (len(shown) < len(copies))
        lines.append("Left out, labels conflict: " + " = ".join(shown))
    if full:
        yield from ("Duplicates: " + " = ".join(map(short, c)) for c in audit["duplicates"])
        yield from lines
        yield from (f"  {count:7,}  {name}" for name, count in classes.items())
        for side, s in audit["sizes"].items():
            yield f"{side.capitalize()}: {s['min']} to {s['max']} px, median {s['median']}"
    else:
        yield from lines[:BRIEF]
        if len(lines) > BRIEF:
            yield f"… and {len(lines) - BRIEF} more; imgcls audit --json lists them all."
    yield from audit["notes"]
    yield (
        f"{audit['usable']:,} usable photos in {len(classes)} classes; "
        f"{len(skipped)} skipped, {counted(len(audit['duplicates']), 'set')} of duplicates, "
        f"{len(audit['conflicts'])} with conflicting labels."
    )


def describe_skipped(
    files: Sequence[dict[str, str]], short: Callable[[str], str] = str
) -> list[str]:
    """A line for each file, or one for all of a large folder that has no labels."""
    by_reason = defaultdict(list)
    for file in files:
        by_reason[file["reason"]].append(short(file["path"]))
    lines = []
    for reason, paths in by_reason.items():
        if len(paths) > MOST_NAMED:
            lines.append(f"Skipped {len(paths):,} files ({some(paths, 3)}): {reason}")
        else:
            lines += [f"Skipped {path}: {reason}" for path in paths]
    return lines


def describe_evaluation(result: dict[str, Any]) -> Iterator[str]:
    yield from (result["reading"], *result["notes"])
    yield (
        f"{result['images']:,} images{' of the test split' * (result['split'] == 'test')}"
        + f", in {counted(result['groups'], 'group')}" * (result["groups"] < result["images"])
    )
    if result["trained_on"]:
        yield f"Left out: {result['trained_on']:,} more: the model trained on them or on twins."
    if not result["training_known"]:
        yield (
            "This model has no record of the photos that it trained on. Any of them among these "
            "flatter the scores."
        )
    if RANKING in result:
        yield f"Mean average precision  {with_interval(result, RANKING)}"
    yield f"{_accuracy(result)}  {with_interval(result, 'accuracy')}"
    yield f"Macro-F1  {with_interval(result, 'macro_f1')}"
    yield "Precision  Recall     F1  Images  Class"
    for name, s in result["classes"].items():
        yield f"{s['precision']:9.3f} {s['recall']:7.3f} {s['f1']:6.3f} {s['images']:7}  {name}"
    yield from describe_skipped(result["skipped"])


def describe_changes(changes: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Since {changes['after']}: {counted(changes['relabelled'], 'label')} changed, "
        f"{counted(changes['added'], 'photo')} added and {changes['removed']:,} left out."
        + f" New classes: {some(changes['classes'])}."
        * bool(changes["classes"])
    )
    if comparison := changes.get("comparison"):
        yield verdict_on(comparison)


def verdict_on(result: dict[str, Any]) -> str:
    opening = {
        "better": "The new model is better",
        "worse": "The new model is worse",
        "cannot tell": "These photos cannot tell the two models apart",
    }[result["verdict"]]
    low, high = result["interval"]
    return (
        f"{opening}: macro-F1 {result['old']:.3f} before and {result['new']:.3f} now, a change of "
        f"{result['difference']:+.3f} ({low:+.3f} to {high:+.3f}, 95% interval) on "
        f"{counted(result['images'], 'photo')} that neither trained on. It fixes "
        f"{len(result['fixed']):,} of them and breaks {len(result['broken']):,}."
    )


def describe_comparison(result: dict[str, Any]) -> Iterator[str]:
    yield from (*result["notes"], f"Verdict: {result['verdict']}", verdict_on(result))
    yield "Old F1  New F1  Change  Images  Class"
    for name, s in result["classes"].items():
        yield f"{s['old']:6.3f} {s['new']:7.3f} {s['difference']:+7.3f} {s['images']:7}  {name}"
    for kind, wrong in (("fixed", "old"), ("broken", "new")):
        if photos := result[kind]:
            yield f"{kind.capitalize()}{', of which --json lists all' * (len(photos) > 10)}:"
        for photo in photos[:10]:
            said = f"the {wrong} model says {photo[wrong] or 'nothing'}"
            yield f"  {photo['path']} is {photo['label'] or 'nothing'}; {said}"
    yield from describe_skipped(result["skipped"])


def show_leaderboard(terminal: Terminal, run: Run, is_early: bool) -> None:
    summary = run.summary
    baseline = summary["baseline"] | {"name": "majority class", "status": "baseline"}
    ranks = RANKING in baseline["test"]
    scores = (
        ["Val mAP", "Test mAP (95%)", "Macro-F1"] if ranks else ["Val F1", "Test macro-F1 (95%)"]
    )
    table = _table("Model", *scores, _accuracy(baseline["test"]), "MB", "Img/s", "Status")
    for entry in (*summary["candidates"], baseline):
        mark = (
            " *" if entry["name"] == summary["best"] else " =" * entry.get("tied_with_best", False)
        )
        cells = [""] * (len(scores) + 1)
        if test := entry["test"]:
            cells = [
                f"{headline(entry['val'])[1]:.3f}",
                with_interval(test, RANKING if ranks else "macro_f1"),
                *[f"{test['macro_f1']:.3f}"] * ranks,
                f"{test['accuracy']:.3f}",
            ]
        costs = (
            f"{entry[name]:,.0f}" if name in entry else ""
            for name in ("size_mb", "images_per_second")
        )
        table.add_row(entry["name"] + mark, *cells, *costs, entry["status"])
    _print(terminal.console, table)
    terminal.say("* best on held-out photos    = cannot be told from the best on the test split")
    rules = recall_rules(best["recall"]) if (best := best_entry(summary)) else []
    for recall in (rule for rule in rules if "test_recall" in rule):
        terminal.say(
            f"Flagging {recall['class']} at {recall['threshold']:.3g} or more: test recall "
            f"{with_interval(recall, 'test_recall')}, "
            f"{recall['review_share']:.0%} of photos to review."
        )
    if best and best["images_per_second"] < (run.origin["options"].get("min_speed") or 0):
        terminal.say("No model turned out to reach --min-speed.")
    if best and best["note"]:
        terminal.say(f"{best['name']} was shortened: {best['note']}.")
    for line in describe_honesty(summary, run.origin):
        terminal.say(line)
    if summary["tested_on"] + summary["twins"] < (available := run.sizes["test"]):
        terminal.say(f"Tested on {summary['tested_on']:,} of the {available:,} test photos.")
    if is_early:
        terminal.say(f"Ended early: {summary['ended']}.")
    if summary["synthetic"]:
        terminal.say("These scores are on synthetic images.")
    terminal.say(f"Finished in {duration(summary['seconds'])}. Best model: {run.best}")
    terminal.say(f"Report: {run.report}")


def describe_honesty(summary: dict[str, Any], origin: dict[str, Any]) -> Iterator[str]:
    """Where the test split alone would mislead."""
    if (best := best_entry(summary)) and (leaky := best.get("test_with_twins")):
        yield (
            f"The scores leave out {counted(summary['twins'], 'test photo')} with a twin in "
            f"training. With them, macro-F1 is {with_interval(leaky, 'macro_f1')}."
        )
    if summary["has_thin_test"]:
        groups = counted(origin["test_groups"], "independent group")
        yield f"The test split has {groups}: too few, for these classes, to go by."
    if nested := summary["nested"]:
        yield (
            f"Go by nested cross-validation on {nested['photos']:,} photos in {nested['groups']:,} "
            f"groups: macro-F1 {with_interval(nested, 'macro_f1')}"
            + (f", mAP {with_interval(nested, RANKING)}." if RANKING in nested else ".")
        )


def show_runs(results: str) -> None:
    table = _table("Run", "Status", "Best model", "Val macro-F1", "Test macro-F1", "Time")
    for run in list_runs(results):
        summary = run.summary
        best = best_entry(summary)
        cells = (
            [best["name"], *(f"{best[s]['macro_f1']:.3f}" for s in ("val", "test"))]
            if best
            else [""] * 3
        )
        if nested := summary.get("nested"):
            cells[2] = f"{nested['macro_f1']:.3f} (nested)"
        table.add_row(
            run.name,
            "finished" if summary["finished"] else "unfinished",
            *cells,
            duration(summary["seconds"]),
        )
    if table.rows:
        _print(Terminal().console, table)
    else:
        print(f"There are no runs in {results}.")


def _accuracy(scores: dict[str, Any]) -> str:
    return "Exact match" if RANKING in scores else "Accuracy"


def _table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _print(console: Console, table: Table) -> None:
    if not console.is_terminal:  # a log has no width to fit
        console.width = 200
    console.print(table)
