"""The planner against a simulated world, whose true speeds may differ from those it measures."""

import math
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgcls.planning import costs
from imgcls.planning.costs import Machine, Price
from imgcls.planning.offers import Load, Measure, Offer, Stop
from imgcls.planning.placement import Node
from imgcls.planning.planner import Lead, Situation, plan

# Seconds for a 224 px photo on one core of a laptop with AVX2.
CORE = {"mobile": 1 / 50, "small": 1 / 5, "base": 1 / 1.4, "cnn": 1 / 4, "tune": 1 / 3}
GENERAL = {costs.PACE: 1.3, costs.DECODE: 0.002, costs.ARITHMETIC: 3e-11}
MACHINES = {
    "laptop": [Node(2)],
    "64 cores": [Node(64)],
    "one GPU": [Node(16, 1)],
    "2x4 GPUs": [Node(0), Node(32, 4), Node(32, 4)],
}
PROBES = {
    "mobile": ("first", (224, 160, 128, 96), 300, 0.80),
    "small": ("general", (224, 196, 168, 140, 112), 1000, 0.84),
    "base": ("optional", (224,), 5000, 0.85),
}
SECONDS_TO_START = 10


@dataclass
class World:
    nodes: list
    photos: int
    budget: float
    slowness: float = 1
    has_cnn: bool = True
    gpu_gain: float = 400
    min_speed: float | None = None
    head_photos: float = 0
    """The work that each probe leaves time for, as so many photos for MobileNet."""
    cached: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)
    fits: list = field(default_factory=list)
    now: float = SECONDS_TO_START

    def offers(self, machine):
        tested = costs.photos_to_test(self.photos // 5, self.budget, machine)
        pool, train = min(self.photos * 4 // 5, 100_000), self.photos * 13 // 20
        for name, (standing, sizes, least, _) in PROBES.items():
            had, promise = self.results.get(name), 0.86
            for size in sizes:
                if had and (size, pool) <= had[1:]:
                    break
                if had:
                    standing, promise = "again", had[0] + 0.03
                    least = int(had[2] * (1 if size > had[1] else 1.25))
                yield Offer(
                    candidate=name,
                    standing=standing,
                    variant=size,
                    promise=promise,
                    photos=pool,
                    least_photos=min(least, pool),
                    rounds=5,
                    least_seen=50_000,
                    encode=(Load(costs.DECODE), Load(name, (size / 224) ** 2)),
                    cached=self.cached.get((name, size), 0),
                    uncached_held_out=tested * ((name, size) not in self.cached),
                    cached_held_out=tested * ((name, size) in self.cached),
                    learn=costs.fit_load("linear", None, 5, 1),
                    predict=(Load(name, (size / 224) ** 2),),
                    leaves=(Load("mobile", self.head_photos),) * bool(self.head_photos),
                )
        networks = [("cnn", "asked", 30, 32)] * self.has_cnn
        networks += [("tune", "optional", 6, 16)] * ("small" in self.results)
        for name, standing, epochs, batch in networks:
            seen = min(max(epochs * train / 4, 150 * batch), 2000 * batch)
            if name not in self.results:
                yield Offer(
                    candidate=name,
                    standing=standing,
                    photos=train,
                    least_photos=int(min(train, seen)),
                    rounds=epochs,
                    least_seen=seen,
                    trials=12,
                    batch_size=batch,
                    learn=Load(name),
                    validate=(Load(name, tested / 4),),
                    score=(Load(name, tested / 3),),
                    predict=(Load(name, 1 / 3),),
                )

    def run(self):
        gain = self.gpu_gain if any(node.gpus for node in self.nodes) else 1
        speeds = GENERAL | {task: seconds / gain for task, seconds in CORE.items()}
        has_ray = gain > 1
        true = Machine(self.nodes, {task: self.slowness * s for task, s in speeds.items()})
        machine, saved = Machine(self.nodes, {}, has_ray), 0
        while len(self.steps) < 30:
            leads = [Lead(name, found[0], 500) for name, found in self.results.items()]
            step = plan(
                Situation(
                    now=self.now,
                    deadline=self.budget,
                    budget=self.budget,
                    machine=machine,
                    offers=list(self.offers(machine)),
                    lead=max(leads, key=lambda lead: lead.score, default=None),
                    models=len(self.results),
                    cache_saved=saved,
                    min_speed=self.min_speed,
                )
            )
            if isinstance(step, Stop):
                self.stop, self.now = (
                    step,
                    self.now + replace(true, has_ray=machine.has_ray).ending(len(self.results)),
                )
                return self
            if isinstance(step, Measure):
                machine = replace(
                    machine, speeds=machine.speeds | {t: speeds[t] for t in step.tasks}
                )
                self.now += costs.MEASURE * true.pace / 2
            else:
                if step.on_ray and not machine.has_ray:
                    machine, self.now = (
                        replace(machine, has_ray=True),
                        self.now + costs.RAY_START * true.pace,
                    )
                saved += step.cache_saves * (step.offer.candidate not in self.results)
                self.take(step, Price.of(step.offer, true, step.placement), true.pace)
        raise AssertionError("the planner never stops")

    def take(self, step, price, pace):
        """Embedding, folds and training obey their deadlines. Nothing else can."""
        offer, photos = step.offer, step.photos
        self.now += price.start
        if offer.trials:
            wanted = offer.trials * price.learning(photos, step.rounds)
            seconds = min(wanted, max(step.search_by - self.now, price.validate))
            seen, score = seconds / price.learning(photos, 1) * photos, 0.5
        else:
            self.fits.append(step)
            in_time = offer.cached + int(min(photos, (step.encode_by - self.now) / price.encode))
            photos = min(photos, max(in_time, offer.cached, 300))
            self.now += price.encode * max(0, photos - offer.cached)
            self.now += costs.TUNE_START * pace * step.on_tune
            self.cached[offer.candidate, offer.variant] = max(photos, offer.cached)
            seconds = min(price.learning(photos, 5), step.search_by - self.now)
            seconds, seen, score = (
                max(seconds, price.learning(photos, 1)),
                photos,
                PROBES[offer.candidate][3],
            )
        self.now += seconds + price.finishing(photos) / costs.MARGIN
        self.results[offer.candidate] = score, offer.variant, photos
        self.steps.append((step, self.now, seen))


worlds = st.builds(
    World,
    nodes=st.sampled_from(list(MACHINES.values())),
    photos=st.sampled_from([100, 700, 2400, 15_000, 100_000, 10**6, 10**7]),
    budget=st.sampled_from([20, 30, 60, 90, 180, 300, 600, 1800, 7200, 86_400]),
    slowness=st.sampled_from([2 / 3, 1, 4 / 3]),
    has_cnn=st.booleans(),
)
EVERY_WORLD = [
    World(nodes, photos, budget, slowness)
    for nodes in MACHINES.values()
    for photos in (100, 2400, 100_000, 10**7)
    for budget in (20, 30, 60, 180, 600, 3600, 86_400)
    for slowness in (2 / 3, 1, 4 / 3)
]


@pytest.fixture(scope="module")
def ended():
    return [replace(world, cached={}, results={}, steps=[]).run() for world in EVERY_WORLD]


def test_the_budget_is_kept_unless_even_the_least_model_overruns_it(ended):
    for world in ended:
        (first, _, photos), *others = world.steps
        is_least = not others and photos <= first.offer.least_photos
        assert world.now <= 1.05 * world.budget or (is_least and world.budget <= 30), world


def test_a_model_comes_early_and_from_a_sample_of_a_huge_set(ended):
    for world in ended:
        step, finished, photos = world.steps[0]
        assert step.offer.candidate == "mobile" or world.budget < 60, world
        assert photos <= 100_000 and not step.on_tune
        assert finished < max(150, world.budget / 15), world


def test_a_network_can_learn_or_is_told_what_it_needs(ended):
    for world in ended:
        for step, _, seen in world.steps:
            least = min(step.offer.least_seen, step.offer.photos * step.offer.rounds)
            assert not step.offer.trials or seen >= 0.4 * least, world
        if "cnn" not in world.results and world.budget >= 180:
            assert world.stop.notes["cnn"].startswith("needs about "), world
    assert any("cnn" in w.results for w in ended) and not all("cnn" in w.results for w in ended)


@given(worlds)
def test_it_stops_early_only_if_nothing_else_fits(world):
    world.run()
    for name, note in world.stop.notes.items():
        if note.startswith("needs about") and "minute" in note:
            assert 60 * int(note.split()[2]) > world.budget - world.now - 15, (name, note)
    assert world.stop.reason


def test_five_minutes_on_a_laptop_go_to_the_stronger_probe():
    world = World(MACHINES["laptop"], 2400, 300).run()
    assert world.results["small"][1:] >= (168, 1920) and "cnn" not in world.results
    assert world.now > 0.75 * world.budget


def test_a_sample_grows_when_time_is_left():
    world = World(MACHINES["64 cores"], 10**6, 3600, has_cnn=False).run()
    assert world.results["small"][1:] == (224, 100_000)


def test_a_trial_too_long_for_one_gpu_runs_across_all_if_its_steps_are_long():
    def placement(photos, gain):
        world = World(MACHINES["2x4 GPUs"], photos, 3600, gpu_gain=gain).run()
        found = next(s.placement for s, _, _ in world.steps if s.offer.candidate == "cnn")
        return found.workers, found.concurrent

    assert placement(2400, 400) == (1, 16)
    assert (placement(10**6, 400), placement(10**6, 30)) == ((1, 1), (8, 1))


@pytest.mark.parametrize("budget", [90, 180, 300, 600])
def test_a_repeat_of_the_command_embeds_nothing_new(budget):
    first = World(MACHINES["laptop"], 2400, budget, has_cnn=False).run()
    again = World(MACHINES["laptop"], 2400, budget, has_cnn=False, cached=dict(first.cached)).run()
    assert again.cached.keys() == first.cached.keys()


def test_with_no_budget_everything_runs_in_full():
    world = World(MACHINES["laptop"], 2400, math.inf).run()
    assert world.results.keys() == {"mobile", "small", "base", "cnn", "tune"}
    assert all(step.photos == step.offer.photos for step, _, _ in world.steps[1:])
    assert world.results["mobile"][1:] == (224, 1920)
    assert world.stop.reason == "every candidate has been tried"


def test_a_faultless_lead_ends_the_general_candidates_only():
    world = World(MACHINES["64 cores"], 2400, 3600)
    world.results["mobile"] = 0.999, 224, 1920
    assert world.run().results.keys() == {"mobile", "cnn"}
    assert "nothing is left to gain" in world.stop.reason


@pytest.mark.parametrize(("budget", "starts_ray"), [(30, False), (120, False), (900, True)])
def test_ray_starts_only_if_the_budget_can_spare_the_time(budget, starts_ray):
    world = World(MACHINES["laptop"], 2400, budget, has_cnn=False).run()
    assert any(step.on_ray and step.on_tune for step, _, _ in world.steps) == starts_ray
    assert any(step.on_ray for step, _, _ in world.steps) == starts_ray


@given(worlds, st.sampled_from([5, 20, 200, 1e5]))
def test_no_time_goes_on_a_model_that_is_too_slow(world, speed):
    world.min_speed = speed
    slots = sum(node.gpus * 400 for node in world.nodes) or world.nodes[0].cpus
    for step, _, _ in world.run().steps:
        ((task, units),) = step.offer.predict
        assert slots / (CORE[task] * units) >= speed
    assert world.steps or "too slow for --min-speed" in world.stop.reason


def test_a_probe_leaves_time_for_its_patch_head_unless_that_would_starve_it():
    def deadline(head_photos):
        world = World(MACHINES["laptop"], 2400, 58, has_cnn=False, head_photos=head_photos).run()
        return world.steps[0][0].encode_by

    assert deadline(300) < deadline(0) == deadline(100_000)


def test_a_small_sets_folds_wait_for_a_slow_start_of_tune():
    world = World([Node(0), Node(1), Node(1)], 60, 900).run()
    step = next(step for step in world.fits if step.on_tune)
    waited = 3 * costs.TUNE_START * GENERAL[costs.PACE]
    assert step.search_by - step.encode_by > waited
