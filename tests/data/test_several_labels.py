"""Photos with several labels, as the usual tools write them."""

import json

import numpy as np
import pytest
from helpers import in_process, picture, save
from hypothesis import given
from hypothesis import strategies as st

from imgcls import ImgclsError
from imgcls.data.audit import Photo, audit
from imgcls.data.manifest import read_manifest
from imgcls.data.split import Shares
from imgcls.data.splitting import make_split

NAMES, WORDS = ["long crack", "rust", "wide crack"], ["crack", "rust", "spall"]
SHOWN = {n: [index for index in range(3) if n >> index & 1] for n in range(24)}


def photos(root, place="p{n}.jpg"):
    for n in SHOWN:
        save(picture(n), root / place.format(n=n, part="train" if n < 16 else "valid"))
    return root


def table(root, header, row, names=NAMES):
    lines = [header, *(row(n, [names[index] for index in SHOWN[n]]) for n in SHOWN)]
    (root / "labels.csv").write_text("\n".join(lines), "utf-8")
    return photos(root)


def assert_right(manifest, names=NAMES, without=()):
    found = {entry.path.rpartition("/")[2]: entry.label for entry in manifest.entries}
    kept = (n for n in SHOWN if n not in without)
    assert found == {f"p{n}.jpg": "|".join(names[index] for index in SHOWN[n]) for n in kept}
    assert manifest.multi_label and len(found) == len(manifest.entries)


def flags(n, yes="1", no="0"):
    return ",".join(yes if index in SHOWN[n] else no for index in range(3))


TABLES = {
    "bars": ("path,labels", lambda n, shown: f"p{n}.jpg,{'|'.join(shown)}"),
    "semicolons": ("path,label", lambda n, shown: f"p{n}.jpg,{'; '.join(shown[::-1])}"),
    "commas": ("id,tags", lambda n, shown: f'p{n},"{", ".join(shown)}"'),
    "lists": ("path,labels", lambda n, shown: f'p{n}.jpg,"{shown}"'),
    "arrays": ("path,labels", lambda n, shown: f"p{n}.jpg,{np.array(shown)}"),
    "as typed": (
        "Path,Defects",
        lambda n, s: f"p{n}.jpg,{'; '.join(s).title() if n == 7 else ' | '.join(s) or 'none'}",
    ),
    "a bar too many": ("path,labels", lambda n, s: f"p{n}.jpg,{'|'.join([*s, *s[:1], ''])}"),
    "columns": (f"path,{','.join(NAMES)}", lambda n, shown: f"p{n}.jpg,{flags(n)}"),
    "ticks": (f"file,width,{','.join(NAMES)}", lambda n, _: f"p{n}.jpg,48,{flags(n, 'x', '')}"),
    "rows": ("path,label", lambda n, s: "\n".join(f"p{n}.jpg,{one}" for one in s or [""])),
    "boxes": (
        "filename,class,xmin,ymin",
        lambda n, s: "\n".join(f"p{n}.jpg,{one},{x},3" for x, one in enumerate(s * 2 or [""])),
    ),
}


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table_gives_the_same_labels(tmp_path, form, multi_label):
    table(tmp_path, *TABLES[form])
    for data in (tmp_path, tmp_path / "labels.csv"):
        assert_right(read_manifest(data, multi_label=multi_label))


@pytest.mark.parametrize("heading", ["labels", "tags"])
def test_spaces_may_be_within_a_name_or_between_names(tmp_path, heading):
    table(tmp_path, f"path,{heading}", lambda n, shown: f"p{n}.jpg,{' '.join(shown)}", WORDS)
    with pytest.raises(ImgclsError, match="'crack rust' may be several labels: pass --multi-label"):
        read_manifest(tmp_path)
    assert_right(read_manifest(tmp_path, multi_label=True), WORDS)
    as_given = read_manifest(tmp_path, labels=heading)
    assert not as_given.multi_label and "--multi-label" in as_given.notes[-1]


def test_a_models_own_classes_are_never_cut_up(tmp_path):
    names = ["dent, small", "dent, wide", "rust, small"]
    table(tmp_path, "path,label", lambda n, shown: f'p{n}.jpg,"{(shown or [""])[0]}"', names)
    found = read_manifest(tmp_path, multi_label=True, known=names)
    assert {entry.label for entry in found.entries} == {"", *names}


def test_a_blank_is_a_gap_unless_photos_can_have_several(tmp_path):
    table(tmp_path, "path,label", lambda n, shown: f"p{n}.jpg,{(shown or [''])[0]}")
    assert [len(read_manifest(tmp_path, multi_label=m).entries) for m in (False, True)] == [21, 24]


def test_photos_that_no_one_labelled_are_not_taken_for_sound(tmp_path):
    def row(n, shown):
        return f"p{n}.jpg,,test" if n > 19 else f"p{n}.jpg,{'#N/A' if n == 3 else '|'.join(shown)},"

    assert_right(
        read_manifest(table(tmp_path, "path,labels,split", row)), without=[3, *range(20, 24)]
    )


def test_label_studio_tasks_without_annotations_are_left_out(tmp_path):
    def task(n):
        choices = [{"from_name": "choice", "value": {"choices": [NAMES[i] for i in SHOWN[n]]}}]
        done = [{"result": choices * bool(SHOWN[n])}] * (n != 5)
        return {"data": {"image": f"/data/upload/1/0a1b2c3d-p{n}.jpg"}, "annotations": done}

    (photos(tmp_path) / "export.json").write_text(json.dumps(list(map(task, SHOWN))))
    assert_right(read_manifest(tmp_path), without=[5])


