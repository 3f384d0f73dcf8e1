"""Trains offline learners in rollcast and in d3rlpy, in turn, and compares returns and seconds.

python benchmarks/offline_peer.py ENV_ID FILE [--seeds 0 1 2] [--updates 4000] [--methods IQL]

Both sides get the same rows, sizes, learning rate, target rate and scaling. CQL is for a discrete
action, and there each side keeps its own defaults.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from contests.steps import settings_with
from peers import Peer

import rollcast
from rollcast.data.rollouts import Rollouts
from rollcast.evaluation.episodes import play

EPISODES = 20
PAPER = {"learning_rate": 3e-4, "target_rate": 0.005, "anneal": False, "bounded_critic": False}
METHODS = {
    "IQL": {"policy.kind": "iql", "policy.iql": PAPER},
    "IQL with our defaults": {"policy.kind": "iql"},
    "TD3+BC": {
        "policy.kind": "rebrac",
        "policy.rebrac": {"actor_cloning": 0.4, "critic_cloning": 0, "bounded_critic": False},
    },
}
DISCRETE = {"CQL": {"policy.kind": "dqn", "policy.gamma": 0.99, "policy.cloning": 1.0}}


def save_for_peer(rollouts: Rollouts, path: Path) -> None:
    rows = Rollouts.of(
        rollouts.spec, {name: array[rollouts.learnable] for name, array in rollouts.arrays.items()}
    ).closed()
    ends = {"terminals": rows.terminated, "timeouts": rows.truncated & ~rows.terminated}
    np.savez(path, observations=rows.observation, actions=rows.action, rewards=rows.reward, **ends)


def compare(arguments: argparse.Namespace, method: str, seed: int, path: Path) -> str:
    changes = {"env.id": None, "data.files": [str(arguments.file)], "model.kind": "none"}
    changes |= {"policy.updates": arguments.updates, "seed": seed}
    settings = settings_with(changes | (METHODS | DISCRETE)[method])
    save_for_peer(rollouts := rollcast.collect(settings), path)
    started = time.perf_counter()
    learner = rollcast.fit_policy(settings, rollouts)
    seconds, trial = time.perf_counter() - started, replace(settings.evaluate, episodes=EPISODES)
    ours = play(replace(settings.env, id=arguments.env_id), trial, learner.actor).returns().mean()
    keys = ("learning_rate", "target_rate") if method in METHODS else ()
    shared = {key: getattr(learner.own, key) for key in keys}
    shared["reward_scale"] = learner.reward_scale
    given = {"kind": settings.policy.kind, "shared": shared, "seed": seed}
    given |= {"path": str(path), "updates": arguments.updates, "env_id": arguments.env_id}
    with Peer("d3rlpy", "train", **given, first_seed=trial.first_seed, episodes=EPISODES) as peer:
        their_seconds, theirs = peer(), peer()
    return (
        f"| {method} | {seed} | {theirs:.0f} | {ours:.0f} | {their_seconds:.1f} | {seconds:.1f} "
        f"| {their_seconds / seconds:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_id", help="continuous actions must lie between -1 and 1")
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--updates", type=int, default=4000)
    parser.add_argument("--methods", nargs="+", choices=METHODS | DISCRETE, default=METHODS)
    arguments = parser.parse_args()
    print("| Method | Seed | Their return | Ours | Their seconds | Ours | Ratio |")
    print(f"{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as folder:
        for method in arguments.methods:
            for seed in arguments.seeds:
                print(compare(arguments, method, seed, Path(folder, "rows.npz")), flush=True)


if __name__ == "__main__":
    main()
