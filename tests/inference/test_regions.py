"""Regions of maps that are drawn by hand, and whose measures are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from imgcls.inference.context import with_context
from imgcls.inference.regions import find_regions, photo_odds

SIDE, CELL = 1600, 16


def regions_of(*lines, width=2):
    """Every cell that a line touches is nearly certain."""
    mask = Image.new("F", (SIDE, SIDE))
    for points in lines:
        ImageDraw.Draw(mask).line(np.ravel(points).tolist(), 1, width)
    chances = np.where(np.asarray(mask.reduce(CELL)) > 0, 0.99, 0.001)
    return find_regions("crack", chances, mask.size, 6)[0]


def length_of(points):
    return np.hypot(*np.diff(points, axis=0).T).sum()


@given(st.floats(0, 2 * np.pi), st.floats(-4, 4), st.integers(200, 700), st.sampled_from([2, 30]))
def test_length_follows_a_curve_in_any_direction(heading, turn, length, width):
    headings = heading + np.linspace(0, np.clip(turn, -length / 100, length / 100), 40)
    points = SIDE / 2 + np.cumsum(np.c_[np.cos(headings), np.sin(headings)], axis=0) * length / 40
    (region,) = regions_of(points, width=width)
    assert region.length == pytest.approx(length_of(points), rel=0.13)
    reach = np.r_[points.min(axis=0), points.max(axis=0)]
    assert region.box == pytest.approx(reach, abs=CELL + width)
    outline = np.array(region.outline)
    assert (region.box[:2] <= outline).all() and (outline <= region.box[2:]).all()
    filled = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(filled).polygon(region.outline, 1)
    assert all(filled.getpixel(tuple(point.astype(int))) for point in points[1:-1])


def test_branches_and_loops_count_and_a_blob_has_its_diameter():
    fork = [(100, 100), (900, 700)], [(500, 400), (400, 900)], [(700, 550), (1100, 450)]
    ring = ([(200, 200), (800, 200), (800, 700), (200, 700), (200, 200)],)
    for lines in (fork, ring):
        (region,) = regions_of(*lines)
        assert region.length == pytest.approx(sum(map(length_of, lines)), rel=0.08)
    disc = np.hypot(*np.mgrid[-50:50, -50:50]) <= 20
    (blob,), _ = find_regions("rust", np.where(disc, 0.99, 0.001), (1000, 1000), 6)
    assert (blob.length, blob.area) == pytest.approx((400, np.pi * 200**2), rel=0.1)


@pytest.mark.parametrize(("gap", "pieces"), [(1, 1), (2, 1), (3, 2)])
def test_a_crack_that_fades_for_two_cells_is_one(gap, pieces):
    chances = np.full((30, 30), 0.001)
    chances[np.r_[2:12, 12 + gap : 28], np.r_[2:12, 12 + gap : 28]] = 0.99
    assert len(find_regions("crack", chances, (300, 300), 6)[0]) == pieces


def test_specks_flag_no_photo_of_any_size_and_a_line_does():
    random = np.random.default_rng(0)
    for tiles in (2, 8, 30):
        odds = random.normal(-6.4, 2.2, (16 * tiles, 16 * tiles, 1)).astype(np.float32)
        for expected in (False, True):
            chances = 1 / (1 + np.exp(-with_context(odds, 16)[..., 0]))
            strongest = find_regions("crack", chances, (SIDE, SIDE), 6)[1]
            assert (photo_odds([strongest], tiles**2) > 0) == expected
            odds[10, 2:30] = 5


def test_a_faint_line_gains_on_a_lone_cell():
    odds = np.full((64, 64, 1), -6, np.float32)
    odds[10, 5:25], odds[50, 50] = -1, 1
    found = with_context(odds, 16)
    assert found[10, 15] > found[50, 50]


def test_a_coarse_map_is_outlined_only_where_the_defect_is_likely():
    chances = np.full((20, 20), 0.3)
    chances[4:8, 10:14] = 0.9
    (region,), _ = find_regions("crack", chances, (200, 200), 4, is_fine=False)
    assert region.box == (100, 40, 140, 80)
