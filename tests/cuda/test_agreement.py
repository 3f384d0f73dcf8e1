"""Needs only torch, NumPy, SciPy, safetensors and pytest."""

import pytest
import torch

from plants import linear_rollouts
from rollcast.actors.network import load_policy
from rollcast.models.base import load_model
from rollcast.nets.device import generator
from rollcast.settings.compute import ComputeSettings
from rollcast.settings.model import ModelSettings, RssmSettings
from rollcast.settings.params import Settings
from rollcast.settings.policy import PolicySettings
from rollcast.workflow.indexing import find_neighbors
from rollcast.workflow.learning import fit_policy
from rollcast.workflow.modelling import fit_model

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
# The CPU against itself keeps this file in working order where there is no GPU.
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]


def train(device, kind, folder):
    # Gaussian latents, since rounding could tip a categorical one to another class.
    recurrent = (
        {"kind": "rssm", "rssm": RssmSettings(latent="gaussian")} if kind == "dreamer" else {}
    )
    settings = Settings(
        compute=ComputeSettings(device=device),
        model=ModelSettings(updates=30, learning_rate=1e-3, **recurrent),
        policy=PolicySettings(kind=kind, updates=3),
    )
    rollouts = linear_rollouts()
    model = fit_model(settings, rollouts, find_neighbors(settings, rollouts)).model()
    learner = fit_policy(settings, rollouts, model)
    assert model.device.type == learner.actor.device.type == device
    model.save(folder)
    learner.save(folder)
    forecast = load_model(folder).forecast([[0.5, -1.0]], [0.4, -0.2]).mean
    return forecast, load_policy(folder).act(rollouts.observation[:50])[0]


@pytest.mark.parametrize("kind", ["svg", "mbpo", "steve", "sac", "dreamer"])
@pytest.mark.parametrize("device", DEVICES)
def test_training_agrees_with_the_cpus(device, kind, tmp_path, monkeypatch):
    # Each device has its own random numbers, so both sides draw theirs on the CPU.
    for module in ("learners.updating", "models.rssm.training"):
        monkeypatch.setattr(f"rollcast.{module}.generator", lambda *names, **_: generator(*names))
    forecast, actions = train(device, kind, tmp_path / "device")
    cpu_forecast, cpu_actions = train("cpu", kind, tmp_path / "cpu")
    torch.testing.assert_close(forecast, cpu_forecast, atol=2e-3, rtol=0)
    torch.testing.assert_close(actions, cpu_actions, atol=3e-2, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_a_learner_runs_on_the_devices_own_random_numbers(device, tmp_path):
    assert abs(train(device, "svg", tmp_path)[1]).max() <= 1
