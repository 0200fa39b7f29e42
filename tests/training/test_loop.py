from dataclasses import asdict

import pytest
import safetensors.torch
import torch
from helpers import CPU, TINY, make_task, setting

from imgcls.models.architecture import BATCH_NORM, FLATTEN, Architecture, dense
from imgcls.study import Augmentation, Network
from imgcls.training import loop
from imgcls.training.optimiser import learning_rate
from imgcls.trials import Trial, best_trial

NETWORK = Network(name="tiny", architecture=TINY, augmentation=Augmentation(flip=True, rotation=9))


def start(folder, network=NETWORK, seconds=float("inf"), count=24, team=CPU, **fields):
    task, batches = make_task(network, folder, count, team)
    return loop.train(task, Trial("tiny", "t", asdict(setting(**fields))), batches, team, seconds)


def finished(*arguments, **fields):
    *_, (trial, _) = start(*arguments, **fields)
    return trial


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_learns(tmp_path, optimizer):
    trial = finished(
        tmp_path, optimizer=optimizer, lr=0.1 if optimizer == "sgd" else 3e-3, epochs=10
    )
    assert (trial.status, trial.val["accuracy"]) == ("complete", 1)


def test_each_step_reports_its_epoch(tmp_path):
    task, batches = make_task(NETWORK, tmp_path, count=16)
    seen, trial = [], Trial("tiny", "t", asdict(setting(epochs=2)))
    list(loop.train(task, trial, batches, CPU, on_step=seen.append))
    assert seen == [0.5, 1, 1, 1.5, 2, 2]  # validating shows life too


def test_steps_use_the_fast_format_and_validation_uses_fp32(tmp_path, number_format):
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        assert finished(tmp_path, epochs=10).val["accuracy"] == 1
    assert seen == {(True, number_format), (False, torch.float32)}


def test_resuming_gives_the_same_losses(tmp_path, monkeypatch, number_format):
    monkeypatch.setattr(loop, "MIN_SAVE_INTERVAL", 0)
    interrupted, _ = next(start(tmp_path / "a", schedule="cosine"))
    assert interrupted.epochs_run == 1
    resumed, straight = (finished(tmp_path / name, schedule="cosine") for name in "ab")
    assert resumed.history[0] == interrupted.history[0]
    assert [e["val_loss"] for e in resumed.history] == [e["val_loss"] for e in straight.history]


def test_a_trial_out_of_time_is_marked_and_keeps_its_best(tmp_path):
    trial = finished(tmp_path, seconds=0.3, epochs=100_000, patience=100_000)
    assert trial.status == "shortened"
    assert trial.val["macro_f1"] == max(entry["val_macro_f1"] for entry in trial.history)
    assert list(tmp_path.rglob("t.safetensors"))


def test_stops_early(tmp_path):
    assert finished(tmp_path, lr=1e-30, epochs=50, patience=3).epochs_run == 4


def test_nan_fails_the_trial(tmp_path):
    trial = finished(tmp_path, optimizer="sgd", lr=1e30)
    assert trial.status == "failed" and "NaN" in trial.error


def test_a_late_nan_keeps_the_best_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "learning_rate", lambda _, __, losses: 1e30 if losses[1:] else 0.1)
    trial = finished(tmp_path, optimizer="sgd", epochs=100)
    assert (trial.status, len(trial.history), best_trial([trial])) == ("failed", 2, trial)
    weights = safetensors.torch.load_file(next(tmp_path.rglob("t.safetensors")))
    assert all(tensor.abs().max() < 100 for tensor in weights.values())


@pytest.mark.parametrize("count", [9, 3])
def test_one_image_left_over_does_not_break_batch_norm(tmp_path, count):
    architecture = Architecture(size=16, layers=(FLATTEN, dense(8), BATCH_NORM))
    network = Network(name="tiny", architecture=architecture)
    assert finished(tmp_path, network, count=count).status == "complete"


def test_plateau_matches_torch():
    losses = [1.0, 0.9, 0.95, 0.96, 0.97, 0.98, 0.8, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9]
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=2)
    for epoch, loss in enumerate(losses, start=1):
        scheduler.step(loss)
        assert learning_rate(setting(lr=1), 0, losses[:epoch]) == optimiser.param_groups[0]["lr"]


def test_cosine_warms_up_and_ends_at_zero():
    rates = [learning_rate(setting(lr=1, schedule="cosine"), p, []) for p in (0, 0.1, 0.55, 1)]
    assert rates == pytest.approx([0.1, 1, 0.5, 0])
