"""Folders as public data sets are laid out. In a pattern, `{a,b}` is each, and `#` is 0 to 5."""

import re
from collections import Counter

import numpy as np
import pytest
from helpers import picture, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from imgcls import ImgclsError
from imgcls.data.layouts.folders import read_folders
from imgcls.data.manifest import read_manifest


def expanded(pattern):
    if found := re.search(r"\{(.*?)\}", pattern):
        options = found[1].split(",")
        return [p for o in options for p in expanded(pattern.replace(found[0], o))]
    return [pattern.replace("#", str(n)) for n in range(6 if "#" in pattern else 1)]


def build(root, *patterns):
    for number, path in enumerate(p for pattern in patterns for p in expanded(pattern)):
        if path.endswith("!"):
            mask = np.add.outer(np.arange(48), np.arange(48)) > 20 + number % 50
            save(Image.fromarray(mask).convert("L"), root / path[:-1])
        else:
            save(picture(number), root / path, format="PNG")
    return root


def summary(manifest):
    counts = Counter(f"{e.split or ''}:{e.label}" for e in manifest.entries)
    return " ".join(sorted(counts)), set(counts.values()), len(manifest.skipped)


PLAIN, HELD_OUT = ":cat :dog", "test:cat test:dog train:cat train:dog"
TRAINING, ALL_THREE = "train:cat train:dog", HELD_OUT + " val:cat val:dog"


