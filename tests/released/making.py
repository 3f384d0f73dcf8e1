"""Adds a tiny sample of each stored format at today's versions, and leaves the others alone."""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

import rollcast
from rollcast.actors.linear import LinearActor
from rollcast.data.spec import Action, Spec
from rollcast.envs.processes import quadruple_tank
from rollcast.plant.identify.process.family import ProcessModels
from rollcast.plant.identify.trainer import StateSpaceTrainer
from rollcast.settings.writer import render
from rollcast.storage.files import FORMAT_VERSIONS
from rollcast.workflow.records import StageRecord

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))

from support import DREAMER, PPO, settings, tiny  # noqa: E402

SMALL = {
    **{key: value for key, value in (DREAMER | PPO).items() if key.count(".") > 1},
    **{f"model.{kind}.width": 3 for kind in ("ensemble", "delta", "history", "latent", "rssm")},
    **{f"policy.{kind}.width": 3 for kind in ("svg", "dhmbpo", "dreamer")},
    **{f"model.rssm.{key}": 2 for key in ("groups", "classes", "memory", "depth")},
    "policy.imitation.hidden": [3],
    "policy.imitation.memory": 2,
    "policy.mpc.horizon": 2,
    "collect.steps": 40,
    "history": 2,
}
SAMPLES = {
    "ddppo-svg": {"model.kind": "ddppo", "policy.kind": "svg"},
    "ensemble-guided-mpc": {
        "model.kind": "ensemble",
        "model.ensemble.constant_noise": True,
        "policy.kind": "mpc",
        "policy.mpc.method": "mppi",
        "policy.mpc.value": True,
    },
    "normed-dhmbpo": {
        "model.kind": "ensemble",
        "model.ensemble.rms_norm": True,
        "model.ensemble.linear": "diagonal",
        "policy.kind": "dhmbpo",
    },
    "delta-mpc": {"model.kind": "delta", "policy.kind": "mpc"},
    "history-imitation": {"model.kind": "history", "policy.kind": "imitation"},
    "latent-ppo": {"model.kind": "latent", "policy.kind": "ppo", "policy.ppo.memory": 2},
    "statespace-svg": {
        "model.kind": "statespace",
        "model.statespace.order": 3,
        "model.statespace.units": 2,
        "policy.kind": "svg",
    },
    **{
        f"tracking-{kind}": {
            "model.kind": "statespace",
            "model.statespace.order": 3,
            "model.statespace.units": 0,
            "reward.track": {"obs_2": 0},
            "reward.limits": ["obs_2 <= 0.5" if kind == "pid" else "obs_1 <= 0.5"],
            "policy.kind": kind,
            "policy.mpc.method": "qp",
            "policy.imitation.teacher": "planner",
        }
        for kind in ("mpc", "pid", "imitation", "svg")
    },
    "delta-dqn": {"model.kind": "delta", "policy.kind": "dqn", "policy.dqn.width": 3},
    "rssm-dreamer": {"model.kind": "rssm", "policy.kind": "dreamer"},
}
JUDGED_AUTO = {"model.kind": "auto", "model.judge": True, "model.statespace.order": 3}
# The stored samples named training-auto-WINNER-POLICY are the last of these with a controller,
# and with the choice of model forced.
WITH_TRAINING_STATE = {
    "ddppo-svg": SAMPLES["ddppo-svg"],
    "training-statespace-mpc": SAMPLES["tracking-mpc"] | {"model.judge": True},
    "training-process-pid": SAMPLES["tracking-pid"]
    | {"model.statespace.order": None, "model.judge": True, "collect.steps": 200}
    | {"reward.limits": []},
    "training-delta-dqn": SAMPLES["delta-dqn"],
    "training-auto-auto": JUDGED_AUTO
    | {"model.statespace.units": 0, "policy.kind": "auto"}
    | {"policy.iql.width": 3, "policy.rebrac.width": 3},
}


def forecast(folder, rows):
    """The rows repeat for a model that needs more of them."""
    model = rollcast.load_model(folder)
    return model.forecast(np.resize(rows, (max(model.history, len(rows)), 4)), [1, -1]).mean


