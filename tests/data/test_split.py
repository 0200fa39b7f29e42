import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgcls import ImgclsError, storage
from imgcls.data.audit import Photo
from imgcls.data.groups import find_groups
from imgcls.data.split import Shares, make_split


def photo(name, label, picture=None, **fields):
    digest = storage.content_key(name, label)
    return Photo(f"/data/{label}/{name}", label, digest, picture or digest, 8, 8, **fields)


def plain(count, labels="ab", **fields):
    return [photo(f"{fields}{i}.jpg", label, **fields) for label in labels for i in range(count)]


@st.composite
def photo_sets(draw):
    extra = st.tuples(
        st.sampled_from("abc"), st.none() | st.integers(0, 9), st.none() | st.integers(1, 9)
    )
    return plain(3, "abc") + [
        photo(f"x{i}.jpg", label, copy and f"{label}{copy}", group=None if g is None else f"g{g}")
        for i, (label, g, copy) in enumerate(draw(st.lists(extra, max_size=80)))
    ]


@given(photo_sets(), st.integers(0, 1000))
def test_splits_are_disjoint_complete_and_keep_groups_whole(photos, seed):
    split = make_split(photos, Shares(), None, seed)
    rows = [row for name in ("train", "val", "test") for row in split.rows(name)]
    assert sorted(split.photos[row].path for row in rows) == sorted(p.path for p in photos)
    for key in ("group", "picture"):
        homes = {(getattr(p, key), p.split) for p in split.photos if getattr(p, key)}
        assert len(homes) == len(dict(homes))
    assert len({(p.label, p.split) for p in split.photos}) == 9


@given(photo_sets(), st.integers(0, 1000))
def test_order_and_location_do_not_matter(photos, seed):
    moved = [replace(p, path=f"/elsewhere{p.path}") for p in photos]
    random.Random(seed).shuffle(moved)
    here, there = (make_split(p, Shares(), None, seed).photos for p in (photos, moved))
    assert [p.split for p in here] == [p.split for p in there]


def test_stratified_and_seeded():
    photos = plain(200, "a") + plain(20, "b")
    first, second = (make_split(photos, Shares(), None, seed).photos for seed in (0, 1))
    counts = Counter((p.label, p.split) for p in first)
    assert [counts[c, s] for c in "ab" for s in ("val", "test")] == [30, 40, 3, 4]
    assert first != second


def test_a_given_test_split_is_kept_and_its_copies_leave_training():
    test = [photo("t.jpg", "b", "same", split="test", group="wall")]
    train = [
        photo("u.jpg", "b", "same", split="train"),
        photo("v.jpg", "b", split="train", group="wall"),
    ]
    split = make_split(plain(10, split="train") + train + test, Shares(), None, 0)
    assert [split.photos[row].path for row in split.rows("test")] == ["/data/b/t.jpg"]
    assert split.labels[split.rows("test")].tolist() == [1]
    assert [file.path for file in split.dropped] == ["/data/b/u.jpg"]
    assert len(split.rows("val")) > 0
    assert any("span" in note and "wall" in note for note in split.notes)


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("{source}-{tile}.jpg", 12),
        ("DJI_{source}_{tile}_3.JPG", 12),
        ("wall{source}_r{tile}_c2.png", 12),
        ("Bike ({number}).jpg", 0),
        ("IMG_{number:04}.jpg", 0),
        ("IMG_2026{source}_{number:06}.jpg", 0),
        ("{label}_{number}.jpg", 0),
        ("{number}_a1b2_n.jpg", 0),
    ],
)
def test_groups_from_names(name, groups):
    photos = [
        photo(name.format(source=7000 + n % 12, tile=n // 12, number=n, label=label), label)
        for n, label in enumerate("abcdefg" * 30)
    ]
    assert len(set(find_groups(photos, None).names) - {None}) == groups
    assert not any(find_groups(photos, "none").names)


def test_a_pattern_overrides_and_unmatched_names_stand_alone():
    photos = [photo(name, "a", group="column") for name in ("s1_a.jpg", "s1_b.jpg", "other.jpg")]
    assert find_groups(photos, r"^(s\d)_").names == ["s1", "s1", None]


@pytest.mark.parametrize(
    ("photos", "message"),
    [
        (plain(9, "a"), "Only one class"),
        (plain(9, "a") + plain(2, "b"), "'b' is too small"),
        (plain(9, group="x") + plain(9, group="y"), "--groups none"),
    ],
)
def test_what_cannot_be_split(photos, message):
    with pytest.raises(ImgclsError, match=message):
        make_split(photos, Shares(), None, 0)


def test_classes_spelt_alike_are_pointed_out():
    (note,) = make_split(plain(20, ["Cracks", "cracks"]), Shares(), None, 0).notes
    assert "misspelt" in note
