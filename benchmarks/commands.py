"""Every command and the Python API, on 30 photos of each class and on ten times a whole set.

python benchmarks/commands.py DATA [small|large]
"""

import functools
import http.server
import itertools
import shutil
import sys
import tempfile
import threading
import urllib.parse
from pathlib import Path

from common import IMGCLS, multiply, store, timed

from imgcls.data.manifest import read_manifest

SMALL_CLASS = 30
BUDGETS = {"small": "1m", "large": "3m"}
TUNE = "import sys, imgcls; imgcls.tune(sys.argv[1], budget=sys.argv[2])"
PREDICT = "import sys, imgcls; imgcls.load(sys.argv[1]).predict(sys.argv[2])"


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments: object) -> None:
        pass


def take_some(data: str, folder: Path) -> None:
    entries = sorted(read_manifest(data).entries, key=lambda entry: entry.label)
    for label, members in itertools.groupby(entries, lambda entry: entry.label):
        (folder / label).mkdir(parents=True)
        for entry in itertools.islice(members, SMALL_CLASS):
            shutil.copy(entry.path, folder / label)


def serve(photos: Path, lists: Path) -> None:
    """On loopback, with a list of URLs for each class."""
    handler = functools.partial(QuietHandler, directory=photos)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    lists.mkdir()
    for folder in photos.iterdir():
        paths = (urllib.parse.quote(f"{folder.name}/{file.name}") for file in folder.iterdir())
        urls = (f"http://127.0.0.1:{server.server_port}/{path}\n" for path in paths)
        (lists / f"{folder.name}.txt").write_text("".join(urls))


def measure(data: str, size: str, scratch: Path) -> dict:
    photos, lists, run = scratch / "photos", scratch / "lists", scratch / "results" / "run"
    (take_some if size == "small" else multiply)(data, photos)
    serve(photos, lists)
    model, budget = run / "models" / "mobilenetv3-probe", BUDGETS[size]
    predict = [*IMGCLS, "predict", model, photos, "--out", scratch / "p.csv"]
    commands = {
        "help": [*IMGCLS, "--help"],
        "download": [*IMGCLS, "download", lists, scratch / "downloaded"],
        "audit": [*IMGCLS, "audit", photos],
        "tune": [*IMGCLS, "tune", photos, "--name", "run", "--budget", budget],
        "imgcls.tune": [sys.executable, "-c", TUNE, photos, budget],
        "tune --after": [*IMGCLS, "tune", photos, "--name", "next", "--after", run],
        "compare": [*IMGCLS, "compare", run, run.parent / "next"],
        "predict": predict,
        "predict --explain": [*predict, "--explain", scratch / "review"],
        "predict --tile": [*predict[:-1], scratch / "tiled.csv", "--tile"],
        "imgcls.load.predict": [sys.executable, "-c", PREDICT, model, photos],
        "evaluate": [*IMGCLS, "evaluate", model, photos],
        "export": [*IMGCLS, "export", model, "--onnx", scratch / "model.onnx"],
        "export --int8": [*IMGCLS, "export", run, "--onnx", scratch / "int8.onnx", "--int8"],
        "report": [*IMGCLS, "report", run],
        "runs": [*IMGCLS, "runs"],
        "pull": [*IMGCLS, "pull", run, scratch / "pulled"],
        "cache list": [*IMGCLS, "cache", "list"],
        "cache clear": [*IMGCLS, "cache", "clear"],
    }
    folders = {"IMGCLS_CACHE": scratch / "cache", "IMGCLS_RESULTS": run.parent}
    timings = {name: vars(timed(c, memory=True, **folders)) for name, c in commands.items()}
    return {"photos": len(read_manifest(photos).entries)} | timings


for size in sys.argv[2:] or BUDGETS:
    with tempfile.TemporaryDirectory() as scratch:
        store("commands", size, measure(sys.argv[1], size, Path(scratch)))
