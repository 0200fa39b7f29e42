import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import make_folders, picture, save

from imgcls import ImgclsError, storage
from imgcls.data.audit import audit
from imgcls.data.decode import Preprocessing
from imgcls.data.manifest import read_manifest
from imgcls.data.shards import plan_shards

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
        (lambda data: save(picture(500), data / "a" / "new.png"), {1}),
        (lambda data: overwrite_keeping_the_time(data / "a" / "p1.png"), {1, 2}),
        (lambda data: (data / "a" / "p1.png").unlink(), {1}),
        (lambda data: (data / "a" / "p1.png").rename(data / "b" / "moved.png"), {0}),
    ],
)
def test_the_cache_follows_the_files(data, change, renewed):
    for shard in plan(data)[1]:
        shard.write()
    change(data)
    photos, shards = plan(data)
    assert sum(not storage.is_file(shard.location) for shard in shards) in renewed
    pixels = np.concatenate([shard.read(shard.rows) for shard in shards])
    assert np.array_equal(pixels, [SMALL.read(photo.path) for photo in photos])
    assert all(Path(photo.path).parent.name == photo.label for photo in photos)


def test_an_interrupted_write_leaves_nothing(data):
    shard = plan(data)[1][0]
    with pytest.raises(KeyboardInterrupt), storage.writing(shard.location) as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert not os.listdir(storage.parent(shard.location))


def test_two_runs_at_once(data):
    shard = plan(data)[1][0]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: (shard.write(), shard.read(shard.rows))[1], range(12)))
    assert all(np.array_equal(results[0], result) for result in results)


def test_a_file_that_changes_after_the_audit_is_not_cached(data):
    shard = plan(data)[1][0]
    save(picture(500), Path(shard.paths[0]))
    with pytest.raises(ImgclsError, match="p.*png: lost during the run: its content changed"):
        shard.write()


@pytest.mark.parametrize(
    "damage", [lambda c: b"", lambda c: c[: len(c) // 2], lambda c: c[:99] + bytes(99) + c[198:]]
)
def test_a_damaged_cache_file_is_a_miss(data, damage):
    photos, shards = plan(data)
    pixels = [shard.read(shard.rows) for shard in shards]
    for path in (data.parent / "cache").rglob("*.*"):
        path.write_bytes(damage(path.read_bytes()))
    assert plan(data)[0] == photos
    assert all(map(np.array_equal, pixels, (shard.read(shard.rows) for shard in shards)))
