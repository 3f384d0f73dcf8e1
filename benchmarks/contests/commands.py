"""Whole projects, run by `dvc repro` with storing and tracking on."""

import contextlib
import functools
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from learning import ROLLCAST, repro
from peers import Peer

from contests.timing import race, ratio
from rollcast.storage.tables import Curves

TARGET, SEEDS = -200, (0, 1, 2)
PPO = {"copies": 8, "steps": 2**17, "n_steps": 128, "batch_size": 256, "n_epochs": 4}
OUR_PPO = {
    "online.rounds": PPO["steps"] // (PPO["copies"] * PPO["n_steps"]),
    "policy.ppo.epochs": PPO["n_epochs"],
    "policy.ppo.learning_rate": 3e-4,
    "policy.ppo.anneal_updates": "null",
    "policy.ppo.target_kl": "null",  # as the peer's default, so no minibatch is skipped
    "evaluate.episodes": 1,
}


@contextlib.contextmanager
def project_of(recipe: str, changes: dict[str, object]) -> Iterator[Path]:
    os.environ.pop("ROLLCAST_TRACKING", None)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--set={k}={v}" for k, v in ({"compute.device": "cpu"} | changes).items()]
        init = [*ROLLCAST, "init", folder, "--recipe", recipe, *options]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        yield Path(folder)


def tracked_seconds(project: Path, *names: str) -> float:
    """The sum of those timings, as the stages sent them to MLflow."""
    with contextlib.closing(sqlite3.connect(project / "mlflow.db")) as database:
        rows = database.execute("select key, value from metrics").fetchall()
    return sum(value for key, value in rows if key.removeprefix("seconds/") in names)


@functools.cache
def solving() -> dict[str, np.ndarray]:
    """For each contender, [seeds, 2]: the seconds of training, and of the whole command."""
    theirs, ours = [], []
    for seed in SEEDS:
        started = time.perf_counter()
        with Peer("sb3", "solve", seed=seed, target=TARGET) as peer:
            training = peer()
        theirs.append((training, time.perf_counter() - started))
        with project_of("svg-pendulum-quick", {"seed": seed}) as project:
            started = time.perf_counter()
            repro(project)
            whole = time.perf_counter() - started
            if (
                Curves.load(project / "out/online").series("online/evaluation_return")[-1][1]
                < TARGET
            ):
                raise SystemExit(f"Seed {seed} did not reach {TARGET}.")
            steps = "collect", "neighbors", "model", "policy"
            ours.append((tracked_seconds(project, "first_pass", *steps), whole))
    return {"SAC": np.array(theirs), "rollcast": np.array(ours)}


def solve(whole: bool) -> float:
    return ratio({name: seconds[:, int(whole)] for name, seconds in solving().items()})


def ppo() -> float:
    def ours() -> float:
        with project_of("ppo-cartpole", OUR_PPO) as project:
            repro(project)
            return tracked_seconds(project, "rounds")

    with Peer("sb3", "ppo", **PPO) as peer:
        return race(ours, {"Stable-Baselines3": peer}, repeats=3, warm_up=0)
