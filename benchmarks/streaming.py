"""A run over ten times a set's photos at 224 px, with an object store far smaller than its shards.

python benchmarks/streaming.py DATA
"""

import os
import sys
import tempfile
from pathlib import Path

from common import multiply, store, timed

from imgcls import storage
from imgcls.run import Run, best_entry

OBJECT_STORE_BYTES = 500_000_000
JOB = """
from imgcls.job import main
from imgcls.models.architecture import GLOBAL_AVERAGE, MAX_POOL, Architecture, conv
from imgcls.study import Network, Setting, Study

light = Architecture(size=224, layers=(MAX_POOL, MAX_POOL, conv(8), GLOBAL_AVERAGE))
network = Network(name="light", architecture=light, reference=Setting(epochs=1))
main(Study(name="streaming", candidates=[network], pretrained=False))
"""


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
        "shards_gb": round(
            sum(s.size for s in storage.file_stats(f"{scratch}/cache/shards").values()) / 1e9, 2
        ),
        "object_store_gb": OBJECT_STORE_BYTES / 1e9,
        "status": best_entry(Run(f"{scratch}/run").summary)["status"],
    }
store("streaming", os.path.basename(sys.argv[1]), result | vars(timing))
