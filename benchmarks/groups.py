"""How well and how quickly shots of one thing are found.

python benchmarks/groups.py shots DATA     disguised shots of 160 of its photos
python benchmarks/groups.py set DATA       its own groups, and the time that they take
python benchmarks/groups.py scale          100,000 generated photos, 2,000 of them second shots
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import store
from PIL import Image, ImageEnhance, ImageFilter

from imgcls.data.audit import audit
from imgcls.data.landmarks import Landmarks
from imgcls.data.manifest import read_manifest
from imgcls.data.matching import match_photos
from imgcls.data.split import Shares
from imgcls.data.splitting import make_split
from imgcls.hardware import map_in_threads

# The least side that a crop keeps, the most degrees of tilt, and the most change in exposure.
DISGUISES = {"mild": (0.8, 5, 0.2), "harsh": (0.6, 15, 0.4)}


def shot(image: Image.Image, random: np.random.Generator, disguise: str) -> Image.Image:
    least, tilt, light = DISGUISES[disguise]
    image, size = image.rotate(random.uniform(-tilt, tilt), Image.BILINEAR), np.array(image.size)
    kept = random.uniform(least, 0.92) * random.uniform(0.96, 1.04, 2) * size
    corner = random.uniform(0, size - kept)
    image = image.resize(image.size, Image.BILINEAR, (*corner, *corner + kept))
    image = image.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(random.uniform(1 - light, 1 + 0.7 * light))
    if disguise == "harsh":
        image = image.rotate(90 * random.integers(4), expand=True)
        image = image.filter(ImageFilter.GaussianBlur(random.random()))
    noise = random.normal(0, random.uniform(0, 4), (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def grouped(data: object, groups: str | None = None) -> tuple:
    """The split, and the seconds that looking for shots adds to an audit. Both start cold."""
    manifest, seconds = read_manifest(data), []
    for is_matched in (False, True):
        with tempfile.TemporaryDirectory() as cache:
            started, landmarks = time.perf_counter(), Landmarks(cache, len(manifest.entries))
            photos = audit(manifest, cache, look=landmarks.note if is_matched else None).photos
            matches = [match_photos(photos, landmarks)] if is_matched else []
            split = make_split(photos, Shares(), groups, 0, *matches)
            seconds.append(time.perf_counter() - started)
    return split, round(seconds[1] - seconds[0], 1)


def judged(folder: Path) -> dict:
    """Files are named THING-SHOT, and the pattern keeps the names from helping."""
    split, seconds = grouped(folder, "(.*)")
    things = np.unique([Path(p.path).name.split("-")[0] for p in split.photos], return_inverse=True)

    def pairs(*keys: np.ndarray) -> int:
        sizes = np.unique(np.c_[keys], axis=0, return_counts=True)[1]
        return int((sizes * (sizes - 1)).sum() // 2)

    found = pairs(things[1], split.units)
    return {
        "photos": len(split.photos),
        "seconds": seconds,
        "pairs_together": round(found / pairs(things[1]), 3),
        "other_pairs_together": pairs(split.units) - found,
    }


def write_shots(data: str, folder: Path, disguise: str) -> None:
    random, entries = np.random.default_rng(0), read_manifest(data).entries
    for thing, at in enumerate(random.permutation(len(entries))[:160]):
        (image := Image.open(entries[at].path).convert("RGB")).thumbnail((400, 400))
        (home := folder / "ab"[thing % 2]).mkdir(exist_ok=True)
        for number in range(5):
            shot(image, random, disguise).save(home / f"{thing}-{number}.jpg")


def write_texture(folder: Path, thing: int) -> None:
    random = np.random.default_rng(thing)
    layers = (Image.fromarray(random.integers(256, size=(n, n), dtype=np.uint8)) for n in (9, 60))
    image = Image.blend(*(layer.resize((256, 256), Image.BICUBIC) for layer in layers), 0.4)
    image.save(folder / "ab"[thing % 2] / f"{thing}-0.jpg")
    if thing < 2000:
        shot(image.convert("RGB"), random, "mild").save(folder / "ab"[thing % 2] / f"{thing}-1.jpg")


def main(what: str, data: str = "") -> None:
    if what == "set":
        split, seconds = grouped(data)
        sizes = np.bincount(split.units)
        result = {"photos": len(split.photos), "groups": len(sizes), "largest": int(sizes.max())}
        store("groups", Path(data).name, result | {"seconds": seconds})
    for disguise in DISGUISES if what == "shots" else ():
        with tempfile.TemporaryDirectory() as folder:
            write_shots(data, Path(folder), disguise)
            store("groups", f"{Path(data).name}, {disguise} shots", judged(Path(folder)))
    if what == "scale":
        with tempfile.TemporaryDirectory() as folder:
            for label in "ab":
                Path(folder, label).mkdir()
            list(map_in_threads(lambda thing: write_texture(Path(folder), thing), range(98_000)))
            os.sync()  # or writing them out would be timed too
            store("groups", "generated", judged(Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
