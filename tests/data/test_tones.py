import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st

from imgcls.data.audit import audit
from imgcls.data.decode import decode
from imgcls.data.manifest import read_manifest
from imgcls.data.tones import Levels, Tones

COLOUR = np.asarray(picture(0, size=(64, 40)))
GREY = COLOUR[..., 0]


def tiff(values, photometric=None, **options):
    photometric = photometric or ("rgb" if values.ndim == 3 else "minisblack")
    tifffile.imwrite(content := io.BytesIO(), values, photometric=photometric, **options)
    return content.getvalue()


def pnm(values):
    header = f"P{3 + values.ndim} {values.shape[1]} {values.shape[0]} 65535 "
    return header.encode() + values.astype(">u2").tobytes()


def shown(content, *tones):
    return np.asarray(decode(content, None, *tones).image, float)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.jpeg2k_encode, pnm, tiff])
@pytest.mark.parametrize("source", [GREY, COLOUR], ids=["grey", "colour"])
def test_fewer_bits_in_sixteen_keep_their_contrast(source, encode, bits):
    stored = (source * ((2**bits - 1) / 255)).round().astype(np.uint16)
    assert (shown(encode(stored)) == np.atleast_3d(source)).all()


@pytest.mark.parametrize(
    "content",
    [
        tiff(COLOUR.astype(np.float32) / 255),
        tiff(COLOUR.astype(np.float16) / 255, compression="zlib"),
        tiff(COLOUR.astype(np.float64), compression="lzw", bigtiff=True),
        tiff(np.moveaxis(COLOUR, 2, 0).astype(np.uint16) * 257, planarconfig="separate"),
        tiff(
            np.dstack([COLOUR, GREY, GREY]).astype(np.uint16) * 16,
            planarconfig="contig",
            extrasamples=[0, 0],
        ),
        tiff(np.rot90(COLOUR).astype(np.float32), extratags=[(274, "H", 1, 6)]),
        tiff(np.dstack([COLOUR, 0 * GREY + 255]).astype(np.uint16) * 16, extrasamples=[2]),
        tiff(np.dstack([255 - COLOUR, 0 * GREY]), "separated", extratags=[(700, "s", 0, "<x/>")]),
        imagecodecs.jpeg8_encode(COLOUR.astype(np.uint16) * 16, lossless=True, bitspersample=12),
    ],
    ids=[
        "float",
        "half",
        "double",
        "planar",
        "five bands",
        "turned",
        "alpha",
        "faulty tag",
        "jpeg",
    ],
)
def test_colour_that_pillow_alone_would_not_read(content):
    assert np.abs(shown(content) - COLOUR).max() <= 1


def test_a_negative_tiff_is_shown_as_a_positive():
    assert (shown(tiff((255 - GREY).astype(np.uint16) * 257, "miniswhite"))[..., 0] == GREY).all()


@pytest.mark.parametrize(
    "values",
    [
        290 + GREY / np.float32(25),
        GREY / 10.0 - 30,
        29000 + GREY.astype("u2"),
        GREY.astype("i2") - 999,
    ],
    ids=["kelvin", "decibels", "centikelvin", "signed"],
)
@pytest.mark.parametrize("stray", [False, True])
def test_any_unit_shows_its_picture(values, stray):
    values = values.copy()
    if stray and values.dtype.kind == "f":
        values[0, :3], values[1] = (np.nan, np.inf, 1e6), -9999
    elif stray:
        values[0, :2] = np.iinfo(values.dtype).max
    found = shown(tiff(values))[2:, :, 0]
    assert np.corrcoef(found.ravel(), GREY[2:].ravel())[0, 1] > 0.999 and np.ptp(found) > 180


@given(st.lists(st.tuples(st.floats(-1e4, 1e4), st.floats(0.01, 1e3)), min_size=1, max_size=9))
def test_a_sets_scale_holds_every_photo_and_wastes_little(spans):
    photos = [Levels("floats", low, low + width) for low, width in spans]
    black, white = Tones.of_set(photos).floats
    low, high = min(p.low for p in photos), max(p.high for p in photos)
    assert black <= low and high <= white and white - black <= 4 * (high - low)


def test_one_scene_at_two_temperatures_is_two_photos_and_a_stray_unit_is_named(tmp_path):
    for label, kelvin in (("cool", 290), ("warm", 295)):
        (tmp_path / "data" / label).mkdir(parents=True)
        for seed in range(30):
            values = np.asarray(picture(seed).convert("L"), np.float32) / 40 + kelvin
            values -= 273 * (seed == 0 and label == "cool")
            (tmp_path / "data" / label / f"t{seed}.tif").write_bytes(tiff(values))
    result = audit(read_manifest(tmp_path / "data"), str(tmp_path))
    assert len(result.photos) == 60 and "no contrast (t0.tif)" in result.notes[-1]
    tones = Tones.of_set(photo.levels for photo in result.photos)
    cool, warm = (
        shown((tmp_path / "data" / c / "t1.tif").read_bytes(), tones) for c in ("cool", "warm")
    )
    assert (warm - cool).min() > 100 and np.ptp(cool) > 30
