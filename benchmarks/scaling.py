"""Whether ten times the images cost ten times the time: the audit, and a whole streamed run.

python benchmarks/scaling.py
"""

import sys
import tempfile

from common import HERE, IMGCLS, store, timed

from imgcls.data.demo import generate_demo
from imgcls.study import Demo

JOB = HERE.parent / "jobs" / "tune_car_models.py"
OBJECT_STORE_BYTES = 200_000_000  # the 40,000 photos' shards are 300 MB

for count in (4_000, 40_000):
    with tempfile.TemporaryDirectory() as scratch:
        demo = Demo(subject="concrete", classes="abcd", photos_per_class=count // 4, size=64)
        data = generate_demo(demo, scratch)
        audit = timed([*IMGCLS, "audit", data], IMGCLS_CACHE=f"{scratch}/audit")
        options = ["--models", "lenet", "--trials", 1, "--epochs", 1, "--budget", "none"]
        run = timed(
            [sys.executable, JOB, "--data", data, "--results", scratch, *options],
            memory=True,
            IMGCLS_CACHE=f"{scratch}/cache",
            RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=OBJECT_STORE_BYTES,
        )
        store("scaling", str(count), {"audit_seconds": audit.seconds, "run": vars(run)})
