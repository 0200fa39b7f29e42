"""Label files as the usual tools write them. Photo `n` is a cat if `n` is even."""

import json
from pathlib import Path

import pytest
from helpers import picture, save

from imgcls import ImgclsError
from imgcls.data.manifest import read_manifest
from imgcls.tables import write_table

COUNT = 24
RIGHT = {n: ("cat", "dog")[n % 2] for n in range(COUNT)}


def filled(template, n):
    values = {"n": n, "label": RIGHT[n], "dog": n % 2, "cat": 1 - n % 2, "late": n >= 18}
    values |= {"cat_x": "x" * values["cat"], "dog_x": "x" * values["dog"], "early": n < 18}
    return template.format(**values, third=n % 3, four=n // 4, part="test" if n >= 18 else "train")


def build(root, photos, tables):
    for n in range(COUNT):
        for template in photos:
            save(picture(n), root / filled(template, n), format="PNG")
    for name, (header, row) in tables.items():
        for n in range(COUNT):
            (path := root / filled(name, n)).parent.mkdir(exist_ok=True)
            opening = "" if path.exists() or not header else f"{header}\n"
            with path.open("a", encoding="utf-8") as file:
                file.write(opening + filled(row, n) + "\n")
    return root


def assert_right(root, manifest, template):
    expected = {str(root / filled(template, n)): c for n, c in RIGHT.items()}
    assert {entry.path: entry.label for entry in manifest.entries} == expected
    assert len(manifest.entries) == COUNT


CASES = {
    "ids": (["train/{n:04}a.jpg"], "train.csv", "id,label", "{n:04}a,{label}"),
    "ids that lost their zeros": (["img/{n:04}.png"], "l.csv", "Id,Category", "{n},{label}"),
    "ids with dots": (["img/1.2.{n}.png"], "l.csv", "StudyUID,target", "1.2.{n},{label}"),
    "namesakes in test": (
        ["train/{n}.jpg", "test/{n}.jpg"],
        "train.csv",
        "id,label",
        "{n},{label}",
    ),
    "another extension": (["png/p{n}.png"], "l.csv", "image,class", "p{n}.dcm,{label}"),
    "two parts": (
        ["ham_part_{cat}/p{n}.jpg"],
        "meta.csv",
        "image_id,dx,sex",
        "p{n},{label},{third}",
    ),
    "class folders": (["{label}/p{n}.jpg"], "l.csv", "filename,label", "p{n}.jpg,{label}"),
    "sibling folder": (["scans/p{n}.jpg"], "annotations/l.csv", "file,label", "p{n}.jpg,{label}"),
    "another machine": (
        ["a/b/p{n}.jpg"],
        "l.csv",
        "path,label",
        "C:\\Users\\x\\b\\P{n}.JPG,{label}",
    ),
    "unusual names": (
        ["p{n}.jpg"],
        "l.csv",
        ",Aufnahme,Zustand,width",
        "{n},p{n}.jpg,{label},{third}",
    ),
    "name and number": (
        ["p{n}.jpg"],
        "l.csv",
        "file,class_id,class_name",
        "p{n}.jpg,{dog},{label}",
    ),
    "hugging face": (
        ["train/p{n}.jpg"],
        "train/metadata.csv",
        "file_name,label",
        "p{n}.jpg,{label}",
    ),
    "json lines": (
        ["p{n}.jpg"],
        "metadata.jsonl",
        "",
        '{{"file_name": "p{n}.jpg", "label": "{label}"}}',
    ),
    "fastai": (["train/p{n}.jpg"], "labels.csv", "name,labels,is_valid", "p{n},{label},False"),
    "roboflow": (
        ["train/p{n}.jpg"],
        "train/_classes.csv",
        "filename, Unlabeled, cat, dog",
        "p{n}.jpg, 0, {cat}, {dog}",
    ),
    "one-hot floats": (["i/p{n}.jpg"], "truth.csv", "image,cat,dog", "p{n},{cat}.0,{dog}.0"),
    "label studio": (
        ["upload/1/ab-p{n}.jpg"],
        "e.csv",
        "annotator,choice,id,image",
        "1,{label},{n},/data/upload/1/ab-p{n}.jpg",
    ),
    "label studio, originals": (
        ["photos/p {n}.jpg"],
        "e.csv",
        "id,image,animal,lead_time",
        "{n},/data/upload/3/0a1b2c3d-p%20{n}.jpg,{label},1.{n}",
    ),
    "label studio, local": (
        ["set/p{n}.jpg"],
        "e.csv",
        "image,choice",
        '/data/local-files/?d=set%2Fp{n}.jpg,"{{""choices"": [""{label}""]}}"',
    ),
    "addresses": (
        ["photos/p{n}.jpg"],
        "l.csv",
        "url,label",
        "https://host.invalid/x/p{n}.jpg?s=1,{label}",
    ),
    "no header": (["i/p{n}.jpg"], "l.tsv", "", "p{n}.jpg\t{label}\t3\t4"),
    "spaces": (["i/p{n}.jpg"], "list.txt", "", "i/p{n}.jpg {label}"),
    "numbered rows": (["i/p{n}.jpg"], "l.tsv", "", "{n}\t{label}\ti/p{n}.jpg"),
    "crosses": (["p{n}.jpg"], "l.csv", "photo,cat,dog", "p{n}.jpg,{cat_x},{dog_x}"),
    "flags beside a diagnosis": (
        ["p{n}.jpg"],
        "l.csv",
        "image,diagnosis,old,new",
        "p{n}.jpg,{label},{late:d},{early:d}",
    ),
    "labels called Id": (["train/p{n}.jpg"], "train.csv", "Image,Id", "p{n}.jpg,{label}"),
    "numbers as ids": (["i/10{n}.jpg"], "l.csv", "GalaxyID,label", "10{n},{label}"),
    "numbers with no header": (["i/10{n}.jpg"], "l.csv", "", "10{n},{label}"),
    "decomposed": (
        ["cafe\u0301/e\u0301{n}.jpg"],
        "l.csv",
        "path,label",
        "caf\xe9/\xe9{n}.jpg,{label}",
    ),
    "composed": (["x/caf\xe9{n}.jpg"], "l.csv", "id,label", "cafe\u0301{n},{label}"),
}


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_each_photo_gets_its_label(tmp_path, case, whole_folder):
    photos, name, header, row = CASES[case]
    root = build(tmp_path, photos, {name: (header, row)})
    assert_right(root, read_manifest(root if whole_folder else root / name), photos[0])


def test_namesakes_go_by_their_rows_and_a_missing_photo_takes_no_others_place(tmp_path):
    for folder in ("train", "test"):
        for n in range(4):
            save(picture(n), tmp_path / folder / f"{n}.jpg")
    (tmp_path / "train" / "3.jpg").unlink()
    (tmp_path / "train.csv").write_text("id,label\n0,a\n1,b\n2,a\n3,b\n")
    (tmp_path / "all.csv").write_text("id,label,set\n0,a,train\n0,b,test\n1,b,train\n")
    only, both = (read_manifest(tmp_path / name).entries for name in ("train.csv", "all.csv"))
    assert [Path(e.path).parent.name for e in only if Path(e.path).exists()] == ["train"] * 3
    assert [Path(e.path).parent.name for e in both] == [e.split for e in both]


@pytest.mark.parametrize("is_full", [True, False])
def test_label_studio_json(tmp_path, is_full):
    def task(n):
        image = {"image": f"/data/upload/1/0a1b2c3d-p{n}.jpg"}
        result = [{"from_name": "kind", "type": "choices", "value": {"choices": [RIGHT[n]]}}]
        annotations = [{"result": [], "was_cancelled": True}, {"result": result}]
        full = {"id": n, "data": image, "annotations": annotations}
        return full if is_full else image | {"id": n, "kind": RIGHT[n], "annotator": n % 3}

    build(tmp_path, ["photos/p{n}.jpg"], {})
    (tmp_path / "export.json").write_text(json.dumps([task(n) for n in RIGHT]))
    assert_right(tmp_path, read_manifest(tmp_path), "photos/p{n}.jpg")


@pytest.mark.parametrize(
    ("photo", "tables", "held_out"),
    [
        ("i/p{n}.jpg", {"l.csv": ("path,label,is_valid", "i/p{n}.jpg,{label},{late}")}, "val"),
        ("i/p{n}.jpg", {"l.csv": ("path,label,data set", "i/p{n}.jpg,{label},{part}")}, "test"),
        ("i/p{n}.jpg", {"{part}.csv": ("id,label", "p{n},{label}")}, "test"),
        ("{part}/p{n}.jpg", {"labels.csv": ("id,label", "p{n},{label}")}, "test"),
        (
            "{part}/p{n}.jpg",
            {"{part}/_classes.csv": ("filename,cat,dog", "p{n}.jpg,{cat},{dog}")},
            "test",
        ),
        ("{label}/p{n}.jpg", {"meta/{part}.txt": ("", "{label}/p{n}")}, "test"),
    ],
)
def test_given_splits_are_kept(tmp_path, photo, tables, held_out):
    manifest = read_manifest(build(tmp_path, [photo], tables))
    assert_right(tmp_path, manifest, photo)
    assert sorted(Path(e.path).stem for e in manifest.entries if e.split == held_out) == [
        f"p{n}" for n in range(18, COUNT)
    ]


@pytest.mark.parametrize(
    ("column", "value", "groups"),
    [("PatientID", "{four}", 6), ("source_image", "{four}.0", 6), ("source", "{third}", 0)],
)
def test_a_patient_or_source_column_gives_groups(tmp_path, column, value, groups):
    table = {"about.csv": (f"file,{column}", "p{n}.jpg," + value)}
    manifest = read_manifest(build(tmp_path, ["{label}/p{n}.jpg"], table))
    assert len({entry.group for entry in manifest.entries} - {None}) == groups


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("1 1.0 1E+00 2.00 2.00 007 7 1.10 1.1 NaN #N/A", "1 2 007 7 1.10 1.1"),
        ("crack crack Crack crack. a A NA \xe9 e\u0301 #REF!", "crack a A NA \xe9"),
    ],
)
def test_spellings_of_one_label_are_one_class(tmp_path, labels, classes):
    rows = "".join(f"{n}.jpg,{label}\n" for n, label in enumerate(labels.split()))
    (tmp_path / "l.csv").write_text(f"path,label\n{rows}Total,9", encoding="utf-8")
    found = {entry.label for entry in read_manifest(tmp_path / "l.csv").entries}
    assert found == set(classes.split())


