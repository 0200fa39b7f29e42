"""The planner: from the time left, the speeds, the offers and the lead so far, to the next step."""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from imgcls.planning import costs
from imgcls.planning.costs import Machine, Price
from imgcls.planning.offers import Measure, Offer, Step, Stop
from imgcls.planning.placement import Placement, final_placement, search_placement

FIRST_SECONDS = 3  # for the early model, beyond the least that it could take
EARLY_FROM = 60  # seconds of budget; with fewer, the next model comes soon enough
SPARE_FOR_TRIALS = 0.25  # the rest is for the optional candidates, which gain more from it
START_SHARE = 0.05  # of the time left, for starting Ray or Tune
SLOW_START = 2  # further starts of Tune: on a cluster it can outlast a small set's whole share
HORIZON = 3600  # for an optional candidate, when there is no budget
ENOUGH_PHOTOS = 5000  # beyond these, larger features gain more than further photos do
ENOUGH_SHARE = 0.6  # and so they do beyond this share of those
MOST_LEFT_FOR_NEXT = 1 / 3
SPEED_HEADROOM = 1.1
STRETCH = 1.35  # a share may be overrun by this much rather than leave photos out
WITHIN_REACH = 0.02
PERFECT, PERFECT_PHOTOS = 0.995, 200


@dataclass(frozen=True)
class Lead:
    candidate: str
    score: float
    photos: int


@dataclass(frozen=True, kw_only=True)
class Situation:
    now: float
    deadline: float
    budget: float
    machine: Machine
    offers: Sequence[Offer]
    """Those of each candidate come best first."""
    lead: Lead | None = None
    models: int = 0
    cache_saved: float = 0
    workers: int | None = None
    min_speed: float | None = None

    @property
    def left(self) -> float:
        return self.deadline - self.now - self.machine.ending(self.models + 1)

    def placement(self, offer: Offer, spread: bool) -> Placement:
        nodes = self.machine.nodes
        apart = search_placement(nodes, self.workers or 1, offer.shares_gpu)
        if spread and offer.batch_size and not self.workers:
            step = offer.batch_size * self.machine.seconds([offer.learn], power=1)
            return max(apart, final_placement(nodes, offer.batch_size, step), key=costs.power_of)
        return apart

    def speed(self, offer: Offer) -> float:
        """The photos a second that its saved model can be trusted to predict."""
        return 1 / max(SPEED_HEADROOM * self.machine.seconds_alone(offer.predict), 1e-9)

    def price(self, offer: Offer, spread: bool = True) -> Price:
        if self.machine.seconds(offer.leaves) > MOST_LEFT_FOR_NEXT * self.left:
            offer = replace(offer, leaves=())  # or it would starve what it builds on
        return Price.of(offer, self.machine, self.placement(offer, spread))


def plan(situation: Situation) -> Measure | Step | Stop:
    wanted: dict[str, list[Offer]] = {}
    notes: dict[str, str] = {}
    for offer in situation.offers:
        if reason := _why_pointless(situation, offer):
            notes[offer.candidate] = reason
        elif offer.standing != "refit" or _deserves_refit(situation, offer):
            wanted.setdefault(offer.candidate, []).append(offer)
    is_hurried = bool(situation.lead) or situation.budget < EARLY_FROM
    early, late = ([], ["first"]) if is_hurried else (["first"], [])
    first, core, optional = (
        [offers for offers in wanted.values() if offers[0].standing in standings]
        for standings in (early, ["asked", "general"], ["optional", "again", "refit", *late])
    )
    refused: list[Sequence[Offer]] = []
    for tier in filter(None, (first, core, optional)):
        tasks = {task for offers in tier for offer in offers for task in offer.tasks}
        if unknown := frozenset(tasks | {costs.PACE}) - situation.machine.speeds.keys():
            if not situation.lead or situation.left > 4 * costs.MEASURE * situation.machine.pace:
                return Measure(unknown)
            notes |= {offers[0].candidate: "the budget had no time left for it" for offers in tier}
            continue
        if not (quick := _quick_enough(situation, tier, notes)):
            continue
        if tier is first:
            step = _early_model(situation, quick[0])
        elif tier is core:
            step = _next_core(situation, quick, bool(optional))
        else:
            step = _next_optional(situation, quick)
        if step:
            return step
        notes |= {offers[0].candidate: _what_it_needs(situation, offers) for offers in quick}
        refused += quick
    if refused and not situation.lead:  # however short the budget, a run ends with a model
        offers = min(refused, key=lambda offers: _least(situation, offers))
        if step := _step(situation, offers, situation.left, situation.left, forced=True):
            return step
    alike = {note: [name for name in notes if notes[name] == note] for note in notes.values()}
    reason = "; ".join(f"{', '.join(names)}: {note}" for note, names in alike.items())
    return Stop(reason or "every candidate has been tried", notes)


