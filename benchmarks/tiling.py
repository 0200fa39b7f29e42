"""`--tile` on 12-megapixel mosaics of a run's test tiles: clean ones, and ones with a few cracks.

python benchmarks/tiling.py RUN/models/NAME RUN/split.csv CRACK_CLASS [val]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import IMGCLS, store, timed
from PIL import Image
from sklearn.metrics import roc_auc_score

from imgcls.options import results_folder

SIZE, SIDE = (4000, 3000), 256
PHOTOS, CRACKS = 8, 3
OVERLAYS = f"{results_folder(None)}/tiling-overlays"


def mosaic(clean: list[str], cracked: list[str], random: np.random.Generator) -> tuple:
    """The sound surface comes from one source photo, as in life. Cracks lie off the grid."""
    image = Image.new("RGB", SIZE)
    for x in range(-37, SIZE[0], SIDE):
        for y in range(-91, SIZE[1], SIDE):
            image.paste(Image.open(random.choice(clean)), (x, y))
    corners = random.integers((0, 0), np.subtract(SIZE, SIDE), (len(cracked), 2))
    for path, corner in zip(cracked, corners, strict=True):
        image.paste(Image.open(path), tuple(corner.tolist()))
    return image, corners + SIDE // 2


def main(model: str, split: str, label: str, part: str = "test") -> None:
    test = pd.read_csv(split).query("split == @part")
    random, centres = np.random.default_rng(0), {}
    sources = [
        rows
        for _, rows in test.groupby("group")
        if min((rows.label == label).sum(), (rows.label != label).sum()) >= CRACKS
    ]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "photos").mkdir()
        for number in range(2 * PHOTOS):
            rows, path = sources[number // 2 % len(sources)], f"{scratch}/photos/{number:02}.jpg"
            cracked = random.choice(rows.path[rows.label == label], CRACKS * (number % 2), False)
            image, centres[path] = mosaic(
                list(rows.path[rows.label != label]), list(cracked), random
            )
            image.save(path, quality=92)
        predict = [*IMGCLS, "predict", model, "--tile", "--out", f"{scratch}/p.csv"]
        few = timed([*predict, next(iter(centres))], memory=True)
        every = timed([*predict, f"{scratch}/photos"], memory=True)
        shutil.copytree(f"{scratch}/p-overlays", OVERLAYS, dirs_exist_ok=True)
        photos, tiles = (pd.read_csv(f"{scratch}/{name}.csv") for name in ("p", "p-tiles"))
    is_cracked, score = np.arange(2 * PHOTOS) % 2 == 1, photos[f"p_{label}"]
    alarms, sure_alarms, found, top = [], [], [], []
    for path, rows in tiles.groupby("path"):
        middles = rows[["left", "top"]].to_numpy() + SIDE // 2
        near = (np.abs(middles[:, None] - centres[path]) <= SIDE // 2).all(axis=2)
        p = rows[f"p_{label}"].to_numpy()
        found += list(near[p > 0.5].any(axis=0))
        if len(centres[path]):
            top.append(near[p.argmax()].any())
        else:
            alarms.append((p > 0.5).sum())
            sure_alarms.append((p > 0.9).sum())
    twins = score.to_numpy().reshape(PHOTOS, 2)
    resampled = [
        roc_auc_score(is_cracked, random.choice(twins, PHOTOS).ravel()) for _ in range(1000)
    ]
    result = {
        "auc": roc_auc_score(is_cracked, score),
        "auc_low": np.quantile(resampled, 0.025),
        "auc_high": np.quantile(resampled, 0.975),
        "above_its_clean_twin": np.mean(twins[:, 1] > twins[:, 0]),
        "clean_photos_flagged": np.mean(photos.label[~is_cracked] == label),
        "cracked_photos_flagged": np.mean(photos.label[is_cracked] == label),
        "cracks_found": np.mean(found),
        "top_tile_on_a_crack": np.mean(top),
        "false_tiles_per_clean_photo": np.mean(alarms),
        "sure_false_tiles_per_clean_photo": np.mean(sure_alarms),
        "tiles_per_photo": len(tiles) / len(photos),
        "seconds_per_photo": (every.seconds - few.seconds) / (2 * PHOTOS - 1),
        "peak_gb_1_photo": few.peak_gb,
        "peak_gb_16_photos": every.peak_gb,
    }
    store(
        "tiling",
        f"{Path(model).name}/{part}",
        {name: round(float(value), 3) for name, value in result.items()},
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
