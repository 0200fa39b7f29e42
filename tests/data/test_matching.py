"""Shots of one thing, found in real files."""

from pathlib import Path

import numpy as np
import pytest
from helpers import REAL_DATA, needs_real_data, save, shot, texture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from imgcls.data import landmarks
from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest
from imgcls.data.matching import match_photos
from imgcls.data.neighbours import components, near_pairs
from imgcls.data.split import Shares
from imgcls.data.splitting import make_split


@pytest.fixture
def split_of(tmp_path):
    def split(data, share=1):
        manifest, cache = read_manifest(data), str(tmp_path / "cache")
        found = landmarks.Landmarks(cache, len(manifest.entries), share)
        photos = audit(manifest, cache, look=found.note).photos
        return make_split(photos, Shares(), None, 0, match_photos(photos, found))

    return split


def things_by_group(split):
    groups = {}
    for photo in split.photos:
        groups.setdefault(photo.group, []).append(Path(photo.path).stem.split("x")[0])
    return sorted(groups.values())


def test_shots_are_grouped_and_other_things_of_the_kind_are_not(tmp_path, split_of):
    for thing in range(30):
        for number in range(4):
            image = shot(texture(thing), [thing, number])
            save(image, tmp_path / "data" / "ab"[thing % 2] / f"{thing}x{number}.jpg")
    assert things_by_group(split_of(tmp_path / "data")) == sorted([str(n)] * 4 for n in range(30))


def test_a_stamp_on_every_photo_makes_no_group_and_hides_none(tmp_path, split_of):
    for thing in range(60):
        for number in range(2):
            image = shot(texture(thing), [thing, number])
            ImageDraw.Draw(image).text((20, 130), "2026-03-01", "white", font_size=20)
            save(image, tmp_path / "data" / "ab"[thing % 2] / f"{thing}x{number}.jpg")
    assert things_by_group(split_of(tmp_path / "data")) == sorted([str(n)] * 2 for n in range(60))


def test_a_fixed_camera_can_be_split(tmp_path, split_of):
    for number in range(60):
        frame = texture(0, 200)
        ImageDraw.Draw(frame).line((3 * number, 20, 3 * number, 60), "white", 3)
        save(frame, tmp_path / "data" / "ab"[number % 2] / f"{number}.jpg")
    split = split_of(tmp_path / "data")
    assert len({(p.label, p.split) for p in split.photos}) == 6
    assert any("fixed camera" in note for note in split.notes)


def test_blank_and_tiny_photos_stand_alone(tmp_path, split_of):
    for number, size in enumerate([(1, 1), (3, 900), (900, 2), (64, 64), (20, 20), (500, 500)]):
        image = Image.new("RGB", size, (40 * number,) * 3)
        save(image, tmp_path / "data" / "ab"[number % 2] / f"{number}.png")
    assert len(set(split_of(tmp_path / "data").units)) == 6


def test_landmarks_are_found_once_for_each_photo(tmp_path, split_of, monkeypatch):
    for number in range(8):
        save(texture(number), tmp_path / "data" / "ab"[number % 2] / f"{number}x0.jpg")
    audit(read_manifest(tmp_path / "data"), str(tmp_path / "cache"))
    looked, find = [], landmarks.find_landmarks
    monkeypatch.setattr(landmarks, "find_landmarks", lambda i: looked.append(i) or find(i))
    split_of(tmp_path / "data")
    save(shot(texture(0), 1), tmp_path / "data" / "a" / "0x1.jpg")
    assert ["0", "0"] in things_by_group(split_of(tmp_path / "data")) and len(looked) == 9


def test_a_short_budget_compares_a_sample_and_all_of_a_rare_class(tmp_path, split_of, monkeypatch):
    monkeypatch.setattr("imgcls.data.matching.LEAST_OF_A_CLASS", 6)
    for number in range(66):
        save(texture(number), tmp_path / "data" / "ab"[number < 6] / f"{number}.jpg")
    split = split_of(tmp_path / "data", share=0.5)
    common, rare = np.bincount(split.labels[split.rows("train", "val", "test")])
    assert 20 <= common <= 40 and rare == 6


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 39)), max_size=60))
def test_a_component_is_named_by_its_first_item(pairs):
    pairs = np.array(pairs, int).reshape(-1, 2)
    first = components(40, pairs)
    assert (first[pairs[:, 0]] == first[pairs[:, 1]]).all() and (first <= np.arange(40)).all()
    assert (first[first] == first).all() and len(set(first)) >= 40 - len(pairs)


def test_near_pairs_are_those_that_were_planted():
    random = np.random.default_rng(0)
    bits = random.random((40_000, 256)) < 0.5
    bits[-100:] = bits[:100] ^ (random.random((100, 256)) < 0.04)
    tables = near_pairs(np.packbits(bits, axis=1), 40, 24)
    found = {pair for a, b in tables for pair in zip(a.tolist(), b.tolist(), strict=True)}
    assert found == {(n, 39_900 + n) for n in range(100)}


@needs_real_data
def test_a_magnetic_tiles_exposures_stay_together(split_of):
    sizes = np.bincount(split_of(REAL_DATA / "magnetic-tile").units)
    assert np.median(sizes) == 6 and sizes.min() > 1 and sizes.max() <= 13


@needs_real_data
def test_cars_of_one_model_stay_apart(split_of):
    sizes = np.bincount(split_of(REAL_DATA / "car-models").units)
    assert sizes.max() <= 0.01 * sizes.sum() and len(sizes) > 0.9 * sizes.sum()
