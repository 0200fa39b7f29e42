"""The steps of cluster/rehearse.sh that are easier in Python."""

import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time

from imgcls import storage
from imgcls.run import list_runs
from imgcls.trials import TrialStore


def fetch_weights():
    import timm

    from imgcls.candidates.roster import LADDER

    for name in (
        "mobilenetv2_100.ra_in1k",
        *(rung.backbone.name for rung in LADDER if not rung.needs),
    ):
        timm.create_model(name, pretrained=True)


def upload():
    import boto3

    from imgcls.data.demo import generate_demo
    from imgcls.study import Demo

    for _ in range(30):
        try:
            boto3.client("s3").create_bucket(Bucket="imgcls")
            break
        except Exception:  # the server is still starting
            time.sleep(1)
    demo = Demo(subject="concrete", classes=("sound", "cracked", "spalled"), photos_per_class=18)
    with tempfile.TemporaryDirectory() as scratch:
        storage.copy_folder(generate_demo(demo, scratch), os.environ["IMGCLS_DATA"])


def final_trials():
    runs = list_runs(os.environ["IMGCLS_RESULTS"])
    return [t for run in runs for t in TrialStore(run.path, "cnn").read_all() if t.role == "final"]


def wait_for_both_workers():
    for _ in range(900):
        if any(trial.nodes == 2 and trial.status == "running" for trial in final_trials()):
            return
        if any(run.summary["finished"] for run in list_runs(os.environ["IMGCLS_RESULTS"])):
            break
        time.sleep(1)
    sys.exit("No network trained across both workers.")


def verify():
    (run,), (trial,) = list_runs(os.environ["IMGCLS_RESULTS"]), final_trials()
    assert (trial.restarts, trial.nodes) == (1, 1) and trial.status != "failed", trial
    assert len(trial.history) > 1, trial
    split = csv.DictReader(io.StringIO(storage.read_bytes(f"{run.path}/split.csv").decode()))
    with tempfile.TemporaryDirectory() as scratch:
        with open(f"{scratch}/test.csv", "w") as file:
            rows = [(row["path"], row["label"]) for row in split if row["split"] == "test"]
            csv.writer(file).writerows([("path", "label"), *rows])
        for entry in run.summary["candidates"]:
            if (name := entry["name"]) in ("cnn", run.summary["best"]):
                subprocess.run(
                    ["imgcls", "pull", run.name, f"{scratch}/{name}", "--model", name], check=True
                )
                command = [
                    "imgcls",
                    "evaluate",
                    f"{scratch}/{name}",
                    f"{scratch}/test.csv",
                    "--json",
                ]
                found = json.loads(subprocess.check_output(command))["macro_f1"]
                assert found == entry["test"]["macro_f1"], (found, entry)
                print(f"=== {name}: the pulled model gives the report's macro-F1, {found:.3f}.")


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
