"""Tiny settings, and projects on disk."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import rollcast
from forked import run_script
from rollcast.settings.reader import check_settings, read_yaml
from rollcast.settings.trees import flatten, nest
from rollcast.settings.writer import render
from rollcast.storage.project import STAGES
from rollcast.workflow.tools import DVC, environment

CHECKOUT = Path(__file__).parents[1]
TINY = {
    "compute.device": "cpu",
    "env.time_limit": 30,
    "collect.steps": 200,
    "model.updates": 20,
    "model.epoch_updates": 10,
    "model.ensemble.members": 3,
    "model.ensemble.elites": 2,
    "model.ensemble.width": 16,
    "model.ensemble.layers": 2,
    "policy.updates": 4,
    "policy.svg.horizon": 3,
    "policy.mbpo.starts": 50,
    "online.steps_per_round": 25,
    "online.model_updates": 10,
    "online.policy_updates": 4,
    "online.evaluate_episodes": 2,
    "evaluate.episodes": 3,
}
DREAMER = {
    "model.kind": "rssm",
    "policy.kind": "dreamer",
    "collect.holdout_share": 0,
    **{f"model.rssm.{key}": 4 for key in ("groups", "classes", "depth", "sequences")},
    **{f"model.rssm.{key}": 16 for key in ("memory", "width")},
    "model.rssm.length": 6,
    "policy.dreamer.starts": 8,
    "policy.dreamer.width": 16,
    "policy.dreamer.horizon": 4,
}

PPO = {
    "model.kind": "none",
    "policy.kind": "ppo",
    "collect.steps": 0,
    "env.copies": 2,
    "online.rounds": 2,
    "online.steps_per_round": 40,
    "policy.ppo.hidden": [8],
    "policy.ppo.epochs": 2,
    "policy.ppo.batch": 16,
}


def settings(changes=None):
    return check_settings(nest(changes or {}))


def tiny(changes=None):
    return settings(TINY | (changes or {}))


def learn(settings, folder):
    """Every step up to the last round, through the files that the stages would write."""
    rollouts, model = rollcast.collect(settings), None
    if settings.model.kind != "none":
        trainer = rollcast.fit_model(
            settings, rollouts, rollcast.find_neighbors(settings, rollouts)
        )
        trainer.save(folder)
        model = rollcast.load_model(folder)
    if settings.policy.kind != "none":
        rollcast.fit_policy(settings, rollouts, model).save(folder)
    folders = (
        folder if part.kind != "none" else None for part in (settings.model, settings.policy)
    )
    return rollcast.learn_online(settings, rollouts, *folders)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def _checked(status, output, succeeds):
    assert (status == 0) == succeeds, output
    assert "Traceback" not in output, output
    return output


class Project:
    """A copy of the checkout, run with its own copy of the library."""

    def __init__(self, path, changes=None, tracking=False):
        self.path = path
        self.variables = {"PYTHONPATH": str(path / "pipeline")}
        self.variables["ROLLCAST_TRACKING"] = "on" if tracking else "off"
        if not path.exists():
            for name in ("pipeline", "stages", "custom", "data"):
                shutil.copytree(CHECKOUT / name, path / name)
            (path / ".dvc").mkdir()
            for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
                shutil.copyfile(CHECKOUT / name, path / name)
            shutil.copyfile(CHECKOUT / "tests/toy_envs.py", path / "custom/env.py")
            (path / "params.yaml").write_text(render(tiny(changes)))

    def copy(self, path):
        shutil.copytree(self.path, path)
        return Project(path)

    def set(self, changes):
        values = flatten(read_yaml(self.path / "params.yaml")) | changes
        (self.path / "params.yaml").write_text(render(settings(values)))

    def start(self, *command, **variables):
        return subprocess.Popen(
            command,
            cwd=self.path,
            env=environment() | self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *command, succeeds=True, **variables):
        process = self.start(*command, **variables)
        output = process.communicate()[0]
        return _checked(process.returncode, output, succeeds)

    def script(self, path, *arguments, succeeds=True, **variables):
        variables = environment() | self.variables | variables
        return _checked(*run_script(str(path), arguments, self.path, variables), succeeds)

    def stage(self, name, **options):
        return self.script(f"stages/{name}.py", **options)

    def rollcast(self, *arguments, **options):
        if arguments[0] == "run":
            return self.script(
                CHECKOUT / "pipeline/rollcast/cli/__main__.py", *arguments, **options
            )
        return self.run(sys.executable, "-m", "rollcast.cli", *arguments, **options)

    def start_git(self):
        if not (self.path / ".git").exists():
            identity = ("-c", "user.name=tests", "-c", "user.email=")
            for step in (("init",), ("add", "."), (*identity, "commit", "-m", "Start")):
                self.run("git", *step, GIT_CONFIG_GLOBAL=os.devnull)

    def dvc(self, *arguments, **options):
        self.start_git()
        return self.run(*DVC, *arguments, **options)

    def repro(self, warm=False, **options):
        """The stages that really ran. A `warm` run gives the same bytes in half the time."""
        self.start_git()
        self.output = self.rollcast("run", **options) if warm else self.dvc("repro", **options)
        return [stage for stage in STAGES if f"> python stages/{stage}.py" in self.output]
