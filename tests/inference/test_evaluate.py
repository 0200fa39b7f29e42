import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_folders, picture, save, untrained_model
from PIL import Image, ImageDraw

from imgcls import ImgclsError
from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest
from imgcls.data.seen import Seen
from imgcls.inference.evaluate import evaluate
from imgcls.models.saving import save_model


def trained_on(folder, groups=None, **fields):
    photos = audit(read_manifest(folder), str(folder.parent / "cache")).photos
    model = replace(untrained_model(**fields), seen=Seen.of(photos, groups))
    save_model(model, location := str(folder.parent / "model"))
    return location


def test_training_photos_are_known_by_content_and_left_out(tmp_path):
    model = trained_on(training := make_folders(tmp_path / "training"))
    alone = evaluate(model, str(new := make_folders(tmp_path / "new", first=100)))
    for number, path in enumerate(sorted(training.rglob("*.png"))):
        copy = new / path.parent.name / f"copy{number}"
        if number % 2:
            shutil.copy(path, copy)
        else:
            Image.open(path).resize((64, 64)).save(copy, "JPEG", quality=90)
    mixed = evaluate(model, str(new))
    assert (alone["trained_on"], mixed["trained_on"], mixed["images"]) == (0, 20, 20)
    assert mixed["loss"] == pytest.approx(alone["loss"]) and mixed["classes"] == alone["classes"]
    with pytest.raises(ImgclsError, match="trained on all 20"):
        evaluate(model, str(training))


def test_a_fixed_cameras_new_frames_are_new(tmp_path):
    for number in range(24):
        frame = picture(0, size=(200, 200))
        frame.putpixel((8 * number, 5), (255, 255, 255))
        save(
            frame,
            tmp_path / ("training", "new")[number >= 12] / "ab"[number % 2] / f"f{number}.png",
        )
    assert evaluate(trained_on(tmp_path / "training"), str(tmp_path / "new"))["trained_on"] == 0


def test_other_photos_with_the_same_bold_marking_are_new(tmp_path):
    for number, kind in itertools.product(range(12), ("training", "new")):
        ground = np.random.default_rng([number, len(kind)]).normal(100, 10, (32, 32))
        photo = Image.fromarray(ground.astype(np.uint8)).resize((128, 128))
        ImageDraw.Draw(photo).line((10 * number, 0, 128 - 9 * number, 128), 255, width=8)
        save(photo, tmp_path / kind / "ab"[number % 2] / f"{kind}{number}.png")
    model = trained_on(tmp_path / "training", "none")
    assert evaluate(model, str(tmp_path / "new"))["trained_on"] == 0


@pytest.mark.parametrize(("pattern", "groups"), [(None, 20), (r"p(\d)", 2), ("absent", 20)])
def test_the_runs_groups_are_used(tmp_path, pattern, groups):
    model = trained_on(make_folders(tmp_path / "training"), pattern)
    assert evaluate(model, str(make_folders(tmp_path / "new", first=195)))["groups"] == groups


def test_classes_match_however_they_are_spelt(tmp_path):
    model = trained_on(make_folders(tmp_path / "training"), classes=["1.0", "cafe\u0301"])
    result = evaluate(model, str(make_folders(tmp_path / "new", ["1", "caf\xe9"], first=100)))
    assert [scores["images"] for scores in result["classes"].values()] == [10, 10]
