"""Races the recipe `continuous` against Stable-Baselines3's SAC, and plots both learning curves.

python benchmarks/online_peer.py ENV_ID [--steps 50000] [--seeds 0 1 2] [--into FOLDER]

SAC gets as many seconds as our whole run took. Each finished curve is kept in the folder, and is
not run again.
"""

import argparse
import json
import time
from pathlib import Path

import matplotlib.style
import numpy as np
from contests.steps import settings_with
from learning import describe, new_project, repro, tracked_points
from matplotlib.figure import Figure
from peers import Peer

from rollcast.evaluation.charts import BLUE, ORANGE, STYLE
from rollcast.workflow.steps.online import FIRST_ROUND_SEED
from rollcast.workflow.tracking.results import EVALUATION_RETURN

NAMES = {"rollcast": ("rollcast", BLUE), "sac": ("Stable-Baselines3's SAC", ORANGE)}
ROUND_TIMINGS = [f"seconds/{step}" for step in ("collect", "model", "policy", "evaluate")]

Curve = list[tuple[int, float, float]]  # steps, seconds, return


def our_curve(arguments: argparse.Namespace, seed: int) -> Curve:
    """All time outside the rounds counts as if it came before the first of them."""
    changes = [f"env.id={arguments.env_id}", f"online.env_steps={arguments.steps}"]
    project = new_project("continuous", seed, changes, [], arguments.into)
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


def their_curve(env_id: str, seed: int, ours: Curve) -> Curve:
    recipe = settings_with({"env.id": env_id}, "continuous")
    given = {
        "random_steps": recipe.collect.steps,
        "every": recipe.online.evaluate_every * recipe.online.steps_per_round,
        "episodes": recipe.online.evaluate_episodes,
    }
    curve: Curve = [(0, 0.0, 0.0)]
    with Peer(
        "sb3", "climb", env_id=env_id, seed=seed, first_seed=FIRST_ROUND_SEED, **given
    ) as sac:
        while curve[-1][0] < ours[-1][0] or curve[-1][1] < ours[-1][1]:
            curve.append((int(sac()), curve[-1][1] + sac(), sac()))
    return curve[1:]


def plot(curves: dict[str, list[Curve]], env_id: str, path: Path) -> None:
    ends = np.min([curve[-1] for curve in curves["rollcast"]], axis=0)
    axes_of = {"Environment steps": (0, 1), "Minutes of one core": (1, 60)}
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure((9.6, 3.2), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (label, (column, unit)) in zip(panels, axes_of.items(), strict=True):
            for side, (name, colour) in NAMES.items():
                runs = [(run[:, column] / unit, run[:, 2]) for run in map(np.array, curves[side])]
                grid = np.linspace(max(x[0] for x, _ in runs), ends[column] / unit, 200)
                for run in runs:
                    axes.plot(*run, color=colour, alpha=0.3, linewidth=0.7)
                mean = np.mean([np.interp(grid, *run) for run in runs], axis=0)
                axes.plot(grid, mean, color=colour, linewidth=2, label=name)
            axes.set(xlabel=label, xlim=(0, ends[column] / unit))
        panels[0].set(ylabel=f"Return on {env_id}")
        panels[0].legend()
        figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_id")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    curves: dict[str, list[Curve]] = {side: [] for side in NAMES}
    for seed in arguments.seeds:
        for side, found in curves.items():
            path = arguments.into / f"{arguments.env_id}-{arguments.steps}-{side}-{seed}.json"
            if not path.exists():
                curve = (
                    our_curve(arguments, seed)
                    if side == "rollcast"
                    else their_curve(arguments.env_id, seed, curves["rollcast"][-1])
                )
                path.write_text(json.dumps(curve))
            found.append(json.loads(path.read_text()))
            points = (f"{n:,} in {seconds:.0f} s: {score:.0f}" for n, seconds, score in found[-1])
            print(f"{side}, seed {seed}: {', '.join(points)}", flush=True)
    plot(curves, arguments.env_id, arguments.into / f"{arguments.env_id}.png")


if __name__ == "__main__":
    main()
