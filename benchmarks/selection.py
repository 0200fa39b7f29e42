"""Whether the search picks the best of its candidates, and whether it keeps its budget.

python benchmarks/selection.py DATA --budget 3m [--job jobs/tune_bridge.py] [--labels 100] [--avx2]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import IMGCLS, split_of, store, timed

from imgcls.options import Options
from imgcls.run import Run, best_entry
from imgcls.tables import write_table

ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def with_few_labels(data: str, count: int, seed: int, cache: str, file: str) -> str:
    """The whole test split, so that the judgement is not noise, and `count` of the other photos."""
    split = split_of(data, cache, seed)
    others = np.random.default_rng(seed).permutation(split.rows("train", "val"))
    rows = [
        vars(split.photos[row]) | {"split": name}
        for name, part in (
            ("train", split.in_sampling_order(others, 2)[:count]),
            ("test", split.rows("test")),
        )
        for row in part
    ]
    write_table(file, ("path", "label", "split", "group"), rows)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--budget", required=True)
    parser.add_argument("--job")
    parser.add_argument("--labels", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--avx2", action="store_true", help="as on a processor with nothing newer")
    parser.add_argument("--cache", help="by default an empty one, which the seeds share")
    parser.add_argument("--results", help="where to keep the runs")
    given, runs = parser.parse_args(), []
    program = [sys.executable, given.job, "--data"] if given.job else [*IMGCLS, "tune"]
    with tempfile.TemporaryDirectory() as scratch:
        cache = given.cache or f"{scratch}/cache"
        results = given.results or scratch
        for seed in range(given.seeds):
            data = given.data
            if given.labels:
                data = with_few_labels(data, given.labels, seed, cache, f"{scratch}/{seed}.csv")
            options = [
                "--budget",
                given.budget,
                "--seed",
                seed,
                "--results",
                results,
                "--name",
                seed,
            ]
            timing = timed(
                [*program, data, *options], IMGCLS_CACHE=cache, **ONLY_AVX2 if given.avx2 else {}
            )
            summary = Run(f"{results}/{seed}").summary
            scores = {
                c["name"]: round(c["test"]["macro_f1"], 4)
                for c in summary["candidates"]
                if c["test"]
            }
            runs.append(
                {
                    "best": best_entry(summary)["name"],
                    "test_macro_f1": scores,
                    "share_of_budget": round(
                        timing.seconds / Options(budget=given.budget).budget_seconds(), 3
                    ),
                    "ended": summary["ended"],
                    "nested_macro_f1": summary["nested"]
                    and round(summary["nested"]["macro_f1"], 4),
                }
            )
    behind = (
        max(run["test_macro_f1"].values()) - run["test_macro_f1"][run["best"]] for run in runs
    )
    name = [Path(given.data).name, given.budget, given.job and Path(given.job).stem]
    name += [given.labels and f"{given.labels} labels", given.avx2 and "AVX2"]
    store(
        "selection",
        ", ".join(filter(None, name)),
        {"behind_the_best": round(statistics.mean(behind), 4), "runs": runs},
    )


if __name__ == "__main__":
    main()
