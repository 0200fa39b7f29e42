"""Several labels for a photo: imgcls beside the expert's script and fastai, on one split.

python benchmarks/several_labels.py DATA [--seed 0] [--only imgcls expert fastai]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, IMGCLS, peer_python, split_of, store, timed
from sklearn.metrics import average_precision_score
from versus import PEERS

from imgcls.evaluation.predictions import read_predictions
from imgcls.options import results_folder
from imgcls.run import Run, best_entry

SECONDS, DRAWS = 180, 1000


def lead_interval(truth, ours, theirs, units) -> list[float]:
    """From a paired Bayesian bootstrap of the test's groups."""
    unit = np.unique(units, return_inverse=True)[1]
    draws = np.random.default_rng(0).exponential(size=(DRAWS, unit.max() + 1))[:, unit]
    leads = [
        np.subtract(*(average_precision_score(truth, p, sample_weight=w) for p in (ours, theirs)))
        for w in draws
    ]
    return np.quantile(leads, [0.025, 0.975]).round(3).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=["imgcls", "expert", "fastai"])
    given = parser.parse_args()
    key = f"{given.data.parent.name}/%s/{given.seed}"
    run = Run(f"{results_folder(None)}/several-{given.data.parent.name}-{given.seed}")
    with tempfile.TemporaryDirectory() as scratch:
        if "imgcls" in given.only:
            options = ["--budget", f"{SECONDS}s", "--seed", given.seed, "--name", run.name]
            timing = timed([*IMGCLS, "tune", given.data, *options], IMGCLS_CACHE=f"{scratch}/cache")
            best = best_entry(run.summary)
            result = {
                "seconds": timing.seconds,
                "model": best["name"],
                "trained_on": best["trained_on"],
            }
            store("several_labels", key % "imgcls", result | best["test"])
        split = split_of(given.data, f"{scratch}/audit", given.seed)
        ours, test = read_predictions(run, run.summary["best"]), split.rows("test")
        assert np.array_equal(ours["test_rows"], test)
        photos = pd.DataFrame([split.photos[row] for row in split.rows("train", "val", "test")])
        listing, out, truth = f"{scratch}/split.csv", Path(scratch, "out.json"), split.labels[test]
        photos[["path", "label", "split"]].rename(columns={"label": "labels"}).to_csv(listing)
        for peer in (name for name in given.only if name != "imgcls"):
            python = peer_python(peer)
            timed(
                [python, "-c", f"import timm; timm.create_model({PEERS[peer]!r}, pretrained=True)"]
            )
            arguments = (
                ["fit", listing, f"{scratch}/m", out]
                if peer == "expert"
                else [listing, out, SECONDS]
            )
            timing = timed([python, HERE / "peers" / f"{peer}_peer.py", *arguments])
            theirs = np.array(json.loads(out.read_text())["labels"])
            result = {
                "seconds": timing.seconds,
                "mean_average_precision": round(average_precision_score(truth, theirs), 4),
                "our_lead_interval": lead_interval(truth, ours["test"], theirs, split.units[test]),
            }
            store("several_labels", key % peer, result)


if __name__ == "__main__":
    main()
