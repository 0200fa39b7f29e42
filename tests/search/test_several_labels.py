"""Whole searches on photos that show any of three colours, and using their models."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from helpers import in_process, make_folders, read_csv, red_tracer, save, setting
from PIL import Image
from searching import (
    NETWORK,
    assert_scores_are_those_of_the_saved_models,
    entries,
    every_kind,
    search,
    tiny_backbone,
)
from sklearn import metrics as reference

import imgcls
from imgcls import ImgclsError
from imgcls.candidates.finetune import augmentation_for
from imgcls.inference.classifier import Classifier
from imgcls.inference.evaluate import evaluate
from imgcls.options import Options

COLOURS = ["=red", "pale green", "<blue>"]
CLASSES = sorted(COLOURS)


def painted(folder, count, first=0, groups=1):
    """A patch of each colour that a photo shows. One label in twelve is wrong."""
    lines = ["path,labels,group"]
    for n in range(first, first + count):
        random = np.random.default_rng(n)
        pixels, shown = random.normal(90, 12, (32, 32, 3)), random.random(3) < [0.5, 0.35, 0.25]
        for channel in np.flatnonzero(shown):
            pixels[4:28, 11 * channel : 11 * channel + 10, channel] += 120
        save(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), folder / f"p{n}.png")
        labels = "|".join(np.array(COLOURS)[shown ^ (random.random(3) < 1 / 12)])
        lines.append(f"p{n}.png,{labels},g{n // groups}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    options = tiny_backbone(folder) | {"recall": "=red=0.6, pale green=0.5"}
    return search(painted(folder / "photos", 300), **options)


def assert_all_learnt(run, names):
    for name in names:
        entry, chance = entries(run)[name], run.summary["baseline"]["test"]
        assert entry["test"]["mean_average_precision"] > chance["mean_average_precision"] + 0.2
        assert entry["test"]["macro_f1"] > 0.65


def test_pretrained_candidates_learn_and_are_scored_as_saved(run):
    assert run.summary["multi_label"] and run.summary["classes"] == CLASSES
    assert_all_learnt(run, [f"test_vit-{kind}" for kind in ("probe", "patch", "blend", "finetune")])
    assert_scores_are_those_of_the_saved_models(run)
    assert "test_mean_average_precision_low" in read_csv(f"{run.path}/leaderboard.csv")[0]


def test_a_studys_networks_learn_and_its_svm_says_that_it_cannot(tmp_path):
    kinds = [
        replace(k, reference=setting(epochs=12)) if hasattr(k, "search") else k
        for k in every_kind(tmp_path)
    ]
    run = search(painted(tmp_path / "photos", 240), *kinds)
    assert_all_learnt(run, ["linear", "tiny", "frozen"])
    svm = entries(run)["svm"]
    assert svm["status"] == "not run" and "gives one label" in svm["note"]


@pytest.mark.ray
@pytest.mark.slow
def test_a_network_trains_on_two_workers(tmp_path):
    network = replace(NETWORK, search={}, reference=setting(epochs=6, batch_size=16, lr=0.01))
    run = search(painted(tmp_path, 200), network, on_ray=True, workers=2)
    assert_all_learnt(run, ["tiny"])


def test_few_groups_get_nested_cross_validation(tmp_path):
    run = search(painted(tmp_path / "photos", 150, groups=15), **tiny_backbone(tmp_path))
    low, high = run.summary["nested"]["mean_average_precision_interval"]
    assert 0.55 < low < run.summary["nested"]["mean_average_precision"] < high


def test_predict_and_evaluate_agree_with_scikit_learn(run, tmp_path):
    new, out = painted(tmp_path / "new", 80, first=1000), tmp_path / "out.csv"
    for _ in range(2):  # it knows its own file
        in_process("predict", run.path, new.parent, "--out", out)
    rows = {row["path"].rpartition("/")[2]: row for row in read_csv(out)}
    truth = [[name in row["labels"].split("|") for name in CLASSES] for row in read_csv(new)]
    rows = [rows[row["path"]] for row in read_csv(new)]
    answers = [[name in row["label"].lstrip("'").split("|") for name in CLASSES] for row in rows]
    given = np.array([[float(row[f"p_{name}"]) for name in CLASSES] for row in rows])
    assert np.array_equal(answers, given >= imgcls.load(run).card.thresholds)
    assert {sum(answer) for answer in answers} >= {0, 1, 2}
    found = json.loads(in_process("evaluate", run.path, new, "--json"))
    assert [found[n] for n in ("macro_f1", "mean_average_precision", "accuracy")] == pytest.approx(
        [
            reference.f1_score(truth, answers, average="macro"),
            reference.average_precision_score(truth, given),
            reference.accuracy_score(truth, answers),
        ],
        abs=1e-4,
    )
    out.write_text(out.read_text().replace(",<blue>|=red,", ",<blue>,", 1))
    with pytest.raises(ImgclsError):
        in_process("predict", run.path, new.parent, "--out", out)


def test_each_recall_target_flags_its_label(run, tmp_path):
    model = imgcls.load(run)
    assert [rule["class"] for rule in model.card.recall] == ["=red", "pale green"]
    for found in model.predict(painted(tmp_path, 30, first=2000).parent):
        for rule in model.card.recall:
            reaches = found.probabilities[rule["class"]] >= rule["threshold"]
            assert (f"possible {rule['class']}" in found.review) == reaches


def test_recall_takes_names_with_commas_and_equals_signs():
    found = Options(recall="a, b=0.9,c=d=.8").recall_targets()
    assert found == {"a, b": 0.9, "c=d": 0.8}


def test_the_report_has_each_labels_curve_and_mistakes(run):
    page = open(run.report, encoding="utf-8").read()  # noqa: SIM115
    assert page.count('alt="Precision against recall"') == 3 and "mean average precision" in page
    assert "Missed" in page and "Wrongly found" in page and "<blue>" not in page


@pytest.mark.parametrize("kind", ["probe", "blend"])
def test_an_export_gives_each_labels_probability_and_map(run, tmp_path, kind):
    model, file = imgcls.load(run.model(f"test_vit-{kind}")), tmp_path / "model.onnx"
    in_process("export", run.model(f"test_vit-{kind}"), "--onnx", file)
    session = onnxruntime.InferenceSession(file)
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
        == model.card.thresholds
    )
    pixels = np.asarray(Image.open(painted(tmp_path, 1, first=3001).parent / "p3001.png"))
    (given,), (maps,) = session.run(None, {"pixels": pixels[None]})
    model.model.card = replace(model.card, close_call=None)
    (found,) = Classifier(replace(model.model)).predict(pixels, explain=True)
    assert list(found.maps) == CLASSES
    np.testing.assert_allclose(given, list(found.probabilities.values()), atol=1e-3)
    if kind == "blend":
        np.testing.assert_allclose(maps, list(found.maps.values()), atol=1e-3)


def test_one_spot_can_be_traced_for_two_labels():
    model = red_tracer(["dent", "red", "stain"], background=None, thresholds=[0.5, 0.5, 0.2])
    model.weights["patches.last"][0, 0, 2] = 1.8
    model.weights["patches.last_bias"][0] = -7
    photo = np.full((384, 512, 3), 100, np.uint8)
    assert [(p.label, p.labels, p.review) for p in Classifier(model).predict(photo, tile=True)] == [
        ("", [], [])
    ]
    photo[200:204, 100:400] = 255, 0, 0
    (found,) = Classifier(model).predict(photo, tile=True)
    assert found.label == "red|stain" and sorted(r.label for r in found.regions) == found.labels
    assert (
        min(found.maps[name].max() for name in found.labels) > 0.9 > 0.1 > found.maps["dent"].max()
    )
    assert sorted(found.review) == ["possible red", "possible stain"]


def test_a_model_of_one_label_is_not_scored_on_several(tmp_path):
    run = search(make_folders(tmp_path / "plain", COLOURS), every_kind(tmp_path)[1])
    with pytest.raises(ImgclsError, match="gives one label"):
        evaluate(run.path, str(painted(tmp_path / "new", 30)))


def test_augmentation_keeps_directions():
    plain, sided = map(augmentation_for, (["longitudinal", "transverse"], ["turn left", "stop"]))
    assert plain.flip and not sided.flip and not (plain.rotation or plain.vertical_flip)
