"""`rollcast.learn`, against the commands."""

import re
import runpy
import sys
from dataclasses import asdict
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest

import rollcast
from rollcast.cli.init import plan_project
from rollcast.envs.building import write_log
from rollcast.envs.given import copy_of, settings_that_make
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import merge, nest
from support import CHECKOUT, TINY, Project, files_in, tiny

pytestmark = pytest.mark.xdist_group("notebook")

SMALL = TINY | {"model.kind": "ensemble", "online.rounds": 1}
NOTHING = {"model.kind": "none", "policy.kind": "none"}


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("rollcast.evaluation.results.Evaluation._report", lambda _: "<html>")


@pytest.fixture
def unversioned(monkeypatch):
    monkeypatch.setattr("rollcast.cli.scaffold._start_versioning", lambda *_: None)
    monkeypatch.setattr("rollcast.cli.notebook.run_quietly", lambda *_, **__: None)


def project_at(path):
    project = Project(path)
    project.variables["PYTHONPATH"] = str(CHECKOUT / "pipeline")
    return project


def test_it_gives_the_commands_settings_and_bytes_and_saves_a_project_that_has_run(tmp_path):
    learned = rollcast.learn(gymnasium.make("Pendulum-v1", g=9.0), SMALL, quiet=True)
    learned.save("saved")
    named = nest(SMALL | {"env.id": "Pendulum-v1", "env.kwargs.g": 9.0})
    assert rollcast.load_settings("saved/params.yaml") == plan_project([], None, named)[0]
    assert "> python stages" not in project_at(tmp_path / "saved").rollcast("run")
    learned.save("anew", {"seed": 0})
    assert project_at(tmp_path / "anew").rollcast("run").count("> python stages") == 6
    ours, theirs = (files_in(tmp_path / name / "out") for name in ("saved", "anew"))
    assert [name.name for name in ours | theirs if ours[name] != theirs[name]] == ["report.html"]
    row = [1.0, 0.0, 0.0]
    assert learned.policy.act(row)[0] == rollcast.load_policy("anew").act(row)[0]


def test_the_manuals_python_stories_run(monkeypatch, unversioned):
    pytest.importorskip("mujoco")
    short = {"compute.compile": False, "online.env_steps": 225, "policy.dhmbpo.batch": 8}
    plant = {"history": 4, "model.updates": 5, "model.statespace": {"order": 1, "units": 0}}
    plant |= {"evaluate.verdict_steps": 10, "evaluate.horizons": [1], "policy.mpc.horizon": 3}

    def plan_briefly(*given):
        settings, copies = plan_project(*given)
        cuts = plant if settings.data.files else TINY | short
        return check_settings(merge(asdict(settings), nest(cuts))), copies

    monkeypatch.setattr("rollcast.cli.notebook.plan_project", plan_briefly)
    Path("clone").mkdir()
    monkeypatch.chdir("clone")
    write_log(Path("log.csv"), days=3)
    names = {"rollcast": rollcast, "gymnasium": gymnasium}
    text = "".join((CHECKOUT / page).read_text() for page in ("README.md", "docs/api.md"))
    for block in re.findall("```python\n(.*?)```", text, re.DOTALL):
        if ".learn(" in block:
            Path("story.py").write_text(block)
            names = runpy.run_path("story.py", names)
    house, hopper = names["house"], names["hopper"]
    assert house.policy.act({"room": 20.0, "air": 3.0})[0] in (0, 1) and house.scores["verdict"]
    assert hopper.settings.policy.kind == "dhmbpo" and hopper.scores["env_steps"] == 225
    assert rollcast.load_settings("../hopper/params.yaml").env.id == "Hopper-v5"


def test_a_file_a_frame_and_columns_give_the_same_rows():
    write_log(Path("log.csv"), days=2)
    frame = pl.read_csv("log.csv")
    roles = NOTHING | {"data.states": ["room"], "data.actions": ["heat"], "data.time": "t"}
    forms = Path("log.csv"), frame, frame.to_pandas(), {c.name: c.to_numpy() for c in frame}
    first, *others = (rollcast.learn(form, roles).rollouts.to_polars() for form in forms)
    assert len(first) == 191 and all(first.equals(other) for other in others)


def test_a_sets_arrays_learn_a_policy_that_a_simulator_scores(unversioned):
    rows = rollcast.collect(tiny())
    arrays = {"observations": rows.observation, "actions": rows.action, "rewards": rows.reward}
    arrays |= {"next_observations": rows.next_observation, "timeouts": rows.truncated}
    chosen = TINY | {"model.kind": "none", "policy.kind": "iql", "seed": np.int64(3)}
    learned = rollcast.learn(arrays, chosen, env=gymnasium.make("Pendulum-v1"))
    assert learned.scores["return_mean"] < 0 and learned.policy.spec.actions[0].high == 2
    with pytest.raises(rollcast.RollcastError, match=r"no model\. model\.kind is none"):
        learned.model.save("unreached")
    learned.save("saved")
    assert rollcast.load_settings("saved/params.yaml").data.files == ("data/data_0.npz",)


def test_an_edited_environment_is_learned_as_it_is_and_saved_only_under_a_name(unversioned):
    env = gymnasium.make("Pendulum-v1")
    env.unwrapped.max_speed = 0.1
    learned = rollcast.learn(env, TINY | NOTHING)
    assert abs(learned.rollouts.next_observation[:, 2]).max() == pytest.approx(0.1)
    with pytest.raises(rollcast.RollcastError, match=r"env\.id: a project cannot make"):
        learned.save("saved")
    Path("slow.py").write_text(f"import gymnasium\nmake = lambda: gymnasium.make({env.spec.id!r})")
    learned.save("saved", {"env.id": "slow:make"})
    assert "lambda" in Path("saved/custom/env.py").read_text()


def test_a_copy_keeps_an_edit_that_pickling_would_lose():
    pytest.importorskip("mujoco")
    env = gymnasium.make("Hopper-v5")
    assert settings_that_make(env)["id"] == "Hopper-v5"
    env.unwrapped.model.body_mass[:] *= 1.2
    assert (copy_of(env).unwrapped.model.body_mass == env.unwrapped.model.body_mass).all()
    assert settings_that_make(env) is None


def test_the_callers_own_modules_go_into_the_project(unversioned):
    Path("aims.py").write_text("import aims_help\nreward = lambda now, action, then: then[:, 0]")
    Path("aims_help.py").touch()
    Path("private.py").touch()
    rollcast.learn("CartPole-v1", TINY | NOTHING | {"reward.function": "aims:reward"}).save("saved")
    assert sorted(path.name for path in Path("saved").glob("*.py")) == ["aims.py", "aims_help.py"]
    assert rollcast.load_settings("saved/params.yaml").env.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (np.zeros((9, 2)), {}, "a mapping of names to equally long arrays"),
        ({"y": [1, 2], "u": [1]}, {}, "equally long arrays"),
        ({"observations": [[1], [1, 2]]}, {}, "'observations' is no array of numbers"),
        ("nowhere.csv", {}, "there is no such file"),
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("math:make", {}, "env.id"),
        (None, "params.yaml", "Give a mapping"),
        (None, {"policy.gama": 0.9}, "Did you mean 'policy.gamma'"),
        (None, {"reward.function": lambda *_: 0}, "defined by its name"),
        (gymnasium.make("CartPole-v1"), {"env.id": "Pendulum-v1"}, "Give only one"),
    ],
)
def test_bad_input_is_named(data, settings, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.learn(data, settings)


def test_settings_load_from_a_mapping():
    assert rollcast.load_settings(TINY) == rollcast.load_settings(nest(TINY)) == tiny()
