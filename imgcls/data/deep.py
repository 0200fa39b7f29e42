"""Images that Pillow would cut to their top 8 bits, misread or refuse, as arrays."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from imgcls.data.formats import TIFF_SIGNATURES, UnreadableImageError, check_size
from imgcls.data.salvage import JPEG_START, jpeg_segments

NEGATIVE, GREY, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6  # TIFF's colour spaces
ALPHAS = (1, 2)
JPEG_FRAMES = (0xC1, 0xC2, 0xC3)
JPEG_2000_SIZE = b"\xff\x4f\xff\x51"
MAX_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Samples:
    """An image whose header has been read."""

    format: str
    count: int
    read: Callable[[], np.ndarray]
    """Gives height × width, or × channels."""
    has_alpha: bool = False
    orientation: int = 1
    profile: bytes | None = None


def deep_samples(image: Any, content: bytes, orientation: Callable[[], int]) -> Samples | None:
    """For a file that Pillow has opened, unless Pillow reads it whole."""
    if image.format == "TIFF":
        bits = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0]
        is_signed = image.tag_v2.get(ExifTags.Base.SampleFormat, (1,))[0] != 1
        return _tiff_samples(content) if (bits > 8 or is_signed) and image.mode != "LAB" else None
    if image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PNG" and content[24] == 16:
        read = lambda: _codecs().png_decode(content)  # noqa: E731
    elif image.format == "JPEG2000" and content[content.find(JPEG_2000_SIZE) + 42] & 127 > 7:
        read = lambda: _codecs().jpeg2k_decode(content)  # noqa: E731
    elif image.format == "PPM" and image.tile[0][0] == "ppm" and image.tile[0][3][-1] > 255:
        shape, start = (image.height, image.width, 3), image.tile[0][2]
        read = lambda: np.ndarray(shape, ">u2", content, start).astype(np.uint16)  # noqa: E731
    else:
        return None
    count, profile = image.width * image.height * len(image.mode), image.info.get("icc_profile")
    return Samples(image.format, count, read, image.mode == "RGBA", orientation(), profile)


def refused_samples(content: bytes) -> Samples | None:
    """For a file that Pillow could not read: a TIFF, or a JPEG of more than 8 bits."""
    if content.startswith(TIFF_SIGNATURES):
        return _tiff_samples(content)
    segments = jpeg_segments(content) if content.startswith(JPEG_START) else ()
    for frame in (part for kind, part in segments if kind in JPEG_FRAMES and part[4] > 8):
        height, width = int.from_bytes(frame[5:7]), int.from_bytes(frame[7:9])
        check_size(width, height)
        return Samples("JPEG", width * height * frame[9], lambda: _codecs().jpeg_decode(content))
    return None


def _codecs() -> Any:
    import imagecodecs

    return imagecodecs


def _tiff_samples(content: bytes) -> Samples:
    import tifffile

    page: Any = tifffile.TiffFile(io.BytesIO(content)).pages.first
    check_size(page.imagewidth, page.imagelength)
    space = page.photometric
    if space not in (NEGATIVE, GREY, RGB, PALETTE, CMYK, YCBCR) or page.dtype.kind not in "buif":
        raise UnreadableImageError("a kind of TIFF that is not read")
    if page.nbytes > MAX_BYTES:
        raise UnreadableImageError(f"larger than the limit of {MAX_BYTES >> 30} GB when decoded")

    def read() -> np.ndarray:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if space == PALETTE:
            return (page.colormap.T >> 8).astype(np.uint8)[values[..., 0].astype(np.uint16)]
        if space == CMYK:
            inks = (values[..., :4] >> (page.bitspersample - 8)).astype(np.uint8)
            return np.asarray(Image.frombytes("CMYK", inks.shape[1::-1], inks).convert("RGB"))
        if page.bitspersample < 8:
            values = values.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
        is_negative = space == NEGATIVE and values.dtype.kind == "u"
        return (
            values.dtype.type(2 ** max(8, page.bitspersample) - 1) - values
            if is_negative
            else values
        )

    return Samples(
        "TIFF",
        page.imagewidth * page.imagelength * page.samplesperpixel,
        read,
        space in (GREY, RGB) and any(kind in ALPHAS for kind in page.extrasamples[-1:]),
        page.tags.valueof(ExifTags.Base.Orientation, 1),
        page.iccprofile,
    )
