"""Running a Ray Tune search whose state lives in our run folder, not in Tune's."""

import tempfile
from collections.abc import Callable
from typing import Any

from ray import tune

from imgcls.errors import describe


class _Relay(tune.Callback):
    def __init__(self, on_result: Callable[[dict], None], on_end: Callable[[dict], None]) -> None:
        self._on_result, self._on_end = on_result, on_end

    def on_trial_result(
        self, iteration: int, trials: list, trial: Any, result: dict, **_: Any
    ) -> None:
        self._on_result(result)

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **_: Any) -> None:
        self._on_end(trial.config | trial.last_result)

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **_: Any) -> None:
        cause = describe(trial.get_error())  # Tune has no traceback of an actor that was killed
        self._on_end(
            trial.config | {"crash": "its process died" if "NoneType: None" in cause else cause}
        )

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune pickles its callbacks; ours hold the terminal


def run_tuner(
    name: str,
    trainable: Any,
    on_result: Callable[[dict], None],
    on_end: Callable[[dict], None],
    space: dict | None = None,
    **tune_config: Any,
) -> None:
    with tempfile.TemporaryDirectory(prefix="imgcls-tune-", ignore_cleanup_errors=True) as scratch:
        tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                **tune_config,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=scratch,
                verbose=0,
                callbacks=[_Relay(on_result, on_end)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
