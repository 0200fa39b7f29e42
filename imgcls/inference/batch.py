"""`imgcls predict`: streaming predictions into CSV files and a gallery."""

import contextlib
import functools
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence

from imgcls import storage
from imgcls.errors import ImgclsError
from imgcls.inference.classifier import Classifier, Prediction
from imgcls.inference.gallery import Gallery
from imgcls.inference.inputs import expand
from imgcls.inference.tiles import background_class
from imgcls.models.saving import load_model
from imgcls.tables import TableWriter, table_like, writing_table
from imgcls.terminal import Terminal, counted

FAR_LARGER = 9  # in area
BOX = ("left", "top", "right", "bottom")
SCORE_COLUMNS = "(\0p_[^\0]*)+"
REVIEW = re.compile("|unsure|unfamiliar|unsure; unfamiliar|possible .*", re.DOTALL)


def predict_to_files(
    model: str,
    paths: Sequence[str],
    *,
    out: str | None = None,
    tile: bool = False,
    explain: str | None = None,
    background: str | None = None,
    on_cluster: Callable[..., Iterator[Prediction]] | None = None,
) -> None:
    """`on_cluster` takes the place of `Classifier.stream`."""
    files = _find_files(paths, out)
    classifier, terminal = Classifier(load_model(storage.absolute(model))), Terminal(sys.stderr)
    card, scores = classifier.card, [f"p_{name}" for name in classifier.classes]
    focus = (card.recall["class"], True) if card.recall else None
    tiles_out, trained_on = None, "×".join(map(str, card.photo_size))
    if tile:
        background = card.classes[background_class(card, background)]
        terminal.say(f"Tiles of {trained_on} px; background class: {background}.")
        focus = (background, False)
        tiles_out, explain = _tile_destinations(out, explain)
        if not tiles_out:
            terminal.say("Add --out or --explain to keep each tile's scores and the overlays.")
    gallery = Gallery(explain, card.name, focus) if explain else None
    here = functools.partial(Classifier.stream, on_tiles=terminal.counting_within("tile"))
    stream = on_cluster if on_cluster and len(files) > 1 else here
    large_area = FAR_LARGER * max(math.prod(card.photo_size), 224**2)
    unreadable = flagged = large = 0
    with contextlib.ExitStack() as stack:
        columns = ("path", "label", "confidence", *scores, "review", "error")
        photos = stack.enter_context(writing_table(out, columns, _is_predictions))
        tiles = tiles_out and stack.enter_context(
            writing_table(tiles_out, ("path", *BOX, *scores), _is_tiles)
        )
        if out or not sys.stdout.isatty():
            stack.enter_context(terminal.live())
        advance = terminal.counting("Classifying", len(files))
        for found in stream(
            classifier, files, tile=tile, explain=bool(gallery), background=background
        ):
            photos.write(_row(found))
            if tiles:
                _write_tiles(tiles, found, scores)
            if gallery:
                gallery.add(found)
            unreadable += bool(found.error)
            flagged += bool(found.review)
            large += math.prod(found.size or [0]) >= large_area
            advance()
    terminal.say(
        f"{len(files) - unreadable:,} classified, {flagged:,} to review, {unreadable:,} unreadable."
    )
    if large and not tile:
        terminal.say(
            f"{counted(large, 'photo')} far larger than the {trained_on} px that the model trained "
            "on had to be shrunk, which can erase small defects: try --tile."
        )
    for written in filter(None, (out, tiles_out, gallery and gallery.write())):
        terminal.say(f"Wrote {written}")


def _find_files(paths: Sequence[str], out: str | None) -> list[str]:
    for path in paths:
        if not (storage.is_file(found := storage.absolute(path)) or storage.is_folder(found)):
            raise ImgclsError(f"{path} does not exist.")
    if out and not out.lower().endswith(".csv"):
        raise ImgclsError(f"--out {out} must be a .csv file.")
    if not (files := [str(file) for file in expand(paths)]):
        raise ImgclsError(f"There are no images in {', '.join(paths)}.")
    return files


def _tile_destinations(out: str | None, explain: str | None) -> tuple[str | None, str | None]:
    """The table of tiles, and the folder of overlays."""
    if not out:
        return explain and f"{explain}/tiles.csv", explain
    stem = out[: -len(".csv")]
    return f"{stem}-tiles.csv", explain or (None if storage.is_remote(stem) else f"{stem}-overlays")


def _write_tiles(table: TableWriter, prediction: Prediction, scores: Sequence[str]) -> None:
    if tiles := prediction.tiles:
        for box, p in zip(tiles.boxes, tiles.probabilities.round(6).tolist(), strict=True):
            values = dict(zip((*BOX, *scores), (*box, *p), strict=True))
            table.write({"path": prediction.path} | values)


def _row(prediction: Prediction) -> dict[str, object]:
    return {f"p_{name}": round(p, 6) for name, p in prediction.probabilities.items()} | {
        "path": prediction.path,
        "label": prediction.label,
        "confidence": prediction.confidence and round(prediction.confidence, 6),
        "review": "; ".join(prediction.review),
        "error": prediction.error,
    }


def _is_as_predicted(row: dict[str, str]) -> bool:
    """A row in which someone corrected the label, or left a remark, is their work."""
    if not row["confidence"]:
        return not row["label"] and not row["review"]
    is_unchanged = row[f"p_{row['label']}"] == row["confidence"]
    return is_unchanged and not row["error"] and bool(REVIEW.fullmatch(row["review"]))


_is_predictions = table_like(
    f"path\0label\0confidence{SCORE_COLUMNS}\0review\0error", _is_as_predicted
)
_is_tiles = table_like(
    "\0".join(("path", *BOX)) + SCORE_COLUMNS,
    lambda row: all(float(cell) >= 0 for name, cell in row.items() if name != "path"),
)
