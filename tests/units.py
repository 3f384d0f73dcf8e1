"""Drawn plants with three states, three valves and a feed, and the faults that they meet."""

from collections import deque
from typing import NamedTuple

import numpy as np

from rollcast.storage.tables import write_csv

STATES, VALVES, SETPOINTS = ["a", "b", "c"], ["u", "v", "w"], ["a_sp", "b_sp"]
SIGNALS = [*STATES, "feed", *SETPOINTS, *VALVES]
ONSET, ROWS = 60, 360
LIMIT = 1.5  # on c, in its own size


class Trace(NamedTuple):
    """Each is [rows, runs, .]. States are offsets from rest, in each one's own size."""

    truth: np.ndarray
    setpoint: np.ndarray
    applied: np.ndarray
    statuses: np.ndarray  # the controller's, and then those of `SIGNALS`


class Unit:
    """PI loops hold a with u and b with v. By hand, w moves a and c. A size is 10% of a valve."""

    setpoint_names = SETPOINTS

    def __init__(self, seed, resolution=0.0, lab_rows=1):
        """The `resolution` is that of a, in its size, and b is sampled every `lab_rows`."""
        self.seed, self.resolution, self.lab_rows = seed, resolution, lab_rows
        rng = np.random.default_rng(seed)
        self.size = 10 ** rng.uniform(-2, 2, 3)
        self.rest = self.size * rng.uniform(8, 40, 3)
        shape = np.array([[1, 0.25, 0.7, 0.5], [0.25, 1, 0, 0.3], [0, 0.25, 1, 0.2]])
        self.gain = shape * rng.uniform(0.7, 1.3, (3, 4)) * rng.choice([-1, 1], (3, 4)) / 10
        self.lag, self.delay = rng.uniform(4, 14, 3), rng.integers(0, 4, 4)
        self.noise = rng.uniform(0.005, 0.025, 3)
        self.settings = {
            "data.time": "t",
            "data.states": STATES,
            "data.actions": VALVES,
            "data.outside": ["feed"],
            "reward.track": dict(zip(STATES, SETPOINTS, strict=False)),
            "reward.limits": [f"c <= {self.in_units(2, LIMIT)}"],
            "policy.action_low": [0] * 3,
            "policy.action_high": [100] * 3,
        }

    def in_units(self, state, offset):
        return self.rest[state] + self.size[state] * offset

    def run(self, control, faults, rows=ROWS, seed=1):
        """A run for each fault. `control` takes the readings and the applied valves of them all."""
        rng, count = np.random.default_rng([self.seed, seed]), len(faults)
        levels = rng.uniform(-1, 1, (rows, count, 3)).repeat(70, axis=0)
        levels = np.dstack([np.roll(levels[..., i], 23 * i, axis=0)[:rows] for i in range(3)])
        levels[:, [fault is not healthy for fault in faults]] = 0
        state, load, valves = np.zeros((count, 3)), np.zeros((count, 4)), np.full((count, 3), 50.0)
        past, found, held = deque([load] * 4, 4), [], [{} for _ in faults]
        for row in range(rows):
            now = np.hstack([state, np.zeros((count, 3)), np.full((count, 3), np.nan)])
            now[:, 3:6] = levels[row]
            plants = [dict(zip(SIGNALS, each, strict=True)) for each in now]
            errors = [
                fault(row - ONSET, plant) or {} if row >= ONSET else {}
                for fault, plant in zip(faults, plants, strict=True)
            ]
            truth, feed, setpoint, manual = np.hsplit(
                np.array([[*p.values()] for p in plants]), [3, 4, 6]
            )
            reading = truth + self.noise * rng.standard_normal((count, 3))
            if self.resolution:
                reading[:, 0] = (reading[:, 0] / self.resolution).round() * self.resolution
            if row % self.lab_rows == 0:
                sample = reading[:, 1]
            reading[:, 1] = sample
            parts = (
                self.in_units(slice(3), reading),
                100 + 10 * feed,
                self.in_units(slice(2), setpoint),
            )
            shown = np.hstack(parts, dtype=np.float32)
            for own, error, last in zip(shown, errors, held, strict=True):
                for name, value in error.items():
                    place = SIGNALS.index(name)
                    own[place] = last.setdefault(name, own[place]) if value == "frozen" else value
            chosen, statuses = control(shown, valves.astype(np.float32))
            valves = np.where(np.isnan(manual), chosen, manual)
            found.append((truth, setpoint, valves, statuses, shown))
            load = 0.99 * load + 0.02 * rng.standard_normal(load.shape)
            past.appendleft(np.hstack([valves - 50, 10 * feed]) + load)
            inputs = np.array(past)[self.delay, :, range(4)].T
            state = state + (1 - np.exp(-1 / self.lag)) * (inputs @ self.gain.T - state)
        *parts, self.shown = map(np.array, zip(*found, strict=True))
        return Trace(*parts)

    def write_log(self, path, rows=1200):
        slow = 2.5 + self.delay[:2] + np.array([0, self.lab_rows])
        gain, integral = self.lag[:2] / self.gain.diagonal()[:2] / slow / 3, np.full(2, 50.0)
        by_hand = iter(np.random.default_rng(self.seed).uniform(40, 60, rows).repeat(45))

        def control(shown, _):
            error = (shown[0, 4:] - shown[0, :2]) / self.size[:2]
            integral[:] += gain * error / self.lag[:2]
            return np.append(integral + gain * error, next(by_hand)).clip(0, 100)[None], 0

        valves = self.run(control, [healthy], rows, seed=0).applied
        table = np.column_stack([np.arange(rows), self.shown[:, 0], valves[:, 0]])
        write_csv(path, ["t", *SIGNALS], table.tolist())


# A fault changes the plant's true values, and returns the readings that differ from them.


def healthy(row, plant):
    pass


def valve_in_manual(row, plant):
    plant["u"] = 46.0


def valve_back_from_manual(row, plant):
    plant["u"] = 46.0 if row < 100 else np.nan


def real_upset(row, plant):
    plant["c"] += 4.0


def minor_sensor_lost(row, plant):
    plant["feed"] += row > 30
    return {"c": np.nan}


def tracked_sensor_lost(row, plant):
    plant["b_sp"] += row > 30
    return {"a": -999}


def sensor_lost_in_a_move(row, plant):
    plant["a_sp"] += 1.5
    return {"a": np.nan, "b": np.nan, "c": np.nan} if row else {}


def sensor_frozen(row, plant):
    plant["a_sp"] += 0.5 * (row > 2)
    return {"a": "frozen"}


def setpoint_reads_zero(row, plant):
    return {"a_sp": 0}


def feed_reads_zero(row, plant):
    return {"feed": 0}


def state_reads_zero(row, plant):
    return {"a": 0} if row < 100 else {}


FAULTS = [
    valve_in_manual,
    valve_back_from_manual,
    real_upset,
    minor_sensor_lost,
    tracked_sensor_lost,
    sensor_lost_in_a_move,
    sensor_frozen,
    setpoint_reads_zero,
    feed_reads_zero,
    state_reads_zero,
    *[healthy] * 10,
]
