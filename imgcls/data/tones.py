"""From the values that a file stores to 8-bit sRGB: the scale of deep data, and colour profiles."""

import functools
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

Range = tuple[float, float]

USUAL_WHITES = {"integers": (255, 1023, 4095, 16383, 65535), "floats": (1, 255)}
NO_DATA = (-9999, -32767, -32768, -99999)  # as maps and thermal mosaics mark their margins
STRAY_PIXELS, STRAY_SHARE = 4, 1e-4
STRAY_PHOTOS = 0.02
# Data that fills less of its usual range is stretched. One photo may simply be a plain one.
LEAST_FILL, LEAST_FILL_ALONE = 1 / 4, 1 / 32


class Levels(NamedTuple):
    """The span of a deep image's values, without stray pixels."""

    kind: str
    low: float
    high: float


@dataclass(frozen=True)
class Tones:
    """The stored values that become black and white. With none, each photo gets its own."""

    integers: Range | None = None
    floats: Range | None = None
    managed: bool = True
    """False for a model of format 1, which saw no RGB profiles and each type's whole range."""

    @classmethod
    def of_set(cls, photos: Iterable[Levels | None]) -> "Tones":
        deep = [levels for levels in photos if levels]
        ranges: dict[str, Any] = {
            kind: _shared_range(kind, np.array([p[1:] for p in deep if p.kind == kind]))
            for kind in {levels.kind for levels in deep}
        }
        return cls(**ranges)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Tones":
        ranges: dict[str, Any] = {k: tuple(fields[k]) for k in USUAL_WHITES if fields[k]}
        return cls(**ranges, managed=fields["managed"])

    def range_for(self, levels: Levels) -> Range:
        return getattr(self, levels.kind) or _fitting_range(levels, LEAST_FILL_ALONE)

    def grey_levels(self, levels: Levels) -> float:
        """How many of the 256 a photo spans."""
        black, white = self.range_for(levels)
        return 255 * float(np.ptp(np.clip(levels[1:], black, white))) / (white - black)

    def scaled(self, values: np.ndarray, levels: Levels) -> np.ndarray:
        values = np.nan_to_num(values.astype(np.float32), copy=False)
        if self.managed:
            black, white = self.range_for(levels)
        else:
            black, white = 0, max(1 if levels.kind == "floats" else 65535, float(values.max()))
        values.clip(black, white, out=values)
        values -= black
        values *= 255 / (white - black)
        return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)


def measure(values: np.ndarray) -> Levels:
    kind = "floats" if values.dtype.kind == "f" else "integers"
    step = max(1, int((values.size / 1e6) ** 0.5))
    sample = values[::step, ::step].ravel()
    if values.dtype.kind != "u":
        sample = sample.astype(np.float32)
        sample = sample[(np.abs(sample) < 1e30) & ~np.isin(sample, NO_DATA)]
    if not sample.size:
        return Levels(kind, 0, 0)
    stray = min(sample.size // 64, max(STRAY_PIXELS, int(STRAY_SHARE * sample.size)))
    ends = [stray, sample.size - 1 - stray]
    return Levels(kind, *map(float, np.partition(sample, ends)[ends]))


def _shared_range(kind: str, spans: np.ndarray) -> Range:
    """Every photo's values, unless a few photos would take nearly all of the range."""
    low, high = spans[:, 0].min(), spans[:, 1].max()
    usual_low = np.quantile(spans[:, 0], STRAY_PHOTOS, method="higher")
    usual_high = np.quantile(spans[:, 1], 1 - STRAY_PHOTOS, method="lower")
    if len(spans) >= 10 and 0 < usual_high - usual_low < (high - low) / 8:
        low, high = usual_low, usual_high
    return _fitting_range(Levels(kind, float(low), float(high)), LEAST_FILL)


def _fitting_range(levels: Levels, least_fill: float) -> Range:
    kind, low, high = levels
    white = next((white for white in USUAL_WHITES[kind] if high <= white), None)
    if white and low >= 0 and (high == low or high - low >= least_fill * white):
        return 0, white
    # Rounded outwards, so that a few more photos seldom change it.
    step = 2.0 ** math.floor(math.log2((high - low or 1) / 16))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step


def in_srgb(image: Image.Image, profile: object) -> Image.Image:
    """A profile that is damaged, or made for another colour space, is ignored as viewers do."""
    transform = isinstance(profile, bytes) and _transform(profile, image.mode)
    return transform.apply(image) if transform else image


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        screen = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), screen, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    # Most profiles only restate sRGB, and applying them would double the time to decode.
    chart = Image.frombytes(mode, (32, 32), np.random.default_rng(0).bytes(32 * 32 * len(mode)))
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
