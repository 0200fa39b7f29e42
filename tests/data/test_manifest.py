from collections import Counter
from pathlib import Path

import pytest
from helpers import make_folders, picture, save

from imgcls import ImgclsError, storage
from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest


def counts(data):
    return Counter((entry.split, entry.label) for entry in read_manifest(data).entries)


def test_wrapper_subfolders_and_clutter(tmp_path):
    root = make_folders(tmp_path / "download", ["_other", "no defect"], 2)
    save(picture(7), root / "_other" / "site 1" / "deep.JPG")
    save(picture(8), root / "_other" / "no-extension", format="PNG")
    for clutter in ("._a.jpg", ".ipynb_checkpoints/a.jpg", "../../__MACOSX/download/x/a.jpg"):
        save(picture(9), root / "_other" / clutter)
    for text in ("_other/desktop.ini", "_other/.DS_Store", "notes/read me.txt", "../README.txt"):
        (root / text).parent.mkdir(exist_ok=True)
        (root / text).write_text("text")
    assert counts(tmp_path) == {(None, "_other"): 4, (None, "no defect"): 2}


def test_given_splits_in_any_case(tmp_path):
    for folder in ("Train", "VALID", "test"):
        make_folders(tmp_path / "set" / folder, count=1)
    assert set(counts(tmp_path)) == {(s, c) for s in ("train", "val", "test") for c in "ab"}


def test_a_class_may_be_called_train(tmp_path):
    assert set(counts(make_folders(tmp_path, ["bus", "train"], 1))) == {
        (None, "bus"),
        (None, "train"),
    }


def test_runs_inside_the_data_are_not_a_class(tmp_path):
    save(picture(0), make_folders(tmp_path, count=1) / "results" / "r" / "figures" / "f.png")
    for name in ("run.json", "split.csv"):
        (tmp_path / "results" / "r" / name).touch()
    assert {label for _, label in counts(tmp_path)} == {"a", "b"}


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/1 é.jpg,007\nx/2.jpg,NA\n",
        "\ufeffPath;LABEL\r\n\r\nx\\1 é.jpg;007\r\n;\r\nx\\2.jpg;NA\r\n",
        'Survey 2026,,\n,,\nid, Label, path\n1, "007", ./x/1 é.jpg\n2, NA , x/2.jpg\n',
        "sep=\t\npath\tlabel\nx/1 é.jpg\t007\nx/2.jpg\tNA\nx/2.jpg\tNA",
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "l.csv").write_bytes(text.encode())
    entries = read_manifest(tmp_path / "l.csv").entries
    assert [(Path(e.path), e.label) for e in entries] == [
        (tmp_path / "x" / "1 é.jpg", "007"),
        (tmp_path / "x" / "2.jpg", "NA"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,kind\na.jpg,x\n", "no label column"),
        (b"path,label,split\na.jpg,x,maybe\n", "line 2: split 'maybe'"),
        (b"path,label\na.jpg,cracks, deep\n", "more cells"),
        (b'path,label\na.jpg,"x\nb.jpg,y\n', "quote"),
        ("path,label\na.jpg,é\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_ambiguous_csv_names_the_cause(tmp_path, content, message):
    (tmp_path / "l.csv").write_bytes(content)
    with pytest.raises(ImgclsError, match=message):
        read_manifest(tmp_path / "l.csv")


def test_s3_gives_the_same_photos(tmp_path, s3_bucket):
    local = make_folders(tmp_path / "data", ["größe 1", "b+c%20"], 3)
    (local / "l.csv").write_text("path,label\ngröße 1\\p0.png,x\ngone.png,y\n", encoding="utf-8")
    storage.copy_folder(str(local), remote := f"{s3_bucket}/my set")
    here, there = (audit(read_manifest(data), str(tmp_path)).photos for data in (local, remote))
    assert [(p.label, p.digest) for p in here] == [(p.label, p.digest) for p in there]
    listed = audit(read_manifest(f"{remote}/l.csv"), str(tmp_path))
    assert ([p.label for p in listed.photos], listed.skipped[0].reason) == (["x"], "file not found")
