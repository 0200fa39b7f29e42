"""All the code that imports Ray."""

import os

from imgcls.process import prepare_process

prepare_process()  # each of our Ray workers passes here before its heavy imports

# Ray reads these when it is imported or first used. A value that the user has set wins.
for name, value in {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else every worker rebuilds the environment
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_DATA_USAGE_DISABLED": "1",  # its collector is one more process to start
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the run folder is the state, not Tune's
}.items():
    os.environ.setdefault(name, value)
