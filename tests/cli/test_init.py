import errno
import os
import shutil
import site
import subprocess
import sys
import venv

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import rollcast
from rollcast.cli.init import plan_project
from rollcast.cli.main import app
from support import CHECKOUT, TINY, files_in


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False)


def write_pendulum_file(path, seed):
    rng = np.random.default_rng(seed)
    with h5py.File(path, "w") as file:
        for name, width in (("observations", 3), ("actions", 1), ("rewards", 1)):
            file[name] = rng.uniform(-1, 1, (300, width))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `rollcast` command of a wheel, in an environment that borrows our other packages."""
    folder = tmp_path_factory.mktemp("with a space")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    install = ["install", "--no-deps", "--no-index", *folder.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "env/bin/rollcast"


def test_a_wheel_does_the_job_unactivated_and_with_no_git_identity(installed, tmp_path):
    bare = {"PATH": os.path.dirname(shutil.which("git")), "HOME": str(tmp_path)}  # noqa: PTH120
    bare |= {"GIT_CONFIG_NOSYSTEM": "1", "ROLLCAST_TRACKING": "off"}
    project = tmp_path / "my plant"

    def run(*arguments, folder=project):
        done = subprocess.run(
            [installed, *arguments], cwd=folder, env=bare, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    write_pendulum_file(tmp_path / "log 1.h5", seed=0)
    changes = [f"--set={key}={value}" for key, value in TINY.items()]
    run(
        "init",
        project,
        "--from",
        "log 1.h5",
        "--set",
        "env.id=Pendulum-v1",
        *changes,
        folder=tmp_path,
    )
    assert "pipeline/" not in (project / "dvc.yaml").read_text()
    assert "stages/evaluate.py" in run("run")
    action, _ = rollcast.load_policy(project).act(np.zeros(3))
    assert rollcast.load_model(project).forecast(np.zeros(3), [action]).mean.shape == (1, 3)
    assert len(rollcast.open_rollouts(project)) == 299
    in_git = subprocess.run(["git", "ls-files"], cwd=project, capture_output=True, text=True).stdout
    assert "data.dvc" in in_git and "log 1.h5" not in in_git

    before = rollcast.open_rollouts(project).reward
    write_pendulum_file(project / "data/log 1.h5", seed=1)
    assert "stages/collect.py" in run("run", folder=project / "data")
    assert (rollcast.open_rollouts(project).reward != before).all()


def test_init_keeps_the_users_files_and_refuses_to_replace_any(tmp_path):
    (tmp_path / "custom").mkdir()
    for name in (".gitignore", "custom/env.py", "notes.txt"):
        (tmp_path / name).write_text("# mine")
    init(tmp_path, "--recipe", "mbpo-pendulum", "--set", "seed=4")
    settings = rollcast.load_settings(tmp_path / "params.yaml")
    assert (settings.seed, settings.policy.kind) == (4, "mbpo")
    assert (tmp_path / "custom/env.py").read_text() == "# mine"
    assert (tmp_path / ".gitignore").read_text().startswith("# mine\n__pycache__/")
    before = files_in(tmp_path)
    with pytest.raises(rollcast.RollcastError, match=r"already has dvc\.yaml, params\.yaml"):
        init(tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recipe", "ddpo-pendulum"], "Did you mean 'ddppo-pendulum'"),
        (["--set", "policy.gama=1"], "Did you mean 'policy.gamma'"),
        (["--set", "policy.svg.starts=1e12"], "with policy.svg.starts 1000000000000, "),
        (
            ["--recipe=thermostat", "--set=data.test_share=0.9999999"],
            "test_share is 0.9999999",
        ),
        (["--recipe=thermostat", "--reward=log(room - 21)"], "reward.expression is nan at"),
        (["--recipe=thermostat", "--reward=rom"], "Did you mean 'room'"),
        (["--from", "nothing.h5"], "no such file"),
    ],
)
def test_a_refused_init_writes_nothing(tmp_path, arguments, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        init(tmp_path / "new", *arguments)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("chosen", "kind"),
    [({}, "auto"), ({"policy": {"gamma": 0.9}}, "auto"), ({"policy": {"updates": 5}}, "svg")],
)
def test_a_set_gets_the_offline_recipe_unless_a_method_is_chosen(chosen, kind, tmp_path):
    write_pendulum_file(path := tmp_path / "set.h5", seed=0)
    assert plan_project([path], None, {"data": {}} | chosen)[0].policy.kind == kind
    assert plan_project([path], "offline", {"data": {}})[0].env.id is None


def test_init_shares_none_of_the_files_that_it_finds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("custom/.env", "stages/notes.txt", "data/salaries.csv", "data/old/log.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("private")
    write_pendulum_file(tmp_path / "data/set 1.h5", seed=0)
    init(".", "--from", "data/set 1.h5")
    assert subprocess.run(["git", "grep", "-q", "private", "HEAD"]).returncode == 1
    assert subprocess.run(["git", "cat-file", "-e", "HEAD:data/set 1.h5.dvc"]).returncode == 0
    cached = list(files_in(tmp_path / ".dvc/cache").values())
    assert cached == [(tmp_path / "data/set 1.h5").read_bytes()]


@pytest.mark.parametrize("failing", ["shutil.copyfile", "rollcast.cli.scaffold._start_versioning"])
def test_an_init_on_a_full_disk_leaves_the_folder_as_it_was(tmp_path, monkeypatch, failing):
    def fill(source, target, *_):
        if failing == "shutil.copyfile":
            target.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_pendulum_file(tmp_path / "set.h5", seed=0)
    (tmp_path / ".gitignore").write_text("# mine")
    before = files_in(tmp_path), sorted(tmp_path.iterdir())
    monkeypatch.setattr(failing, fill)
    with pytest.raises(OSError, match="No space"):
        init(tmp_path, "--from", tmp_path / "set.h5")
    assert (files_in(tmp_path), sorted(tmp_path.iterdir())) == before


@pytest.mark.parametrize("command", [["run"], ["ui"], ["clean"], ["sweep", "s.yaml"]])
def test_a_read_only_project_is_named(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("dvc.yaml", "params.yaml"):
        (tmp_path / name).touch()
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may always write
    with pytest.raises(rollcast.RollcastError, match="is read-only"):
        CliRunner().invoke(app, command, catch_exceptions=False)