def _quick_enough(
    situation: Situation, tier: Sequence[Sequence[Offer]], notes: dict[str, str]
) -> list[Sequence[Offer]]:
    """The offers whose models would meet --min-speed. A candidate with none gets a note."""
    kept: list[Sequence[Offer]] = []
    for offers in tier:
        if quick := [o for o in offers if situation.speed(o) >= (situation.min_speed or 0)]:
            kept.append(quick)
        else:
            speed = max(map(situation.speed, offers))
            notes[offers[0].candidate] = f"too slow for --min-speed, at about {speed:,.0f} a second"
    return kept


def _least(situation: Situation, offers: Sequence[Offer]) -> float:
    return min(situation.price(offer).least for offer in offers)


def _why_pointless(situation: Situation, offer: Offer) -> str | None:
    if not (lead := situation.lead) or offer.standing in ("asked", "refit"):
        return None
    if lead.score >= PERFECT and lead.photos >= PERFECT_PHOTOS:
        return f"nothing is left to gain: the held-out score is {lead.score:.3f}"
    if offer.promise < lead.score - WITHIN_REACH:
        return f"it is unlikely to catch up with {lead.candidate}"
    return None


def _deserves_refit(situation: Situation, offer: Offer) -> bool:
    """The leader does, and any network where a cluster makes it quick."""
    spans = situation.placement(offer, spread=True) != situation.placement(offer, spread=False)
    return spans or bool(situation.lead and situation.lead.candidate == offer.candidate)


def _early_model(situation: Situation, offers: Sequence[Offer]) -> Step | None:
    """From a sample, or smaller photos, if all would take long. It offers again later."""
    seconds = min(_least(situation, offers) + FIRST_SECONDS, situation.left)
    return _step(situation, offers, seconds, seconds, forced=True)


def _next_core(
    situation: Situation, core: Sequence[Sequence[Offer]], more_follow: bool
) -> Step | None:
    """Admit the cheapest while their least fits, then fill each evenly up to its full run."""
    least = functools.partial(_least, situation)
    core, left = sorted(core, key=lambda offers: (offers[0].follows, least(offers))), situation.left
    admitted: list[Sequence[Offer]] = []
    for offers in core:
        room = left - sum(map(least, admitted))
        admitted += [offers] if _step(situation, offers, room, room) else []
    if not admitted:
        return None
    latest = left - sum(map(least, admitted[1:]))
    usual = (next(offer for offer in offers if not offer.lavish) for offers in admitted)
    shares = _filled([*map(least, admitted)], [situation.price(o, False).full for o in usual], left)
    spare = (left - sum(shares)) * (SPARE_FOR_TRIALS if more_follow else 1)
    mosts = [situation.price(offers[0], False).most for offers in admitted]
    is_all_its_own = left == math.inf or (len(admitted) == 1 and not more_follow)
    share = left if is_all_its_own else _filled(shares, mosts, sum(shares) + spare)[0]
    return _step(situation, admitted[0], share, latest) or _step(
        situation, admitted[0], latest, latest
    )


def _filled(shares: Sequence[float], wants: Sequence[float], total: float) -> list[float]:
    shares, spare = list(shares), total - sum(shares)
    order = sorted(range(len(shares)), key=lambda i: wants[i] - shares[i])
    for served, i in enumerate(order):
        more = max(0, min(wants[i] - shares[i], spare / (len(order) - served)))
        shares[i], spare = shares[i] + more, spare - more
    return shares


def _next_optional(situation: Situation, optional: Sequence[Sequence[Offer]]) -> Step | None:
    """A network would use all the time, so before it come the fits that leave it half."""
    seconds = situation.left if situation.left < math.inf else HORIZON

    def turn(offers: Sequence[Offer]) -> tuple[bool, bool, float]:
        best = offers[0]
        is_quick = not best.trials and situation.price(best).full <= seconds / 2
        return best.standing != "refit", not is_quick, -best.promise

    steps = (_step(situation, o, seconds, situation.left) for o in sorted(optional, key=turn))
    return next(filter(None, steps), None)


