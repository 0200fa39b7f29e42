"""The `imgcls` command. Each subcommand imports what it needs, so that help is instant."""

import functools
import json as json_format
import logging
import sys
from pathlib import Path
from typing import Literal

import imgcls
from imgcls import storage
from imgcls.command import FlatOptions, new_app, process_start, run_app
from imgcls.data.cache import cache_limit, clear_cache, default_cache, list_cache
from imgcls.hardware import keep_freed_memory
from imgcls.options import Options, listed, results_folder
from imgcls.terminal import Terminal

app = new_app("imgcls", "From a folder of labelled photos to a classifier you can trust.")


@app.command
def tune(data: str, /, *, options: FlatOptions = None) -> None:
    """Find the best classifier that the time budget allows.

    Parameters
    ----------
    data
        A folder of photos or a label file, local or s3://.
    """
    started = process_start()
    from imgcls.search.driver import run_study
    from imgcls.study import Study

    run_study(Study(name="tune"), data, options or Options(), started)


@app.command
def audit(
    data: str,
    /,
    *,
    labels: str | None = None,
    multi_label: bool = False,
    skip: str | None = None,
    json: bool = False,
) -> None:
    """Count the photos and find broken files, duplicates and conflicting labels.

    Parameters
    ----------
    data
        A folder of photos or a label file, local or s3://.
    labels
        Where the labels are, if that is unclear: folders, subfolders, names, or a file's column.
    multi_label
        A photo can have several labels or none, if the files alone do not show it.
    skip
        Comma-separated folders or files of the data to leave out.
    json
        Print only JSON.
    """
    from imgcls.data.audit import audit
    from imgcls.data.manifest import read_manifest
    from imgcls.data.split import Shares
    from imgcls.data.splitting import check_classes, make_split
    from imgcls.report.text import NOT_AUDITED, describe_audit

    with Terminal(sys.stderr).live() as progress:
        manifest = read_manifest(data, labels, listed(skip), multi_label)
        check_classes(entry.label for entry in manifest.entries)
        advance = progress.counting("Checking photos", len(manifest.entries))
        checked = audit(manifest, default_cache(), advance)
    try:
        if not labels:
            checked.check_conflicts()
        notes = make_split(
            checked.photos, Shares(), None, 0, multi_label=manifest.multi_label
        ).notes
    except imgcls.ImgclsError as error:
        notes = [f"A search would stop here: {error}"]
    notes.append(NOT_AUDITED)
    result = checked.to_json()
    if json:
        print(json_format.dumps(result, indent=1))
    else:
        print(*describe_audit(result, full=True), sep="\n")
    for note in notes:
        print(note, file=sys.stderr if json else sys.stdout)


@app.command
def predict(
    model: str,
    paths: list[str],
    /,
    *,
    out: str | None = None,
    tile: bool = False,
    tile_size: int | None = None,
    explain: str | None = None,
    background: str | None = None,
    address: str | None = None,
) -> None:
    """Classify photos, and write one CSV row for each.

    Parameters
    ----------
    model
        A saved model's folder, or a run's.
    paths
        Files and folders, local or s3://.
    out
        The CSV file to write. Default: standard output.
    tile
        Map large photos tile by tile, and outline and measure each defect.
    tile_size
        Tile at this width in pixels, which shows as much as a training photo. Default: theirs.
    explain
        A folder for heat-map overlays and a gallery ranked for review.
    background
        The class that means "nothing here", and so has no map.
    address
        A Ray cluster to spread the work over.
    """
    from imgcls.inference.batch import predict_to_files

    keep_freed_memory()
    on_cluster = None
    if address:
        from imgcls.runtime.prediction import predict_on_cluster

        logging.disable(logging.WARNING)  # Ray narrates each step
        on_cluster = functools.partial(predict_on_cluster, address=address)
    predict_to_files(
        model,
        paths,
        out=out,
        tile=tile or tile_size is not None,
        tile_size=tile_size,
        explain=explain,
        background=background,
        on_cluster=on_cluster,
    )


@app.command
def evaluate(
    model: str,
    data: str,
    /,
    *,
    labels: str | None = None,
    skip: str | None = None,
    json: bool = False,
) -> None:
    """Score a model on labelled photos that it did not train on: their test split, if any.

    Parameters
    ----------
    model
        A saved model's folder, or a run's.
    data
        A folder of photos or a label file, local or s3://.
    labels
        Where the labels are, if that is unclear: folders, subfolders, names, or a file's column.
    skip
        Comma-separated folders or files of the data to leave out.
    json
        Print only JSON.
    """
    from imgcls.inference.evaluate import evaluate
    from imgcls.report.text import describe_evaluation

    keep_freed_memory()
    result = evaluate(model, data, labels, listed(skip))
    print(json_format.dumps(result, indent=1) if json else "\n".join(describe_evaluation(result)))


