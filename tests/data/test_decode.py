import io
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from imgcls.data import decode as decoding
from imgcls.data.decode import Preprocessing, decode
from imgcls.data.formats import UnreadableImageError
from imgcls.data.tones import Tones
from imgcls.hardware import MemoryGate

UPRIGHT = picture(0, size=(64, 40))


def encoded(image, file_format, **options):
    content = io.BytesIO()
    image.save(content, file_format, **options)
    return content.getvalue()


def difference(content, expected):
    return np.abs(np.asarray(decode(content).image, float) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize(
    "file_format",
    [
        "JPEG",
        "PNG",
        "BMP",
        "TIFF",
        "WEBP",
        "GIF",
        "AVIF",
        "PPM",
        "JPEG2000",
        "TGA",
        "PCX",
        "QOI",
        "SGI",
    ],
)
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
        (encoded(picture(0, size=(400, 400)), "JPEG")[:3000] + bytes(range(256)) * 9, "corrupt"),
        (encoded(UPRIGHT, "JPEG", progressive=True)[:-40], "truncated"),
        (encoded(UPRIGHT, "PNG")[:400], "truncated"),
        (encoded(UPRIGHT, "TIFF")[:4000], "truncated"),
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


def png_chunk(kind, data, checksum=None):
    checksum = zlib.crc32(kind + data) if checksum is None else checksum
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)


def jpeg_segment(marker, data):
    return bytes([0xFF, marker]) + struct.pack(">H", len(data) + 2) + data


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from([b"eXIf", b"iCCP", b"zTXt", b"iTXt", b"pHYs", b"gAMA"]),
    st.binary(),
    st.none() | st.just(0),
)
def test_a_png_is_read_whatever_its_metadata(kind, data, checksum):
    png = encoded(UPRIGHT, "PNG")
    assert difference(png[:33] + png_chunk(kind, data, checksum) + png[33:], UPRIGHT) == 0


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(
        [
            *((0xE0, b"JFIF"), (0xE1, b"Exif\0\0"), (0xE1, b"Exif\0\0II*\0\x08\0\0\0")),
            *((0xE2, b"ICC_PROFILE\0"), (0xE2, b"MPF\0"), (0xED, b"Photoshop 3.0\08BIM")),
        ]
    ),
    st.binary(),
)
def test_a_jpeg_is_read_whatever_its_metadata(segment, data):
    jpeg = encoded(UPRIGHT, "JPEG")
    faulty = jpeg[:2] + jpeg_segment(segment[0], segment[1] + data) + jpeg[2:]
    assert difference(faulty, decode(jpeg).image) == 0


@given(st.booleans(), st.integers(0, 1000), st.sampled_from([0, 3, 4000]))
def test_a_whole_jpeg_needs_no_end_marker(progressive, seed, trailing):
    exif = Image.Exif()
    exif[0x0112] = 6
    jpeg = encoded(UPRIGHT, "JPEG", progressive=progressive, exif=exif)
    ending = np.random.default_rng(seed).bytes(trailing)
    assert difference(jpeg[:-2] + ending, decode(jpeg).image) == 0


def test_one_mistyped_tag_does_not_lose_the_orientation():
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    stored = UPRIGHT.transpose(Image.Transpose.ROTATE_90)
    assert difference(encoded(stored, "JPEG", exif=exif), UPRIGHT) < 9


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_colour_profiles_are_applied(file_format):
    profile = imagecodecs.cms_profile("adobergb")
    wide = ImageCms.profileToProfile(UPRIGHT, ImageCms.createProfile("sRGB"), io.BytesIO(profile))
    wide.info.clear()
    options = {"quality": 100, "subsampling": 0} if file_format == "JPEG" else {"lossless": True}
    content = encoded(wide, file_format, icc_profile=profile, **options)
    assert difference(content, UPRIGHT) < 1 < 3 < difference(encoded(wide, "PNG"), UPRIGHT)
    as_stored = decode(content, tones=Tones(managed=False)).image
    assert np.abs(np.asarray(as_stored, float) - np.asarray(wide)).mean() < 1


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_a_lower_guard_in_pillow_is_neither_hit_nor_changed(monkeypatch, file_format):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode(encoded(UPRIGHT, file_format)).width == 64
    assert Image.MAX_IMAGE_PIXELS == 100


def test_threads_decode_no_more_at_once_than_the_gate_allows(monkeypatch):
    monkeypatch.setattr(decoding, "_pixels", MemoryGate(2 * 64 * 40 * decoding.BYTES_PER_PIXEL))
    inside, most, shown = [], [], decoding.from_image

    def slowly(*arguments):
        inside.append(1)
        time.sleep(0.02)
        most.append(len(inside))
        inside.pop()
        return shown(*arguments)

    monkeypatch.setattr(decoding, "from_image", slowly)
    larger = encoded(picture(0, size=(200, 200)), "PNG")
    with ThreadPoolExecutor(16) as pool:
        assert len(list(pool.map(decode, [encoded(UPRIGHT, "PNG")] * 16 + [larger]))) == 17
    assert max(most) == 2
