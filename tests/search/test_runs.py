"""Whole searches, in this process."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, make_folders, make_task, picture, read_csv, save, setting
from PIL import Image
from searching import NETWORK, PIXELS, SVM, InProcess, entries, search, tiny_backbone

import imgcls
from imgcls import ImgclsError, storage
from imgcls.data.cache import clear_cache, list_cache, trim_cache
from imgcls.inference.evaluate import evaluate
from imgcls.models.architecture import FLATTEN, Architecture, Backbone, dense
from imgcls.planning import costs
from imgcls.planning.offers import Step
from imgcls.planning.planner import plan
from imgcls.search.leaderboard import Leaderboard
from imgcls.study import Augmentation, Estimator
from imgcls.training.learner import Learner
from imgcls.training.proposals import Proposals
from imgcls.trials import TrialStore


def test_shuffled_labels_score_at_chance(tmp_path):
    """Each picture has a near copy, which would be learnt if it reached the test split."""
    for number, label in enumerate(np.random.default_rng(0).choice(["a", "b"], 300)):
        image = picture(number, number % 2, (96, 96))
        save(image, tmp_path / label / f"p{number}.png")
        save(image.resize((80, 80)), tmp_path / label / f"copy{number}.jpg", quality=90)
    knn = Estimator(name="knn", family="knn", features=PIXELS, grid={"k": (1, 3)})
    augmented = replace(knn, name="knn-augmented", augmentation=Augmentation(noise=0.01))
    run = search(tmp_path, knn, augmented, SVM)
    for entry in entries(run).values():
        low, high = entry["test"]["accuracy_interval"]
        assert low - 0.03 < 0.5 < high + 0.03
    assert (Path(run.path) / "figures" / "plain_augmented.png").exists()


def test_failures_are_recorded_while_the_rest_go_on(tmp_path):
    either = {"lr": (3e-3, 1e30), "optimizer": ("sgd", "no-such-optimiser")}
    diverging = replace(
        NETWORK, reference=setting(lr=1e30, optimizer="sgd"), search={"lr": either["lr"]}
    )
    buggy = replace(
        NETWORK, name="buggy", reference=setting(optimizer=either["optimizer"][1]), search={}
    )
    enormous = replace(
        NETWORK, name="enormous", architecture=replace(PIXELS, layers=(FLATTEN, dense(10**12)))
    )
    run = search(make_folders(tmp_path), buggy, enormous, diverging, trials=4)
    found = entries(run)
    assert [found[name]["status"] for name in ("buggy", "enormous", "tiny")] == [
        "failed",
        "failed",
        "complete",
    ]
    assert "no-such-optimiser" in found["buggy"]["note"] and "memory" in found["enormous"]["note"]
    trials = read_csv(f"{run.path}/trials.csv")
    assert [t["candidate"] for t in trials if t["status"] == "failed"] == ["buggy", "tiny"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def hard_photos(folder, count=40, classes="abc"):
    """A fifth of the labels are wrong, so that no model is faultless."""
    for number in range(count * len(classes)):
        kind = number % len(classes)
        save(picture(number, kind), folder / classes[kind - (number % 5 == 0)] / f"p{number}.png")
    return folder


def every_kind(folder):
    backbone = Backbone("test_vit", file=tiny_backbone(folder)["models"].partition("=")[2])
    frozen = Architecture(size=32, backbone=backbone, layers=(dense(8),))
    return [
        SVM,
        Estimator(
            name="linear", family="linear", features=PIXELS, grid={"C": (1, 9)}, components=(5,)
        ),
        replace(NETWORK, search={}),
        replace(NETWORK, name="frozen", architecture=frozen, augmentation=Augmentation(flip=True)),
    ]


def assert_scores_are_those_of_the_saved_models(run, tolerance=1e-4):
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), f"{run.path}/split.csv")
        assert again["loss"] == pytest.approx(entry["test"]["loss"], abs=tolerance)
        assert again["accuracy"] == entry["test"]["accuracy"]
        assert sum(imgcls.load(run.model(name)).card.class_counts) == entry["trained_on"]


def test_every_kind_of_candidate_meets_the_contract(tmp_path):
    """And none can tell when the test labels change."""
    first = search(hard_photos(tmp_path / "data"), *every_kind(tmp_path), trials=2)
    assert_scores_are_those_of_the_saved_models(first)
    rows = read_csv(f"{first.path}/split.csv")
    others, val = (sum(row["split"] in s for row in rows) for s in (("train", "val"), ("val",)))
    for name, entry in entries(first).items():
        is_cheap = name in ("svm", "linear")
        assert entry["held_out"] == (others if is_cheap else val)
        is_refitted = is_cheap or name == first.summary["best"]
        assert (entry["trained_on"] == others) >= is_refitted

    def with_test_labels(change):
        lines = (
            f"{r['path']},{change(r['label']) if r['split'] == 'test' else r['label']},{r['split']}"
            for r in rows
        )
        (tmp_path / "given.csv").write_text("\n".join(["path,label,split", *lines]))
        run = search(tmp_path / "given.csv", *every_kind(tmp_path), trials=2)
        files = (Path(run.model(name), "weights.safetensors") for name in entries(run))
        return [
            (e["name"], e["val"], f.read_bytes())
            for e, f in zip(entries(run).values(), files, strict=True)
        ]

    assert with_test_labels(str) == with_test_labels({"a": "b", "b": "c", "c": "a"}.get)


def test_a_winning_network_is_refitted_on_the_validation_photos_too(tmp_path):
    run = search(data := hard_photos(tmp_path), NETWORK, trials=2)
    tested = sum(row["split"] == "test" for row in read_csv(f"{run.path}/split.csv"))
    assert (entries(run)["tiny"]["trials"], entries(run)["tiny"]["trained_on"]) == (2, 120 - tested)
    assert evaluate(run.best, str(data))["images"] == tested
    assert_scores_are_those_of_the_saved_models(run)
    assert f"It trained on all {120 - tested} photos" in Path(run.report).read_text()


def test_a_users_validation_folder_judges_and_is_never_trained_on(tmp_path):
    hard_photos(tmp_path / "train")
    make_folders(tmp_path / "val", "abc", count=9, first=500)
    run = search(tmp_path, SVM, NETWORK, trials=1, epochs=1)
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), str(tmp_path / "val"))
        assert (again["images"], again["trained_on"], entry["held_out"]) == (27, 0, 27)
    assert again["loss"] > 0 and entries(run)["tiny"]["val"]["loss"] == pytest.approx(
        evaluate(run.model("tiny"), str(tmp_path / "val"))["loss"], abs=1e-4
    )


def test_a_network_that_could_not_learn_in_time_says_what_it_needs(tmp_path, capsys):
    slow = replace(NETWORK, architecture=replace(TINY, size=512), reference=setting(epochs=10**4))
    run = search(make_folders(tmp_path), SVM, slow, budget="40s")
    assert entries(run)["tiny"]["status"] == "not run"
    assert re.fullmatch(r"needs about \d+ minutes?", entries(run)["tiny"]["note"])
    assert "Ended early: tiny: needs about" in capsys.readouterr().out
    assert "Why the search ended: tiny: needs" in Path(run.report).read_text()


def test_a_tight_budget_gives_one_shortened_trial(tmp_path, monkeypatch):
    for fixed in ("TRAIN_START", "WORKER_START", "REPORT", "REPORT_EACH", "SAVE", "PASS_START"):
        monkeypatch.setattr(costs, fixed, 0)
    endless = replace(NETWORK, reference=setting(epochs=10**6, patience=10**6))
    trials = read_csv(f"{search(make_folders(tmp_path), endless, budget='3s').path}/trials.csv")
    assert [(t["status"], t["reference"]) for t in trials] == [("shortened", "False")]


@pytest.mark.parametrize("from_tokens", [True, False])
def test_the_general_study(tmp_path, monkeypatch, from_tokens):
    monkeypatch.setattr("imgcls.candidates.finetune.WAYS", [(0.25, from_tokens, 1, 4)])
    options = tiny_backbone(tmp_path)
    run = search(hard_photos(tmp_path / "data"), **options | {"models": options["models"] + ",knn"})
    assert {name: e["status"] for name, e in entries(run).items()} == dict.fromkeys(
        ("test_vit-probe", "knn", "test_vit-finetune"), "complete"
    )
    assert_scores_are_those_of_the_saved_models(run, 5e-3)


def test_fine_tuning_starts_from_a_head_that_has_not_seen_its_judges(tmp_path):
    """The probe's own head knows even random labels by heart."""
    for number, label in enumerate(np.random.default_rng(0).choice(["a", "b"], 100)):
        save(picture(number, number % 7), tmp_path / "data" / label / f"p{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imgcls.candidates.probe.PENALTIES", (1e4,))
        patch.setattr("imgcls.candidates.finetune.PENALTIES", (1e4,))
        patch.setattr("imgcls.models.estimators.LINEAR_STEPS", 500)
        run = search(tmp_path / "data", **tiny_backbone(tmp_path), lr=1e-9)
    val = [row for row in read_csv(f"{run.path}/split.csv") if row["split"] == "val"]
    by_probe = imgcls.load(run.model("test_vit-probe")).predict([row["path"] for row in val])
    assert [p.label for p in by_probe] == [row["label"] for row in val]
    assert entries(run)["test_vit-finetune"]["val"]["accuracy"] < 0.85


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


