"""Patch heads and blends, their tokens, and the speed that a user asks for."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import in_process, make_folders, numbered, read_csv, save, texture
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw
from searching import (
    InProcess,
    assert_scores_are_those_of_the_saved_models,
    entries,
    hard_photos,
    search,
    tiny_backbone,
)

import imgcls
from imgcls import ImgclsError
from imgcls.data import tokens
from imgcls.data.cache import list_cache
from imgcls.data.store import Store
from imgcls.models.architecture import Patches
from imgcls.search.close_calls import close_call
from imgcls.training.patch_fits import PatchFit


@pytest.fixture(autouse=True)
def no_fine_tuning(monkeypatch):
    monkeypatch.setattr("imgcls.candidates.finetune.WAYS", [])


@given(arrays(np.float32, (2, 5, 4), elements=st.floats(-50, 50, width=32)))
def test_a_token_is_stored_within_half_a_step(values):
    records = tokens.pack(values)
    least, step, levels = tokens.unpack(records)
    assert records[0].nbytes == tokens.record_bytes(5, 4)
    assert (
        abs(least + step * levels - values) <= np.ptp(values, axis=1, keepdims=True) / 500 + 1e-5
    ).all()


def stored(folder, values):
    digests, store = [f"{n:032x}" for n in range(len(values))], Store(str(folder))
    for start in range(0, len(values), 16):
        store.write(digests[start : start + 16], tokens.pack(values[start : start + 16]))
    return {None: tokens.StoredTokens(digests, store.find(digests), *values.shape[1:])}


def fit_on(values, labels, teaches, strongest=2):
    patches = Patches(members=teaches.shape[1], width=8, strongest=strongest, background=0)
    fields = {"blocks": None, "targets": numbered(2), "steps": 150, "seed": 0, "threads": 1}
    return PatchFit(patches=patches, labels=labels, teaches=teaches, **fields).run(values)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("strongest", [2, None])
def test_it_finds_two_odd_patches_among_many(
    tmp_path, monkeypatch, number_format, strongest, streamed
):
    random, labels = np.random.default_rng(0), np.arange(300) % 2
    values = random.normal(5, 2, (300, 36, 16)).astype(np.float32)
    for photo in np.flatnonzero(labels):
        values[photo, random.choice(36, 2)] += 2 * np.sign(np.arange(16) % 2 - 0.5) * 1.5
    if streamed:
        monkeypatch.setattr(tokens, "RESIDENT_BYTES", 0)
        monkeypatch.setattr(tokens, "CHUNK_BYTES", 50_000)
    source, teaches = stored(tmp_path, values), (np.arange(300) < 200)[:, None]
    logits = fit_on(source, labels, teaches, strongest).logits(0)[200:, 0]
    assert (logits.argmax(axis=1) == labels[200:]).mean() > 0.93 and not np.ptp(logits[:, 0])
    assert (len(source[None].chunks()), len(source[None]._resident)) == (
        (5, 0) if streamed else (1, 300)
    )


def test_a_member_learns_nothing_from_its_own_fold(tmp_path):
    random, folds = np.random.default_rng(0), np.arange(60) % 2
    source = stored(tmp_path, random.normal(size=(60, 4, 16)).astype(np.float32))
    labels, teaches = random.integers(2, size=60), folds[:, None] != np.arange(2)
    before, after = (
        fit_on(source, given, teaches).logits(0) for given in (labels, labels ^ (folds == 0))
    )
    assert (before[:, 0] == after[:, 0]).all() and not np.allclose(before[:, 1], after[:, 1])


def test_test_labels_change_no_model_and_a_blend_is_the_mean(tmp_path):
    options = tiny_backbone(tmp_path)
    first = search(hard_photos(tmp_path / "data"), **options)
    rows, swap = read_csv(f"{first.path}/split.csv"), {"a": "b", "b": "c", "c": "a"}

    def run_with(change):
        lines = (
            f"{r['path']},{change(r['label']) if r['split'] == 'test' else r['label']},{r['split']}"
            for r in rows
        )
        (tmp_path / "given.csv").write_text("\n".join(["path,label,split", *lines]))
        run = search(tmp_path / "given.csv", **options)
        return {
            name: (e["val"], Path(run.model(name), "weights.safetensors").read_bytes())
            for name, e in entries(run).items()
        }

    assert run_with(str) == run_with(swap.get)
    probe, blend = (
        imgcls.load(first.model(f"test_vit-{kind}")).model for kind in ("probe", "blend")
    )
    linear = probe.weights["head.output.weight"] / probe.card.temperature / 2
    np.testing.assert_allclose(blend.weights["head.output.weight"], linear, rtol=1e-3)
    assert Path(first.path, "figures", "score_speed.png").exists()
    assert len(read_csv(f"{first.path}/trials.csv")) == 6 + 4 + 1


def test_an_ensemble_joins_two_backbones(tmp_path, monkeypatch):
    torch.manual_seed(0)
    safetensors.torch.save_file(
        timm.create_model("test_resnet").state_dict(), tmp_path / "r.safetensors"
    )
    options = tiny_backbone(tmp_path)
    options["models"] += f",test_resnet={tmp_path}/r.safetensors"
    monkeypatch.setattr("imgcls.candidates.blend._gains", lambda *_: True)
    run = search(hard_photos(tmp_path / "data"), **options)
    members = entries(run)["ensemble"]["params"]["members"].split(" + ")
    assert {name.partition("-")[0] for name in members} == {"test_vit", "test_resnet"}
    assert_scores_are_those_of_the_saved_models(run)
    pixels = np.stack([np.asarray(texture(n, 32)) for n in range(4)])
    both, *parts = (imgcls.load(run.model(name)).model for name in ("ensemble", *members))
    mean = (
        sum(part.outputs(pixels, exact=True).logits / part.card.temperature for part in parts) / 2
    )
    np.testing.assert_allclose(both.outputs(pixels, exact=True).logits, mean, atol=2e-3, rtol=2e-3)
    assert str(tmp_path) not in Path(run.model("ensemble"), "model.json").read_text()
    assert imgcls.load(run.model("ensemble")).predict(pixels[0], explain=True)[0].overlay


def test_folder_labels_alone_teach_it_to_trace(tmp_path):
    def surface(seed, side, *line):
        image = Image.fromarray(
            np.random.default_rng(seed).integers(110, 150, (side, side, 3), "u1")
        )
        if line:
            ImageDraw.Draw(image).line(line, "black", 6)
        return image

    for n, (start, end) in enumerate(np.random.default_rng(0).integers(128, size=(40, 2)).tolist()):
        line = (0, start, 128, end) if n % 2 else (start, 0, end, 128)
        save(surface(n, 128, *line), tmp_path / "data" / "Riss" / f"r{n}.png")
        save(surface(n + 99, 128), tmp_path / "data" / "heil" / f"h{n}.png")
    options = tiny_backbone(tmp_path) | {"image_size": 128, "groups": "none"}
    with pytest.raises(ImgclsError, match="not one of Riss, heil"):
        search(tmp_path / "data", background="ganz", **options)
    run = search(tmp_path / "data", background="heil", **options)
    photos = surface(500, 800), surface(501, 800, 100, 100, 400, 500)
    clean, cracked = imgcls.load(run.path).predict(photos, tile=True)
    assert entries(run)[run.summary["best"]]["traces"]
    assert (clean.review, list(cracked.maps), cracked.label) == ([], ["Riss"], "Riss")
    assert sum(region.length for region in cracked.regions) == pytest.approx(500, rel=0.15)
    said = in_process("export", run.path, "--onnx", tmp_path / "m.onnx", "--int8")
    assert f"of {run.summary['tested_on']} photos (100.0%)" in said


def test_with_few_groups_they_join_the_nested_score(tmp_path):
    run = search(make_folders(tmp_path / "data", count=9), **tiny_backbone(tmp_path))
    assert set(run.summary["nested"]["candidates"]) == set(entries(run)) and len(entries(run)) == 3
    assert (run.summary["nested"]["photos"], run.summary["nested"]["accuracy"]) == (18, 1)


def test_tokens_take_half_the_cache_at_most(tmp_path, cache, monkeypatch):
    for number in range(400):
        save(texture(number, 32), tmp_path / "data" / "ab"[number % 2] / f"p{number}.png")
    monkeypatch.setattr("imgcls.bench.LEAST_PHOTOS", 10)
    monkeypatch.setattr(
        "imgcls.features.bank.cache_limit", lambda: 2 * 200 * 2 * tokens.record_bytes(4, 64)
    )
    monkeypatch.setattr("imgcls.planning.costs.Machine.shard_sizes", lambda *_: (8, 1))
    run = search(
        tmp_path / "data",
        executor=(executor := InProcess()),
        groups="none",
        **tiny_backbone(tmp_path),
    )
    tested, found = run.summary["tested_on"], entries(run)
    assert [found[f"test_vit-{kind}"]["trained_on"] + tested for kind in ("probe", "patch")] == [
        400,
        200,
    ]
    assert len(executor.embedded()) == 400
    (kept,) = (entry.size for entry in list_cache(str(cache)) if entry.name.startswith("embed"))
    assert kept < 2 * (400 * 540 + 200 * 800)
    assert_scores_are_those_of_the_saved_models(run)


@pytest.mark.parametrize("spread", [0.5, 3, 30])
def test_beyond_a_close_call_few_labels_change(spread):
    random = np.random.default_rng(0)
    exact = random.normal(0, spread, (20_000, 3))
    rounded = exact + random.normal(0, 0.2, exact.shape)
    assert (noise := numbered(3).margin_noise(rounded, exact)) == pytest.approx(
        0.2 * 2**0.5, rel=0.03
    )
    margins = np.diff(np.sort(rounded))[:, -1]
    is_clear = margins >= close_call(margins[:500], noise)
    assert np.mean(is_clear & (rounded.argmax(axis=1) != exact.argmax(axis=1))) < 0.005


def test_a_speed_that_nothing_reaches_is_refused(tmp_path):
    with pytest.raises(ImgclsError, match=r"too slow for --min-speed, at about [\d,]+ a second"):
        search(make_folders(tmp_path / "data"), min_speed=1e9, **tiny_backbone(tmp_path))
