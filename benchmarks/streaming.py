"""A run over ten times a set's photos at 224 px, with an object store far smaller than its shards.

python benchmarks/streaming.py DATA
"""

import os
import sys
import tempfile
from pathlib import Path

from common import store, timed
from PIL import Image, ImageChops

from imgcls import storage
from imgcls.data.manifest import read_manifest
from imgcls.hardware import map_in_threads
from imgcls.run import Run, best_entry

COPIES = 10
OBJECT_STORE_BYTES = 500_000_000
JOB = """
from imgcls.job import main
from imgcls.models.architecture import GLOBAL_AVERAGE, MAX_POOL, Architecture, conv
from imgcls.study import Network, Setting, Study

light = Architecture(size=224, layers=(MAX_POOL, MAX_POOL, conv(8), GLOBAL_AVERAGE))
network = Network(name="light", architecture=light, reference=Setting(epochs=1))
main(Study(name="streaming", candidates=[network], pretrained=False))
"""


def multiply(data: str, folder: Path) -> int:
    """Each copy is rolled by another distance, so that none is a duplicate."""

    def write(entry) -> None:
        image, stem = Image.open(entry.path), Path(entry.path).stem
        (folder / entry.label).mkdir(parents=True, exist_ok=True)
        for copy in range(COPIES):
            rolled = ImageChops.offset(image, copy * image.width // COPIES)
            rolled.save(folder / entry.label / f"{stem}{copy}.jpg")

    return COPIES * len(list(map_in_threads(write, read_manifest(data).entries)))


with tempfile.TemporaryDirectory() as scratch:
    photos = multiply(sys.argv[1], data := Path(scratch, "data"))
    options = ["--data", data, "--results", scratch, "--name", "run", "--budget", "none"]
    timing = timed(
        [sys.executable, "-c", JOB, *options],
        memory=True,
        IMGCLS_CACHE=f"{scratch}/cache",
        RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=OBJECT_STORE_BYTES,
    )
    result = {
        "photos": photos,
        "shards_gb": round(sum(storage.list_files(f"{scratch}/cache/shards").values()) / 1e9, 2),
        "object_store_gb": OBJECT_STORE_BYTES / 1e9,
        "status": best_entry(Run(f"{scratch}/run").summary)["status"],
    }
store("streaming", os.path.basename(sys.argv[1]), result | vars(timing))