@pytest.mark.parametrize(
    "table",
    [
        {"sample_submission.csv": ("id,label", "p{n},{third}")},
        {"classes.csv": ("id,name", "{n},class {third}")},
        {"sizes.csv": ("file,width,camera", "p{n}.jpg,{third},{four}")},
        {"numbers.csv": ("file,label", "p{n}.jpg,{dog}")},
        {"out.csv": ("path,label,confidence,p_cat,p_dog,review,error", "p{n}.jpg,dog,1,0,1,,")},
        {"boxes.txt": ("", "p{n}.jpg\t{third}\t{four}\t40\t40")},
        {"exif.csv": ("SourceFile,Make", "p{n}.jpg,{part}x")},
        {"{label}/p{n}.txt": ("", "0 0.5 0.5 0.1 0.1")},
        {"notes.txt": ("Taken in May", 'see "p{n}", which is, as ever, blurred')},
    ],
)
def test_other_tables_leave_class_folders_as_they_are(tmp_path, table):
    assert_right(
        tmp_path, read_manifest(build(tmp_path, ["{label}/p{n}.jpg"], table)), "{label}/p{n}.jpg"
    )


@pytest.mark.parametrize(
    ("photos", "table", "message", "choice"),
    [
        (
            ["p{n}.jpg"],
            ("file,animal,colour", "p{n}.jpg,{label},{third}"),
            "--labels 'animal'",
            {"labels": "animal"},
        ),
        (
            ["large/p{n}.jpg", "small/p{n}.jpg"],
            ("id,label", "p{n},{label}"),
            "--skip",
            {"skip": ["small"]},
        ),
        (
            ["{label}/p{n}.jpg"],
            ("file,label", "p{n}.jpg,{third}"),
            "two ways.*--labels folders",
            {"labels": "folders"},
        ),
        (
            ["c{third}/p{n}.jpg"],
            ("file,label", "p{n}.jpg,{label}"),
            "two ways.*l.csv as DATA",
            {"labels": "label"},
        ),
        (["{label}/p{n}.jpg"], ("file,labels", "p{n}.jpg,{label}|{third}"), "two ways", None),
        (["p{n}.jpg"], ("file,label,is_valid", "p{n}.jpg,{label},1"), "true of most rows", None),
        (
            ["p{n}.jpg"],
            ("file,tags", "p{n}.jpg,{label} wet\nq{n}.jpg,{label} wet old"),
            "several labels: pass --multi-label",
            None,
        ),
        (
            ["p{n}.jpg"],
            ("file,class,rater", "p{n}.jpg,{label},A\np{n}.jpg,old,B"),
            "disagree",
            None,
        ),
        (["p{n}.jpg"], ("file,cat,bird", "p{n}.jpg,{cat},0"), "12 rows have no class", None),
        (["p{n}.jpg"], ("file,sex,findings", "p{n}.jpg,{third},text {n}"), "--labels 'sex'", None),
        (["p{n}.jpg"], ("", "p{n}.jpg,{label},{third}"), "may be 2, 3", {"labels": "2"}),
    ],
)
def test_what_is_unclear_stops_with_the_way_on(tmp_path, photos, table, message, choice):
    with pytest.raises(ImgclsError, match=message):
        read_manifest(build(tmp_path, photos, {"l.csv": table}))
    if choice:
        assert_right(tmp_path, read_manifest(tmp_path, **choice), photos[0])


