import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgcls.planning import costs
from imgcls.planning.growth import slots_to_add
from imgcls.planning.offers import Load, Offer
from imgcls.planning.placement import Node
from imgcls.planning.planner import Situation

SPEEDS = {"embed": 1e-3, "train": 1e-3, costs.ARITHMETIC: 3e-11, costs.CROWDING: 1}


def wanted(photos, budget=math.inf, **training):
    machine = costs.Machine([Node(0), Node(32, 4)], SPEEDS)
    work = {"encode": (Load("embed"),), "learn": Load(costs.ARITHMETIC), "rounds": 1}
    work = training | {"learn": Load("train"), "rounds": 30, "batch_size": 32} if training else work
    offer = Offer(
        candidate="a", standing="asked", photos=photos, least_photos=1, least_seen=1, **work
    )
    situation = Situation(now=0, deadline=budget, budget=budget, machine=machine, offers=[offer])
    return slots_to_add(situation, offer)


@pytest.mark.parametrize(("minutes", "more"), [(1, 0), (7, 0), (9, 4), (17, 12), (40, 28)])
def test_a_cluster_grows_until_doubling_would_save_under_four_minutes(minutes, more):
    assert wanted(minutes * 60 * 4000) == more


@given(st.integers(100, 10**7), st.integers(20, 900))
def test_no_node_is_asked_for_that_would_come_too_late(photos, budget):
    assert wanted(photos, budget) == 0


def test_a_network_asks_only_for_gpus_that_it_could_use():
    assert wanted(10**6, trials=1) == wanted(10**6, trials=8) == 0  # two trials share a GPU
    assert wanted(10**6, trials=12) == 4
