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
from imgcls.inference.coco import CocoFile
from imgcls.inference.gallery import Gallery
from imgcls.inference.inputs import find_files
from imgcls.inference.tiles import tile_shape
from imgcls.models.card import recall_rules
from imgcls.models.saving import load_model
from imgcls.tables import TableWriter, table_like, writing_table
from imgcls.targets.several import names_in
from imgcls.terminal import Terminal, counted

FAR_LARGER = 9  # in area
BOX = ("left", "top", "right", "bottom")
REGION_COLUMNS = ("path", "class", "score", *BOX, "area", "length")
SCORE_COLUMNS = "(\0p_[^\0]*)+"
NO_BACKGROUND = 'No class means "nothing here", so every class is mapped; --background names one.'
REVIEW = re.compile("|unsure|unfamiliar|unsure; unfamiliar|possible .*", re.DOTALL)


def predict_to_files(
    model: str,
    paths: Sequence[str],
    *,
    out: str | None = None,
    tile: bool = False,
    explain: str | None = None,
    background: str | None = None,
    tile_size: int | None = None,
    on_cluster: Callable[..., Iterator[Prediction]] | None = None,
) -> None:
    """`on_cluster` takes the place of `Classifier.stream`."""
    if out and not out.lower().endswith(".csv"):
        raise ImgclsError(f"--out {out} must be a .csv file.")
    files = find_files(paths)
    classifier, terminal = Classifier(load_model(storage.absolute(model))), Terminal(sys.stderr)
    card, scores = classifier.card, [f"p_{name}" for name in classifier.classes]
    index, trained_on = classifier.model.background(background), "×".join(map(str, card.photo_size))
    shown = [name for n, name in enumerate(card.classes) if n != index]
    focus, stem = next(((rule["class"], True) for rule in recall_rules(card.recall)), None), None
    if tile:
        width, height = tile_shape(card, tile_size)
        if index is None:
            hint = f" {NO_BACKGROUND}" * (not card.targets.seeks_defects(index))
            terminal.say(f"Tiles of {width}×{height} px." + hint)
        else:
            terminal.say(f"Tiles of {width}×{height} px; background class: {card.classes[index]}.")
            focus = card.classes[index], False
        stem, explain = _tile_destinations(out, explain)
        if not stem:
            terminal.say("Add --out or --explain to keep the regions and the overlays.")
    gallery = Gallery(explain, card.name, focus, shown if tile else []) if explain else None
    coco = CocoFile(f"{stem}regions.json", card.name, shown, files) if stem else None
    here = functools.partial(Classifier.stream, on_tiles=terminal.counting_within("tile"))
    stream = on_cluster if on_cluster and len(files) > 1 else here
    large_area = FAR_LARGER * max(math.prod(card.photo_size), 224**2)
    unreadable = flagged = large = 0
    with contextlib.ExitStack() as stack:
        columns = ("path", "label", "confidence", *scores, "review", "error")
        photos = stack.enter_context(writing_table(out, columns, _is_predictions))
        if stem:
            tiles, regions = (
                stack.enter_context(writing_table(f"{stem}{name}.csv", columns, is_ours))
                for name, columns, is_ours in (
                    ("tiles", ("path", *BOX, *scores), _is_tiles),
                    ("regions", REGION_COLUMNS, _is_regions),
                )
            )
        if out or not sys.stdout.isatty():
            stack.enter_context(terminal.live())
        advance = terminal.counting("Classifying", len(files))
        settings = {"tile": tile, "tile_size": tile_size, "background": background}
        for found in stream(classifier, files, explain=bool(gallery), **settings):
            photos.write(_row(found))
            if coco:
                _write_tiles(tiles, found, scores)
                _write_regions(regions, found)
                coco.add(found)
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
    tables = (f"{stem}tiles.csv", f"{stem}regions.csv", coco.write()) if coco else ()
    for written in filter(None, (out, *tables, gallery and gallery.write())):
        terminal.say(f"Wrote {written}")


def _tile_destinations(out: str | None, explain: str | None) -> tuple[str | None, str | None]:
    """How the names of the files of tiles and regions begin, and the folder of overlays."""
    if not out:
        return explain and f"{explain.rstrip('/')}/", explain
    stem = out[: -len(".csv")]
    return f"{stem}-", explain or (None if storage.is_remote(stem) else f"{stem}-overlays")


def _write_regions(table: TableWriter, prediction: Prediction) -> None:
    for region in prediction.regions:
        measures = round(region.score, 6), *region.box, round(region.area), round(region.length)
        table.write(
            dict(zip(REGION_COLUMNS, (prediction.path, region.label, *measures), strict=True))
        )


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
    given = {name[2:]: float(p) for name, p in row.items() if name.startswith("p_")}
    names, confidence = set(names_in(row["label"])), float(row["confidence"])
    together = math.prod(p if name in names else 1 - p for name, p in given.items())
    is_unchanged = given.get(row["label"]) == confidence or (
        names <= given.keys() and abs(together - confidence) <= 1e-6 * (1 + len(given))
    )
    return is_unchanged and not row["error"] and bool(REVIEW.fullmatch(row["review"]))


_is_predictions = table_like(
    f"path\0label\0confidence{SCORE_COLUMNS}\0review\0error", _is_as_predicted
)
_is_tiles = table_like(
    "\0".join(("path", *BOX)) + SCORE_COLUMNS,
    lambda row: all(float(cell) >= 0 for name, cell in row.items() if name != "path"),
)
_is_regions = table_like(
    "\0".join(REGION_COLUMNS), lambda row: all(float(row[name]) >= 0 for name in REGION_COLUMNS[2:])
)
