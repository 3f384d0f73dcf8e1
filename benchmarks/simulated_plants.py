"""Sets the report's intervals and `rollcast score` against simulated plants whose truth is known.

python benchmarks/simulated_plants.py [--first 0] [--cases 100] [--set KEY=VALUE]

Each plant is linear, of first or second order, with a dead time, sensor noise and in half the
cases a drifting disturbance. Odd cases run under PI control with setpoint changes.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import rollcast
from rollcast.cli.init import plan_project
from rollcast.cli.score import score_log
from rollcast.data.timeline import Timeline
from rollcast.importers.files import read_files
from rollcast.plant.log import Record
from rollcast.plant.responses import measure_responses
from rollcast.settings.reader import parse_assignments
from rollcast.settings.trees import merge

ROWS, FRESH_ROWS = 3000, 1000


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


def try_case(case: int, assignments: list[str], folder: Path) -> dict[str, bool]:
    plant = Plant.random(case)
    path = plant.log(folder / "log.csv", ROWS, [1, case])
    roles = {"data": {"states": ["y"], "actions": ["u"]}, "model": {"judge": False}, "seed": case}
    settings = plan_project([path], None, merge(roles, parse_assignments(assignments)))[0]
    settings = replace(settings, data=replace(settings.data, files=(str(path),)))
    rollouts = rollcast.collect(settings)
    model = rollcast.fit_model(settings, rollouts).model()
    record = Record(Timeline(rollouts, rollouts.learnable), model.history)
    gain = measure_responses(model, record)[0].gain

    def holds(factor: float) -> bool:
        plant.log(path, FRESH_ROWS, [2, case], factor)
        return bool(score_log(model, rollouts, read_files(settings.data)[0])["holds"])

    found = {
        "the interval holds the gain": gain.low <= plant.gain <= gain.high,
        "it lies within 20% of the gain": gain.high - gain.low < 0.4 * abs(plant.gain),
        "a fresh log passes": holds(1),
        "a changed gain is flagged": not holds(1.3 if case % 4 < 2 else 0.7),
    }
    shares = " ".join(f"{end / plant.gain:.3f}" for end in gain)
    print(case, model.selection.get("chosen"), shares, *found.values(), sep="; ", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments, counts = parser.parse_args(), Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder:
        for case in range(arguments.first, arguments.first + arguments.cases):
            for name, is_met in try_case(case, arguments.set, Path(folder)).items():
                counts[name, "under PI" if case % 2 else "open loop"] += is_met
    for (name, loop), count in sorted(counts.items()):
        print(f"{name}, {loop}: {count} of {arguments.cases // 2}")


if __name__ == "__main__":
    main()
