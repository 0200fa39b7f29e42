"""What only real Ray can show, on one session."""

import os
from dataclasses import replace

import pytest
from helpers import make_folders, red_tracer, save, saved_model
from PIL import Image
from searching import NETWORK, SVM, entries, search

import imgcls
from imgcls import ImgclsError, storage
from imgcls.inference.classifier import Classifier
from imgcls.inference.provenance import pull
from imgcls.run import open_run
from imgcls.runtime import pipelines
from imgcls.runtime.mailbox import Channel, open_mailbox
from imgcls.runtime.prediction import predict_on_cluster
from imgcls.study import Augmentation
from imgcls.trials import TrialStore

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_session")]


def test_a_sweep_on_tune_gives_what_it_gives_in_process(tmp_path):
    data, svm = make_folders(tmp_path, "abc"), replace(SVM, components=(4,))
    on_tune, here = (entries(search(data, svm, on_ray=on_ray))["svm"] for on_ray in (True, False))
    assert on_tune["val"] == pytest.approx(here["val"]) and on_tune["params"] == here["params"]


def test_streamed_training_repeats_itself_and_outlives_a_bug(tmp_path):
    """Two candidates that are the same, over several shards, with a validation folder."""
    make_folders(tmp_path / "train", count=100)
    make_folders(tmp_path / "val", count=5, first=200)
    same = replace(NETWORK, search={}, augmentation=Augmentation(rotation=9))
    buggy = replace(same, name="buggy", search={"optimizer": ("adam", "no-such-optimiser")})
    run = search(tmp_path, same, buggy, on_ray=True, epochs=3)
    (first,), (again, failed) = (TrialStore(run.path, n).read_all() for n in ("tiny", "buggy"))
    assert [e["train_loss"] for e in first.history] == [e["train_loss"] for e in again.history]
    assert (failed.status, failed.restarts) == ("failed", 0) and "no-such" in failed.error


def test_no_wait_is_endless():
    with pytest.raises(TimeoutError, match="no sign of life"):
        Channel(open_mailbox(), "silent").receive(0.1)


def test_too_many_workers_are_refused_and_the_name_stays_free(tmp_path):
    with pytest.raises(ImgclsError, match="can never be scheduled"):
        search(data := make_folders(tmp_path), SVM, name="free", workers=999, on_ray=True)
    assert search(data, SVM, name="free").name == "free"


def test_an_error_in_a_worker_shows_its_cause():
    def divide(number):
        return 1 / number

    with pytest.raises(ImgclsError, match="sums: ZeroDivisionError: division by zero"):
        list(pipelines.distribute(divide, [1, 0], "sums"))


@pytest.mark.slow
def test_everything_on_s3(tmp_path, s3_bucket):
    """Workers must start after the credentials are set, so this run has a Ray of its own."""
    from helpers import ROOT, run

    make_folders(tmp_path / "data" / "train", count=7)
    make_folders(tmp_path / "data" / "val", count=3, first=7)
    storage.copy_folder(str(tmp_path / "data"), f"{s3_bucket}/data")
    run(
        *("--data", f"{s3_bucket}/data", "--results", f"{s3_bucket}/runs", "--name", "r"),
        *("--models", "lenet", "--trials", 1, "--epochs", 2),
        program=[ROOT / "jobs" / "tune_car_models.py"],
        env=os.environ | {"IMGCLS_CACHE": f"{s3_bucket}/cache"},
    )
    assert "lenet" in run("runs", f"{s3_bucket}/runs").stdout
    pull(open_run(f"{s3_bucket}/runs/r"), str(tmp_path / "model"))
    assert len(imgcls.load(tmp_path / "model").predict(f"{s3_bucket}/data")) == 20


def test_prediction_on_the_cluster_keeps_the_order(tmp_path):
    classifier = imgcls.load(saved_model(tmp_path / "model"))
    files = sorted(map(str, make_folders(tmp_path / "data", count=70).rglob("*.png")))
    spread = list(predict_on_cluster(classifier, files, address="auto"))
    assert [p.path for p in spread] == files
    assert [p.confidence for p in spread] == pytest.approx(
        [p.confidence for p in classifier.predict(files)], abs=1e-3
    )


def test_large_photos_are_traced_on_the_cluster(tmp_path):
    classifier, files = Classifier(red_tracer()), []
    for number in range(3):
        photo = Image.new("RGB", (600, 400), "grey")
        photo.paste("red", (20, 100, 120 + 200 * number, 104))
        files.append(str(save(photo, tmp_path / f"{number}.png")))
    settings = {"tile": True, "explain": True, "tile_size": 100}
    spread = list(predict_on_cluster(classifier, files, address="auto", **settings))
    assert [p.regions for p in spread] == [p.regions for p in classifier.predict(files, **settings)]
    assert [p.regions[0].length for p in spread] == pytest.approx([100, 300, 500], rel=0.15)
