"""Which GPU each model gets, decided from sizes alone."""

import pytest
import torch

from decoding import DraftraceError
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner
from decoding.models.presets import Preset
from decoding.race import lineup
from decoding.runtime import devices
from tests.library.test_runners import assert_follows_trees
from tests.tiny import reference


def place(monkeypatch, family, free):
    gpus = [torch.device("cuda", index) for index in range(len(free))]
    monkeypatch.setattr(devices, "default_device", lambda: gpus[0])
    monkeypatch.setattr(devices, "gpus", lambda: gpus)
    monkeypatch.setattr(devices, "free_memory", lambda device: free[device.index] * 1e9)
    monkeypatch.setattr(lineup, "memory_needed", lambda model, device: 30e9 if model.name == family.target else 3e9)
    places, spread = lineup.Lineup.open(Preset(**family._asdict()))._place()
    return [device.index for device in places.values()], spread


@pytest.mark.parametrize(
    ("free", "expected"), [([80], ([0, 0, 0], False)), ([40, 40], ([0, 1, 1], False)), ([24, 24], ([0, 1, 1], True))]
)
def test_drafts_take_a_second_gpu_and_a_big_target_spreads(monkeypatch, family, free, expected):
    assert place(monkeypatch, family, free) == expected


def test_models_that_fit_nowhere_are_refused(monkeypatch, family):
    with pytest.raises(DraftraceError, match=r"need about 36\.0 GB, and 24\.0 GB of CUDA memory is free"):
        place(monkeypatch, family, [24])


def test_a_spread_model_runs_through_accelerates_device_map(family):
    runner = load_runner(Checkpoint.open(family.target), devices.CPU, spread=True)
    assert runner.kernel == "transformers"
    if runner.device == devices.CPU:
        assert_follows_trees(runner, reference(family.target))
