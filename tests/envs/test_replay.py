"""Environments whose episodes depend on more than the seed and the actions."""

import logging

import pytest

import rollcast
from rollcast.actors.gaussian import GaussianActor
from rollcast.cli.export import export_to
from rollcast.settings.writer import render
from support import PPO, learn, tiny

TANK = {"env.id": "toy_envs:Tank", "env.time_limit": None, "collect.steps": 120}


@pytest.fixture
def warnings(caplog, monkeypatch):
    """What was logged, even after a command has turned the library's log to the terminal."""
    monkeypatch.setattr(logging.getLogger("rollcast"), "propagate", True)
    return lambda: [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.copies": 3}, None),
        ({"env.wrappers": [{"name": "FrameStackObservation", "kwargs": {"stack_size": 2}}]}, None),
        ({"env.kwargs.source": "numpy"}, "ignores its seed"),
        ({"env.kwargs.source": "python", "env.workers": True}, "ignores its seed"),
        ({"env.kwargs.source": "own"}, "carries state from one episode to the next"),
        ({"env.wrappers": ["toy_envs:Tiring"]}, "carries state from one episode to the next"),
        ({"env.wrappers": ["NormalizeReward", "ClipAction"]}, "NormalizeReward keeps running"),
        ({"env.id": "toy_envs:normalised_tank"}, "NormalizeObservation keeps running"),
    ],
)
def test_collecting_warns_of_what_the_seed_does_not_decide(warnings, changes, message):
    limits = {"env.action_low": [0], "env.action_high": [1]}
    rollouts = rollcast.collect(tiny(TANK | limits | changes))
    assert [message in line for line in warnings()] == [True] * bool(message)
    assert len(rollouts) == 120 and rollouts.step.max() < 50


def test_online_rounds_and_the_evaluation_warn_too_but_not_every_score(warnings, tmp_path):
    settings = tiny(TANK | PPO | {"env.kwargs.source": "numpy", "online.evaluate_every": 1})
    loop = learn(settings, tmp_path)
    assert len(warnings()) == 2  # the first score's, and the collector's
    rollcast.evaluate(settings, loop.buffer.rollouts, None, loop.learner.actor)
    assert ["ignores its seed" in line for line in warnings()] == [True] * 3


@pytest.mark.parametrize(
    "changes",
    [
        {"env.id": "toy_envs:normalised_tank", "env.wrappers": ["RecordEpisodeStatistics"]},
        {"env.id": "NotInstalledHere-v0", "env.wrappers": ["NormalizeObservation"]},
    ],
)
def test_an_export_refuses_lost_statistics_and_names_the_wrappers(
    warnings, changes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rollcast.exporters.onnx.export_policy", lambda _, path, __: path.touch())
    (tmp_path / "dvc.yaml").write_text("{}")
    GaussianActor(rollcast.collect(tiny(TANK)).spec, history=1, hidden=[2]).save("out/policy")
    (tmp_path / "params.yaml").write_text(render(tiny(TANK | changes)))
    with pytest.raises(
        rollcast.RollcastError, match=r"(?s)NormalizeObservation has scaled.*--force"
    ):
        export_to(tmp_path / "a.onnx", None, force=False)
    assert not (tmp_path / "a.onnx").exists()
    export_to(tmp_path / "a.onnx", None, force=True)
    assert f"none of env.wrappers ({changes['env.wrappers'][0]})" in warnings()[0]