@pytest.mark.parametrize(
    "test_file", [("id,label", "t{n},-1"), ("id,label", "t{n},cat"), ("id,colour", "t{n},{third}")]
)
def test_a_test_file_without_real_labels_is_not_scored_on(tmp_path, test_file):
    tables = {"train.csv": ("id,label", "p{n},{label}"), "test.csv": test_file}
    manifest = read_manifest(build(tmp_path, ["train/p{n}.jpg", "test/t{n}.jpg"], tables))
    assert_right(tmp_path, manifest, "train/p{n}.jpg")


def test_a_binary_label_beside_a_flag_is_the_label(tmp_path):
    build(tmp_path, ["p{n}.jpg"], {"l.csv": ("file,label,checked", "p{n}.jpg,{dog},{cat}")})
    assert {entry.label for entry in read_manifest(tmp_path).entries} == {"0", "1"}


def test_a_row_may_label_a_whole_folder(tmp_path):
    photo = "P{third}{label}/{n}.png"
    build(tmp_path, [photo], {})
    rows = "".join(f"P{n}{label},{label}\n" for n in range(3) for label in ("cat", "dog"))
    (tmp_path / "l.csv").write_text(f"patient,label\n{rows}")
    assert_right(tmp_path, manifest := read_manifest(tmp_path / "l.csv"), photo)
    assert len({entry.group for entry in manifest.entries}) == 6
    with pytest.raises(ImgclsError, match="two ways"):
        read_manifest(tmp_path)


