"""`init` with an environment: the method that it gets, and the code that comes along."""

import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rollcast
from rollcast.cli.init import plan_project
from rollcast.cli.main import app
from rollcast.settings.trees import nest

FACTORY = "import gymnasium\ndef make(): return gymnasium.make({})\n"
WITH_PARTS = "import parts\n" + FACTORY.format("parts.ID")
REGISTERED = """import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
gymnasium.register("Rig-v0", "rig:CartPoleEnv")
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rollcast.cli.scaffold._start_versioning", lambda *_: None)  # it is slow
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget()


def forget():
    for name in ("rig", "parts", "custom", "custom.env"):
        sys.modules.pop(name, None)


def init(*assignments):
    options = [f"--set={text}" for text in assignments]
    return CliRunner().invoke(app, ["init", "new", *options], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("chosen", "kind"),
    [
        ({}, "svg"),
        ({"env.time_limit": 9}, "svg"),
        ({"env.id": "Acrobot-v1"}, "dqn"),
        ({"env.id": "Acrobot-v1", "policy.dqn.width": 8}, "dqn"),
        ({"env.id": "Acrobot-v1", "policy.kind": "ppo"}, "ppo"),
        ({"env.id": "Acrobot-v1", "policy.kind": "dreamer"}, "dreamer"),
        ({"env.id": "toy_envs:Console"}, "dqn"),
        ({"env.id": "toy_envs:Grid"}, "dqn"),
        ({"env.id": "MountainCarContinuous-v0", "policy.gamma": 0.9}, "dhmbpo"),
        ({"env.id": "MountainCarContinuous-v0", "policy.updates": 9}, "svg"),
        ({"env.id": "Pendulum-v1", "reward.track": {"obs_2": 0}}, "mpc"),
    ],
)
def test_the_spaces_choose_the_method_unless_the_user_has(chosen, kind):
    assert plan_project([], None, nest(chosen))[0].policy.kind == kind


def test_it_prints_the_method_and_its_budget():
    printed = init("env.id=FrozenLake-v1", "online.env_steps=20000")
    assert "policy dqn with model none, for 20,000 steps" in printed


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["env.id=Acrobat-v1"], "Did you mean 'Acrobot-v1'"),
        (["env.id=Acrobot-v1", "policy.kind=sac"], "needs continuous actions"),
        (["env.id=toy_envs:Grid", "history=2"], "history cannot hold images"),
        (["env.id=sims/rig.py:make"], "no file sims/rig.py"),
        (["env.id=rig:make"], "cannot import 'rig'"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(assignments, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        init(*assignments)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("typed", "files", "stored"),
    [
        ("rig:make", {"rig.py": FACTORY.format("'CartPole-v1'")}, "custom.env:make"),
        ("sims/rig.py:make", {"sims/rig.py": FACTORY.format("'CartPole-v1'")}, "custom.env:make"),
        (
            "rig:make",
            {
                "rig.py": "import parts\n" + FACTORY.format("parts.ID"),
                "parts.py": "ID='CartPole-v1'",
            },
            "rig:make",
        ),
        ("rig:Rig-v0", {"rig.py": REGISTERED}, "rig:Rig-v0"),
    ],
)
def test_local_code_is_taken_into_the_project(typed, files, stored, monkeypatch):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    init(f"env.id={typed}", "collect.steps=9")
    for name in files:
        Path(name).unlink()
    forget()
    monkeypatch.chdir("new")
    settings = rollcast.load_settings()
    assert (settings.env.id, settings.policy.kind) == (stored, "dqn")
    assert rollcast.collect(settings).observation.shape == (9, 4)


def test_a_factory_may_be_written_after_init(caplog):
    init("env.id=custom.env:make_plant")
    assert "still to be written" in caplog.text and Path("new/custom/env.py").exists()
