"""The steps of cluster/rehearse.sh that are easier in Python."""

import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from ray.util.state import list_actors, list_tasks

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
        storage.copy_folder(folder := generate_demo(demo, scratch), os.environ["IMGCLS_DATA"])
        tiles = np.stack([Image.open(path) for path in sorted(Path(folder).glob("*/*.jpg"))])
    for number in range(6):
        large = np.vstack([np.hstack(row) for row in np.split(tiles[number::6], 3)])
        Image.fromarray(large).save(content := io.BytesIO(), "JPEG")
        storage.write_bytes(f"s3://imgcls/large/{number}.jpg", content.getvalue())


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


def read_rows(location):
    return list(csv.DictReader(io.StringIO(storage.read_bytes(location).decode())))


def verify():
    (run,), (trial,) = list_runs(os.environ["IMGCLS_RESULTS"]), final_trials()
    assert (trial.restarts, trial.nodes) == (1, 1) and trial.status != "failed", trial
    assert len(trial.history) > 1, trial
    split = read_rows(f"{run.path}/split.csv")
    embedded_on = {task.node_id for task in list_tasks(limit=10_000) if task.name == "Map(run)"}
    fitted_on = {a.node_id for a in list_actors(limit=10_000) if "Trainable" in a.class_name}
    assert len(embedded_on - {None}) == 2 and embedded_on - {None} <= fitted_on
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


def correct_a_label():
    first = f"{os.environ['IMGCLS_RESULTS']}/first"
    rows = read_rows(f"{first}/split.csv")
    path = next(r["path"] for r in rows if (r["split"], r["label"]) == ("train", "sound"))
    storage.write_bytes(f"{first}/corrections.csv", f"path,label\n{path},cracked\n".encode())


def verify_second_week(work):
    before, after = (
        {r["path"]: (r["split"], r["label"]) for r in read_rows(f"{folder}/split.csv")}
        for folder in (f"{os.environ['IMGCLS_RESULTS']}/{name}" for name in ("first", "second"))
    )
    assert [after[path] for path in before if after[path] != before[path]] == [("train", "cracked")]
    for ending in (".csv", "-regions.csv"):
        spread, alone = (read_rows(f"{work}/{name}{ending}") for name in ("spread", "alone"))
        assert spread and spread == alone, (spread, alone)
    print("=== The correction was learnt from, and the cluster traces what one machine does.")


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