def test_file_names_are_not_labels_beside_annotations(tmp_path):
    build(tmp_path, ["images/{label}_{n}.jpg"], {"labels/{label}_{n}.xml": ("", "<annotation/>")})
    with pytest.raises(ImgclsError, match="annotation file.*--labels names"):
        read_manifest(tmp_path)


def test_photos_that_a_label_file_omits_are_named(tmp_path):
    build(tmp_path, ["i/p{n}.jpg"], {"l.csv": ("id,label", "p{n},{label}")})
    save(picture(99), tmp_path / "i" / "extra.jpg")
    assert "extra.jpg" in read_manifest(tmp_path / "l.csv").notes[0]
    assert [Path(file.path).name for file in read_manifest(tmp_path).skipped] == ["extra.jpg"]


def test_a_runs_split_reads_back_unchanged(tmp_path):
    labels = ["-ve", "+ve", "'=x", " padded ", "1", "1.0", "a|b", "a", "two\nlines", "[1]"]
    rows = [
        {
            "path": str(save(picture(n), tmp_path / f"a\\{n} .jpg")),
            "label": label,
            "split": "train",
            "group": f"@{n}",
        }
        for n, label in enumerate(labels)
    ]
    write_table(f"{tmp_path}/split.csv", list(rows[0]), rows)
    (tmp_path / "run.json").touch()
    assert [vars(entry) for entry in read_manifest(tmp_path / "split.csv").entries] == rows
