"""Two classic processes, and the logs that their PI controllers leave."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollcast.actors.base import Actor
from rollcast.storage.tables import write_csv

SUBSTEPS = 10
# The true state, the action and a disturbance's size -> the state's rate of change.
Rates = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
# The readings and the setpoints -> the action.
Control = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ProcessRun(NamedTuple):
    """Each is [rows, .]."""

    truth: np.ndarray  # of what is measured
    reading: np.ndarray
    setpoint: np.ndarray
    action: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.truth[:, : self.setpoint.shape[1]] - self.setpoint

    @property
    def travel(self) -> float:
        return float(np.abs(np.diff(self.action, axis=0)).sum())


@dataclass(frozen=True, kw_only=True, eq=False)
class Process:
    """The first states are measured, and the first of those are tracked, each by its own action."""

    states: tuple[str, ...]
    actions: tuple[str, ...]
    rates: Rates
    period: float  # in seconds
    rest: np.ndarray  # a steady state
    resting_action: np.ndarray
    action_range: tuple[float, float]
    noise: np.ndarray  # the sensors' standard deviations
    setpoint_range: float  # on either side of the steady state
    held_rows: tuple[int, int]  # the least and the most that a setpoint lasts
    gains: np.ndarray  # of the PI loops
    integral_times: np.ndarray
    dead_rows: int = 0

    @property
    def setpoint_names(self) -> list[str]:
        return [f"{state}_sp" for state in self.states[: len(self.actions)]]

    @property
    def settings(self) -> dict[str, object]:
        """For a project on its log, by their dotted keys."""
        roles = {"data.time": "t", "data.states": self.states, "data.actions": self.actions}
        return roles | {"reward.track": dict(zip(self.states, self.setpoint_names, strict=False))}

    def setpoints(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Steps at random, at other times in each loop."""
        columns = []
        for rest in self.rest[: len(self.actions)]:
            levels = rest + self.setpoint_range * rng.uniform(-1, 1, rows)
            columns.append(levels.round(2).repeat(rng.integers(*self.held_rows, rows))[:rows])
        return np.column_stack(columns)

    def pi(self) -> Control:
        """It stops integrating at the ends of the range."""
        integral = self.resting_action.copy()

        def control(reading: np.ndarray, setpoint: np.ndarray) -> np.ndarray:
            proportional = self.gains * (setpoint - reading[: len(setpoint)])
            wanted = integral + proportional
            action = wanted.clip(*self.action_range)
            integral[:] += (action == wanted) * proportional * self.period / self.integral_times
            return action

        return control

    def control_by(self, policy: Actor) -> Control:
        """The policy is told what the actuators made of its last action."""
        carry, applied, names = None, None, [*self.states, *self.setpoint_names]

        def control(reading: np.ndarray, setpoint: np.ndarray) -> np.ndarray:
            nonlocal carry, applied
            row = dict(zip(names, [*reading, *setpoint], strict=True))
            action, carry = policy.act(row, carry, applied=applied)
            return (applied := np.clip(action, *self.action_range))

        return control

    def run(
        self,
        control: Control,
        setpoints: np.ndarray,
        rng: np.random.Generator,
        disturbance: np.ndarray | float = 0.0,
    ) -> ProcessRun:
        """From the steady state. The disturbance is of one size, or of one for each row."""
        state, rows = self.rest, []
        waiting = deque([self.resting_action] * self.dead_rows)
        for setpoint, size in zip(setpoints, np.resize(disturbance, len(setpoints)), strict=True):
            truth = state[: len(self.states)]
            reading = truth + self.noise * rng.standard_normal(len(truth))
            waiting.append(np.clip(control(reading, setpoint), *self.action_range))
            rows.append((truth, reading, setpoint, waiting[-1]))
            state = self.advance(state, waiting.popleft(), size)
        return ProcessRun(*map(np.array, zip(*rows, strict=True)))

    def advance(self, state: np.ndarray, action: np.ndarray, disturbance: float) -> np.ndarray:
        """By one period, with the midpoint rule. No state can be negative."""
        step = self.period / SUBSTEPS
        for _ in range(SUBSTEPS):
            halfway = np.maximum(state + step / 2 * self.rates(state, action, disturbance), 0)
            state = np.maximum(state + step * self.rates(halfway, action, disturbance), 0)
        return state

    def write_log(self, path: Path, rows: int = 3000, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.write(path, self.run(self.pi(), self.setpoints(rows, rng), rng))

    def write(self, path: Path, run: ProcessRun) -> None:
        header = ["t", *self.states, *self.setpoint_names, *self.actions]
        times = np.arange(len(run.action)) * self.period
        write_csv(path, header, np.column_stack([times, *run[1:]]).round(4).tolist())


def quadruple_tank(is_minimum_phase: bool = True) -> Process:
    """Johansson (2000), in cm, s and V. The disturbance widens the first tank's outlet by a share.

    Each pump feeds a lower tank, and the upper tank above the other one.
    """
    areas, outlets = np.array([28.0, 32, 28, 32]), np.array([0.071, 0.057, 0.071, 0.057])
    valves, pumps, voltage, gains, times = (
        ([0.70, 0.60], [3.33, 3.35], 3.00, [3.0, 2.7], [30, 40])
        if is_minimum_phase
        else ([0.43, 0.34], [3.14, 3.29], 3.15, [1.5, -0.12], [110, 220])
    )
    feeds = np.vstack([np.diag(valves), np.diag(1 - np.array(valves))[::-1]]) * pumps
    drains = np.eye(4) - np.eye(4, k=2)

    def rates(levels: np.ndarray, voltages: np.ndarray, leak: float) -> np.ndarray:
        flows = outlets * (2 * 981 * levels) ** 0.5
        return (feeds @ voltages - drains @ flows - flows * [leak, 0, 0, 0]) / areas

    return Process(
        states=("h1", "h2"),
        actions=("v1", "v2"),
        rates=rates,
        period=5.0,
        rest=(np.linalg.solve(drains, feeds.sum(axis=1) * voltage) / outlets) ** 2 / (2 * 981),
        resting_action=np.full(2, voltage),
        action_range=(0.0, 10.0),
        noise=np.full(2, 0.05),
        setpoint_range=1.5,
        held_rows=(60, 160) if is_minimum_phase else (200, 400),
        gains=np.array(gains) / 2,  # which he gives for sensors of 0.5 V/cm
        integral_times=np.array(times, float),
    )


def cstr() -> Process:
    """Henson and Seborg's exothermic stirred tank reactor, in K, mol/L and s.

    The coolant's temperature holds the reactor's. The disturbance warms the feed by that many K.
    """

    def rates(state: np.ndarray, coolant: np.ndarray, warming: float) -> np.ndarray:
        temperature, concentration = state
        reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
        cooling = 5e4 / 23_900 * (temperature - coolant[0])
        heating = 350 + warming - temperature + 5e4 / 239 * reaction
        return np.array([heating - cooling, 1 - concentration - reaction]) / 60

    return Process(
        states=("temperature", "concentration"),
        actions=("coolant",),
        rates=rates,
        period=3.0,
        rest=np.array([324.475, 0.87725]),
        resting_action=np.array([300.0]),
        action_range=(250.0, 350.0),
        noise=np.array([0.2, 0.002]),
        setpoint_range=10.0,
        held_rows=(60, 160),
        gains=np.array([4.6]),
        integral_times=np.array([55.0]),
    )
