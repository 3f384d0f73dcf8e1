"""Runs recipes through `dvc repro`, a project per seed, and prints their returns as a table.

python benchmarks/learning.py RECIPE... [--seeds 0 1 2] [--set KEY=VALUE] [--from FILE]
"""

import argparse
import contextlib
import json
import os
import re
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from rollcast.storage.project import RESUME
from rollcast.storage.tables import Curves
from rollcast.workflow.tools import DVC, environment

ROLLCAST = (sys.executable, "-m", "rollcast.cli")
COLUMNS = "Recipe", "Seed", "Return", "Steps", "States", "Verdict", "Seconds", "Peak MB", "Curve"


def repro(project: Path, minutes: float | None = None) -> None:
    """Run the pipeline. When time is up, stop it and finish with the rounds that it had done."""
    with (project / "log.txt").open("a") as log:
        dvc = subprocess.Popen(
            [*DVC, "repro"], cwd=project, env=environment(), stdout=log, stderr=log, process_group=0
        )
        try:
            if dvc.wait(minutes and 60 * minutes):
                raise SystemExit(f"dvc repro failed; see {log.name}")
            return
        except subprocess.TimeoutExpired:
            rounds = checkpointed_rounds(project)
        finally:
            if dvc.poll() is None:
                os.killpg(dvc.pid, signal.SIGKILL)
                dvc.wait()
    set_rounds(project, rounds)
    repro(project)


def set_rounds(project: Path, rounds: int) -> None:
    params = project / "params.yaml"
    params.write_text(re.sub(r"  rounds: \d+", f"  rounds: {rounds}", params.read_text()))


def checkpointed_rounds(project: Path) -> int:
    manifests = (project / RESUME).glob("online-*/[0-9]*/checkpoint.json")
    return max((json.loads(path.read_text())["state"]["done"] for path in manifests), default=0)


def init(project: Path, options: list[str], changes: list[str], cwd: Path | None = None) -> None:
    command = [*ROLLCAST, "init", project, *options, *(f"--set={text}" for text in changes)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=cwd)


def new_project(recipe: str, seed: int, changes: list[str], sources: list[str], into: Path) -> Path:
    project = Path(tempfile.mkdtemp(prefix=f"{recipe}-{seed}-", dir=into))
    options = [f"--recipe={recipe}", *(f"--from={path}" for path in sources)]
    init(project, options, [*changes, f"seed={seed}"])
    return project


def run(recipe: str, seed: int, arguments: argparse.Namespace) -> str:
    project = new_project(recipe, seed, arguments.set, arguments.sources, arguments.into)
    started = processor_seconds()
    repro(project, arguments.minutes)
    rows = [describe(recipe, seed, project, processor_seconds() - started)]
    if arguments.run_on:
        set_rounds(project, arguments.run_on)
        repro(project)
        rows.append(describe(recipe, seed, project, processor_seconds() - started))
    return "\n".join(rows)


def processor_seconds() -> float:
    """Of all finished commands. Other jobs on the machine change this less than the clock."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def tracked_points(project: Path) -> list[tuple[str, int, float]]:
    """The name, step and value of each point that the stages sent to MLflow."""
    with contextlib.closing(sqlite3.connect(project / "mlflow.db")) as database:
        return database.execute("select key, step, value from metrics").fetchall()


def describe(recipe: str, seed: int, project: Path, seconds: float) -> str:
    metrics = json.loads((project / "out/evaluate/metrics.json").read_text())
    curve = Curves.load(project / "out/online").series("online/evaluation_return")
    cells = [recipe, seed, f"{metrics['return_mean']:.4g}", f"{metrics['env_steps']:,}"]
    cells += [metrics.get("states_visited", ""), metrics.get("verdict", ""), f"{seconds:.0f}"]
    cells += [resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024]  # of any run so far
    cells += [", ".join(f"{steps}: {value:.0f}" for steps, value in curve)]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+", metavar="RECIPE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--from", action="append", default=[], dest="sources", metavar="FILE")
    parser.add_argument("--minutes", type=float, help="end the online rounds after this long")
    parser.add_argument("--run-on", type=int, metavar="ROUNDS", help="then raise the rounds")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for recipe in arguments.recipes:
        for seed in arguments.seeds:
            print(run(recipe, seed, arguments), flush=True)


if __name__ == "__main__":
    main()
