"""`imgcls predict`: streaming predictions into CSV files and a gallery."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import imgcls
from imgcls import storage
from imgcls.errors import ImgclsError
from imgcls.inference.classifier import Classifier, Prediction
from imgcls.inference.inputs import expand
from imgcls.inference.tiles import background_class
from imgcls.report.gallery import Gallery
from imgcls.tables import TableWriter
from imgcls.terminal import Terminal

FAR_LARGER = 9  # in area
BOX = ("left", "top", "right", "bottom")


def predict_to_files(
    model: str,
    paths: Sequence[str],
    out: str | None,
    tile: bool,
    explain: Path | None,
    background: str | None,
    address: str | None,
) -> None:
    files = _find_files(paths, out)
    classifier, terminal = imgcls.load(model), Terminal(sys.stderr)
    card, scores = classifier.card, [f"p_{name}" for name in classifier.classes]
    focus = (card.recall["class"], True) if card.recall else None
    tiles_out, trained_on = None, "×".join(map(str, card.photo_size))
    if tile:
        background = card.classes[background_class(card, background)]
        terminal.say(f"Tiles of {trained_on} px; background class: {background}.")
        focus = (background, False)
        stem = out.removesuffix(".csv") if out else None
        explain = explain or (
            Path(f"{stem}-overlays") if stem and not storage.is_remote(stem) else None
        )
        tiles_out = f"{stem}-tiles.csv" if stem else explain and str(explain / "tiles.csv")
        if not tiles_out:
            terminal.say("Add --out or --explain to keep each tile's scores and the overlays.")
    gallery = Gallery(explain, card.name, focus) if explain else None
    settings = {"tile": tile, "explain": bool(gallery), "background": background}
    unreadable = flagged = large = 0
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(_writing(out)) if out else sys.stdout
        photos = TableWriter(stream, ("path", "label", "confidence", *scores, "review", "error"))
        tiles = tiles_out and TableWriter(
            stack.enter_context(_writing(tiles_out)), ("path", *BOX, *scores)
        )
        if out or not sys.stdout.isatty():
            stack.enter_context(terminal.live())
        advance = terminal.counting("Classifying", len(files))
        for prediction in _predictions(classifier, files, settings, address):
            photos.write(_row(prediction))
            if tiles and prediction.tiles:
                for box, p in zip(
                    prediction.tiles.boxes, prediction.tiles.probabilities, strict=True
                ):
                    values = dict(zip((*BOX, *scores), (*box, *p.round(6).tolist()), strict=True))
                    tiles.write({"path": prediction.path} | values)
            if gallery:
                gallery.add(prediction)
            unreadable += bool(prediction.error)
            flagged += bool(prediction.review)
            width, height = prediction.size or (0, 0)
            large += width * height >= FAR_LARGER * max(
                card.photo_size[0] * card.photo_size[1], 224**2
            )
            advance()
    terminal.say(
        f"{len(files) - unreadable} classified, {flagged} to review, {unreadable} unreadable."
    )
    if large and not tile:
        terminal.say(
            f"{large} photos are far larger than the {trained_on} px "
            "ones the model trained on. Shrinking them can erase small defects: try --tile."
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


def _predictions(
    classifier: Classifier, files: list[str], settings: dict[str, Any], address: str | None
) -> Iterator[Prediction]:
    if address and len(files) > 1:
        from imgcls.runtime.prediction import predict_on_cluster

        return predict_on_cluster(classifier, files, settings, address)
    return classifier.stream(files, **settings)


def _row(prediction: Prediction) -> dict[str, object]:
    return {f"p_{name}": round(p, 6) for name, p in prediction.probabilities.items()} | {
        "path": prediction.path,
        "label": prediction.label,
        "confidence": prediction.confidence and round(prediction.confidence, 6),
        "review": "; ".join(prediction.review),
        "error": prediction.error,
    }


@contextlib.contextmanager
def _writing(location: str) -> Iterator[IO[str]]:
    """The file appears only when it is whole."""
    with tempfile.TemporaryDirectory() as scratch:
        remote = storage.is_remote(location)
        local = f"{scratch}/out.csv" if remote else storage.absolute(location)
        with (
            storage.writing(local) as partial,
            partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
        ):
            yield stream
        if remote:
            storage.write_bytes(location, storage.read_bytes(local))