def _step(
    situation: Situation,
    offers: Sequence[Offer],
    seconds: float,
    latest: float,
    forced: bool = False,
) -> Step | None:
    """The best way that has enough photos in `seconds`; or else the one with the most."""
    prices = [situation.price(offer) for offer in offers]
    held_back = _held_back(situation, prices)
    sized = []
    for price in prices:
        offer = price.offer
        room = (seconds - price.caution - held_back * _is_new(offer)) / (2 if offer.lavish else 1)
        photos = bisect.bisect_right(range(1, offer.photos + 1), room, key=price.total)
        if photos >= offer.least_photos and costs.MARGIN * price.start + price.finish <= latest:
            enough = min(offer.photos, ENOUGH_PHOTOS) * (1 if offer.trials else ENOUGH_SHARE)
            sized.append((min(photos / enough, 1), price, photos))
    if not (sized or forced):
        return None
    cheapest = min(prices, key=lambda price: price.least)
    _, price, photos = max(
        sized or [(0, cheapest, cheapest.offer.least_photos)], key=lambda way: way[0]
    )
    offer = price.offer
    latest = min(latest, seconds * (STRETCH if offer.encode else 2 * STRETCH))
    if not offer.trials:  # the deadline settles a near miss better than an estimate can
        photos = offer.photos if price.total(offer.photos) <= latest else photos
        return _fitting(situation, price, photos, latest)
    return _training(situation, offer, photos, seconds)


def _fitting(situation: Situation, price: Price, photos: int, seconds: float) -> Step:
    machine, left, rounds = situation.machine, situation.left, price.fewest_rounds(photos)

    def affords(start: float) -> bool:
        return start <= START_SHARE * left and left - price.total(photos) > 2 * start

    tune_start = machine.pace * costs.TUNE_START
    is_early = not situation.lead and price.offer.standing == "first"
    on_ray = affords(machine.ray_start) and not is_early
    on_tune = on_ray and affords(machine.ray_start + tune_start)
    start = machine.ray_start * on_ray + tune_start * on_tune
    seconds = min(seconds + start, left - start / 2)
    search_by = situation.now + seconds - price.finishing(photos)
    grace = min(SLOW_START * tune_start * on_tune, left - start / 2 - seconds)
    fitting = (
        costs.MARGIN * price.learning(photos, rounds) + situation.machine.pace * costs.PASS_START
    )
    return Step(
        offer=price.offer,
        photos=photos,
        rounds=price.offer.rounds,
        encode_by=search_by - fitting - tune_start * on_tune * bool(price.offer.encode),
        search_by=search_by + grace,
        on_ray=on_ray,
        on_tune=on_tune,
        cache_saves=price.cache_saves,
    )


def _training(situation: Situation, offer: Offer, photos: int, seconds: float) -> Step:
    """Trials run side by side if one worker can finish one, and else one runs across all."""
    spread = offer.standing == "refit" or situation.price(offer, False).full > seconds
    price, refit = situation.price(offer, spread), situation.price(offer).full * STRETCH
    if offer.standing != "refit" and seconds >= price.full + refit:
        seconds -= refit * (situation.left - seconds < refit)  # in case it wins
    fixed = price.total(photos, 1) - price.learning(photos, 1)
    search_by = situation.now + seconds - price.finish
    needed = price.learning(photos, price.fewest_rounds(photos))
    return Step(
        offer=offer,
        photos=photos,
        rounds=min(offer.rounds, max(1, (seconds - fixed) / price.learning(photos, 1))),
        encode_by=search_by - needed - situation.machine.pace * costs.TRAIN_START,
        search_by=search_by,
        validation=price.validate,
        placement=situation.placement(offer, spread),
        cache_saves=price.cache_saves,
    )


def _is_new(offer: Offer) -> bool:
    embeds = any(load.task != costs.DECODE for load in offer.encode)
    return embeds and 2 * offer.cached < offer.least_photos


def _held_back(situation: Situation, prices: Sequence[Price]) -> float:
    """What the cache saves is not spent on other features, or each repeat would embed anew."""
    own, offer = max(price.cache_saves for price in prices), prices[0].offer
    if offer.standing in ("optional", "again"):
        return situation.cache_saved
    return situation.cache_saved + own if own or offer.standing == "general" else 0


def _what_it_needs(situation: Situation, offers: Sequence[Offer]) -> str:
    prices = [situation.price(offer) for offer in offers]
    minutes = math.ceil((least := min(price.least for price in prices)) / 60)
    needs = f"{minutes} minute{'s' * (minutes > 1)}" if minutes < 120 else f"{minutes // 60} hours"
    needs += {"refit": " to refit", "again": " to do better"}.get(offers[0].standing, "")
    if (
        least <= min(situation.left, HORIZON)
        and _held_back(situation, prices)
        and _is_new(offers[-1])
    ):
        needs += ", and the time that the cache saved is not spent on new features"
    return f"needs about {needs}"
