"""What whole searches keep in the cache, and do without."""

import os
import re
from dataclasses import replace
from pathlib import Path

from helpers import make_folders, picture, save
from searching import (
    NETWORK,
    PIXELS,
    SVM,
    InProcess,
    after_each_candidate,
    assert_scores_are_those_of_the_saved_models,
    entries,
    every_kind,
    hard_photos,
    search,
    tiny_backbone,
)

from imgcls import storage
from imgcls.data.cache import clear_cache, list_cache, trim_cache
from imgcls.planning import costs
from imgcls.planning.offers import Step
from imgcls.planning.planner import plan


def test_a_second_run_embeds_only_the_new_photos(tmp_path, cache):
    data, options = hard_photos(tmp_path / "data"), tiny_backbone(tmp_path)
    search(data, **options)
    new = [str(save(picture(900 + n), data / "a" / f"new{n}.png")) for n in range(20)]
    for path in sorted((data / "b").iterdir())[:20]:
        path.rename(data / "c" / path.name)
    next((data / "a").glob("p*")).unlink()
    search(data, executor=(second := InProcess()), seed=1, **options)
    assert sorted(second.embedded()) == sorted(new)


def test_features_that_differ_are_stored_apart(tmp_path, cache):
    kinds = PIXELS, replace(PIXELS, grey=True), replace(PIXELS, standardise=True)
    candidates = [replace(SVM, name=f"svm{n}", features=kind) for n, kind in enumerate(kinds)]
    run = search(hard_photos(tmp_path / "data", 8), *candidates, executor=(executor := InProcess()))
    assert len(executor.embedded()) == 3 * 24
    assert_scores_are_those_of_the_saved_models(run)


def test_a_sample_is_stated_and_the_next_run_goes_on_from_it(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("imgcls.bench.LEAST_PHOTOS", 10)
    monkeypatch.setattr(costs, "TESTED_EACH_SECOND", 1000)
    data, options = hard_photos(tmp_path / "data", 100, "ab"), tiny_backbone(tmp_path)
    run = search(data, executor=(first := InProcess()), budget="0.01s", **options)
    others = 200 - (tests := sum(run.origin["counts"]["test"]))
    assert entries(run)["test_vit-probe"]["note"] == f"trained on 40 of {others} photos"
    opening = re.sub(r"<[^>]+>", "", Path(run.report).read_text().partition("Leaderboard")[0])
    assert f"on 40 of the {others} photos" in opening and f"test on 20 of the {tests}" in opening
    resumed = search(data, name=run.name, resume=True, executor=(second := InProcess()), **options)
    assert entries(resumed)["test_vit-probe"]["trained_on"] == others
    assert resumed.summary["tested_on"] == 20
    assert len(embedded := first.embedded() + second.embedded()) == len(set(embedded))
    assert len(embedded) == others + 20


def test_a_frozen_network_keeps_to_the_photos_embedded_in_time(tmp_path, cache, monkeypatch):
    def too_late(situation):
        step = plan(situation)
        return replace(step, encode_by=0) if isinstance(step, Step) else step

    monkeypatch.setattr("imgcls.bench.LEAST_PHOTOS", 10)
    monkeypatch.setattr("imgcls.search.run.plan", too_late)
    monkeypatch.setattr(costs.Machine, "shard_sizes", lambda *_: (8, 1))
    run = search(hard_photos(tmp_path / "data", 100, "ab"), every_kind(tmp_path)[-1], trials=1)
    assert re.match(r"trained on 2\d of 1\d\d photos", entries(run)["frozen"]["note"])


def test_the_cache_keeps_to_its_limit_by_evicting_the_oldest(tmp_path, cache, monkeypatch):
    search(make_folders(tmp_path / "old", count=30), SVM)
    old = list(cache.rglob("*.pack"))
    for path in old:
        os.utime(path, (0, 0))
    limit = 1.3 * sum(entry.size for entry in list_cache(str(cache)))
    monkeypatch.setenv("IMGCLS_CACHE_GB", f"{limit / 1e9:.9f}")
    search(make_folders(tmp_path / "new", count=30, first=100), SVM)
    assert sum(entry.size for entry in list_cache(str(cache))) <= limit
    assert list(cache.rglob("*.pack")) and not any(path.exists() for path in old)


def test_a_run_survives_its_cache_being_cleared_and_damaged(tmp_path, cache, monkeypatch):
    class Clearing(InProcess):
        def map(self, function, orders, name, *arguments, **options):
            if not self.embedded():
                clear_cache(str(cache))
            return super().map(function, orders, name)

    def damage(board):
        for path in filter(Path.is_file, cache.rglob("*")):
            content = path.read_bytes()
            path.write_bytes(content[:-99] + bytes(99))

    after_each_candidate(monkeypatch, damage)
    run = search(hard_photos(tmp_path / "data"), executor=Clearing(), **tiny_backbone(tmp_path))
    assert [entry["status"] for entry in entries(run).values()] == ["complete"] * 4


def test_photos_cache_and_results_on_s3(tmp_path, s3_bucket, monkeypatch):
    monkeypatch.setenv("IMGCLS_CACHE", f"{s3_bucket}/cache")
    storage.copy_folder(str(make_folders(tmp_path / "data")), data := f"{s3_bucket}/photos")
    options = {"results": f"{s3_bucket}/searches", "epochs": 1, "trials": 1}
    run = search(data, replace(SVM, components=(None,)), NETWORK, **options)
    assert [entry["status"] for entry in entries(run).values()] == ["complete"] * 2
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    files = storage.list_files(run.path)
    assert any(name.startswith("tensorboard/") for name in files)
    assert not any(secret in storage.read_bytes(f"{run.path}/{name}") for name in files)
    monkeypatch.setenv("IMGCLS_CACHE_GB", "0")
    assert any(entry.name.startswith("embeddings") for entry in list_cache(f"{s3_bucket}/cache"))
    trim_cache(f"{s3_bucket}/cache")
    assert not list_cache(f"{s3_bucket}/cache")
