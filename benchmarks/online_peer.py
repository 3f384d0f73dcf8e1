"""Races the recipe `continuous` against SBX's methods on one core, and plots return against time.

python benchmarks/online_peer.py TASK... [--methods SAC] [--minutes 30] [--seeds 0] [--into FOLDER]

A task is a Gymnasium id, or one of DeepMind Control's, such as cheetah-run. Each finished curve is
kept in the folder, and is not run again.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium
import matplotlib.style
import numpy as np
from learning import describe, new_project, repro, tracked_points
from matplotlib.figure import Figure
from peers import Peer

from rollcast.evaluation.charts import STYLE
from rollcast.recipes import read_recipe
from rollcast.workflow.steps.online import FIRST_ROUND_SEED
from rollcast.workflow.tracking.results import EVALUATION_RETURN

METHODS = "SAC", "DroQ", "CrossQ", "SimBa"
SECONDS_PER_POINT = 60
ROUND_TIMINGS = [f"seconds/{step}" for step in ("collect", "model", "policy", "evaluate")]

Curve = list[tuple[int, float, float]]  # steps, seconds, return


def naming(task: str) -> list[str]:
    if task in gymnasium.registry:
        return [f"env.id={task}"]
    domain, name = task.split("-")
    return ["env.id=rollcast.envs.suites:Dmc", f"env.kwargs={{domain: {domain}, task: {name}}}"]


def our_curve(task: str, seed: int, into: Path) -> Curve:
    """All time outside the rounds counts as if it came before the first of them."""
    project = new_project("continuous", seed, naming(task), [], into)
    started = time.perf_counter()
    repro(project)
    whole = time.perf_counter() - started
    print(describe("continuous", seed, project, whole), flush=True)
    points = tracked_points(project)
    timings = [(step, seconds) for key, step, seconds in points if key in ROUND_TIMINGS]
    returns = sorted((step, score) for key, step, score in points if key == EVALUATION_RETURN)
    return [
        (steps, whole - sum(seconds for step, seconds in timings if step > steps), score)
        for steps, score in returns
    ]


def their_curve(method: str, task: str, seed: int, minutes: float) -> Curve:
    recipe = read_recipe("continuous")
    given = {
        "random_steps": recipe["collect"]["steps"],
        "episodes": recipe["online"]["evaluate_episodes"],
        "every": SECONDS_PER_POINT,
        "first_seed": FIRST_ROUND_SEED,
    }
    curve: Curve = []
    with Peer("sbx", "climb", method=method, task=task, seed=seed, **given) as peer:
        while not curve or curve[-1][1] < 60 * minutes:
            curve.append((int(peer()), peer(), peer()))
    return curve


def kept(path: Path, run: Callable[[], Curve]) -> Curve:
    if not path.exists():
        path.write_text(json.dumps(run()))
    curve: Curve = json.loads(path.read_text())
    points = (f"{steps:,} in {seconds:.0f} s: {score:.0f}" for steps, seconds, score in curve)
    print(f"{path.stem}: {', '.join(points)}", flush=True)
    return curve


def plot(races: dict[str, dict[str, list[Curve]]], path: Path) -> None:
    """A panel for each task, and a line for each run."""
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure((4.8 * len(races), 3.2), layout="constrained")
        panels = figure.subplots(1, len(races), squeeze=False)[0]
        for axes, (task, sides) in zip(panels, races.items(), strict=True):
            for index, (name, curves) in enumerate(sides.items()):
                for _, seconds, scores in map(np.transpose, curves):
                    (line,) = axes.plot(seconds / 60, scores, color=f"C{index}")
                line.set_label(name)
            axes.set(xlabel="Minutes of one core", ylabel=f"Return on {task}", xlim=0)
        panels[-1].legend()
        figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="TASK")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["SAC"])
    parser.add_argument("--minutes", type=float, default=30, help="for each of the peer's runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    (into := arguments.into).mkdir(parents=True, exist_ok=True)
    sides = {"rollcast": partial(our_curve, into=into)}
    for method in arguments.methods:
        sides[f"SBX {method}"] = partial(their_curve, method, minutes=arguments.minutes)

    def curves(task: str, side: str) -> list[Curve]:
        paths = {seed: into / f"{task}-{side.split()[-1]}-{seed}.json" for seed in arguments.seeds}
        return [kept(path, partial(sides[side], task, seed)) for seed, path in paths.items()]

    races = {task: {side: curves(task, side) for side in sides} for task in arguments.tasks}
    plot(races, into / "race.png")


if __name__ == "__main__":
    main()
