"""Needs only torch, NumPy, SciPy, safetensors and pytest."""

import sys

import numpy as np
import pytest
import torch

from bare import DEVICES, GRAPHED, KINDS, NEEDS_GPU, settings_for, train
from rollcast import load_model, load_policy
from rollcast.learners import updates
from rollcast.nets.device import generator


def results(folder, *kinds, **compute):
    rollouts, model, learner = train(settings_for(*kinds, **compute))
    assert model.device.type == learner.actor.device.type == compute["device"]
    model.save(folder)
    learner.save(folder)
    forecast = load_model(folder).forecast(np.full((2, 3), 0.5), [0.4, -0.2]).mean
    return forecast, load_policy(folder).act(rollouts.observation[:50])[0]


@NEEDS_GPU
@pytest.mark.parametrize("kinds", KINDS, ids="+".join)
def test_training_agrees_with_the_cpus_and_loads_on_one(kinds, tmp_path, monkeypatch):
    train(settings_for(*kinds, device="cuda"))  # with its own random numbers; this imports, too
    # Each device has its own, so both sides now draw theirs on the CPU.
    for name, module in list(sys.modules.items()):
        if name.startswith("rollcast.") and getattr(module, "generator", None) is generator:
            monkeypatch.setattr(module, "generator", lambda *names, **_: generator(*names))
    forecast, actions = results(tmp_path / "cuda", *kinds, device="cuda", tf32=False)
    cpu_forecast, cpu_actions = results(tmp_path / "cpu", *kinds, device="cpu")
    np.testing.assert_allclose(forecast, cpu_forecast, atol=2e-3)
    assert np.median(np.abs(actions - cpu_actions)) < 2e-2


@pytest.mark.parametrize("kinds", KINDS, ids="+".join)
@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_stays_close_to_float32_and_stores_float32(device, kinds, tmp_path):
    exact, rough = (
        results(tmp_path / precision, *kinds, device=device, precision=precision)
        for precision in ("float32", "bfloat16")
    )
    differences = np.concatenate([np.abs(a - b).ravel() for a, b in zip(exact, rough, strict=True)])
    assert differences.max() > 0 and np.median(differences) < 0.05
    weights = load_model(tmp_path / "bfloat16").parameters()
    assert {weight.dtype for weight in weights} == {torch.float32}


@NEEDS_GPU
@pytest.mark.parametrize(
    ("policy", "compiles"), [*((kind, False) for kind in GRAPHED), ("dhmbpo", True)]
)
def test_cuda_graphs_train_as_plain_steps_do(policy, compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "UPDATES_PER_REPORT", 2)  # so that a graph outlives a report
    compute = {"device": "cuda", "tf32": False, "compile": compiles}
    plain, graphed = (
        results(tmp_path / str(on), "ddppo", policy, cuda_graphs=on, **compute)
        for on in (False, True)
    )
    np.testing.assert_allclose(plain[0], graphed[0], atol=1e-5)
    np.testing.assert_allclose(plain[1], graphed[1], atol=1e-5)
