"""What the benchmarks share: peers' environments, large inputs, timing and stored results."""

import contextlib
import json
import os
import subprocess
import sys
import time
import venv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from PIL import Image, ImageChops

from imgcls.data.audit import audit
from imgcls.data.landmarks import Landmarks
from imgcls.data.manifest import read_manifest
from imgcls.data.matching import match_photos
from imgcls.data.split import Shares, Split
from imgcls.data.splitting import make_split
from imgcls.hardware import map_in_threads

HERE = Path(__file__).parent
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "imgcls-benchmarks"
REQUIREMENTS = {
    "fastai": ["torch==2.14.1", "torchvision==0.29.1", "fastai==2.8.12", "timm"],
    "autogluon": ["autogluon.multimodal==1.6.3", "torch==2.10.*", "torchvision==0.25.*"],
    "cleanlab": ["cleanlab"],
    "keras": ["tensorflow-cpu==2.22.*", "numpy<2.6", "pillow", "scipy", "pandas"],
}
COPIES = 10
IMGCLS = [sys.executable, "-m", "imgcls"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float
    """The largest sum of proportional set sizes over the process and its descendants."""


def peer_python(peer: str) -> str:
    """Install the peer in an environment of its own, the first time."""
    if peer not in REQUIREMENTS:
        return sys.executable
    folder = ENVIRONMENTS / peer
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS[peer]], check=True)
        (folder / "installed").touch()
    return python


def split_of(data: object, cache: str, seed: int = 0, shares: Shares | None = None) -> Split:
    """The one that a run makes."""
    manifest = read_manifest(data)
    landmarks = Landmarks(cache, len(manifest.entries))
    photos = audit(manifest, cache, look=landmarks.note).photos
    matches = match_photos(photos, landmarks)
    return make_split(photos, shares or Shares(), None, seed, matches, "", manifest.multi_label)


def multiply(data: str, folder: Path) -> int:
    """Ten times the photos. Each copy is rolled by another distance, so none is a duplicate."""

    def write(entry) -> None:
        image, stem = Image.open(entry.path).convert("RGB"), Path(entry.path).stem
        (folder / entry.label).mkdir(parents=True, exist_ok=True)
        for copy in range(COPIES):
            rolled = ImageChops.offset(image, copy * image.width // COPIES)
            rolled.save(folder / entry.label / f"{entry.split or ''}{stem}{copy}.jpg")

    return COPIES * len(list(map_in_threads(write, read_manifest(data).entries)))


def timed(command: Sequence[object], memory: bool = False, **environment: object) -> Timing:
    started, peak = time.perf_counter(), 0
    env = os.environ | {name: str(value) for name, value in environment.items()}
    process = psutil.Popen([str(part) for part in command], env=env)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            looking_since = time.perf_counter()
            if memory:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            pause = max(0.02, 30 * (time.perf_counter() - looking_since))  # to cost next to nothing
            process.wait(timeout=pause if memory else None)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return Timing(round(time.perf_counter() - started, 2), round(peak / 1e9, 2))


def stored(benchmark: str) -> dict:
    path = HERE / "results" / f"{benchmark}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def store(benchmark: str, name: str, result: dict) -> None:
    print(benchmark, name, result, flush=True)
    text = json.dumps(stored(benchmark) | {name: result}, indent=1, sort_keys=True)
    (HERE / "results").mkdir(exist_ok=True)
    (HERE / "results" / f"{benchmark}.json").write_text(text + "\n")
