"""Times the fit of a neural state-space model beside jax-sysid's, and scores both alike.

python benchmarks/identification.py DATA_FOLDER [--seeds 0 1 2] [--logs tanks silverbox]

Both sides are told the model's size. rollcast gets a short and the default budget. jax-sysid gets
several, since only the test record could tell it when it has reached our error.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from peers import Peer

import rollcast
from rollcast.cli.init import plan_project
from rollcast.plant.diagnostics.identification import SEEN_ROWS

UPDATES = (150, 500)


class Contest(NamedTuple):
    order: int
    units: int
    # The rest is for jax-sysid, whose every iteration runs through all the rows that it is given.
    rows: int
    ridge: float
    adam: tuple[int, float]  # steps, and the learning rate
    iterations: tuple[int, ...]


CONTESTS = {
    "tanks": Contest(2, 8, 1024, 1e-3, (1000, 1e-3), (2000, 6000)),
    "silverbox": Contest(3, 16, 8700, 1e-9, (300, 1e-4), (1500, 4000)),
}
Result = tuple[str, float, np.ndarray]  # who, the seconds of the fit, and the free run


def records(data: Path, log: str) -> list[np.ndarray]:
    """The training and the test record, with columns y and u."""
    if log == "tanks":
        table = pl.read_csv(data / "tanks/dataBenchmark.csv", infer_schema_length=None)
        return [table[f"y{part}", f"u{part}"].drop_nulls().to_numpy() for part in ("Est", "Val")]
    return [pl.read_csv(data / log / f"{p}.csv")["y", "u"].to_numpy() for p in ("train", "test")]


def ours(folder: Path, parts: list[np.ndarray], contest: Contest, seed: int) -> Iterator[Result]:
    paths = [folder / "train.csv", folder / "test.csv"]
    for path, rows in zip(paths, parts, strict=True):
        pl.DataFrame(rows, ["y", "u"]).write_csv(path)
    data = {"states": ["y"], "actions": ["u"], "acts_on": "own_row", "test_files": [str(paths[1])]}
    size = {"order": contest.order, "units": contest.units}
    for updates in UPDATES:
        model = {"kind": "statespace", "statespace": size, "updates": updates, "judge": False}
        chosen = {"data": data, "model": model, "seed": seed}
        settings = plan_project(paths[:1], None, chosen)[0]
        files = replace(settings.data, files=(str(paths[0]),), test_files=(str(paths[1]),))
        settings = replace(settings, data=files)
        rollouts, started = rollcast.collect(settings), time.perf_counter()
        fitted = rollcast.fit_model(settings, rollouts).model()
        seconds = time.perf_counter() - started
        forecast = fitted.forecast(parts[1][:SEEN_ROWS], parts[1][SEEN_ROWS:, 1:])
        yield f"rollcast, {updates} updates", seconds, forecast.mean[:, 0]


def theirs(folder: Path, parts: list[np.ndarray], contest: Contest, seed: int) -> Iterator[Result]:
    np.savez(folder / "records.npz", train=parts[0][: contest.rows], test=parts[1])
    files = {"records": str(folder / "records.npz"), "forecast": str(folder / "forecast.npy")}
    size = {name: getattr(contest, name) for name in ("order", "units", "ridge", "adam")}
    for iterations in contest.iterations:
        with Peer(
            "jax_sysid", "identify", iterations=iterations, seed=seed, **files, **size
        ) as peer:
            seconds = peer()
        # rollcast finds for itself where a sensor saturates, so the peer is told.
        forecast = np.load(files["forecast"]).clip(max=10)
        yield f"jax-sysid, {iterations} iterations", seconds, forecast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--logs", nargs="+", default=list(CONTESTS), choices=CONTESTS)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # XLA has no setting for one thread
    print("| Log | Seed | Fit | Seconds | Free-run RMSE |\n" + "|---" * 5 + "|")
    for log in arguments.logs:
        parts = records(arguments.data, log)
        for seed in arguments.seeds:
            for side in (ours, theirs):
                with tempfile.TemporaryDirectory() as folder:
                    for name, seconds, run in side(Path(folder), parts, CONTESTS[log], seed):
                        rmse = np.sqrt(np.mean((run - parts[1][SEEN_ROWS:, 0]) ** 2))
                        print(
                            f"| {log} | {seed} | {name} | {seconds:.1f} | {rmse:.3g} |", flush=True
                        )


if __name__ == "__main__":
    main()