def coco(path, numbers, shown=SHOWN):
    boxes = [{"image_id": n + 100, "category_id": i + 1} for n in numbers for i in shown[n] * 2]
    content = {
        "images": [{"id": n + 100, "file_name": f"p{n}.jpg"} for n in numbers],
        "categories": [{"id": i, "name": name} for i, name in enumerate(["defects", *NAMES])],
        "annotations": boxes,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(
    ("place", "file"),
    [
        ("{part}/p{n}.jpg", "{part}/_annotations.coco.json"),
        ("{part}2017/p{n}.jpg", "annotations/instances_{part}2017.json"),
    ],
)
def test_coco(tmp_path, place, file):
    photos(tmp_path, place)
    coco(tmp_path / file.format(part="valid"), range(16, 24))
    training = coco(tmp_path / file.format(part="train"), range(16))
    assert_right(found := read_manifest(tmp_path))
    assert [entry.split for entry in found.entries].count("val") == 8
    assert_right(read_manifest(training), without=range(16, 24))


def test_coco_with_one_class_in_each_photo_is_a_plain_set(tmp_path):
    coco(photos(tmp_path) / "a.json", SHOWN, {n: [n % 2] for n in SHOWN})
    assert not read_manifest(tmp_path).multi_label


def test_class_folders_go_before_boxes_unless_asked(tmp_path):
    for n in SHOWN:
        save(picture(n), tmp_path / ("bridge", "wall")[n % 2] / f"p{n}.jpg")
    coco(tmp_path / "boxes.json", SHOWN)
    found = read_manifest(tmp_path)
    assert {e.label for e in found.entries} == {"bridge", "wall"} and "boxes.json" in found.notes[0]
    assert_right(read_manifest(tmp_path, multi_label=True))


def yolo(root, place="{part}/images/p{n}.jpg", names=("data.yaml", f"nc: 3\nnames: {NAMES}")):
    for n, shown in SHOWN.items():
        photo = place.format(n=n, part="train" if n < 16 else "valid")
        (file := root / photo.replace("images", "labels").replace("jpg", "txt")).parent.mkdir(
            parents=True, exist_ok=True
        )
        if n:  # a photo that shows nothing needs no file
            file.write_text("".join(f"{index} 0.5 0.5 0.1 1e-2\r\n" for index in shown))
    (root / names[0]).write_text(names[1])
    return photos(root, place)


@pytest.mark.parametrize(
    ("place", "names"),
    [
        ("{part}/images/p{n}.jpg", ("data.yaml", f"nc: 3\nnames: {NAMES}")),
        ("images/{part}/p{n}.jpg", ("set.yml", f"names: {dict(enumerate(NAMES))}")),
        ("{part}/p{n}.jpg", ("classes.txt", "\n".join(NAMES))),
    ],
)
def test_yolo(tmp_path, place, names):
    yolo(tmp_path, place, names)
    save(picture(99), tmp_path / place.format(n=99, part="test"))
    for data in [tmp_path, tmp_path / names[0]][: 1 + ("ml" in names[0])]:
        assert_right(found := read_manifest(data))
        assert [entry.split for entry in found.entries].count("val") == 8
        assert [file.reason for file in found.skipped] == ["its folder has no annotation files"]


@pytest.mark.parametrize(
    ("line", "cause"), [("7 0.1 0.1 0.1 0.1", "no class 7"), ("rust", "not a")]
)
def test_a_faulty_yolo_line_is_named(tmp_path, line, cause):
    (yolo(tmp_path) / "train/labels/p3.txt").write_text(f"0 0.1 0.1 0.1 0.1\n{line}")
    with pytest.raises(ImgclsError, match=f"p3.txt, line 2.*{cause}"):
        read_manifest(tmp_path)


def test_copies_in_several_class_folders(tmp_path, cache):
    for n, shown in SHOWN.items():
        for index in shown:
            save(picture(n), tmp_path / "photos" / NAMES[index] / f"p{n}.jpg")
    printed = in_process("audit", tmp_path / "photos")
    assert "A search would stop here: 12 photos" in printed and "--multi-label" in printed
    checked = audit(read_manifest(tmp_path / "photos", multi_label=True), str(cache))
    found = {photo.path.rpartition("/")[2]: photo.label for photo in checked.photos}
    assert found == {f"p{n}.jpg": "|".join(NAMES[i] for i in s) for n, s in SHOWN.items() if s}
    assert len(checked.photos) == 21 and not checked.conflicts


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_splits_and_folds_keep_groups_whole_and_rare_labels_present(seed, size):
    random, count = np.random.default_rng(seed), 150 * size
    marks = random.random((count, 6)) < [0.6, 0.3, 0.1, 0, 0, 0]
    for index, groups in ((3, 8), (4, 5), (5, 1)):
        marks[size * random.choice(150, groups, replace=False), index] = True
    labels = ["|".join(np.array([*"abcdef"])[row]) for row in marks]
    given = [
        Photo(f"/{n}", label, f"{n:032x}", f"{n:032x}", 8, 8, group=f"g{n // size}")
        for n, label in enumerate(labels)
    ]
    split = make_split(given, Shares(), None, seed, multi_label=True)
    assert len({(photo.group, photo.split) for photo in split.photos}) == 150
    assert all(split.labels[split.rows(name), :5].any(axis=0).all() for name in ("val", "test"))
    assert split.labels[split.rows("train")].any(axis=0).all()
    folds = split.folds(rows := split.rows("train", "val"))
    assert len({*zip(split.units[rows], folds, strict=True)}) == len(set(split.units[rows]))
    assert all(split.labels[rows[folds != fold], :5].any(axis=0).all() for fold in range(5))
