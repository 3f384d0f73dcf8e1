"""Whole projects, run as a user runs them, with storing and tracking on."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from learning import ROLLCAST, init, repro, tracked_points
from peers import Peer

from contests.timing import race, ratio

TARGET, SEEDS = -200, (0, 1, 2)
PPO = {"copies": 8, "steps": 2**17, "n_steps": 128, "batch_size": 256, "n_epochs": 4}
OUR_PPO = {
    "online.rounds": PPO["steps"] // (PPO["copies"] * PPO["n_steps"]),
    "policy.ppo.epochs": PPO["n_epochs"],
    "policy.ppo.learning_rate": 3e-4,
    "policy.ppo.anneal_updates": "null",
    "policy.ppo.target_kl": "null",  # as the peer's default, so no minibatch is skipped
    "online.evaluate_every": "null",
    "evaluate.episodes": 1,
}


@contextlib.contextmanager
def project_of(recipe: str, changes: dict[str, object]) -> Iterator[Path]:
    os.environ.pop("ROLLCAST_TRACKING", None)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder:
        assignments = [f"{k}={v}" for k, v in ({"compute.device": "cpu"} | changes).items()]
        init(project := Path(folder), [f"--recipe={recipe}"], assignments)
        yield project


def tracked_seconds(project: Path, *names: str) -> float:
    """The sum of those timings, as the stages sent them to MLflow."""
    points = tracked_points(project)
    return sum(value for key, _, value in points if key.removeprefix("seconds/") in names)


def timed_run(project: Path) -> float:
    started = time.perf_counter()
    subprocess.run([*ROLLCAST, "run"], cwd=project, check=True, capture_output=True)
    return time.perf_counter() - started


def evaluate_overhead() -> float:
    """The seconds that a rerun of `evaluate` takes beyond its own work and one import of torch."""
    with project_of("svg-pendulum-quick", {}) as project:
        params, found = project / "params.yaml", []
        timed_run(project)
        for episodes in range(101, 106):
            text = params.read_text()
            params.write_text(text.replace(f" episodes: {episodes - 1}", f" episodes: {episodes}"))
            before, whole = tracked_seconds(project, "stage"), timed_run(project)
            work, started = tracked_seconds(project, "stage") - before, time.perf_counter()
            subprocess.run([sys.executable, "-c", "import torch"], check=True)
            found.append((whole, work, time.perf_counter() - started))
    whole, work, of_torch = np.median(found, axis=0)
    print(f"  whole {whole:.1f} s, work {work:.1f} s, torch {of_torch:.1f} s", file=sys.stderr)
    return float(whole - work - of_torch)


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
            whole = timed_run(project)
            scores = json.loads((project / "out/evaluate/metrics.json").read_text())
            if scores["return_mean"] < TARGET:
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
