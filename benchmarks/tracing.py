"""`--tile` on whole decks, on drone photos with masks, and on drawn cracks of known length.

python benchmarks/tracing.py RUN WHOLE_DECKS DRONE_CRACKS

RUN was trained on WHOLE_DECKS/train.csv. Intervals are from a bootstrap of the photos.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, IMGCLS, store, timed
from PIL import Image, ImageDraw
from sklearn.metrics import average_precision_score

import imgcls
from imgcls.inference.export import export_onnx
from imgcls.inference.provenance import tested_photos
from imgcls.targets.maps import STRONGEST

CLASS, TILE, CELL = "cracks", 256, 16
WINDOW, STRIDE = 4, 2  # tiles
EXPERT, EXPERT_PHOTOS = [sys.executable, HERE / "peers" / "expert_peer.py"], 130
DRAWN, DRAWN_SIDE, STEP = 48, 768, 10


def with_interval(score, photos: list[np.ndarray]) -> list[float]:
    """Each photo is a table whose columns are the score's arguments."""
    draws = np.random.default_rng(0).integers(len(photos), size=(300, len(photos)))
    whole, *others = (
        score(*np.concatenate([photos[n] for n in draw]).T) for draw in [range(len(photos)), *draws]
    )
    return np.round([whole, *np.quantile(others, [0.025, 0.975])], 3).tolist()


def strongest(values: np.ndarray, size: tuple[int, int], side: int) -> np.ndarray:
    """The largest value in each square of the photo."""
    fine = np.asarray(Image.fromarray(values).resize(size, Image.Resampling.NEAREST))
    return fine.reshape(size[1] // side, side, size[0] // side, side).max(axis=(1, 3))


def decks(model, folder: Path) -> dict:
    tiles, cracked, clean, seams = [], [], [], []
    for path, rows in pd.read_csv(folder / "cracked-tiles.csv").groupby("path"):
        image = Image.open(folder / path)
        chances = model.predict(image, tile=True)[0].maps[CLASS]
        truth = np.zeros((image.height // TILE, image.width // TILE))
        side = len(chances) // len(truth)
        truth[rows.top // TILE, rows.left // TILE] = 1
        cells = np.sort(
            chances.reshape(len(truth), side, -1, side).swapaxes(1, 2).reshape(truth.size, -1)
        )
        tiles.append(np.c_[truth.ravel(), cells[:, -1], cells[:, -STRONGEST:].mean(axis=1)])
        steps = abs(np.diff(chances)).mean(axis=0)
        seams.append(steps[side - 1 :: side].mean() / steps.mean())
        windows = []
        for y, x in itertools.product(*(range(0, n - WINDOW + 1, STRIDE) for n in truth.shape)):
            if (count := truth[y : y + WINDOW, x : x + WINDOW].sum()) != 1:
                part = image.crop([TILE * n for n in (x, y, x + WINDOW, y + WINDOW)])
                windows.append((count, bool(model.predict(part, tile=True)[0].review)))
        counts, flags = np.transpose(windows)
        cracked.append(flags[counts > 0, None])
        clean.append(flags[counts == 0, None])
    return {
        "tile_average_precision": with_interval(average_precision_score, [t[:, :2] for t in tiles]),
        "by_six_cells": with_interval(average_precision_score, [t[:, ::2] for t in tiles]),
        "cracked_windows_flagged": with_interval(np.mean, cracked),
        "clean_windows_flagged": with_interval(np.mean, clean),
        "windows": [sum(map(len, kind)) for kind in (cracked, clean)],
        "step_at_seams_over_usual": round(float(np.mean(seams)), 2),
    }


def drone(model, folder: Path) -> dict:
    cells = []
    for path in sorted(folder.glob("photos/*.jpg")):
        (found,) = model.predict(path, tile=True)
        mask = np.asarray(Image.open(folder / "masks" / f"{path.stem}.png").convert("L")) > 127
        both = (strongest(each, found.size, CELL).ravel() for each in (mask, found.maps[CLASS]))
        cells.append(np.column_stack(list(both)))
    return {"cell_average_precision": with_interval(average_precision_score, cells)}


def lengths(model, sound: list[str]) -> dict:
    """Wandering lines of 150 to 600 px, each on a sound tile that is mirrored to fill the photo."""
    random, ratios = np.random.default_rng(7), []
    for path in random.choice(sound, DRAWN):
        surface = np.pad(Image.open(path), [(0, DRAWN_SIDE - TILE)] * 2 + [(0, 0)], "symmetric")
        steps = random.integers(15, 61)
        heading = random.uniform(0, 2 * np.pi) + random.normal(0, random.uniform(0.1, 0.35), steps)
        points = np.cumsum([(0, 0), *(STEP * np.c_[np.cos(heading), np.sin(heading)])], axis=0)
        points += (DRAWN_SIDE - points.max(axis=0) - points.min(axis=0)) / 2
        line = Image.new("L", (2 * DRAWN_SIDE, 2 * DRAWN_SIDE))
        ImageDraw.Draw(line).line((2 * points).ravel().tolist(), 150, int(random.integers(3, 8)))
        photo = surface * (1 - np.asarray(line.reduce(2))[..., None] / 255)
        regions = model.predict(photo.astype(np.uint8), tile=True)[0].regions
        ratios.append(regions[0].length / (STEP * steps) if regions else 0)
    return {
        "lengths_within_15_percent": round(float(np.mean(abs(np.subtract(ratios, 1)) <= 0.15)), 3),
        "length_over_true_least_median_most": np.quantile(ratios, [0, 0.5, 1]).round(2).tolist(),
    }


def speed(run: str, folder: Path, tiles: pd.DataFrame, scratch: str) -> dict:
    photos = sorted(folder.glob("photos/*.jpg"))
    predict = [*IMGCLS, "predict", run, "--tile", "--out", f"{scratch}/p.csv"]
    one, every = (timed([*predict, *some], memory=True) for some in (photos[:1], photos))
    sample = tiles.sample(2 * EXPERT_PHOTOS, random_state=0)
    sample.assign(split=["train", "test"] * EXPERT_PHOTOS).to_csv(f"{scratch}/s.csv")
    timed([*EXPERT, "fit", f"{scratch}/s.csv", f"{scratch}/m", f"{scratch}/out"])
    expert = json.loads(Path(scratch, "out").read_text())["predict_seconds"]
    return {
        "one_photo_whole_process_seconds": one.seconds,
        "each_further_photo_seconds": round((every.seconds - one.seconds) / (len(photos) - 1), 2),
        "peak_gb_one_and_all": [one.peak_gb, every.peak_gb],
        "expert_130_photos_seconds_after_loading": round(expert, 2),
    }


def main(run: str, whole_decks: str, drone_cracks: str) -> None:
    model, tiles = imgcls.load(run), pd.read_csv(f"{run}/split.csv")
    sound = list(tiles.path[(tiles.split == "test") & (tiles.label != CLASS)])
    with tempfile.TemporaryDirectory() as scratch:
        result = speed(run, Path(whole_decks), tiles, scratch)
        small = export_onnx(model.model, f"{scratch}/m.onnx", True, tested_photos(run))
    result |= {"int8_mb": round(small.size / 1e6, 1), "int8_labels": [small.agreeing, small.photos]}
    result |= decks(model, Path(whole_decks)) | drone(model, Path(drone_cracks))
    store("tracing", model.card.name, result | lengths(model, sound))


if __name__ == "__main__":
    main(*sys.argv[1:])
