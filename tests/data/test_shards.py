import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import make_folders, picture, save
from hypothesis import given
from hypothesis import strategies as st

from imgcls import ImgclsError, storage
from imgcls.data.audit import audit
from imgcls.data.decode import Preprocessing
from imgcls.data.manifest import read_manifest
from imgcls.data.shards import plan_shards
from imgcls.data.store import Store, read_records

SMALL = Preprocessing(16)


@pytest.fixture
def data(tmp_path):
    return make_folders(tmp_path / "data", count=60)


def plan(data):
    cache = str(data.parent / "cache")
    photos = audit(read_manifest(data), cache).photos
    return photos, plan_shards(photos, SMALL, cache)


def overwrite_keeping_the_time(path):
    before = path.stat()
    save(picture(500), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "renewed"),
    [
        (lambda data: save(picture(500), data / "a" / "new.png"), 1),
        (lambda data: overwrite_keeping_the_time(data / "a" / "p1.png"), 1),
        (lambda data: (data / "a" / "p1.png").unlink(), 0),
        (lambda data: (data / "a" / "p1.png").rename(data / "b" / "moved.png"), 0),
    ],
)
def test_the_cache_follows_the_files(data, change, renewed):
    for shard in plan(data)[1]:
        shard.read()
    change(data)
    photos, shards = plan(data)
    assert sum(shard.places.count(None) for shard in shards) == renewed
    pixels = np.concatenate([shard.read() for shard in shards])
    assert np.array_equal(pixels, [SMALL.read(photo.path) for photo in photos])
    assert all(Path(photo.path).parent.name == photo.label for photo in photos)


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), storage.writing(f"{tmp_path}/file") as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert not os.listdir(tmp_path)


def test_a_photo_is_never_stored_larger_than_it_is(data):
    cache = data.parent / "cache"
    for shard in plan_shards(plan(data)[0], Preprocessing(224), str(cache)):
        assert shard.read().shape[1:] == (224, 224, 3)
    assert not (cache / "shards").exists()


@given(st.lists(st.sets(st.integers(0, 30), min_size=1), max_size=5), st.lists(st.integers(0, 40)))
def test_a_store_gives_each_photo_its_own_record(packs, asked):
    with tempfile.TemporaryDirectory() as folder:
        for pack in map(list, packs):
            Store(folder).write([f"{n:032x}" for n in pack], np.float32(pack)[:, None] * [1, 2])
        digests = [f"{n:032x}" for n in asked]
        found = read_records(digests, Store(folder).find(digests), np.float64)
    stored = {at: [n, 2 * n] for at, n in enumerate(asked) if any(n in pack for pack in packs)}
    assert {at: record.tolist() for at, record in found.items()} == stored


def test_two_runs_at_once(data):
    shard = plan(data)[1][0]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: shard.read(), range(12)))
    assert all(np.array_equal(results[0], result) for result in results)


def test_a_file_that_changes_after_the_audit_is_not_cached(data):
    shard = plan(data)[1][0]
    save(picture(500), Path(shard.paths[0]))
    with pytest.raises(ImgclsError, match="p.*png: lost during the run: its content changed"):
        shard.read()


@pytest.mark.parametrize(
    "damage", [lambda c: b"", lambda c: c[: len(c) // 2], lambda c: c[:999] + bytes(99) + c[1098:]]
)
def test_a_damaged_cache_file_is_a_miss(data, damage):
    photos, shards = plan(data)
    pixels, shards = [shard.read() for shard in shards], plan(data)[1]
    for path in (data.parent / "cache").rglob("*.*"):
        path.write_bytes(damage(path.read_bytes()))
    assert plan(data)[0] == photos
    assert all(map(np.array_equal, pixels, (shard.read() for shard in shards)))
    for shard in plan(data)[1]:
        shard.read()
    assert all(all(shard.places) for shard in plan(data)[1])
