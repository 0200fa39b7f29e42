"""Each trial's curves as TensorBoard logs in the run folder."""

import contextlib
import tempfile

from tensorboardX import SummaryWriter

from imgcls import storage
from imgcls.run import Run
from imgcls.trials import Trial


class TensorBoardLog(contextlib.ExitStack):
    """Local logs can be watched live. Object stores cannot append, so theirs come at the end."""

    def __init__(self, run: Run, candidate: str) -> None:
        super().__init__()
        self._folder = f"{run.path}/tensorboard/{candidate}"
        if storage.is_remote(self._folder):
            scratch = self.enter_context(tempfile.TemporaryDirectory())
            self.callback(storage.copy_folder, scratch, self._folder)
            self._folder = scratch
        self._writers: dict[str, SummaryWriter] = {}
        self._written: dict[str, int] = {}

    def add(self, trial: Trial) -> None:
        if trial.id not in self._writers:
            self._writers[trial.id] = self.enter_context(
                SummaryWriter(f"{self._folder}/{trial.id}")
            )
        for epoch in range(self._written.get(trial.id, 0), len(trial.history)):
            for name, value in trial.history[epoch].items():
                self._writers[trial.id].add_scalar(name, value, epoch + 1)
        self._written[trial.id] = len(trial.history)
        self._writers[trial.id].flush()
