from dataclasses import replace

import numpy as np
import pytest
from helpers import numbered
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from imgcls.candidates.blend import _gains
from imgcls.data.audit import Photo
from imgcls.data.split import Split
from imgcls.data.tones import Tones
from imgcls.evaluation.choice import BlindChoice, parts_of
from imgcls.search.select import HeldOut, gap, ranking


def make(count=1500, classes=2, own_val=False):
    """Groups of ten; the first 300 photos are the validation split."""
    photos = [
        Photo(f"{n}", f"{n % classes}", "", "", 1, 1, "val" if n < 300 else "train")
        for n in range(count)
    ]
    return Split(photos, numbered(classes), np.arange(count) // 10, [], [], Tones(), own_val)


def logits_of(split, rows, skill, seed):
    """Calibrated, with most of the noise shared by all models, as hard photos are."""
    shape = (len(split.photos), len(split.classes))
    shared, own = (np.random.default_rng(s).normal(size=shape) for s in (0, 1 + seed))
    signal = np.eye(shape[1])[split.labels]
    return (skill * (skill * signal + 0.95 * shared + 0.31 * own))[rows]


def held(split, name, skill, seed, folded=True, speed=10):
    rows = split.rows("train", "val") if folded else split.rows("val")
    given = split.targets.probabilities(logits_of(split, rows, skill, seed))
    return HeldOut(name, split.targets, rows, given, folded, speed)


@given(st.integers(2, 6), st.integers(0, 99))
def test_the_lead_is_scikit_learns(classes, seed):
    split = make(400, classes)
    a, b = held(split, "a", 1, seed), held(split, "b", 2, seed + 1)
    f1 = [f1_score(split.labels, c.probabilities.argmax(1), average="macro") for c in (a, b)]
    assert gap(a, b, a.rows, split).lead == pytest.approx(f1[0] - f1[1])


def test_an_ensemble_needs_more_than_a_lucky_partner():
    split, random = make(300), np.random.default_rng(0)
    rows = np.arange(300)

    def noisy(skill):
        return skill * np.eye(2)[split.labels] + random.normal(size=(300, 2))

    assert sum(_gains(split, rows, [noisy(1), noisy(0)]) for _ in range(40)) <= 2
    assert sum(_gains(split, rows, [noisy(1), noisy(1)]) for _ in range(40)) >= 38


def test_a_clearly_better_model_wins_however_slow_or_unsteady():
    split = make()
    network = held(split, "network", 2.2, 0, folded=False, speed=1)
    assert ranking([held(split, "probe", 1.5, 1), network], split) == ["network", "probe"]


def test_a_tie_goes_to_the_cross_validated_and_then_the_faster():
    split = make()
    tied = [held(split, "network", 1.5, 0, False, 99), held(split, "slow", 1.5, 0, speed=1)]
    assert ranking([*tied, held(split, "fast", 1.5, 0)], split) == ["fast", "slow", "network"]


def test_easy_validation_photos_give_a_network_no_lead():
    split = make()
    probe, easy = held(split, "probe", 1, 0), held(split, "network", 2, 1, folded=False)
    probe.probabilities[:300] = held(split, "", 2.5, 2).probabilities[:300]
    assert ranking([easy, probe], split)[0] == "probe"


@pytest.mark.parametrize("own_val", [True, False])
def test_a_users_validation_split_decides(own_val):
    split = make(own_val=own_val)
    general, suited = held(split, "general", 2, 0), held(split, "suited", 1, 1)
    suited.probabilities[:300] = held(split, "", 3, 2).probabilities[:300]
    assert ranking([general, suited], split)[0] == ("suited" if own_val else "general")


def test_more_tries_earn_no_credit():
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    parts, naive, blind = parts_of(np.arange(120) // 6), [], []
    for _ in range(40):
        tries = random.normal(size=(30, 120, 2))
        naive.append((tries.argmax(2) == labels).mean(1).max())
        choice = BlindChoice.best(
            BlindChoice.of(numbered(2), labels, logits, parts) for logits in tries
        )
        blind.append((BlindChoice.from_bytes(choice.to_bytes()).logits.argmax(1) == labels).mean())
    assert np.mean(naive) > 0.58 and np.mean(blind) == pytest.approx(0.5, abs=0.02)


def test_a_better_try_is_still_found():
    split = make(300)
    tries = [logits_of(split, split.rows("val"), skill, 0) for skill in (0.5, 3, 1)]
    choices = (
        BlindChoice.of(split.targets, split.labels, logits, parts_of(split.units))
        for logits in tries
    )
    assert np.array_equal(BlindChoice.best(choices).logits, tries[1])


def test_a_model_that_is_too_slow_comes_last_however_good():
    split = make()
    both = [held(split, "slow", 2.5, 0, speed=9), held(split, "quick", 1, 1, speed=90)]
    assert (
        ranking(both, split)
        == ranking(both, split, 9)
        == ranking(both, split, 91)
        == ["slow", "quick"]
    )
    assert ranking(both, split, 10) == ["quick", "slow"]


def test_a_tie_goes_to_the_model_that_traces():
    split = make()
    tracer = replace(held(split, "patch", 1.5, 0, speed=5), traces=True)
    assert ranking([held(split, "probe", 1.5, 0, speed=50), tracer], split)[0] == "patch"
    assert ranking([held(split, "probe", 1.8, 1), tracer], split)[0] == "probe"
