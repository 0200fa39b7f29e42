import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgcls import ImgclsError, storage
from imgcls.data.audit import Photo
from imgcls.data.entries import SPLITS
from imgcls.data.groups import LIKELY, NO_MATCHES, SURE, Matches, find_groups
from imgcls.data.split import OVERLAP, TWIN, UNMATCHED, Shares
from imgcls.data.splitting import make_split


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
    for label, size in {"a": 200, "b": 20}.items():
        found = [counts[label, name] / size for name in ("val", "test")]
        assert found == pytest.approx([0.15, 0.2], rel=0.34)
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
    assert any("flatter the test" in note for note in split.notes) and split.has_thin_test


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("{source}-{tile}.jpg", 12),
        ("DJI_{source}_{tile}_3.JPG", 12),
        ("wall{source}_r{tile}_c2.png", 12),
        ("clip{source}_frame{tile:04}.jpg", 12),
        ("clip{source}.mp4frame{number:06}.jpg", 12),
        ("clip{source}/{tile:04}.jpg", 12),
        ("s{source}_jpg.rf.{number:032x}.jpg", 12),
        ("IMG_{tile:04}_JPG_jpg.rf.{number:032x}.jpg", 18),
        ("train/{number}.jpg", 0),
        ("frame_{number:04}.jpg", 0),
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
    assert len(set(find_groups(photos, None, NO_MATCHES).names) - {None}) == groups
    assert not any(find_groups(photos, "none", NO_MATCHES).names)


def test_a_pattern_overrides_and_unmatched_names_stand_alone():
    photos = [photo(name, "a", group="column") for name in ("s1_a.jpg", "s1_b.jpg", "other.jpg")]
    assert find_groups(photos, r"^(s\d)_", NO_MATCHES).names == ["s1", "s1", None]


@pytest.mark.parametrize("pattern", [r"^[^/]+/([^/]+)/", r"(site\d)"])
def test_a_pattern_sees_the_relative_path(pattern):
    photos = [photo(f"site{n // 2}/{n}.jpg", "a") for n in range(3)]
    assert find_groups(photos, pattern, NO_MATCHES, "/data").names == ["site0", "site0", "site1"]


def matched(photos, *pairs):
    return Matches([(photos[a].digest, photos[b].digest, patches) for a, b, patches in pairs])


def test_a_chain_of_weak_matches_breaks_where_it_is_weakest_and_a_sure_one_holds():
    photos = plain(100)
    weak = [(n, n + 1, LIKELY + (n % 10 != 9)) for n in range(29)]
    sure = [(n, n + 1, SURE) for n in range(100, 129)]
    sizes = np.bincount(find_groups(photos, None, matched(photos, *weak, *sure)).units)
    assert sorted(sizes[sizes > 1]) == [10, 10, 10, 30]


def test_names_that_cut_across_the_things_are_no_groups():
    photos = [photo(f"exp{n % 6}_num_{n}.jpg", "ab"[n // 6 % 2]) for n in range(120)]
    shots = [(n, n + 1, SURE) for n in range(120) if n % 6 < 5]
    assert len(set(find_groups(photos, None, matched(photos, *shots)).units)) == 20


def test_sources_that_overlap_a_little_stay_apart_and_the_overlap_is_not_learnt():
    photos = [photo(f"{n // 40}-{n}.jpg", "ab"[n % 2]) for n in range(400)]
    pairs = [(n, n + 41, SURE) for n in range(0, 360, 40)]
    split = make_split(photos, Shares(), None, 0, matched(photos, *pairs))
    used = {split.photos[row].path: split.photos[row].split for row in split.rows(*SPLITS)}
    assert len(set(split.units)) == 10 and set(split.aside.values()) == {OVERLAP}
    for a, b, _ in pairs:
        homes = {used.get(photos[n].path) for n in (a, b)} - {None}
        assert "test" not in homes or len(homes) == 1


def test_given_splits_stay_and_twins_are_scored_apart():
    photos = plain(10, split="train") + plain(10, split="test")
    split = make_split(photos, Shares(), None, 0, matched(photos, (0, 20, SURE), (1, 21, LIKELY)))
    assert split.aside == {photos[20].path: TWIN, photos[21].path: TWIN}
    assert (len(split.rows("test")), len(split.scored)) == (18, 20)
    assert {p.path for p in split.photos if p.split == "test"} == {p.path for p in photos[20:]}


def test_a_photo_that_was_not_compared_is_not_used():
    photos = plain(30)
    split = make_split(photos, Shares(), None, 0, Matches([], frozenset([photos[0].digest])))
    assert len(split.rows(*SPLITS)) == 59 and split.aside == {photos[0].path: UNMATCHED}


def test_a_class_that_is_one_thing_is_learnt_and_not_tested():
    photos = plain(60) + plain(6, "c")
    shots = matched(photos, *((n, n + 1, SURE) for n in range(120, 125)))
    split = make_split(photos, Shares(), None, 0, shots)
    assert {p.split for p in split.photos if p.label == "c"} == {"train"}
    assert "The test split has no photos of: c." in split.notes


@pytest.mark.parametrize(
    ("count", "classes", "size", "is_named"),
    [(150, 2, 1, False), (1000, 50, 1, False), (660, 6, 6, False), (2400, 2, 60, True)],
)
def test_the_test_split_stays_put_from_week_to_week(count, classes, size, is_named):
    def member(n, thing):
        label = f"c{(n if is_named else thing) % classes}"
        return photo(f"{n}.jpg", label, group=f"g{thing}" if is_named else None)

    def tested(photos, seed):
        shots = [(n - 1, n, SURE) for n in range(count) if n % size and not is_named]
        split = make_split(photos, Shares(), None, seed, matched(photos, *shots))
        return {p.digest for p in split.photos if p.split == "test"}

    before, kept = [member(n, n // size) for n in range(count)], []
    for seed in range(20):
        random = np.random.default_rng(seed)
        after = before + [member(count + n, random.integers(40)) for n in range(count // 50)]
        for n in random.choice(count, 5, replace=False):
            after[n] = replace(after[n], label=f"c{(int(after[n].label[1:]) + 1) % classes}")
        kept.append(len((then := tested(before, seed)) & tested(after, seed)) / len(then))
    assert np.mean(kept) >= 0.97 and min(kept) >= 0.9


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
