"""Sets the report's intervals and `rollcast score` against simulated plants whose truth is known.

python benchmarks/simulated_plants.py [--first 0] [--cases 100] [--set KEY=VALUE]

Each case has a linear plant, of first or second order, with a dead time, sensor noise and in half
the cases a drifting disturbance. In odd cases it runs under PI control with setpoint changes. Each
case also has one loop of `untidy_plants.py`.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from untidy_plants import draw_plant

import rollcast
from rollcast.cli.init import plan_project
from rollcast.cli.score import Monitor
from rollcast.importers.files import read_files
from rollcast.plant.log import PlantLog
from rollcast.plant.responses import measure_responses
from rollcast.settings.reader import parse_assignments
from rollcast.settings.trees import merge, nest

ROWS, FRESH_ROWS, FRESH_LOGS = 3000, 1000, 4
PASSES, FLAGGED = "a fresh log passes", "a changed gain is flagged"

Checks = dict[tuple[str, str], list[bool]]  # by what is checked, and on which kind of plant


@dataclass(frozen=True)
class Plant:
    gain: float
    lags: tuple[float, float]  # time constants, in rows
    delay: int
    noise: float  # as a share of the gain, like the next
    drift: float
    is_controlled: bool

    @classmethod
    def random(cls, case: int) -> "Plant":
        rng = np.random.default_rng([0, case])
        slow = rng.uniform(4, 40)
        lags = slow, rng.choice([1e-3, rng.uniform(0.1, 0.5) * slow])
        gain = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 1)
        noise, drift = rng.uniform(0.01, 0.08), rng.choice([0, rng.uniform(0.02, 0.1)])
        return cls(gain, lags, int(rng.integers(1, 16)), noise, drift, case % 2 == 1)

    def log(self, path: Path, rows: int, seed: list[int], factor: float = 1) -> Path:
        """`factor` changes the gain, and neither the noise nor the controller."""
        rng, (slow, fast) = np.random.default_rng(seed), self.lags
        holds = rng.integers(30, 150, rows) if self.is_controlled else rng.integers(5, 80, rows)
        steps = rng.uniform(-1, 1, rows).repeat(holds)[:rows]
        lateness = self.delay + fast + 1  # for Skogestad's rules, detuned
        proportional = slow / (3 * lateness * self.gain)
        u, y = np.zeros(rows + self.delay), np.zeros(rows)
        first = second = disturbance = integral = 0.0
        for t in range(rows):
            disturbance = 0.98 * disturbance + 0.2 * self.drift * rng.normal()
            y[t] = second + self.gain * (disturbance + self.noise * rng.normal())
            error = self.gain * steps[t] - y[t]
            integral += error / min(slow, 12 * lateness)
            u[t + self.delay] = (
                proportional * (error + integral) if self.is_controlled else steps[t]
            )
            first += (1 - np.exp(-1 / fast)) * (factor * self.gain * u[t] - first)
            second += (1 - np.exp(-1 / slow)) * (first - second)
        pl.DataFrame({"y": 20 + y, "u": 50 + u[self.delay :]}).write_csv(path, float_precision=4)
        return path


def learned(path: Path, values: dict, assignments: list[str]) -> tuple:
    """The model, its rollouts, and what tells whether it holds on another file."""
    chosen = merge(nest(values | {"model.judge": False}), parse_assignments(assignments))
    settings = plan_project([path], None, chosen)[0]
    settings = replace(settings, data=replace(settings.data, files=(str(path),)))
    rollouts = rollcast.collect(settings)
    model = rollcast.fit_model(settings, rollouts).model()
    monitor = Monitor(model, rollouts)

    def holds(other: Path) -> bool:
        return monitor.score(read_files(replace(settings.data, files=(str(other),)))[0])["holds"]

    return model, rollouts, holds


def try_linear(case: int, assignments: list[str], path: Path) -> Checks:
    plant, roles = Plant.random(case), {"data.states": ["y"], "data.actions": ["u"], "seed": case}
    model, rollouts, holds = learned(plant.log(path, ROWS, [1, case]), roles, assignments)
    gain = measure_responses(model, PlantLog.whole(rollouts).record(model.history))[0].gain
    fresh = (plant.log(path, FRESH_ROWS, [2, case, log]) for log in range(FRESH_LOGS))
    loop = "under PI" if plant.is_controlled else "open loop"
    return {
        ("the interval holds the gain", loop): [gain.low <= plant.gain <= gain.high],
        (PASSES, loop): [holds(log) for log in fresh],
        (FLAGGED, loop): [not holds(plant.log(path, FRESH_ROWS, [3, case], factor_of(case)))],
    }


def try_untidy(case: int, assignments: list[str], path: Path) -> Checks:
    """Its later logs are as long as the first, and come from the plant as that one left it."""
    plant = draw_plant(case, loops=1)
    plant.write_log(path)
    holds = learned(path, plant.settings, assignments)[2]

    def later(log: int, factor: float = 1) -> Path:
        (own,), (gain, delay) = plant.couplings, plant.change[:, 0]
        now = [own._replace(gain=own.gain * gain * factor, delay=own.delay * delay)]
        # Another length gives other setpoints, loads and noise, but the same historian.
        rows, same = plant.rows + 37 * (1 + log), np.ones_like(plant.change)
        replace(plant, couplings=now, change=same, rows=rows).write_log(path)
        return path

    kind = "untidy" if (plant.change == 1).all() else "changed within the first log"
    return {
        (PASSES, kind): [holds(later(log)) for log in range(FRESH_LOGS)],
        (FLAGGED, kind): [not holds(later(FRESH_LOGS, factor_of(case)))],
    }


def factor_of(case: int) -> float:
    return 1.3 if case % 4 < 2 else 0.7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments, results = parser.parse_args(), defaultdict(list)
    cases = range(arguments.first, arguments.first + arguments.cases)
    with tempfile.TemporaryDirectory() as folder:
        for case, attempt in product(cases, (try_linear, try_untidy)):
            for check, met in attempt(case, arguments.set, Path(folder) / "log.csv").items():
                print(case, *check, f"{sum(met)} of {len(met)}", sep="; ", flush=True)
                results[check] += met
    for (name, kind), met in sorted(results.items()):
        print(f"{name}, {kind}: {sum(met)} of {len(met)}")


if __name__ == "__main__":
    main()
