"""Names each task and its budget to `rollcast init`, runs the project, and prints a table.

python benchmarks/discrete.py [TASK...] [--seeds 0 1 2] [--set KEY=VALUE]

LunarLander needs `pip install box2d`. MinAtar is under the GPL, so it is no extra of ours:
`pip install --no-deps --target DIR minatar`, and add DIR to PYTHONPATH.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from learning import ROLLCAST, init

from rollcast.storage.tables import Curves

COLUMNS = "Task", "Steps", "Seed", "Return", "Random", "Round", "Minutes", "Peak MB", "Curve"


def minatar(game: str) -> list[str]:
    """As `MinAtar/<Game>-v1`. Its episodes are long, so fewer are scored."""
    kwargs = f"env.kwargs={{game: {game}, use_minimal_action_set: true}}"
    fewer = "evaluate.episodes=30", "online.evaluate_episodes=5"
    return ["env.id=minatar.gym:BaseEnv", kwargs, *fewer]


DOOR_KEY = "env.kwargs={task: MiniGrid-DoorKey-5x5-v0, tile_size: 4}"
TASKS = {
    "cartpole": (20_000, ["env.id=CartPole-v1"]),
    "acrobot": (50_000, ["env.id=Acrobot-v1"]),
    "frozenlake": (50_000, ["env.id=FrozenLake-v1", "evaluate.episodes=1000"]),
    "mountaincar": (100_000, ["env.id=MountainCar-v0"]),
    "lunarlander": (100_000, ["env.id=LunarLander-v3"]),
    "taxi": (100_000, ["env.id=Taxi-v4"]),
    "deep_sea": (30_000, [f"env.id={Path(__file__).with_name('deep_sea.py')}:DeepSea"]),
    "doorkey": (100_000, ["env.id=rollcast.envs.suites:minigrid", DOOR_KEY]),
    **{game: (500_000, minatar(game)) for game in ("breakout", "freeway", "space_invaders")},
}


def run(task: str, seed: int, changes: list[str], into: Path) -> list[object]:
    steps, named = TASKS[task]
    project = Path(tempfile.mkdtemp(prefix=f"{task}-{seed}-", dir=into))
    init(project, [], [*named, f"online.env_steps={steps}", f"seed={seed}", *changes])
    with (project / "log.txt").open("w") as log:
        process = subprocess.Popen([*ROLLCAST, "run"], cwd=project, stdout=log, stderr=log)
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"rollcast run failed; see {log.name}")
    scores = json.loads((project / "out/evaluate/metrics.json").read_text())
    curve = Curves.load(project / "out/online").series("online/evaluation_return")
    return [
        *(task, f"{scores['env_steps']:,}", seed),
        *(f"{scores[name]:.4g}" for name in ("return_mean", "random_return_mean")),
        scores.get("delivered_round", "last"),
        f"{(used.ru_utime + used.ru_stime) / 60:.1f}",
        used.ru_maxrss // 1024,
        ", ".join(f"{value:.3g}" for _, value in curve),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for task in arguments.tasks or TASKS:
        for seed in arguments.seeds:
            cells = run(task, seed, arguments.set, arguments.into)
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