@app.command
def review(run: str, paths: list[str] | None = None, /, *, port: int = 0) -> None:
    """Check doubtful labels and label the most useful new photos, on a page on this machine.

    Parameters
    ----------
    run
        A run's folder or s3:// address, or its name in the results folder.
    paths
        Files and folders of new photos.
    port
        The port to listen on, on 127.0.0.1. Default: a free one.
    """
    from imgcls.review.server import serve
    from imgcls.run import open_run

    keep_freed_memory()
    serve(open_run(run), paths or [], port)


@app.command
def compare(
    old: str,
    new: str,
    data: str | None = None,
    /,
    *,
    labels: str | None = None,
    skip: str | None = None,
    json: bool = False,
) -> None:
    """Say whether a new model is better than an old one, on photos that neither trained on.

    Parameters
    ----------
    old
        A run's folder or name, or a saved model's folder.
    new
        Likewise.
    data
        Labelled photos. Default: the later run's test photos, with its corrections.
    labels
        Where the labels are, if that is unclear: folders, subfolders, names, or a file's column.
    skip
        Comma-separated folders or files of the data to leave out.
    json
        Print only JSON.
    """
    from imgcls.inference.compare import compare
    from imgcls.report.text import describe_comparison

    keep_freed_memory()
    result = compare(old, new, data, labels, listed(skip))
    print(json_format.dumps(result, indent=1) if json else "\n".join(describe_comparison(result)))


@app.command
def export(model: str, /, *, onnx: str, int8: bool = False, photos: str | None = None) -> None:
    """Write a model as one ONNX file, checked against the original.

    Parameters
    ----------
    model
        A saved model's folder, or a run's.
    onnx
        The file to write.
    int8
        Store the weights in 8 bits, at a quarter of the size.
    photos
        A folder of photos on which to compare it with `predict`. Default: the run's test photos.
    """
    with Terminal(sys.stderr).live() as terminal:
        terminal.doing("Exporting, and checking the file with ONNX Runtime")
        from imgcls.inference.export import export_onnx
        from imgcls.inference.inputs import find_files
        from imgcls.inference.provenance import tested_photos

        files = find_files([photos]) if photos else tested_photos(storage.absolute(model))
        done = export_onnx(imgcls.load(model).model, onnx, int8, files)
    print(f"Wrote {onnx}: {done.size / 1e6:.1f} MB.")
    if not int8:
        print(f"Its probabilities are within {done.difference:.1e} of the model's in fp32.")
    if done.photos:
        share = f"{done.agreeing:,} of {done.photos:,} photos ({done.agreeing / done.photos:.1%})"
        print(f"It gives the label that `predict` gives on {share}.")
    else:
        print(
            "There were no photos on which to compare it with `predict`: name some with --photos."
        )


@app.command
def runs(results: str | None = None, /) -> None:
    """List runs, finished or not, with their best scores.

    Parameters
    ----------
    results
        Where the runs are. Default: IMGCLS_RESULTS, or ./results.
    """
    from imgcls.report.text import show_runs

    show_runs(results_folder(results))


@app.command
def pull(run: str, dest: str, /, *, model: str | None = None) -> None:
    """Copy a run's best model, or a named one, to a new folder.

    Parameters
    ----------
    run
        A run's folder or s3:// address, or its name in the results folder.
    dest
        The folder to make.
    model
        A candidate's name. Default: the best.
    """
    from imgcls.inference.provenance import pull
    from imgcls.run import open_run

    pull(open_run(run), storage.absolute(dest), model)
    print(f"Saved the model in {dest}")


@app.command
def report(run: str, /) -> None:
    """Build a run's report again. It needs neither Ray nor the photos.

    Parameters
    ----------
    run
        A run's folder or s3:// address, or its name in the results folder.
    """
    from imgcls.report.page import write_report
    from imgcls.run import open_run

    write_report(opened := open_run(run))
    print(f"Report: {opened.report}")


@app.command
def download(lists: Path, dest: Path, /, *, max_mb: float = 50, timeout: float = 30) -> None:
    """Build class folders from one list of URLs for each class.

    Parameters
    ----------
    lists
        A folder of CLASS.txt or CLASS.csv files, or one such file.
    dest
        Where the class folders go. Run again to resume.
    max_mb
        Larger files are refused.
    timeout
        Seconds to wait for a server.
    """
    from imgcls.data.download import download_lists

    print(download_lists(lists, dest, int(max_mb * 1e6), timeout))


@app.command
def cache(action: Literal["list", "clear"], /) -> None:
    """List or delete the cached shards, embeddings and weights."""
    entries = list_cache(folder := default_cache())
    total = f"{sum(entry.size for entry in entries) / 1e6:,.1f} MB"
    if action == "clear":
        clear_cache(folder)
        print(f"Cleared {total} from {folder}")
        return
    for entry in entries:
        print(f"{entry.size / 1e6:10,.1f} MB {len(entry.files):6} files  {entry.name}")
    print(f"{total} in {folder}, of at most {cache_limit() / 1e9:g} GB (IMGCLS_CACHE_GB)")


def main() -> None:
    run_app(app)
