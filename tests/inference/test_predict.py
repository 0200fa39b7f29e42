import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    learnable_pixels,
    make_folders,
    picture,
    read_csv,
    red_detector,
    save,
    saved_model,
    untrained_model,
)
from PIL import Image, ImageChops

from imgcls import ImgclsError
from imgcls.inference.batch import predict_to_files
from imgcls.inference.classifier import Classifier


def test_every_kind_of_input_gives_the_same_answer(tmp_path):
    image, classifier = picture(1), Classifier(untrained_model())
    path, array = save(image, tmp_path / "a.png"), np.asarray(image)
    sources = [path, str(path), tmp_path, image, array, array[None], array / 255, iter([image])]
    image.save(just_written := io.BytesIO(), "PNG")
    sources += [
        path.read_bytes(),
        [bytearray(path.read_bytes())],
        just_written,
        path.open("rb"),
        torch.tensor(array),
    ]
    answers = [classifier.predict(source)[0].probabilities for source in sources]
    assert all(answer == answers[0] for answer in answers)
    with pytest.raises(ImgclsError, match="height × width"):
        classifier.predict(array.transpose(2, 0, 1))


def test_csv_has_a_row_for_every_image_file(tmp_path, capsys):
    data = make_folders(tmp_path / "data", count=40)
    (data / "a" / "broken.jpg").write_bytes(b"oops")
    (data / "a" / "notes.txt").write_text("not a photo")
    save(picture(0, size=(900, 900)), data / "large.png")
    out = tmp_path / "p.csv"
    predict_to_files(str(saved_model(tmp_path / "m")), [str(data)], out=str(out))
    rows = read_csv(out)
    assert list(rows[0]) == ["path", "label", "confidence", "p_a", "p_b", "review", "error"]
    assert len(rows) == 82 and [bool(r["error"]) for r in rows] == [not r["label"] for r in rows]
    assert sum(bool(row["error"]) for row in rows) == 1
    assert "try --tile" in capsys.readouterr().err


def test_review_flags():
    model = untrained_model(recall={"class": "b", "threshold": 0.0})
    model.familiar, held_out = (
        model.outputs(learnable_pixels(TINY, 40, first=n)[0])[0] for n in (0, 99)
    )
    model.card = replace(model.card, unfamiliar_distance=model.distance_to_familiar(held_out).max())
    usual, odd = Classifier(model).predict([picture(3), Image.new("RGB", (48, 48), "blue")])
    assert (usual.review, odd.review[-1]) == (["possible b", "unsure"], "unfamiliar")


def test_an_overlay_shows_the_class_that_the_photo_is_flagged_for():
    photo = Image.new("RGB", (16, 16), "grey")
    photo.putpixel((3, 12), (200, 128, 128))
    model = red_detector(recall={"class": "red", "threshold": 0.02})
    plain, marked = Classifier(model).predict([photo.crop((8, 0, 16, 8)), photo], explain=True)
    assert (plain.review, marked.label, marked.review) == ([], "clean", ["possible red"])
    assert ImageChops.difference(marked.overlay, photo).getbbox() == (3, 12, 4, 13)
    assert list(marked.maps) == ["red"] and np.argwhere(marked.maps["red"]).tolist() == [[12, 3]]
    assert marked.maps["red"].max() == pytest.approx(marked.probabilities["red"])
