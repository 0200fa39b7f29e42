import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import REAL_DATA, make_folders, needs_real_data, picture, save
from PIL import Image, ImageDraw

from imgcls.data import audit as audit_module
from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest
from imgcls.data.split import Shares, make_split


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


def test_only_new_content_is_decoded_again(tmp_path, check, monkeypatch):
    data = make_folders(tmp_path / "data", count=3)
    check(data)
    decoded, decode = [], audit_module.decode
    monkeypatch.setattr(audit_module, "decode", lambda *a: decoded.append(a) or decode(*a))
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
