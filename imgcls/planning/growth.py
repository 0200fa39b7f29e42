"""How much larger a cluster should be for the next step."""

import math
from dataclasses import replace

from imgcls.planning.costs import NODE_START
from imgcls.planning.offers import Offer
from imgcls.planning.planner import Situation

PATIENCE = 2 * NODE_START


def slots_to_add(situation: Situation, offer: Offer) -> int:
    """GPUs or cores. The cluster doubles for as long as that saves more than a node's start."""
    if situation.left < 2 * PATIENCE:
        return 0
    times = 1
    while _seconds(situation, offer, times) - _seconds(situation, offer, 2 * times) > NODE_START:
        times *= 2
    return (times - 1) * situation.machine.slots


def _seconds(situation: Situation, offer: Offer, times: int) -> float:
    machine = replace(situation.machine, nodes=[*situation.machine.nodes] * times)
    situation, spread = replace(situation, machine=machine), offer.trials < 2
    rounds = math.ceil(offer.trials / situation.placement(offer, spread).concurrent)
    return situation.price(offer, spread).total(offer.photos, offer.rounds * max(1, rounds))
