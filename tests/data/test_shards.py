import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import make_folders, picture, save

from imgcls import ImgclsError, storage
from imgcls.data.audit import audit
from imgcls.data.cache import clear_cache, list_cache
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
        results = list(pool.map(lambda _: shard.write() or shard.read(shard.rows), range(12)))
    assert all(np.array_equal(results[0], result) for result in results)


def test_a_file_that_changes_after_the_audit_is_not_cached(data):
    shard = plan(data)[1][0]
    save(picture(500), Path(shard.paths[0]))
    with pytest.raises(ImgclsError, match="changed during the run"):
        shard.write()


def test_list_and_clear_leave_other_files_alone(data):
    plan(data)[1][0].write()
    cache = data.parent / "cache"
    (cache / "mine.txt").write_text("keep")
    assert "shards/16px-rgb" in [entry.name for entry in list_cache(str(cache))]
    clear_cache(str(cache))
    assert list(storage.list_files(str(cache))) == ["mine.txt"]
