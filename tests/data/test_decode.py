import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from helpers import picture
from PIL import Image

from imgcls.data.decode import Preprocessing, UnreadableImageError, decode

UPRIGHT = picture(0, size=(64, 40))


def encoded(image, file_format, **options):
    content = io.BytesIO()
    image.save(content, file_format, **options)
    return content.getvalue()


def difference(content, expected):
    return np.abs(np.asarray(decode(content).image, float) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF"])
def test_formats(file_format):
    assert difference(encoded(UPRIGHT, file_format), UPRIGHT) < 9


def test_heic_is_turned_once():
    exif, content = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    stored = UPRIGHT.transpose(Image.Transpose.ROTATE_90)
    pillow_heif.from_pillow(stored).save(content, quality=95, exif=exif.tobytes())
    assert difference(content.getvalue(), UPRIGHT) < 6


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_rotation(file_format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(UPRIGHT.transpose(Image.Transpose[stored]), file_format, exif=exif)
    assert difference(content, UPRIGHT) < 9
    assert (decode(content).width, decode(content).height) == UPRIGHT.size


@pytest.mark.parametrize(
    ("mode", "file_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG")]
)
def test_colour_modes(mode, file_format):
    image = UPRIGHT.quantize() if mode == "P" else UPRIGHT.convert(mode)
    assert difference(encoded(image, file_format), UPRIGHT) < 6


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(file_format):
    grey = UPRIGHT.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert difference(encoded(deep, file_format), grey.convert("RGB")) == 0


def test_transparency_shows_white():
    palette = Image.new("P", (8, 8), 0)
    for content in (
        encoded(Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "PNG"),
        encoded(Image.new("LA", (8, 8), (0, 0)), "PNG"),
        encoded(palette, "GIF", transparency=0),
    ):
        assert decode(content).image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not an image"),
        (encoded(picture(0, size=(400, 400)), "JPEG")[:3000], "truncated"),
        (encoded(UPRIGHT, "PNG")[:400], "truncated"),
    ],
)
def test_broken_files_are_refused_with_a_reason(content, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode(content, needed=32)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_huge_images_are_refused_from_the_header(side):
    png = encoded(UPRIGHT, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UnreadableImageError, match="250 megapixels"):
        decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_large_jpegs_decode_reduced_and_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    large = UPRIGHT.resize((2001, 1203)).transpose(Image.Transpose.ROTATE_90)
    decoded = decode(encoded(large, "JPEG", exif=exif), needed=64)
    assert (decoded.width, decoded.height, decoded.image.size) == (2001, 1203, (251, 151))
    resize = Preprocessing(32).resize
    assert np.abs(resize(decoded.image).astype(int) - resize(UPRIGHT)).mean() < 2
