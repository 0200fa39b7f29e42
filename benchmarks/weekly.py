"""The weekly loop: finding wrong labels, choosing new photos, training again and comparing.

python benchmarks/weekly.py wrong|choose|again|compare|keys DATA
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, IMGCLS, peer_python, store, timed
from PIL import Image

from imgcls.data.manifest import read_manifest
from imgcls.hardware import map_in_threads
from imgcls.inference.compare import compare
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.estimators import fit_linear
from imgcls.models.fitted import Projection
from imgcls.review.desk import Desk
from imgcls.review.queues import ROUND, directions, worth_labelling
from imgcls.run import Run, best_entry

BUDGET = "2m"


def listing(data: Path) -> pd.DataFrame:
    return pd.DataFrame(read_manifest(data).entries).drop(columns="group")


def tuned(scratch: Path, name: str, data: object, *options: object, **environment) -> tuple:
    if isinstance(data, pd.DataFrame):
        data.to_csv(scratch / f"{name}.csv", index=False)
        data = scratch / f"{name}.csv"
    command = [*IMGCLS, "tune", data, "--results", scratch, "--name", name, *options]
    return Run(str(scratch / name)), timed(command, **environment).seconds


def correct(run: Run, photos: pd.DataFrame) -> None:
    photos[["path", "label"]].to_csv(f"{run.path}/corrections.csv", index=False)


def features_of(desk: Desk, splits: tuple[str, ...]) -> tuple[list, np.ndarray]:
    photos = [photo for photo in desk.photos.values() if photo.split in splits and not photo.note]
    found = desk.eye.stored_features(photos)
    return [photos[at] for at in found], np.array(list(found.values()))


def wrong(data: Path, scratch: Path) -> dict:
    """5% of the training labels are changed. How many are among the first 150 in the queue?"""
    shares = {"imgcls": [], "cleanlab": []}
    for seed in range(3):
        photos, random = listing(data), np.random.default_rng(seed)
        changed = photos[photos.split != "test"].sample(frac=0.05, random_state=seed)
        for row, label in changed.label.items():
            photos.loc[row, "label"] = random.choice(sorted(set(photos.label) - {label}))
        desk = Desk(tuned(scratch, f"wrong-{seed}", photos, "--budget", BUDGET)[0])
        ours = [item["path"] for item in desk.page("wrong", 0, 150)["items"]]
        known, x = features_of(desk, ("train", "val"))
        np.savez(scratch / "x.npz", x=x, y=desk.targets.encode([photo.label for photo in known]))
        peer = HERE / "peers" / "cleanlab_peer.py"
        timed([peer_python("cleanlab"), peer, scratch / "x.npz", scratch / "order.npy"])
        theirs = [known[at].path for at in np.load(scratch / "order.npy")[:150]]
        for name, first in (("imgcls", ours), ("cleanlab", theirs)):
            shares[name].append(round(changed.path.isin(first).mean(), 3))
    return shares


def choose(data: Path, scratch: Path) -> dict:
    """From 30 labels, two rounds of 50, each with a probe on the features of a run's winner."""
    desk = Desk(tuned(scratch, "all", data, "--budget", "3m", "--min-speed", 20)[0])
    (pool, x), (test, test_x) = (features_of(desk, s) for s in (("train", "val"), ("test",)))
    targets, scores = desk.targets, {"chosen": [], "random": []}
    y, test_y = (targets.encode([photo.label for photo in part]) for part in (pool, test))

    def logits(rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        head = fit_linear((1, 10, 100), Projection.fit(x[rows], True), x[rows], y[rows], targets)
        return asked @ head[WEIGHT].T + head[BIAS]

    for seed in range(5):
        order = np.random.default_rng(seed).permutation(len(y))
        rows = order[:30]
        for _ in range(2):
            left = np.setdiff1d(order, rows)
            margins = targets.margins(logits(rows, x[left]), 1)
            rows = np.r_[rows, left[worth_labelling(margins, directions(x[left], x[left]))[:ROUND]]]
        for name, taken in (("chosen", rows), ("random", order[: len(rows)])):
            found = targets.scores_of_logits(test_y, logits(taken, test_x))
            scores[name].append(round(found["macro_f1"], 4))
    return scores | {"features": desk.run.summary["best"]}


def again(data: Path, scratch: Path) -> dict:
    """50 corrections and 100 photos that no run has seen."""
    photos, cache = listing(data).sample(frac=1, random_state=0), scratch / "cache"
    new, old = photos[:100], photos[100:].copy()
    old.iloc[:50, old.columns.get_loc("label")] = [
        min(set(photos.label) - {label}) for label in old.label[:50]
    ]
    first, seconds = tuned(scratch, "first", old, "--budget", BUDGET, IMGCLS_CACHE=cache)
    correct(first, pd.concat([new, photos[100:150]]))
    after = "--after", first.path
    second, repeat = tuned(scratch, "second", scratch / "first.csv", *after, IMGCLS_CACHE=cache)
    comparing = timed([*IMGCLS, "compare", first.path, second.path], IMGCLS_CACHE=cache).seconds
    winners = [best_entry(run.summary) for run in (first, second)]
    return {
        "seconds": {"first": seconds, "after": repeat, "compare": comparing},
        "winners": [(entry["name"], entry["trained_on"]) for entry in winners],
    }


def compare_runs(data: Path, scratch: Path) -> dict:
    """A third of two classes' labels are swapped and then repaired. Then runs on random 90%s."""
    photos = listing(data)
    swapped, (a, b) = photos.copy(), sorted(set(photos.label))[:2]
    third = photos[photos.label.isin([a, b])].groupby("label").sample(frac=1 / 3, random_state=0)
    swapped.loc[third.index, "label"] = third.label.map({a: b, b: a})
    noisy, _ = tuned(scratch, "noisy", swapped, "--budget", BUDGET)
    correct(noisy, third)
    repaired, _ = tuned(scratch, "repaired", scratch / "noisy.csv", "--after", noisy.path)
    found, runs = compare(noisy.path, repaired.path), []
    learnt = pd.read_csv(f"{repaired.path}/split.csv").query("split != 'test'")
    for seed in range(5):
        dropped = learnt.sample(frac=0.1, random_state=seed).assign(label="")
        correct(repaired, dropped)
        options = "--after", repaired.path, "--seed", seed + 1
        runs.append(tuned(scratch, f"chance-{seed}", photos, *options)[0].path)
    return {
        "repaired": {name: found[name] for name in ("old", "new", "interval", "verdict")},
        "by_chance": [compare(*pair)["verdict"] for pair in itertools.combinations(runs, 2)],
    }


def keys(data: Path, scratch: Path) -> dict:
    """On 100,000 crops of 32 px: from a key to the next photo's being drawn, and to its saving."""
    from playwright.sync_api import sync_playwright

    entries = read_manifest(data).entries
    each = -(-100_000 // len(entries))

    def crop(number: int) -> None:
        image = Image.open(entries[number].path).convert("RGB").resize((128, 128))
        (folder := scratch / "crops" / entries[number].label).mkdir(parents=True, exist_ok=True)
        for n, (x, y) in enumerate(
            np.random.default_rng(number).integers(96, size=(each, 2)).tolist()
        ):
            image.crop((x, y, x + 32, y + 32)).save(folder / f"{number * each + n}.jpg")

    list(map_in_threads(crop, range(len(entries))))
    cache = scratch / "cache"
    run, seconds = tuned(scratch, "huge", scratch / "crops", "--budget", "90s", IMGCLS_CACHE=cache)
    best, size = best_entry(run.summary), sum(f.stat().st_size for f in cache.rglob("*"))
    result = {"tune": [seconds, best["trained_on"], run.summary["tested_on"], round(size / 1e9, 2)]}
    started, waits = time.perf_counter(), []
    command = ["env", f"IMGCLS_CACHE={cache}", *IMGCLS, "review", run.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(server.stdout.readline().split()[1])
            page.wait_for_selector("#photo[src]")
            result["seconds_to_open"] = round(time.perf_counter() - started, 1)
            for _ in range(200):
                time.sleep(0.3)
                waits.append(page.evaluate(PRESS))
        server.kill()
    quantiles = np.quantile(waits, [0.5, 0.95, 1], axis=0).round().T.tolist()
    return result | dict(zip(("drawn_ms", "saved_ms"), quantiles, strict=True))


PRESS = """async () => {
  const started = performance.now(), frame = () => new Promise(requestAnimationFrame);
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "1", bubbles: true }));
  await document.getElementById("photo").decode();
  await frame();
  const drawn = performance.now() - started;
  while (!document.getElementById("saved").textContent.startsWith("Saved")) await frame();
  return [drawn, performance.now() - started];
}"""
PARTS = {"wrong": wrong, "choose": choose, "again": again, "compare": compare_runs, "keys": keys}

if __name__ == "__main__":
    part, data = sys.argv[1], Path(sys.argv[2]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        store("weekly", f"{part}/{data.name}", PARTS[part](data, Path(folder)))
