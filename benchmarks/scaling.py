"""How cost grows: with rows, with columns, with a sweep's workers, and with tracking.

python benchmarks/scaling.py [rows] [columns] [workers] [tracking]
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from peers import ONE_THREAD

os.environ.update(ONE_THREAD)  # before NumPy starts its threads


def one_step(step: str, folder: str, rows: int, pool: int) -> tuple[float, float]:
    """Its seconds, and its peak bytes beyond those of the same step on a few rows."""
    from contests.steps import settings_with

    import rollcast

    def work(folder: Path, rows: int) -> None:
        epoch = {"model.kind": "ensemble", "model.epoch_updates": None}
        epoch |= {"model.updates": round(0.9 * rows / 64), "neighbors.pool": pool}
        settings = settings_with({"collect.steps": rows} | epoch)
        if step == "collect":
            rollcast.collect(settings).save(folder)
        else:
            fit = rollcast.find_neighbors if step == "index" else rollcast.fit_model
            fit(settings, rollcast.open_rollouts(folder)).save(folder)

    work(Path(folder, "few"), 1000)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    work(Path(folder, str(rows)), rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - started, 1024 * (peak - before)


def rows() -> None:
    spawn = multiprocessing.get_context("spawn")
    apart = ProcessPoolExecutor(1, spawn, max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, apart:
        for step, pool in (("collect", 4), ("index", 10_000), ("index", 10**6), ("epoch", 4)):
            usual, large = (apart.submit(one_step, step, folder, n, pool) for n in (10**5, 10**6))
            (short, _), (long, peak) = usual.result(), large.result()
            name = f"index with a pool of {pool:,}" if step == "index" else step
            arrays = 51e6  # of a million rows of Pendulum
            print(f"{name}: {short:.2f} s and {long:.2f} s, {long / short:.1f} times;", end=" ")
            print(f"a peak of {peak / arrays:.1f} times the arrays", flush=True)


def columns() -> None:
    import numpy as np
    from contests.timing import timed

    from rollcast.data import neighbors

    rng = np.random.default_rng(0)
    for count, free in ((14, 14), (50, 4), (50, 50), (376, 4), (376, 376)):
        points = rng.normal(size=(10_000, free)) @ np.linalg.qr(rng.normal(size=(count, free)))[0].T
        tree, blocks = (
            min(timed(lambda: list(search(points, 4)))() for _ in range(2))  # noqa: B023
            for search in (neighbors.search_tree, neighbors.search_blocks)
        )
        chosen = "blocks" if neighbors.is_wide(points) else "tree"
        print(f"{count} columns, {free} free: tree {tree:.2f} s, blocks {blocks:.2f} s; {chosen}")


def workers() -> None:
    from contests.commands import project_of
    from learning import ROLLCAST

    seconds = []
    with project_of("ddppo-pendulum", {"model.kind": "ensemble"}) as project:
        (project / "eight.yaml").write_text(f"grid: {{}}\nseeds: {list(range(8))}")
        for count in (1, 2):
            shutil.rmtree(project / "out", ignore_errors=True)
            started = time.perf_counter()
            sweep = [*ROLLCAST, "sweep", "eight.yaml", f"--workers={count}"]
            subprocess.run(sweep, cwd=project, check=True, capture_output=True)
            seconds.append(time.perf_counter() - started)
    print(f"One worker {seconds[0]:.0f} s, two {seconds[1]:.0f} s: {seconds[0] / seconds[1]:.2f}")


def tracking() -> None:
    from contests.commands import project_of

    with project_of("sac-pendulum", {"policy.updates": 16_000}) as project:
        for stage in ("collect", "neighbors", "model"):
            subprocess.run([sys.executable, f"stages/{stage}.py"], cwd=project, check=True)
        for switch in ("off", "on"):
            variables, started = os.environ | {"ROLLCAST_TRACKING": switch}, time.perf_counter()
            command = [sys.executable, "stages/policy.py"]
            subprocess.run(command, cwd=project, env=variables, check=True, capture_output=True)
            print(f"Tracking {switch}: {time.perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rows, columns, workers, tracking)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
