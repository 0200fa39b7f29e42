import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import REAL_DATA, make_folders, needs_real_data, picture, save
from PIL import Image, ImageDraw

from imgcls.data import facts
from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest
from imgcls.data.split import Shares
from imgcls.data.splitting import make_split


@pytest.fixture
def check(tmp_path):
    return lambda data: audit(read_manifest(data), str(tmp_path / "cache"))


def names(sets):
    return sorted(sorted(Path(path).name for path in copies) for copies in sets)


def test_copies_conflicts_and_broken_files(tmp_path, check):
    data = make_folders(tmp_path / "data", count=6)
    original = picture(50, size=(300, 200))
    save(original, data / "a" / "original.png")
    save(original.resize((150, 100)), data / "a" / "small.jpg", quality=80)
    shutil.copy(data / "a" / "p0.png", data / "b" / "mislabelled.png")
    (data / "b" / "cut.png").write_bytes((data / "b" / "p0.png").read_bytes()[:200])
    result = check(data).to_json()
    assert names(result["duplicates"]) == [
        ["mislabelled.png", "p0.png"],
        ["original.png", "small.jpg"],
    ]
    assert [[copy["label"] for copy in copies] for copies in result["conflicts"]] == [["a", "b"]]
    assert result["classes"] == {"a": 7, "b": 6}
    assert [Path(file["path"]).name for file in result["skipped"]] == ["cut.png"]


def test_lookalikes_are_not_copies(tmp_path, check):
    scene = picture(1, size=(256, 256))
    save(scene, tmp_path / "data" / "sound" / "frame.png")
    ImageDraw.Draw(scene).line([(100, 100), (130, 140)], "black", 2)
    save(scene, tmp_path / "data" / "cracked" / "frame.png")
    for shade in range(120, 126):
        save(Image.new("L", (64, 64), shade), tmp_path / "data" / "sound" / f"flat{shade}.png")
    assert check(tmp_path / "data").duplicates == []


def film(folder, count, scene=1, scratch=None, first=0):
    """A still camera's frames, which differ by sensor noise and perhaps a hairline."""
    still = np.asarray(picture(scene, size=(480, 360)))
    for number in range(first, first + count):
        random = np.random.default_rng([scene, number])
        frame = Image.fromarray(
            (still + random.integers(-3, 4, still.shape)).clip(0, 255).astype("u1")
        )
        if scratch:
            x, y = random.integers(20, 300, 2)
            ImageDraw.Draw(frame).line((x, y, x + 14, y + 9), scratch, 1)
        save(frame, folder / f"{scene}x{number}.jpg", quality=90)


@pytest.mark.parametrize(("good", "scratched"), [(1, 1), (2, 2), (30, 8)])
def test_a_hairline_makes_a_different_photo(tmp_path, check, good, scratched):
    film(tmp_path / "data" / "good", good)
    film(tmp_path / "data" / "scratch", scratched, scratch="white", first=100)
    assert check(tmp_path / "data").to_json()["classes"] == {"good": good, "scratch": scratched}


@pytest.mark.parametrize(("change", "name"), [((12, 12, 12), "f.png"), ((60, -25, -30), "f.jpg")])
def test_a_faint_or_a_coloured_spot_is_no_conflict(tmp_path, check, change, name):
    frame = np.asarray(picture(1, size=(480, 360)), np.int16)
    save(Image.fromarray(frame.astype("u1")), tmp_path / "data" / "good" / "f.png")
    frame[100:108, 100:108] += change
    save(Image.fromarray(frame.clip(0, 255).astype("u1")), tmp_path / "data" / "rust" / name)
    assert check(tmp_path / "data").conflicts == []


@pytest.mark.parametrize("quality", [60, 90])
def test_a_copy_saved_again_under_another_label_is_a_conflict(tmp_path, check, quality):
    film(make_folders(tmp_path / "data", count=1) / "a", 1)
    save(Image.open(tmp_path / "data/a/1x0.jpg"), tmp_path / "data/b/again.jpg", quality=quality)
    assert len(check(tmp_path / "data").conflicts) == 1


def test_a_fixed_cameras_frames_can_be_split_and_its_copies_are_still_found(tmp_path, check):
    film(data := tmp_path / "data" / "good", 30)
    film(tmp_path / "data" / "scratch", 10, scratch="white", first=100)
    (data / "copy.jpg").write_bytes((data / "1x0.jpg").read_bytes() + b"a tag")
    result = check(tmp_path / "data")
    assert names(result.duplicates) == [["1x0.jpg", "copy.jpg"]]
    split = make_split(result.photos, Shares(), None, 0)
    assert len({(p.label, p.split) for p in split.photos}) == 6 and "fixed camera" in split.notes[0]


def test_each_of_many_still_scenes_stays_in_one_split(tmp_path, check):
    for scene in range(12):
        film(tmp_path / "data" / "ab"[scene % 2], 6, scene)
    photos = make_split(check(tmp_path / "data").photos, Shares(), None, 0).photos
    assert len({(Path(p.path).name.split("x")[0], p.split) for p in photos}) == 12


def test_one_photo_saved_at_many_qualities_is_one_picture(tmp_path, check):
    for quality in range(60, 100, 5):
        save(
            picture(1, size=(200, 200)), tmp_path / "data" / "a" / f"{quality}.jpg", quality=quality
        )
    assert [len(copies) for copies in check(tmp_path / "data").duplicates] == [8]


def test_only_new_content_is_decoded_again(tmp_path, check, monkeypatch):
    data = make_folders(tmp_path / "data", count=3)
    check(data)
    decoded, decode = [], facts.decode
    monkeypatch.setattr(facts, "decode", lambda *a: decoded.append(a) or decode(*a))
    save(picture(99), data / "a" / "p0.png")
    assert (len(check(data).photos), len(decoded)) == (6, 1)


@needs_real_data
def test_car_bike(check):
    result = check(REAL_DATA / "car-bike")
    assert len(result.photos) == 3949
    assert sum(count > 1 for count in Counter(p.digest for p in result.photos).values()) == 25


@needs_real_data
@pytest.mark.parametrize(("name", "sources"), [("bridge-decks", 41), ("building-walls", 54)])
def test_tiles_are_distinct_and_stay_with_their_photo(check, name, sources):
    result = check(REAL_DATA / name)
    pairs = [[f"7039-{n}.jpg", f"7039-{n}_2.jpg"] for n in (110, 111)]
    assert names(result.duplicates) == (pairs if name == "bridge-decks" else [])
    photos = make_split(result.photos, Shares(), None, 0).photos
    assert len({(Path(p.path).name.split("-")[0], p.split) for p in photos}) == sources
