"""Archives a tiny project of the installed release, with its outputs and its answers.

    python tests/released/projects.py NAME pendulum|plant

It uses only the commands and the public names, so that it runs under any release.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rollcast

ARCHIVES = Path(__file__).with_name("projects")
STORED = ("custom", "data", "data.dvc", "stages", "dvc.yaml", "dvc.lock", "out", "params.yaml")
STORED += ("rollcast.lock", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
PENDULUM = {
    "env.time_limit": 30,
    "collect.steps": 200,
    "model.updates": 10,
    "model.ensemble": "{members: 2, elites: 2, width: 4, layers: 1}",
    "policy.updates": 2,
    "policy.svg": "{width: 4, horizon: 2}",
    "online": "{rounds: 1, steps_per_round: 30, model_updates: 2, policy_updates: 2}",
    "online.evaluate_episodes": 2,
    "evaluate.episodes": 2,
}
PLANT = {
    "history": 3,
    "model.updates": 20,
    "model.statespace": "{order: 2, units: 0}",
    "evaluate.verdict_steps": 20,
}
ROLES = ["--from=log.csv", "--time=t", "--state=level", "--action=valve", "--track=level=wanted"]


def answers(project):
    """What a user gets from the project's model, policy and rollouts."""
    model, policy = rollcast.load_model(project), rollcast.load_policy(project)
    rollouts = rollcast.open_rollouts(project)
    past = np.hstack([rollouts.observation, rollouts.action])[:8]
    setpoint = {"wanted": 0.1} if (project / "data/log.csv").exists() else {}
    actions, carry = [], None
    for observation in rollouts.observation[:3]:
        row = dict(zip(rollouts.spec.states, observation.tolist(), strict=True))
        action, carry = policy.act(row | setpoint, carry)
        actions.append(action)
    found = {
        "rollouts": [len(rollouts), rollouts.observation.sum(), rollouts.action.sum()],
        "forecast": model.forecast(past, rollouts.action[8:11]).mean,
        "actions": actions,
    }
    return {name: np.ravel(values).tolist() for name, values in found.items()}


def write_log(path, rows=300):
    """A first-order plant under a noisy proportional controller."""
    rng, level, lines = np.random.default_rng(0), 0.0, ["t,level,valve,wanted"]
    for row, wanted in enumerate(np.repeat(rng.uniform(-1, 1, rows // 20), 20)):
        valve = 1.5 * wanted - 0.5 * level + rng.normal(0, 0.3)
        lines.append(f"{row},{level + rng.normal(0, 0.01):.3f},{valve:.3f},{wanted:.3f}")
        level += 0.3 * (valve - level)
    path.write_text("\n".join(lines) + "\n")


def make(name, story):
    chosen, roles = {"pendulum": (PENDULUM, []), "plant": (PLANT, ROLES)}[story]
    options = [f"--set={key}={value}" for key, value in chosen.items()]
    command = [sys.executable, "-m", "rollcast.cli"]
    with TemporaryDirectory() as scratch:
        write_log(Path(scratch, "log.csv"))
        project = Path(scratch, "project")
        subprocess.run([*command, "init", project, *roles, *options], cwd=scratch, check=True)
        subprocess.run([*command, "run"], cwd=project, check=True)
        found = answers(project)
        with tarfile.open(ARCHIVES / f"{name}.tar.xz", "x:xz") as archive:
            for part in STORED:
                archive.add(project / part, part, filter=_anonymous)
    (ARCHIVES / f"{name}.json").write_text(json.dumps(found) + "\n")


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return None if "__pycache__" in member.name else member


if __name__ == "__main__":
    make(*sys.argv[1:])
