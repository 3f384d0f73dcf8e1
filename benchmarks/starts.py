"""What a head start is worth: another task's model and policy, or an offline policy.

python benchmarks/starts.py warm Pendulum-v1|Hopper-v5 [--seeds 0 1] [--patience 3]
python benchmarks/starts.py offline Pendulum-v1|CartPole-v1 [--seeds 0] [--steps 2000]
"""

import argparse
import json
import math
import shutil
from pathlib import Path
from typing import Any

import gymnasium

import rollcast
from rollcast.recipes import read_recipe
from rollcast.settings.reader import as_tree
from rollcast.settings.trees import merge
from rollcast.storage.tables import Curves

HEAVIER = 1.2
EARLIER_SEED = 100
# The recipe, its changes, the return at which the earlier run stops, and the return to reach.
WARM: dict[str, tuple[str, dict[str, Any], float | None, float]] = {
    "Pendulum-v1": ("svg-pendulum-quick", {"collect.steps": 200}, None, -250),
    "Hopper-v5": ("continuous", {"online.evaluate_episodes": 10}, 3000, 2500),
}
MAX_ROUNDS = 100
LOGGED_STEPS = 3000
UNSCORED = {"online.target_return": None, "online.evaluate_every": None}
SMALL_MODEL = {
    "model": {"updates": 400, "batch": 128, "judge": False, "ensemble": {"width": 32}},
    "online": {"model_updates": 50, "steps_per_round": 500},
}
OFFLINE: dict[str, tuple[str, dict[str, Any]]] = {
    "Pendulum-v1": ("svg-pendulum-quick", {"policy.updates": 200, "model.judge": False} | UNSCORED),
    "CartPole-v1": ("offline", SMALL_MODEL | {"policy.updates": 1000, "policy.warm_start": 200}),
}


def heavier(task: str) -> gymnasium.Env[Any, Any]:
    env = gymnasium.make(task)
    body: Any = env.unwrapped
    if task == "Pendulum-v1":
        body.m *= HEAVIER
    else:
        body.model.body_mass[:] *= HEAVIER
        body.model.body_inertia[:] *= HEAVIER
    return env


def earlier_run(task: str, into: Path) -> Path:
    """Trained once, and kept for later calls."""
    folder, (recipe, changes, enough, _) = into / f"earlier-{task}", WARM[task]
    if not folder.exists():
        until = {"rounds": MAX_ROUNDS, "target_return": enough}
        budget = {"online": until} if enough else UNSCORED | {"online.env_steps": 5000}
        first = changes | budget | {"seed": EARLIER_SEED}
        earlier = rollcast.learn(gymnasium.make(task), first, recipe=recipe, quiet=True)
        shutil.copytree(earlier, folder)
    scores = json.loads((folder / "out/evaluate/metrics.json").read_text())
    print("The earlier policy scores {return_mean:.0f} after {env_steps:,} steps.".format(**scores))
    return folder


def race(task: str, seed: int, start: Path | None, budget: dict[str, int]) -> int | None:
    """Prints a row, and gives the steps that it took to reach the target."""
    recipe, changes, _, target = WARM[task]
    until = budget | {"evaluate_every": 1, "target_return": target}
    chosen = changes | {"seed": seed, "online": until, "start_from": start}
    result = rollcast.learn(heavier(task), chosen, recipe=recipe, quiet=True)
    curve = Curves.load(Path(result, "out/online")).series("online/evaluation_return")
    reached = next((steps for steps, score in curve if score >= target), None)
    cells = (
        *(seed, "warm" if start else "fresh"),
        f"{reached:,}" if reached else f"over {curve[-1][0]:,}",
        f"{result.scores['return_mean']:.0f}",
        " ".join(f"{score:.0f}" for _, score in curve),
    )
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return reached


def warm(task: str, seeds: list[int], patience: float | None, into: Path) -> None:
    earlier, (recipe, changes, _, target) = earlier_run(task, into), WARM[task]
    settings = rollcast.load_settings(merge(read_recipe(recipe), as_tree(changes)))
    print(f"| Seed | Start | Steps to {target} | Final return | Scores |\n|---|---|---|---|---|")
    for seed in seeds:
        rounds = MAX_ROUNDS
        if (steps := race(task, seed, earlier, {"rounds": rounds})) and patience:
            later = max(patience * steps - settings.collect.steps, 0)
            rounds = math.ceil(later / settings.online.steps_per_round)
        race(task, seed, None, {"rounds": rounds})


def offline(task: str, seeds: list[int], steps: int) -> None:
    recipe, changes = OFFLINE[task]
    print("| Seed | Chosen | Offline | After online rounds | Its round |\n|---|---|---|---|---|")
    for seed in seeds:
        playing = {"seed": seed, "env.id": task, "collect.steps": LOGGED_STEPS}
        logged = rollcast.collect(rollcast.load_settings(playing | {"policy.kind": "none"}))
        names = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
        chosen = changes | {"seed": seed, "env.id": task, "online.env_steps": steps}
        arrays = {name: logged.arrays[name] for name in names}
        result = rollcast.learn(arrays, chosen, recipe=recipe, quiet=True)
        policy = rollcast.load_policy(Path(result, "out/policy"))
        before = rollcast.evaluate(result.settings, result.rollouts, None, policy).metrics
        method = before.get("chosen_policy", result.settings.policy.kind)
        cells = method, before["return_mean"], result.scores["return_mean"]
        round = result.scores.get("delivered_round", "the last")
        print("| {} | {} | {:.0f} | {:.0f} | {} |".format(seed, *cells, round), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["warm", "offline"])
    parser.add_argument("task")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--steps", type=int, default=2000, help="online, after the offline pass")
    parser.add_argument("--patience", type=float, help="a fresh run's steps, over the warm run's")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    if arguments.experiment == "warm":
        warm(arguments.task, arguments.seeds, arguments.patience, arguments.into)
    else:
        offline(arguments.task, arguments.seeds, arguments.steps)
