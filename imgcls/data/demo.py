"""Small generated sets, so that every job runs before its user has any photos."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from imgcls import storage
from imgcls.data.cache import read_cached, write_cached
from imgcls.errors import ImgclsError

type Random = np.random.Generator


@dataclass(frozen=True, kw_only=True)
class Demo:
    """The generated set that a job falls back on when it is given no data."""

    subject: Literal["concrete", "vehicles"]
    classes: Sequence[str]
    photos_per_class: int = 60
    size: int = 128
    budget: str = "3m"
    image_size: int | None = None
    """For networks that train from scratch, so that the budget lets them learn."""


def generate_demo(demo: Demo, cache: str) -> str:
    if storage.is_remote(cache):
        raise ImgclsError("The demo is for one machine: pass --data, or set IMGCLS_DATA.")
    folder = f"{cache}/demos/synthetic-{demo.subject}-{storage.content_key(demo)[:8]}"
    draw = _concrete if demo.subject == "concrete" else _vehicle
    for kind, name in enumerate(demo.classes):
        for number in range(demo.photos_per_class):
            if not read_cached(path := f"{folder}/{name}/{number:04}.jpg"):
                content = io.BytesIO()
                image = draw(kind, demo.size, np.random.default_rng([kind, number]))
                image.save(content, "JPEG", quality=88)
                write_cached(path, content.getvalue())  # readers ignore what follows a JPEG
    return folder


def _noise(size: int, cells: int, random: Random) -> np.ndarray:
    coarse = Image.fromarray(random.standard_normal((cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def _patch(size: int, random: Random) -> np.ndarray:
    """A ragged blob, as a mask from 0 to 1."""
    y, x = np.mgrid[:size, :size] / size - random.uniform(0.25, 0.75, (2, 1, 1))
    edge = random.uniform(0.12, 0.3) + 0.05 * _noise(size, 9, random) - np.hypot(x, y)
    return np.clip(edge * 60, 0, 1)


def _crack(size: int, random: Random) -> np.ndarray:
    heading = random.uniform(0, 2 * np.pi) + random.normal(0, 0.6, 30)
    path = np.cumsum(np.c_[np.cos(heading), np.sin(heading)], axis=0) * size / 28
    path += random.uniform(0.3, 0.7, 2) * size - path[15]
    mask = Image.new("L", (size, size))
    ImageDraw.Draw(mask).line(path.ravel().tolist(), 255, int(random.integers(1, 3)))
    return -random.uniform(35, 90) * np.asarray(mask.filter(ImageFilter.GaussianBlur(0.6))) / 255


def _spalling(size: int, random: Random) -> np.ndarray:
    return _patch(size, random) * (14 * _noise(size, 20, random) - random.uniform(20, 50))


def _efflorescence(size: int, random: Random) -> np.ndarray:
    streaks = np.clip(1 + _noise(size, 24, random)[:1], 0, 2)
    return _patch(size, random) * streaks * random.uniform(18, 45)


def _scaling(size: int, random: Random) -> np.ndarray:
    return _patch(size, random) * random.uniform(10, 24) * np.sign(_noise(size, size // 3, random))


def _stain(size: int, random: Random) -> np.ndarray:
    return -random.uniform(14, 32) * np.clip(_noise(size, 5, random), 0, 2)


# In the order of a demo's classes; the first is a sound surface.
DEFECTS: list[Callable[[int, Random], np.ndarray | float]] = [
    lambda size, random: 0.0,
    *(_crack, _spalling, _efflorescence, _scaling, _stain),
]


def _concrete(kind: int, size: int, random: Random) -> Image.Image:
    grey = random.uniform(135, 165) + random.uniform(2, 5) * _noise(size, 4, random)
    grey += random.uniform(2, 7) * _noise(size, size // 2, random)
    grey += random.uniform(0.6, 2) * DEFECTS[kind % len(DEFECTS)](size, random)
    # A trace of some other defect, so that the classes overlap as real ones do.
    grey += random.uniform(0, 0.5) * DEFECTS[random.integers(len(DEFECTS))](size, random)
    return Image.fromarray(
        (grey[..., None] * random.normal(1, 0.01, 3)).clip(0, 255).astype(np.uint8)
    )


# In the order of a demo's classes: body height, then the cabin's start, end and height.
BODIES = [
    (0.14, 0.2, 0.75, 0.16),
    None,
    (0.2, 0.45, 0.8, 0.2),
    (0.08, 0.35, 0.65, 0.08),
    (0.2, 0.03, 0.9, 0.24),
]


def _vehicle(kind: int, size: int, random: Random) -> Image.Image:
    scenery = np.stack([_noise(size, 5, random) for _ in range(3)], axis=-1)
    image = Image.fromarray((random.uniform(110, 200) + 22 * scenery).clip(0, 255).astype(np.uint8))
    pen, paint = ImageDraw.Draw(image), tuple(random.integers(0, 200, 3).tolist())
    length = random.uniform(0.55, 0.85) * size
    left, ground = random.uniform(0, size - length), random.uniform(0.58, 0.78) * size

    def at(*points: tuple[float, float]) -> list[tuple[float, float]]:
        return [(left + x * length, ground - y * length) for x, y in points]

    if body := BODIES[kind % len(BODIES)]:
        height, start, end, cabin = np.array(body) + random.normal(0, 0.015, 4)
        roof = (start + 0.08, height + cabin), (end - 0.1, height + cabin)
        pen.polygon(
            at((0, 0), (0, height), (start, height), *roof, (end, height), (1, height), (1, 0)),
            paint,
        )
    else:
        frame = at((0.2, 0), (0.42, 0.26), (0.7, 0.26), (0.5, 0), (0.2, 0))
        pen.line([*frame, *at((0.7, 0.26), (0.66, 0.4), (0.8, 0))], paint, max(2, size // 24))
    for x in (0.2, 0.8):
        pen.circle(
            at((x, 0))[0], length * (0.09 if body else 0.16), outline=(25, 25, 25), width=size // 20
        )
    return image.rotate(random.uniform(-8, 8), Image.Resampling.BILINEAR, fillcolor=(150, 150, 150))
