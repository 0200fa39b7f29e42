"""imgcls beside its peers, in turn, on the same test photos.

python benchmarks/versus.py DATA...                   the script; imgcls in half and twice its time
python benchmarks/versus.py DATA... --only half       against the script's stored times
python benchmarks/versus.py DATA... --only 600s       imgcls alone, with that budget
python benchmarks/versus.py DATA... --only fastai autogluon --seeds 1
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import HERE, IMGCLS, peer_python, split_of, store, stored, timed
from sklearn.metrics import f1_score

from imgcls.options import results_folder
from imgcls.run import Run, best_entry

PEERS = {
    "expert": "vit_small_patch14_dinov2.lvd142m",
    "fastai": "resnet18.a1_in1k",
    "autogluon": "mobilenetv3_large_100",
}
BUDGET_SHARES = {"half": 0.5, "twice": 2}
MARGIN = 0.97  # a budget may be overrun a little


def run_peer(peer: str, data: Path, seed: int, scratch: Path) -> dict:
    made = split_of(data, str(scratch / "audit"), seed)
    split = pd.DataFrame([made.photos[row] for row in made.rows("train", "val", "test")])
    split[["path", "label", "split"]].to_csv(listing := scratch / "split.csv", index=False)
    python, out = peer_python(peer), scratch / "out.json"
    timed([python, "-c", f"import timm; timm.create_model({PEERS[peer]!r}, pretrained=True)"])
    arguments = ["fit", listing, scratch / "model"] if peer == "expert" else [listing]
    timing = timed([python, HERE / "peers" / f"{peer}_peer.py", *arguments, out])
    result, truth = json.loads(out.read_text()), split.label[split.split == "test"]
    macro_f1 = f1_score(truth, result["labels"], labels=truth.unique(), average="macro")
    return {"seconds": timing.seconds, "macro_f1": round(macro_f1, 4), "tested_on": len(truth)}


def run_imgcls(data: Path, seed: int, budget: int, scratch: Path) -> dict:
    results = results_folder(None)
    name = f"versus-{data.name}-{budget}s-{time.strftime('%Y%m%d-%H%M%S')}"
    options = ["--budget", f"{budget}s", "--seed", seed, "--results", results, "--name", name]
    timing = timed([*IMGCLS, "tune", data, *options], memory=True, IMGCLS_CACHE=scratch / "cache")
    best = best_entry(summary := Run(f"{results}/{name}").summary)
    return {
        "budget": budget,
        "seconds": timing.seconds,
        "peak_gb": timing.peak_gb,
        "model": best["name"],
        "blocks": best["params"].get("blocks"),
        "held_out_macro_f1": round(best["val"]["macro_f1"], 4),
        "macro_f1": round(best["test"]["macro_f1"], 4),
        "interval": [round(bound, 4) for bound in best["test"]["macro_f1_interval"]],
        "tested_on": summary["tested_on"],
    }


def means() -> pd.DataFrame:
    """Over the seeds, by set and tool."""
    rows = [
        dict(zip(("set", "tool"), key.split("/"), strict=False)) | run
        for key, run in stored("versus").items()
    ]
    return pd.DataFrame(rows).groupby(["set", "tool"])[["seconds", "macro_f1"]].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+", default=["expert", *BUDGET_SHARES])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for data, seed, tool in itertools.product(
        arguments.data, range(arguments.seeds), arguments.only
    ):
        with tempfile.TemporaryDirectory() as scratch:
            if tool in PEERS:
                result = run_peer(tool, data, seed, Path(scratch))
            elif tool in BUDGET_SHARES:
                theirs = stored("versus")[f"{data.name}/expert/{seed}"]["seconds"]
                result = run_imgcls(
                    data, seed, int(MARGIN * BUDGET_SHARES[tool] * theirs), Path(scratch)
                )
            else:
                result = run_imgcls(data, seed, int(tool.removesuffix("s")), Path(scratch))
        store("versus", f"{data.name}/{tool}/{seed}", result)
    print(means())


if __name__ == "__main__":
    main()