@pytest.mark.parametrize(
    ("patterns", "expected", "skipped"),
    [
        (
            [
                "{seg_train,seg_test}/{seg_train,seg_test}/{cat,dog}/#.jpg",
                "seg_pred/seg_pred/#.jpg",
            ],
            HELD_OUT,
            6,
        ),
        (["{Training Data,Testing Data,Validation Data}/{cat,dog}/#.jpg"], ALL_THREE, 0),
        (["x/{trainset,testset}/images/{cat,dog}/#.jpg"], HELD_OUT, 0),
        (["{training,validation,evaluation}/{cat,dog}/#.jpg"], ALL_THREE, 0),
        (["{train,eval,test}/{cat,dog}/#.jpg"], ALL_THREE, 0),
        (["{1_Treino,2_Validação,3_Teste}/{cat,dog}/#.jpg"], ALL_THREE, 0),
        (["{PetsTrain,FinalTestRound}/{cat,dog}/#.jpg"], HELD_OUT, 0),
        (["train/{cat,dog}/#.jpg", "test/{Cat,Dog}/#.jpg"], HELD_OUT, 0),
        (["train/{cat,dog}/#.jpg", "test/{cat,dog}_#_test.jpg"], HELD_OUT, 0),
        (["{train,test}/{cat,dog}/#.jpg", "single_prediction/cat_or_dog_#.jpg"], HELD_OUT, 6),
        (["{train,test}/{cat,dog}/#.jpg", "test/unknown/#.jpg", "banner.png"], HELD_OUT, 7),
        (["{cat,dog}/#.jpg", "test/{cat,dog}/#.jpg"], HELD_OUT, 0),
        (["{data,holdout}/{cat,dog}/#.jpg"], HELD_OUT, 0),
        (["{cat,dog}/{train,test}/#.jpg"], HELD_OUT, 0),
        (["{train,test}_{cat,dog}/#.jpg"], HELD_OUT, 0),
        (["{train,test}/{cat,dog}.#.jpg"], HELD_OUT, 0),
        (["train/{cat,dog}/#.jpg", "test1/#.jpg"], TRAINING, 6),
        (["train/{cat,dog}/images/#.jpg", "{val,test}/images/#.jpg"], TRAINING, 12),
        (["train/{cat,dog}/#.jpg", "test/test/#.jpg"], TRAINING, 6),
        (["train/{cat,dog}/#.jpg", "test/no label yet/#.jpg"], TRAINING, 6),
        (["train/train/{cat,dog}.#.jpg", "test1/test1/#.jpg"], TRAINING, 6),
        (["labelled/{cat,dog}/#.jpg", "unlabelled/#.jpg"], TRAINING, 6),
        (["{cat,dog,unlabeled}/#.jpg"], TRAINING, 6),
        (["pets/pets/{cat,dog}/#.jpg"], PLAIN, 0),
        (["pets/{cat,dog}/#.jpg", "pets/pets/{cat,dog}/#.jpg"], PLAIN, 12),
        (
            ["x/x/{train,valid}/{cat,dog}/#.jpg", "test/test/#.jpg"],
            TRAINING + " val:cat val:dog",
            6,
        ),
        (["pets/{cat,dog}/#.jpg", "docs/logo.svg"], PLAIN, 1),
        (["{cat,dog,no_label}/#.jpg"], TRAINING, 6),
        (["bus/{a,b}/#.jpg", "car/{c,d}/#.jpg", "train/{e,f}/#.jpg"], ":bus :car :train", 0),
        (["{Cr,In,Pa}_#.bmp"], ":Cr :In :Pa", 0),
        (["train/{cat,dog}/#.jpg"], PLAIN, 0),
        (["{cat,dog}_#.jpg"], PLAIN, 0),
        (["pets/{cat,dog} (#).jpg"], PLAIN, 0),
        (["images/IMG_00#_{cat,dog}.jpg"], PLAIN, 0),
        (["images/{great_dane,Maine Coon}_#.jpg"], ":Maine Coon :great_dane", 0),
        (["part{1,2}/{cat,dog}#.jpg"], PLAIN, 0),
        (["{cat,dog}/site {1,2}/#.jpg"], PLAIN, 0),
        (["{cat,dog}/{01,02,03}/#.jpg"], PLAIN, 0),
        (["cat/{tabby,manx}/#.jpg", "dog/{pug,lab}/#.jpg"], PLAIN, 0),
        (["{batch 1,batch 2}/{cat,dog}/#.jpg"], PLAIN, 0),
        (["{cat,dog}/{web,phone}_#.jpg"], PLAIN, 0),
        (["{beaker,test tube,freight train}/#.jpg"], ":beaker :freight train :test tube", 0),
        (["{valid,invalid}/#.jpg"], ":invalid :valid", 0),
        (["{control,test}/#.jpg"], ":control :test", 0),
        (["{photos,drawings}/#.jpg"], ":drawings :photos", 0),
        (["{0,1,007}/#.jpg"], ":0 :007 :1", 0),
        (["{mask,no_mask}/#.jpg"], ":mask :no_mask", 0),
        (["{cat,dog}/p#.jpg", "{cat,dog}/p#_mask.jpg"], PLAIN, 0),
        (["{cat,dog}/p#.png", "{cat,dog}/p#_{mask,mask_1}.png!"], PLAIN, 24),
        (["{cat,dog}/p#.jpg", "{cat,dog}/p#.png!"], PLAIN, 12),
        (["{cat,dog}/p#.jpg", "{cat,dog}/p#-outline.png!"], PLAIN, 12),
        (["{cat,dog}/images/#.jpg", "{cat,dog}/masks/#.png!"], PLAIN, 12),
        (["images/{cat,dog}/#.jpg", "ground_truth/{cat,dog}/#_mask.png!"], PLAIN, 12),
        (["images/{cat,dog}_#.jpg", "annotations/trimaps/{cat,dog}_#.png!"], PLAIN, 12),
        (["train/cafe\u0301/#.jpg", "test/caf\xe9/#.jpg"], "test:caf\xe9 train:caf\xe9", 0),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_clear_layout_is_read(tmp_path, patterns, expected, skipped):
    manifest = read_manifest(build(tmp_path, *patterns))
    found, sizes, left_out = summary(manifest)
    assert (found, len(sizes), left_out) == (expected, 1, skipped)
    named = {file.path for file in (*manifest.entries, *manifest.skipped)}
    assert named == {str(path) for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("patterns", "choices"),
    [
        (
            ["{deck,wall}/{cat,dog}/#.jpg"],
            {"labels=folders": ":deck :wall", "labels=subfolders": PLAIN},
        ),
        (
            ["{train,other}/{cat,dog}/#.jpg"],
            {"labels=folders": ":other :train", "labels=subfolders": PLAIN},
        ),
        (["{train,test}/{deck,wall}/{cat,dog}/#.jpg"], {"labels=subfolders": HELD_OUT}),
        (["{cat,dog,test}/#.jpg"], {"labels=folders": PLAIN + " :test", "skip=test": PLAIN}),
        (["site{1,2}/{cat,dog}_#.jpg"], {"labels=folders": ":site1 :site2", "labels=names": PLAIN}),
        (["{train,test}/#.jpg"], {"labels=folders": ":test :train"}),
        (["images_{001,002}/#.jpg"], {"labels=folders": ":images_001 :images_002"}),
        (["images/{cat,dog}/#.jpg", "docs/#.png"], {"labels=folders": ":docs :images"}),
        (
            ["big/{train,test}/{cat,dog}/#.jpg", "small/{cat,dog}/#.jpg"],
            {"labels=folders": ":big :small"},
        ),
        (["train/{cat,dog}/#.jpg", "test/{cats,dogs}/#.jpg"], {"skip=test": PLAIN}),
        (["train/{cat,dog}/#.jpg", "test/{cat,dogs}/#.jpg"], {"skip=test": PLAIN}),
        (["person_{1,2}/{left,right}/#.jpg"], {"labels=folders": ":person_1 :person_2"}),
        (["{0,1}_#.jpg"], {"labels=names": ":0 :1"}),
        (["{IMG,DSC}_000#.jpg"], {}),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_an_unclear_layout_stops_and_the_named_choices_settle_it(tmp_path, patterns, choices):
    with pytest.raises(ImgclsError, match="pass --") as stop:
        read_manifest(build(tmp_path, *patterns))
    for choice, expected in choices.items():
        option, value = choice.split("=")
        assert f"--{option} {value}" in str(stop.value).replace("'", "")
        chosen = {option: [value] if option == "skip" else value}
        assert summary(read_manifest(tmp_path, **chosen))[0] == expected


def test_a_models_classes_settle_the_reading(tmp_path):
    build(tmp_path, "cat/{tabby,manx}_#.jpg")
    assert summary(read_manifest(tmp_path, known=["cat", "dog"]))[0] == ":cat"


def test_images_that_are_not_used_are_named(tmp_path):
    build(tmp_path, "{cat,dog}/#.jpg", "cat/a.NEF", "cat/.old/b.jpg", "cat/x-0123abcd-overlay.jpg")
    manifest = read_manifest(tmp_path)
    assert [file.reason[:22] for file in manifest.skipped] == ["NEF files are not read"]
    assert len(manifest.entries) == 12 and "cat/.old/b.jpg" in manifest.notes[0]


NAMES = st.sampled_from(["train", "test1", "val", "images", "cat", "dog", "site 1", "unlabelled"])


@given(st.sets(st.lists(NAMES, max_size=4).map(tuple), min_size=1, max_size=6))
def test_any_tree_is_refused_or_accounts_for_each_file_once(folders):
    files = sorted("/".join((*folder, f"{n}.jpg")) for folder in folders for n in range(2))
    try:
        reading = read_folders("/photos", files, None)
    except ImgclsError:
        return
    assert sorted(file.path for file in (*reading.entries, *reading.skipped)) == files
    assert all(entry.label in entry.path.split("/") for entry in reading.entries)