def interrupt_training(monkeypatch, after_steps, error=KeyboardInterrupt):
    step, calls = Learner.step, iter(range(after_steps))

    def counted(learner, inputs, labels, rate):
        if rate and next(calls, None) is None:
            raise error
        return step(learner, inputs, labels, rate)

    monkeypatch.setattr(Learner, "step", counted)


def test_a_late_crash_keeps_the_good_weights_and_the_history(tmp_path, monkeypatch):
    interrupt_training(monkeypatch, 20, MemoryError("no room"))
    run = search(hard_photos(tmp_path), NETWORK, trials=1, epochs=50)
    trial = TrialStore(run.path, "tiny").read_all()[0]
    assert (trial.status, len(trial.history)) == ("failed", 2)
    assert entries(run)["tiny"]["note"] == "MemoryError: no room"
    assert_scores_are_those_of_the_saved_models(run)


def test_a_resumed_fine_tune_keeps_its_depth_and_inputs(tmp_path, monkeypatch):
    data, options = hard_photos(tmp_path / "data"), tiny_backbone(tmp_path) | {"epochs": 4}
    results = {"results": str(tmp_path), "name": "r"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_training(patch, 10)
        search(data, **options, **results)
    (before,) = TrialStore(str(tmp_path / "r"), "test_vit-finetune").read_all()
    monkeypatch.setattr(
        "imgcls.candidates.finetune.WAYS", [(0.25, True, 1, 4), (1.0, False, 6, 12)]
    )
    run = search(data, resume=True, **options, **results)
    after = TrialStore(run.path, "test_vit-finetune").read_all()[0]
    assert (after.id, after.params["depth"], after.epochs_run) == (before.id, 1, 4)
    assert after.history[:2] == before.history


def test_an_interrupted_refit_is_taken_up_again(tmp_path, monkeypatch):
    data, options = hard_photos(tmp_path / "data"), {"results": str(tmp_path), "name": "r"}
    steady = replace(NETWORK, reference=setting(schedule="cosine"), search={})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_training(patch, 4 * 9 + 30)
        search(data, steady, **options)
    searched, refit = (store := TrialStore(str(tmp_path / "r"), "tiny")).read_all()
    assert refit.status == "running" and imgcls.load(tmp_path / "r").card.name == "tiny"
    run = search(data, steady, resume=True, **options)
    assert entries(run)["tiny"]["trained_on"] == 120 - run.summary["tested_on"]
    assert store.read_all()[0] == searched and store.read_all()[1].history[:2] == refit.history


def test_a_resumed_search_knows_its_earlier_trials(tmp_path):
    run = search(hard_photos(tmp_path), NETWORK, trials=5, epochs=1)
    store = TrialStore(run.path, "tiny")
    earlier = [trial for trial in store.read_all() if trial.role != "final"]
    proposals = Proposals(
        replace(make_task(NETWORK, tmp_path)[0], store=store), earlier[0], 6, math.inf
    )
    known = [(t.params["lr"], t.value) for t in proposals.study.trials[:5]]
    assert known == [(trial.params["lr"], trial.val["macro_f1"]) for trial in earlier]
    assert proposals.propose().id not in {t.id for t in earlier} and not proposals.propose()


def after_each_candidate(monkeypatch, action):
    add = Leaderboard.add
    monkeypatch.setattr(Leaderboard, "add", lambda board, entry: (add(board, entry), action(board)))


def test_photos_that_go_or_change_in_mid_run_are_skipped_and_named(tmp_path, monkeypatch, capsys):
    lost = []

    def tidy_up(board):
        if not lost:
            lost.extend(
                board.split.photos[board.split.rows(s)[0]].path for s in ("train", "val", "test")
            )
            (
                Path(lost[0]).unlink(),
                Path(lost[1]).write_bytes(b""),
                save(picture(900), Path(lost[2])),
            )

    after_each_candidate(monkeypatch, tidy_up)
    larger = replace(NETWORK, architecture=replace(TINY, size=20), search={})
    run = search(make_folders(tmp_path, count=20, first=300), SVM, larger, epochs=20)
    assert [entry["status"] for entry in entries(run).values()] == ["complete"] * 2
    said, split = capsys.readouterr().out, read_csv(f"{run.path}/split.csv")
    assert all(f"Skipped {path}: lost during the run" in said for path in lost)
    assert len(split) == 37 and {file["path"] for file in run.origin["audit"]["skipped"]} == set(
        lost
    )
    for name, entry in entries(run).items():
        again = evaluate(run.model(name), f"{run.path}/split.csv")
        assert again["loss"] == pytest.approx(entry["test"]["loss"], abs=1e-4)


def test_a_run_survives_its_cache_being_cleared_and_damaged(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("imgcls.candidates.finetune.WAYS", [(0.25, True, 1, 4)])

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
    assert [entry["status"] for entry in entries(run).values()] == ["complete"] * 2


def test_temperatures_are_learnt_and_predicted_on_one_scale(tmp_path):
    def thermal(seed, kelvin):
        return np.asarray(picture(seed).convert("L"), np.float32) / 100 + kelvin

    for seed in range(30):
        label, kelvin = ("cool", 290) if seed % 2 else ("warm", 296)
        save(Image.fromarray(thermal(seed, kelvin)), tmp_path / label / f"t{seed}.tif")
    run = search(tmp_path, SVM)
    assert entries(run)["svm"]["test"]["accuracy"] == 1
    new = save(Image.fromarray(thermal(99, 296)), tmp_path / "new.tif")
    found = imgcls.load(run).predict([new, thermal(99, 296), thermal(99, 290)])
    assert [p.label for p in found] == ["warm", "warm", "cool"]


def test_refusals_and_resuming(tmp_path):
    data = make_folders(tmp_path / "data")
    run = search(data, SVM, name="once")
    trials = read_csv(f"{run.path}/trials.csv")
    assert len(trials) == 12 and [t["reference"] for t in trials].count("True") == 1
    with pytest.raises(ImgclsError, match="already exists"):
        search(data, SVM, name="once")
    with pytest.raises(ImgclsError, match="study has changed"):
        search(data, NETWORK, name="once", resume=True)
    assert read_csv(f"{search(data, SVM, name='once', resume=True).path}/trials.csv") == trials
    save(picture(500), data / "a" / "new.png")
    with pytest.raises(ImgclsError, match="data has changed"):
        search(data, SVM, name="once", resume=True)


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
