"""Colour images of more than 8 bits, which Pillow would cut to their top 8 or refuse."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from imgcls.data.formats import UnreadableImageError, check_size

GREY, RGB, YCBCR = 1, 2, 6  # TIFF's colour spaces
ALPHAS = (1, 2)
MAX_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Samples:
    """An image whose header has been read."""

    pixels: int
    channels: int
    read: Callable[[], np.ndarray]
    """Gives height × width × channels."""
    has_alpha: bool = False
    orientation: int = 1
    profile: bytes | None = None


def is_deep_colour(image: Image.Image, content: bytes) -> bool:
    if image.format == "PNG":
        return content[24] == 16 and image.mode in ("RGB", "RGBA")
    if tags := getattr(image, "tag_v2", None):
        bits = tags.get(ExifTags.Base.BitsPerSample, (1,))
        return bits[0] > 8 and image.mode in ("RGB", "RGBA", "RGBX")
    return False


def png_samples(image: Image.Image, content: bytes, orientation: int) -> Samples:
    import imagecodecs

    return Samples(
        image.width * image.height,
        len(image.mode),
        lambda: imagecodecs.png_decode(content),
        image.mode == "RGBA",
        orientation,
        image.info.get("icc_profile"),
    )


def tiff_samples(content: bytes) -> Samples:
    import tifffile

    page: Any = tifffile.TiffFile(io.BytesIO(content)).pages.first
    check_size(page.imagewidth, page.imagelength)
    if page.photometric not in (GREY, RGB, YCBCR) or page.dtype.kind not in "uif":
        raise UnreadableImageError("a kind of TIFF that is not read")
    if page.nbytes > MAX_BYTES:
        raise UnreadableImageError(f"larger than the limit of {MAX_BYTES >> 30} GB when decoded")

    def read() -> np.ndarray:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)

    return Samples(
        page.imagewidth * page.imagelength,
        page.samplesperpixel,
        read,
        page.samplesperpixel in (2, 4) and any(kind in ALPHAS for kind in page.extrasamples),
        page.tags.valueof(ExifTags.Base.Orientation, 1),
        page.iccprofile,
    )
