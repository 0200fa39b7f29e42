"""Whole searches that meet faults, and are resumed."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY, make_folders, make_task, picture, read_csv, save, setting
from searching import (
    NETWORK,
    PIXELS,
    SVM,
    after_each_candidate,
    assert_scores_are_those_of_the_saved_models,
    entries,
    hard_photos,
    search,
    tiny_backbone,
)

import imgcls
from imgcls import ImgclsError
from imgcls.inference.evaluate import evaluate
from imgcls.models.architecture import FLATTEN, dense
from imgcls.training.learner import Learner
from imgcls.training.proposals import Proposals
from imgcls.trials import TrialStore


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


def test_a_trial_that_died_with_its_cluster_goes_on(tmp_path, monkeypatch):
    data, options = hard_photos(tmp_path / "data"), {"results": str(tmp_path), "name": "r"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_training(patch, 30)
        search(data, NETWORK, trials=1, epochs=8, **options)
    (before,) = (store := TrialStore(str(tmp_path / "r"), "tiny")).read_all()
    store.write(replace(before, status="failed", error="its process died", is_lost=True))
    store.prune()
    search(data, NETWORK, trials=1, epochs=8, resume=True, **options)
    after = store.read(before.id)
    assert (after.status, after.error, after.epochs_run) == ("complete", None, 8)
    assert before.history and after.history[: len(before.history)] == before.history


def test_a_resumed_fine_tune_keeps_its_depth(tmp_path, monkeypatch):
    data, options = hard_photos(tmp_path / "data"), tiny_backbone(tmp_path) | {"epochs": 4}
    results = {"results": str(tmp_path), "name": "r"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_training(patch, 10)
        search(data, **options, **results)
    (before,) = TrialStore(str(tmp_path / "r"), "test_vit-finetune").read_all()
    monkeypatch.setattr("imgcls.candidates.finetune.WAYS", [(0.25, 1, 4), (1.0, 6, 12)])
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
