"""`tune --after`, corrections written by hand, and `compare`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import in_process, picture, read_csv, save
from hypothesis import given
from hypothesis import strategies as st
from searching import SVM, InProcess, entries, hard_photos, search, tiny_backbone
from sklearn.metrics import f1_score

from imgcls.candidates.repeat import repeating
from imgcls.candidates.roster import enter_candidates
from imgcls.errors import ImgclsError
from imgcls.evaluation.paired import Answered, compared
from imgcls.options import Options
from imgcls.study import Study


@pytest.fixture
def first(tmp_path, cache):
    return search(hard_photos(tmp_path / "data"), SVM, groups="none", seed=3)


def correct(run, text):
    Path(run.path, "corrections.csv").write_text(text, "utf-8")


def after(run, data, **options):
    return search(data, SVM, after=run, budget=None, **options)


def listed(run, column="label"):
    return {Path(row["path"]).name: row[column] for row in read_csv(f"{run.path}/split.csv")}


def test_corrections_follow_content_and_carry_on(first, tmp_path):
    new = [save(picture(n, 0), tmp_path / "new" / f"n{n}.png") for n in range(500, 504)]
    rows = ["\ufeffPath;Label;Remark", "b/p1.png;C;seen on site", "p2.png;", "", f"{new[0]};a"]
    correct(first, "\r\n".join([*rows, *(f"{path};rust" for path in new[1:3])]))
    (moved := (tmp_path / "data").rename(tmp_path / "moved"))
    (moved / "b" / "p1.png").rename(moved / "b" / "renamed.png")
    second = after(first, moved)
    labels = listed(second)
    assert (labels["renamed.png"], labels["n500.png"]) == ("c", "a")
    assert not {"p2.png", "n501.png"} & labels.keys()  # two photos cannot fill three splits
    assert second.origin["options"]["seed"] == 3

    with open(f"{second.path}/corrections.csv", "a") as file:
        file.write(f"{new[3]},Rust\n")
    third = after(second, moved)
    assert listed(third) == labels | {path.name: "rust" for path in new[1:]}
    shared = listed(first, "split").items() - {
        (n, s) for n in ("p1.png", "p2.png") for s in ("train", "val", "test")
    }
    assert shared <= listed(third, "split").items()

    (moved / "b" / "renamed.png").rename(moved / "a" / "renamed.png")  # a later opinion
    assert listed(after(third, moved))["renamed.png"] == "a"


def test_splits_stay_whatever_is_added_or_the_seed(first, tmp_path):
    for n in range(1000, 1120):
        save(picture(n, 0), tmp_path / "data" / "a" / f"p{n}.png")
    now = listed(after(first, tmp_path / "data", seed=9), "split")
    assert listed(first, "split").items() <= now.items()
    assert 10 < sum(now[f"p{n}.png"] == "test" for n in range(1000, 1120)) < 40


def test_a_reviewed_photo_of_a_tested_thing_neither_trains_nor_tests(tmp_path, cache):
    for n in range(120):
        save(picture(n, n % 2), tmp_path / "data" / "ab"[n % 2] / f"site{n // 6}-{n}.png")
    first = search(tmp_path / "data", SVM, groups=r"site(\d+)")
    site = next(name for name, split in listed(first, "split").items() if split == "test")
    new = save(picture(999, 0), tmp_path / "new" / f"{site.partition('-')[0]}-999.png")
    correct(first, f"path,label\n{new},a\n")
    second = after(first, tmp_path / "data")
    assert second.summary["tested_on"] == first.summary["tested_on"]
    assert entries(second)["svm"]["trained_on"] == entries(first)["svm"]["trained_on"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\nnowhere.png,a\n", "line 2: nowhere.png is not there"),
        ("path,label\np1.png,a\nb/p1.png,c\n", "line 3 gives b/p1.png a second label"),
        ("path,label\np1.png,a|b\n", "several labels"),
        ("path,kind\np1.png,a\n", "one column label"),
    ],
)
def test_faulty_corrections_are_named(first, tmp_path, text, cause):
    correct(first, text)
    with pytest.raises(ImgclsError, match=cause):
        after(first, tmp_path / "data")


def test_each_kind_of_winner_is_made_again_from_the_cache(tmp_path, cache):
    options = tiny_backbone(tmp_path)
    first = search(data := hard_photos(tmp_path / "data"), **options)
    candidates = enter_candidates(Study(name="test"), Options(**options))
    for name in entries(first):
        made = repeating(candidates, {name: None} | entries(first), 99)
        assert made[-1].name == name
    save(picture(999, 0), data / "a" / "p999.png")
    second = search(data, after=first, budget=None, executor=(executor := InProcess()))
    best = first.summary["best"]
    assert best in entries(second) and len(entries(second)) < len(entries(first))
    assert [Path(path).name for path in executor.embedded()] == ["p999.png"]
    assert entries(search(data, after=second, epochs=1, trials=1)).keys() == entries(first).keys()


def test_compare_sees_repaired_labels_and_uses_no_trained_photo(tmp_path, cache):
    data, rows = tmp_path / "data", ["path,label"]
    for n in range(360):
        kind = n % 3
        save(
            picture(n, kind),
            data / "abc"[1 - kind if kind < 2 and n % 5 < 3 else kind] / f"p{n}.png",
        )
        rows.append(f"p{n}.png,{'abc'[kind]}")
    old = search(data, SVM, groups="none")
    correct(old, "\n".join(rows))
    new = after(old, data)
    pulled = shutil.copytree(old.best, tmp_path / "pulled")
    forward, backward, on_data = (
        json.loads(in_process("compare", *arguments, "--json"))
        for arguments in ((old.path, new.path), (new.path, old.name), (pulled, new.path, data))
    )
    assert (forward["verdict"], backward["verdict"]) == ("better", "worse")
    assert forward["new"] == pytest.approx(entries(new)["svm"]["test"]["macro_f1"])
    assert forward["images"] == on_data["images"] == old.summary["tested_on"]
    assert forward["difference"] == pytest.approx(on_data["difference"])
    assert {photo["label"] for photo in forward["fixed"]} == {"a", "b"}
    assert "Verdict: cannot tell" in in_process("compare", new.path, new.path)


def answered(random, groups, size, skills):
    truth = random.integers(3, size=groups * size)
    luck = np.repeat(random.normal(0, 0.08, (2, groups)), size, axis=1) + np.c_[list(skills)]
    given = np.where(random.random(luck.shape) < luck, truth, random.integers(3, size=luck.shape))
    columns = truth, np.arange(len(truth)) // size, *given
    return [Answered("", *map(str, row)) for row in zip(*columns, strict=True)]


@given(st.integers(0, 999), st.integers(1, 30))
def test_the_scores_are_scikit_learns(seed, groups):
    photos = answered(np.random.default_rng(seed), groups, 5, (0.5, 0.7))
    result, (_, truth, _, old, new) = compared(photos, False), zip(*photos, strict=True)
    expected = [f1_score(truth, a, labels=sorted(set(truth)), average="macro") for a in (old, new)]
    assert [result["old"], result["new"]] == pytest.approx(expected)
    assert result["interval"][0] <= result["difference"] <= result["interval"][1]


@pytest.mark.parametrize(("groups", "size"), [(4, 60), (8, 60), (40, 5), (300, 1)])
def test_equally_good_models_are_seldom_told_apart(groups, size):
    random = np.random.default_rng(0)
    verdicts = [
        compared(answered(random, groups, size, (0.8, 0.8)), False)["verdict"] for _ in range(100)
    ]
    assert verdicts.count("cannot tell") >= 92