def readings(folder):
    """What a user gets from the things in `folder`."""
    found, rows = {}, np.linspace(-1, 1, 12).reshape(3, 4)
    if (folder / "rollouts.zarr").exists():
        rollouts = rollcast.open_rollouts(folder)
        arrays = (rollouts.arrays | dict(rollouts.setpoints)).items()
        found |= {name: [np.sum(a, dtype=float), *np.shape(a)] for name, a in arrays}
    if (folder / "neighbors.zarr").exists():
        found["nearest"] = rollcast.open_neighbors(folder).nearest[:3]
    if (folder / "vae.json").exists():
        found["reconstructed"] = rollcast.load_vae(folder).reconstruct(rows[:, :3])
    if (folder / "model.json").exists():
        found["forecast"] = forecast(folder, rows)
        policy = rollcast.load_policy(folder)
        found["first_action"], carry = policy.act(rows[0, :3])
        found["second_action"] = policy.act(rows[1, :3], carry)[0]
    elif (folder / "policy.json").exists():
        found["action"] = rollcast.load_policy(folder).act(12.5 + rows[1])[0]
    if (folder / "judge").exists():
        found["judged"] = forecast(folder / "judge", rows)
    return {name: np.ravel(values).tolist() for name, values in found.items()}


def make_trained(name, folder):
    chosen = tiny(SMALL | (SAMPLES | WITH_TRAINING_STATE)[name])
    rollouts = rollcast.collect(chosen)
    neighbors = rollcast.find_neighbors(chosen, rollouts)
    trainer = rollcast.fit_model(chosen, rollouts, neighbors)
    learner = rollcast.fit_policy(chosen, rollouts, trainer.model())
    parts = trainer.model(), learner.actor
    if name in WITH_TRAINING_STATE:
        parts = trainer, learner, rollouts, *[neighbors] * chosen.model.needs_neighbors
        folder.mkdir(parents=True)
        (folder / "params.yaml").write_text(render(chosen))
        StageRecord("model", {"seed": 0}, {}).save(folder)
    for part in parts:
        part.save(folder)


def make_process(name, folder):
    """No other family is tried, since one might win on a pendulum."""
    with patch.object(StateSpaceTrainer, "tries", (ProcessModels,)):
        make_trained(name, folder)


def make_vae(folder):
    rollcast.fit_vae(rollcast.collect(tiny(SMALL)), folder, latent=1, hidden=(2,), epochs=1)


def make_images(folder):
    camera = PPO | {"env.id": "toy_envs:Camera", "collect.steps": 6}
    rollcast.collect(settings(camera)).save(folder)


def make_setpoints(folder):
    """A log's setpoints, and a planner whose model is blind to them."""
    with TemporaryDirectory() as scratch:
        (process := quadruple_tank()).write_log(log := Path(scratch, "log.csv"), rows=40)
        roles = {"data.files": [str(log)], "data.setpoints": process.setpoint_names, "env.id": None}
        chosen = tiny(
            SMALL | SAMPLES["delta-mpc"] | process.settings | roles | {"model.judge": False}
        )
        rollouts = rollcast.collect(chosen)
    model = rollcast.fit_model(chosen, rollouts).model()
    for part in (rollouts, rollcast.fit_policy(chosen, rollouts, model).actor):
        part.save(folder)


def make_linear(folder):
    actor = LinearActor(Spec(states=tuple("abcd"), actions=(Action("force", -9, 9),)), history=2)
    actor.gains.copy_(torch.linspace(-0.1, 0.2, len(actor.gains))[:, None])
    actor.save(folder)


def make(root):
    makers = {name: partial(make_trained, name) for name in SAMPLES | WITH_TRAINING_STATE}
    makers |= {"vae": make_vae, "images": make_images, "setpoints": make_setpoints}
    makers |= {"linear": make_linear}
    makers["training-process-pid"] = partial(make_process, "training-process-pid")
    for name, maker in makers.items():
        if not (root / name).exists():
            maker(root / name)
            (root / name / "expected.json").write_text(json.dumps(readings(root / name)) + "\n")


def expectations(root):
    """By sample. The earliest samples share one file."""
    shared = [json.loads(path.read_text()) for path in root.glob("expected.json")]
    own = {path.parent.name: json.loads(path.read_text()) for path in root.glob("*/expected.json")}
    return dict(*shared, **own)


SAMPLES_TODAY = HERE / f"formats-{sum(FORMAT_VERSIONS.values()) - len(FORMAT_VERSIONS) + 1}"

if __name__ == "__main__":
    make(SAMPLES_TODAY)
