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
    save,
    saved_model,
    untrained_model,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageChops

import imgcls
from imgcls import ImgclsError
from imgcls.inference.batch import predict_to_files
from imgcls.inference.classifier import Classifier
from imgcls.inference.tiles import background_class, score_photo, tile_starts
from imgcls.models.architecture import GLOBAL_AVERAGE, Architecture, conv
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.saving import save_model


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


@given(st.integers(1, 5000), st.integers(2, 600))
def test_tiles_overlap_and_reach_both_edges(length, tile):
    starts = tile_starts(length, tile := min(tile, length))
    assert (starts[0], starts[-1] + tile) == (0, length)
    assert ((np.diff(starts) > 0) & (np.diff(starts) <= max(1, tile // 2))).all()


def test_lone_false_alarms_do_not_flag_a_photo_but_a_defect_does():
    scores = np.full((23, 31), 0.05)
    scores[::6, ::6][1:, 1:] = 0.99
    assert score_photo(np.stack([1 - scores, scores], -1), 0)[0][1] < 0.2
    scores[8:10, 8:10] = 0.9995
    photo, heat = score_photo(np.stack([1 - scores, scores], -1), 0)
    assert photo[1] > 0.5 and np.unravel_index(heat.argmax(), heat.shape) == (9, 9)


@given(st.floats(0.001, 0.999), st.integers(1, 40), st.integers(1, 40))
def test_an_even_surface_scores_as_its_tiles_do_at_any_size(chance, rows, columns):
    grid = np.tile([1 - chance, chance], (rows, columns, 1))
    assert score_photo(grid, 0)[0][1] == pytest.approx(chance)


def test_a_small_defect_outranks_a_rough_surface():
    rough, marked = np.full((23, 31), 0.3), np.full((23, 31), 0.05)
    marked[8:10, 8:10] = 0.98
    low, high = (score_photo(np.stack([1 - p, p], -1), 0)[0][1] for p in (rough, marked))
    assert low < 0.5 < high


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(["cracks", "no defect"], 1), (["Cracked", "Non Cracked"], 1), (["x", "y"], 0)],
)
def test_background_class(classes, expected):
    assert (
        background_class(untrained_model(classes=classes, class_counts=[9, 1]).card, None)
        == expected
    )


def red_detector(**fields):
    architecture = Architecture(size=16, layers=(conv(1, 1), GLOBAL_AVERAGE))
    model = untrained_model(architecture, ["clean", "red"], **fields)
    chosen = {
        "trunk.body.0.weight": [1, -1, 0],
        "trunk.body.0.bias": [0],
        WEIGHT: [0, 400],
        BIAS: [0, -4],
    }
    for name, values in chosen.items():
        model.weights[name].flat = values
    return model


def test_an_overlay_shows_the_class_that_the_photo_is_flagged_for():
    photo = Image.new("RGB", (16, 16), "grey")
    photo.putpixel((3, 12), (200, 128, 128))
    model = red_detector(recall={"class": "red", "threshold": 0.02})
    plain, marked = Classifier(model).predict([photo.crop((8, 0, 16, 8)), photo], explain=True)
    assert (plain.review, marked.label, marked.review) == ([], "clean", ["possible red"])
    assert ImageChops.difference(marked.overlay, photo).getbbox() == (3, 12, 4, 13)


@pytest.mark.parametrize(
    ("red", "recall", "review"),
    [
        (128, None, []),
        (137, None, ["unsure"]),
        (150, None, ["possible red"]),
        (134, 0.05, ["possible red"]),
    ],
)
def test_what_flags_one_tile_flags_its_photo(red, recall, review):
    model = red_detector(recall=recall and {"class": "red", "threshold": recall})
    wall = Image.new("RGB", (1200, 960), "grey")
    wall.paste((red, 128, 128), (492, 492, 516, 516))
    (found,) = Classifier(model).predict(wall, tile=True)
    assert (found.label, found.review) == ("clean", review)


def test_a_tiled_photo_can_be_unfamiliar():
    model = red_detector(unfamiliar_distance=0.05)
    model.familiar = np.zeros((1, 1), np.float32)
    walls = [Image.new("RGB", (200, 200), colour) for colour in ("grey", "red")]
    usual, odd = Classifier(model).predict(walls, tile=True)
    assert (usual.review, odd.review) == ([], ["possible red", "unfamiliar"])


def test_tiling_finds_the_place(tmp_path):
    save_model(red_detector(), str(tmp_path / "m"))
    wall = Image.new("RGB", (500, 300), "grey")
    save(wall, tmp_path / "photos" / "clean.png")
    wall.paste("red", (488, 130, 500, 142))
    save(wall, tmp_path / "photos" / "marked.png")
    out = tmp_path / "p.csv"
    predict_to_files(str(tmp_path / "m"), [str(tmp_path / "photos")], out=str(out), tile=True)
    assert [row["label"] for row in read_csv(out)] == ["clean", "red"]
    hits = [row for row in read_csv(tmp_path / "p-tiles.csv") if float(row["p_red"]) > 0.5]
    assert hits and all(
        int(r["right"]) > 488 and int(r["top"]) < 142 and int(r["bottom"]) > 130 for r in hits
    )
    assert len(list((tmp_path / "p-overlays").glob("*.jpg"))) == 2
    assert imgcls.load(tmp_path / "m").predict(wall.resize((20, 20)), tile=True)[0].tiles.boxes == [
        (0, 0, 20, 20)
    ]
