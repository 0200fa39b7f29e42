"""imgcls beside fastai and AutoGluon, in turn, on the same split.

python benchmarks/versus.py DATA...                   everything
python benchmarks/versus.py DATA... --only imgcls     against the stored peer results
python benchmarks/versus.py DATA... --budget 180      imgcls alone, with that many seconds
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import HERE, IMGCLS, peer_python, split_of, store, stored, timed
from sklearn.metrics import f1_score

from imgcls.options import results_folder
from imgcls.report.canvas import panels, png, styled
from imgcls.run import Run, best_entry

PEERS = {"fastai": "resnet18.a1_in1k", "autogluon": "mobilenetv3_large_100"}
BUDGET_SHARES = {"imgcls-fifth": 0.2, "imgcls-equal": 1.0}


def run_peer(peer: str, data: Path, scratch: Path) -> dict:
    made = split_of(data, str(scratch / "audit"))
    split = pd.DataFrame([made.photos[row] for row in made.rows("train", "val", "test")])
    split[["path", "label", "split"]].to_csv(scratch / "split.csv", index=False)
    python, out = peer_python(peer), scratch / "out.json"
    timed([python, "-c", f"import timm; timm.create_model({PEERS[peer]!r}, pretrained=True)"])
    timing = timed([python, HERE / "peers" / f"{peer}_peer.py", scratch / "split.csv", out])
    result, truth = json.loads(out.read_text()), split.label[split.split == "test"]
    return {
        "seconds": timing.seconds,
        "macro_f1": round(f1_score(truth, result["labels"], average="macro"), 4),
        "predictions_per_second": round(len(truth) / result["predict_seconds"]),
    }


def run_imgcls(data: Path, budget: int, scratch: Path) -> dict:
    results = results_folder(None)
    name = f"versus-{data.name}-{budget}s-{time.strftime('%Y%m%d-%H%M%S')}"
    options = ["--budget", f"{budget}s", "--results", results, "--name", name]
    timing = timed([*IMGCLS, "tune", data, *options], memory=True, IMGCLS_CACHE=scratch / "cache")
    best = best_entry(Run(f"{results}/{name}").summary)
    return {
        "budget": budget,
        "seconds": timing.seconds,
        "peak_gb": timing.peak_gb,
        "model": best["name"],
        "accuracy": round(best["test"]["accuracy"], 4),
        "macro_f1": round(best["test"]["macro_f1"], 4),
        "interval": [round(bound, 4) for bound in best["test"]["macro_f1_interval"]],
    }


def faster_peer(data: Path) -> float:
    return min(stored("versus")[f"{data.name}/{peer}"]["seconds"] for peer in PEERS)


def plot() -> None:
    results = stored("versus")
    sets = sorted({key.partition("/")[0] for key in results if key.endswith(tuple(PEERS))})
    with styled():
        row = panels(len(sets), 3.2 * len(sets), 2.9)
        for axes, name in zip(row, sets, strict=True):
            ours = [results[key] for run in BUDGET_SHARES if (key := f"{name}/{run}") in results]
            minutes = [run["seconds"] / 60 for run in ours]
            axes.plot(minutes, [run["macro_f1"] for run in ours], "o-", label="imgcls")
            for at, run in zip(minutes, ours, strict=True):
                axes.vlines(at, *run["interval"], alpha=0.4)
            for peer, marker in zip(PEERS, "s^", strict=True):
                if run := results.get(f"{name}/{peer}"):
                    axes.plot(run["seconds"] / 60, run["macro_f1"], marker, label=peer)
            axes.set(title=name, xlabel="Minutes", xlim=(0, None))
        row[0].set_ylabel("Test macro-F1")
        row[-1].legend(loc="lower left")
        (HERE.parent / "docs" / "versus.png").write_bytes(png(row[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+", default=[*PEERS, "imgcls"])
    parser.add_argument("--budget", type=int)
    arguments = parser.parse_args()
    tools = [f"imgcls-{arguments.budget}s"] if arguments.budget else [*PEERS, *BUDGET_SHARES]
    for data in arguments.data:
        for tool in (tool for tool in tools if tool.startswith(tuple(arguments.only))):
            with tempfile.TemporaryDirectory() as scratch:
                if tool in PEERS:
                    result = run_peer(tool, data, Path(scratch))
                else:
                    budget = arguments.budget or int(BUDGET_SHARES[tool] * faster_peer(data))
                    result = run_imgcls(data, budget, Path(scratch))
            store("versus", f"{data.name}/{tool}", result)
    plot()


if __name__ == "__main__":
    main()
