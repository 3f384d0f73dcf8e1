"""Loading what a project has learned, from outside its folder."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import rollcast
from plants import linear_log
from rollcast.cli.main import app
from rollcast.settings.reader import read_yaml
from rollcast.settings.trees import nest
from rollcast.settings.writer import render
from rollcast.workflow import loaders
from rollcast.workflow.records import StageRecord, settings_read_by
from support import CHECKOUT, tiny

OWN_CODE = {
    "custom/target.py": "TARGET = {target}",
    "helper.py": "TARGET = {target}",
    "custom/model.py": """
from custom.target import TARGET
from plants import LinearModel

class Plant(LinearModel):
    target = TARGET
""",
    "custom/policy.py": """
from helper import TARGET
from rollcast.actors.network import NetworkActor

class Constant(NetworkActor):
    device = "cpu"

    def forward(self, observation, carry, rng=None):
        return 0 * observation[:, :1] + TARGET, carry

def reward(observation, action, next_observation):
    return -(action[:, 0] - TARGET).square()
""",
}
MAKE = """
import rollcast
from custom.model import Plant
from custom.policy import Constant
from plants import linear_log

log = linear_log(count=100)
log.save("out/collect")
Plant(log.spec).save("out/model")
Constant(log.spec).save("out/policy")
rollcast.fit_policy(rollcast.load_settings(), log, Plant(log.spec)).save("planner")
"""
PLANNING = {
    "policy.kind": "mpc",
    "policy.mpc.horizon": 1,
    "reward.function": "custom.policy:reward",
}


def run_python(code, folder):
    start = f"import sys; sys.path.append({str(CHECKOUT / 'tests')!r})\n"
    done = subprocess.run([sys.executable, "-c", start + code], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """Two, by the action that each aims for. One has a custom/__init__.py."""
    found = {target: tmp_path_factory.mktemp("own code") for target in (-0.5, 0.5)}
    for target, project in found.items():
        (project / "custom").mkdir()
        for name, text in OWN_CODE.items():
            (project / name).write_text(text.format(target=target))
        (project / "params.yaml").write_text(render(tiny(PLANNING)))
        shutil.copyfile(CHECKOUT / "dvc.yaml", project / "dvc.yaml")
    run_python(MAKE, found[0.5])
    for name in ("out", "planner"):  # the same files, so that only the code differs
        shutil.copytree(found[0.5] / name, found[-0.5] / name)
    (found[-0.5] / "custom/__init__.py").touch()
    return found


@pytest.fixture(autouse=True)
def imports_as_before(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name in sys.modules if name.split(".")[0] in ("custom", "helper")]:
        del sys.modules[name]


def test_two_projects_in_one_process_each_get_their_own_code(projects):
    for target, project in [*projects.items()] * 2:
        assert rollcast.load_model(project).target == target
        for folder in (project, project / "out/policy", project / "planner"):
            action = rollcast.load_policy(folder).act(np.zeros(2))[0]
            assert action == pytest.approx(target, abs=0.1)
        env = rollcast.load_env(project)
        env.reset(seed=0)
        assert env.step([1.0])[1] == -((1 - target) ** 2)


def test_the_callers_own_package_stays_in_place(projects, monkeypatch):
    monkeypatch.syspath_prepend(projects[0.5])
    from custom.model import Plant

    assert rollcast.load_model(projects[-0.5]).target == -0.5
    assert type(rollcast.load_model(projects[0.5])) is sys.modules["custom.model"].Plant is Plant


def test_export_finds_the_class_from_a_folder_inside_the_project(projects, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    rollcast.load_policy(projects[-0.5])
    monkeypatch.chdir(projects[0.5] / "out")
    CliRunner().invoke(
        app, ["export", str(tmp_path / "own.onnx"), "--force"], catch_exceptions=False
    )
    session = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    assert session.run(None, {"observation": np.ones((1, 2), np.float32)})[0] == 0.5


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project, log = tmp_path_factory.mktemp("trained"), linear_log(count=200)
    settings = tiny({"model.kind": "ensemble", "model.judge": False, "env.kwargs": {"g": 9}})
    model = rollcast.fit_model(settings, log).model()
    model.save(project / "out/model")
    rollcast.fit_policy(settings, log, model).save(project / "out/policy")
    (project / "params.yaml").write_text(render(settings))
    for stage, declared in read_yaml(CHECKOUT / "dvc.yaml")["stages"].items():
        (project / "out" / stage).mkdir(exist_ok=True)
        StageRecord(stage, nest(settings_read_by(declared, settings)), {}).save(
            project / "out" / stage
        )
    return project


@pytest.mark.parametrize(
    ("old", "new", "on_model", "on_policy"),
    [
        ("episodes: 3", "episodes: 4", None, None),
        ("kind: svg", "kind: mbpo", None, ": policy.kind."),
        ("kind: svg", "kind: nothing", None, ": policy.kind."),
        ("updates: 20", "updates: -1", ": model.updates.", ": model.updates."),
        ('"g": 9', '"g": 9, "x": 1', ": env.kwargs.x.", ": env.kwargs.x."),
        ("rounds: 0", "rounds: 2", ": online.rounds.", ": online.rounds."),
        ("seed: 0", "seed: [", "not valid YAML", "not valid YAML"),
    ],
)
def test_a_load_names_the_settings_that_have_moved_on(
    trained, tmp_path, monkeypatch, old, new, on_model, on_policy
):
    params = shutil.copytree(trained, tmp_path / "copy") / "params.yaml"
    assert old in params.read_text()
    params.write_text(params.read_text().replace(old, new))
    said = []
    monkeypatch.setattr(loaders.log, "warning", lambda text, *values: said.append(text % values))
    for load, expected in ((rollcast.load_model, on_model), (rollcast.load_policy, on_policy)):
        said.clear()
        load(params.parent)
        assert [expected in line for line in said] == [True] * bool(expected)
    said.clear()
    rollcast.load_policy(params.parent / "out/policy")
    assert bool(said) == bool(on_policy and "online" not in on_policy)


def test_a_project_loads_on_a_host_with_none_of_the_pipelines_packages(trained):
    lacking = ("pydantic", "ruamel", "zarr", "gymnasium", "polars", "rich")
    code = f"sys.modules.update(dict.fromkeys({lacking})); import rollcast\n"
    run_python(code + "rollcast.load_model('.'), rollcast.load_policy('.').act([0, 0])", trained)
