"""Large photos, through models that are wired to see red."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import in_process, read_csv, red_detector, red_tracer, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from imgcls import ImgclsError
from imgcls.inference.classifier import Classifier
from imgcls.inference.tiles import Canvas, tile_starts
from imgcls.models.engine import PARTNER
from imgcls.models.model import Model
from imgcls.models.saving import save_model
from imgcls.targets import targets_for


def wall(size, *lines):
    image = Image.new("RGB", size, "grey")
    for line in lines:
        ImageDraw.Draw(image).line(line, "red", 3)
    return image


@given(st.integers(2, 32), st.integers(0, 400))
def test_every_second_tile_covers_the_length(side, more):
    starts = tile_starts(side + more, side)
    assert (starts[0], starts[::2][-1]) == (0, more) and (np.diff(starts[::2]) <= side).all()
    assert len(starts[::2]) == -(-(side + more) // side)


def test_second_looks_go_to_the_seams_in_doubt():
    canvas, starts = Canvas(64, 64, 1, 16), tile_starts(64, 16)
    for place in np.ndindex(4, 4):
        canvas.add(np.multiply(place, 16), np.float32(-9))
    canvas.total[15:17, 15:17] = canvas.total[40, 47:49] = 0
    places = [(y, x) for y in starts for x in starts if y % 16 or x % 16]
    assert sorted(canvas.most_telling(places, 2, targets_for(["a", "b"]))) == [(8, 8), (32, 40)]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["cracks", "no defect"], 1),
        (["Cracked", "Non Cracked"], 1),
        (["no helmet", "OK"], 1),
        (["no rust", "rust"], 0),
        (["no helmet", "no vest"], None),
        (["x", "y"], None),
    ],
)
def test_background_class(classes, expected):
    background = targets_for(classes).background
    assert (background(None), background(classes[0])) == (expected, 0)


@pytest.mark.parametrize("strongest", [6, None])
@pytest.mark.parametrize("size", [(700, 450), (1930, 1410)])
def test_a_line_across_many_tiles_is_one_region_without_seams(size, strongest):
    photo = wall(size, (40, 200, 640, 200))
    (found,) = Classifier(red_tracer(strongest=strongest)).predict(photo, tile=True)
    (region,), chances = found.regions, found.maps.pop("red")
    assert (found.label, found.review, found.maps) == ("red", ["possible red"], {})
    assert chances.shape == (-(-size[1] // 16), -(-size[0] // 16))
    assert chances[:, 3:39].max(axis=0).min() > 0.9 and np.median(chances) < 0.01
    assert region.box == pytest.approx((40, 200, 640, 200), abs=20)
    assert region.length == pytest.approx(600, rel=0.05)


def test_tile_size_sets_the_scale_and_measures_stay_in_the_upright_photo(tmp_path):
    model, photo = Classifier(red_tracer()), wall((640, 384), (40, 100, 300, 300))
    exif = Image.Exif()
    exif[274] = 6
    near = photo.resize((1280, 768)).transpose(Image.Transpose.ROTATE_90)
    (usual,) = model.predict(photo, tile=True)
    (found,) = model.predict(save(near, tmp_path / "a.png", exif=exif), tile_size=256)
    assert abs(found.maps["red"] - usual.maps["red"]).mean() < 0.005
    assert found.regions[0].box == pytest.approx(2 * np.array(usual.regions[0].box), abs=32)
    assert found.tiles.boxes[0] == (0, 0, 256, 256)
    with pytest.raises(ImgclsError, match="at least 16"):
        model.predict(photo, tile=True, tile_size=0)
    assert "--tile-size" in model.predict(wall((2400, 2400)), tile=True, tile_size=16)[0].error


@pytest.mark.parametrize("model", [red_tracer, red_detector])
@pytest.mark.parametrize("size", [(1, 1), (20, 20), (5, 300), (129, 128), (900, 700)])
def test_a_clean_photo_of_any_shape_is_not_flagged(model, size):
    (found,) = Classifier(model()).predict(wall(size), tile=True, explain=True)
    assert (found.label, found.review, found.regions) == ("clean", [], [])
    assert sum(found.probabilities.values()) == pytest.approx(1)
    boxes = np.array(found.tiles.boxes)
    assert (*boxes.min(axis=0)[:2], *boxes.max(axis=0)[2:]) == (0, 0, *size)


def test_explaining_gives_a_patch_heads_probabilities():
    (found,) = Classifier(red_tracer()).predict(wall((256, 128), (0, 40, 256, 40)), explain=True)
    assert (found.maps["red"] > 0.5).tolist() == [[row == 2] * 8 for row in range(8)]
    assert found.maps["red"].max() == pytest.approx(found.probabilities["red"], abs=1e-3)


def test_without_a_background_every_class_is_mapped():
    photo = wall((600, 400), (100, 100, 500, 100))
    for model in (red_tracer("xy", None), red_detector()):
        model.card = replace(model.card, classes=["x", "y"])
        (found,) = Classifier(model).predict(photo, tile=True)
        assert list(found.maps) == ["x", "y"]
        assert found.probabilities["y"] == pytest.approx(found.tiles.probabilities[:, 1].mean())
        assert [one.box[1] < 100 < one.box[3] for one in found.regions if one.label == "y"] == [
            True
        ]
        (named,) = Classifier(model).predict(photo, tile=True, background="x")
        assert (list(named.maps), named.label) == (["y"], "y")


@pytest.mark.parametrize(("recall", "review"), [(None, []), (0.05, ["possible red"])])
def test_a_tile_that_reaches_the_recall_threshold_flags_its_photo(recall, review):
    model = red_detector(recall=recall and {"class": "red", "threshold": recall})
    photo = wall((1200, 960))
    photo.paste((134, 128, 128), (492, 492, 516, 516))
    (found,) = Classifier(model).predict(photo, tile=True)
    assert (found.label, found.review) == ("clean", review)


def test_a_tiled_photo_can_be_unfamiliar():
    model = red_detector(unfamiliar_distance=0.05)
    model.familiar = np.zeros((1, 1), np.float32)
    walls = [Image.new("RGB", (200, 200), colour) for colour in ("grey", "red")]
    usual, odd = Classifier(model).predict(walls, tile=True)
    assert (usual.review, odd.review) == ([], ["possible red", "unfamiliar"])


@pytest.mark.parametrize("make", [red_tracer, red_detector])
def test_the_command_writes_regions_polygons_and_a_gallery(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, name = make(), "=<b>red"
    model.card = replace(model.card, classes=["clean", name])
    save_model(model, str(tmp_path / "m"))
    save(wall((900, 700)), tmp_path / "photos" / "a" / "p.png")
    save(wall((900, 700), (600, 300, 899, 300)), tmp_path / "photos" / "b" / "p.png")
    (tmp_path / "photos" / "broken.jpg").write_bytes(b"oops")
    in_process(*(line := ["predict", "m", "photos", "--tile", "--out", "p.csv"]))
    (row,) = read_csv("p-regions.csv")
    assert " ".join(row) == "path class score left top right bottom area length"
    assert (row["path"], row["class"], row["right"]) == ("photos/b/p.png", f"'{name}", "900")
    assert float(row["length"]) == pytest.approx(300, rel=0.15)
    hits = [tile for tile in read_csv("p-tiles.csv") if float(tile[f"p_{name}"]) > 0.5]
    assert hits and all(int(tile["top"]) <= 301 <= int(tile["bottom"]) + 2 for tile in hits)
    coco = json.loads((tmp_path / "p-regions.json").read_text())
    (polygon,), images = coco["annotations"], {i["id"]: i["file_name"] for i in coco["images"]}
    assert (images[polygon["image_id"]], len(images)) == ("b/p.png", 2)
    assert coco["categories"] == [{"id": polygon["category_id"], "name": name}]
    assert polygon["bbox"][0] + polygon["bbox"][2] == max(polygon["segmentation"][0][::2]) == 900
    page = (tmp_path / "p-overlays" / "index.html").read_text()
    assert page.index("photos/b") < page.index("photos/a") and "<b>red" not in page
    (close_up,) = (tmp_path / "p-overlays").glob("*region1*")
    assert close_up.name in page and Image.open(close_up).size == (640, 640)
    polygon["segmentation"][0][0] += 1
    (tmp_path / "p-regions.json").write_text(json.dumps(coco))
    with pytest.raises(ImgclsError, match="left alone"):
        in_process(*line)


@pytest.mark.parametrize("recall", [None, {"class": "red", "threshold": 0.5}])
def test_an_ensemble_looks_twice_only_where_it_matters(recall):
    single, photo = red_tracer(recall=recall), wall((1500, 1200), (100, 100, 900, 700))
    half = single.weights | {"patches.gain": np.float32([0.5])}
    paired = replace(single.card.architecture, partner=single.card.architecture)
    both = Model(
        replace(single.card, architecture=paired), half | {PARTNER + n: half[n] for n in half}
    )
    assert (both.scout is both) == bool(recall)
    found, expected = (Classifier(model).predict(photo, tile=True)[0] for model in (both, single))
    np.testing.assert_allclose(found.maps["red"], expected.maps["red"], atol=1e-4)
    np.testing.assert_allclose(found.tiles.probabilities, expected.tiles.probabilities, atol=1e-4)


def test_each_kind_of_defect_in_a_photo_is_flagged():
    model = red_tracer(["clean", "red", "green"])
    model.weights["patches.last_bias"][0, 2] = -7
    shape = model.card.architecture
    model.card = replace(
        model.card, architecture=replace(shape, patches=replace(shape.patches, width=2))
    )
    first, last = model.weights["patches.first"], model.weights["patches.last"]
    model.weights |= {
        "patches.first": np.concatenate([first, -first], axis=2),
        "patches.first_bias": np.zeros((1, 2), np.float32),
        "patches.last": np.concatenate([last, last[..., [0, 2, 1]]], axis=1),
    }
    photo = wall((600, 400), (50, 50, 550, 50))
    ImageDraw.Draw(photo).line((100, 300, 300, 300), "lime", 3)
    (found,) = Classifier(model).predict(photo, tile=True)
    assert found.review == ["possible red", "possible green"]
    lengths = {region.label: region.length for region in found.regions}
    assert lengths == pytest.approx({"red": 500, "green": 200}, rel=0.1)
