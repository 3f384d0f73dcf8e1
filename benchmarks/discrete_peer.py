"""Races the recipe `discrete` against the DQN and the PPO that RL Baselines3 Zoo has tuned.

python benchmarks/discrete_peer.py [ENV_ID...] [--seeds 0 1 2] [--max-steps N]

Each side is scored on the same episodes at the same steps, and stops once it reaches the target.
"""

import argparse
import time
from pathlib import Path

from peers import Peer

import rollcast
from rollcast.storage.tables import Curves
from rollcast.workflow.steps.online import FIRST_ROUND_SEED

TARGETS = {"CartPole-v1": 490, "Acrobot-v1": -85, "MountainCar-v0": -120, "LunarLander-v3": 200}
EVERY, EPISODES, STEPS_PER_ROUND = 2000, 20, 500

Finish = tuple[float, float, float]  # the steps, the processor's seconds and the last score


def ours(env_id: str, seed: int, max_steps: int) -> Finish:
    online = {
        "rounds": max_steps // STEPS_PER_ROUND,
        "evaluate_every": EVERY // STEPS_PER_ROUND,
        "evaluate_episodes": EPISODES,
        "target_return": TARGETS[env_id],
    }
    started = time.process_time()
    result = rollcast.learn(env_id, {"seed": seed, "online": online}, quiet=True)
    steps, score = Curves.load(Path(result, "out/online")).series("online/evaluation_return")[-1]
    return steps, time.process_time() - started, score


def theirs(method: str, env_id: str, seed: int, max_steps: int) -> Finish:
    trial = {"env_id": env_id, "first_seed": FIRST_ROUND_SEED, "episodes": EPISODES}
    until = {"target": TARGETS[env_id], "every": EVERY, "max_steps": max_steps}
    with Peer("sb3", "tuned", method=method, seed=seed, **until, **trial) as peer:
        return peer(), peer(), peer()


def cell(env_id: str, steps: float, seconds: float, score: float) -> str:
    return f"{'' if score >= TARGETS[env_id] else 'over '}{steps:,.0f} in {seconds / 60:.1f} min"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_ids", nargs="*", metavar="ENV_ID", help=", ".join(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max-steps", type=int, default=200_000)
    arguments = parser.parse_args()
    print("| Task | Target | Seed | rollcast | DQN | PPO |\n|---|---|---|---|---|---|")
    for env_id in arguments.env_ids or TARGETS:
        for seed in arguments.seeds:
            given = env_id, seed, arguments.max_steps
            finishes = ours(*given), theirs("dqn", *given), theirs("ppo", *given)
            cells = " | ".join(cell(env_id, *finish) for finish in finishes)
            print(f"| {env_id} | {TARGETS[env_id]} | {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
