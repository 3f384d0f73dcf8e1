"""Draws plants of one to four PI loops, with varied forms and the traits of real logs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import signal

PERIOD, LEVEL, ORDER, COPIES = 10.0, 50.0, 3, 8
FORMS = ("lag", "two lags", "three lags", "swinging", "inverse", "lead", "integrating")
CHANCES = {
    "sudden change": 0.15,
    "slow change": 0.15,
    "deadband": 0.12,
    "swinging door": 0.12,
    "laboratory": 0.1,
    "stiction": 0.15,
    "bent valve": 0.15,
    "manual": 0.25,
    "oversampled": 0.1,
    "batches": 0.1,
    "long dead time": 0.15,
    "still setpoints": 0.08,
}
# The readings and the setpoints, and the action that was last applied -> the action.
Control = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Coupling(NamedTuple):
    """From an action to a state. Times are in rows, and an integrator's gain is its ramp rate."""

    state: int
    action: int
    form: str
    gain: float
    lag: float
    ratio: float  # of the second lag to the first
    delay: float

    def discretised(self) -> tuple[np.ndarray, ...]:
        lag, second = [self.lag, 1], [self.ratio * self.lag, 1]
        numerator, denominator = {
            "lag": ([1], lag),
            "two lags": ([1], np.polymul(lag, second)),
            "three lags": ([1], np.polymul(lag, np.polymul(second, second))),
            "swinging": ([1], [self.lag**2 / 4, (0.35 + self.ratio) * self.lag, 1]),
            "inverse": ([-self.ratio * self.lag, 1], np.polymul(lag, second)),
            "lead": ([0.6 * self.lag, 1], np.polymul(lag, second)),
            "integrating": ([1], np.polymul([1, 0], [self.ratio * self.lag / 3, 1])),
        }[self.form]
        a, b, c, *_ = signal.cont2discrete(signal.tf2ss(numerator, denominator), 1.0)
        more = (0, ORDER - len(a))
        return np.pad(a, more), np.pad(b[:, 0], more), np.pad(c[0], more)

    def simc(self, detuning: float, hold: int) -> tuple[float, float]:
        """Skogestad's PI, with his half rule for the lesser lags."""
        second = self.ratio * self.lag
        lag, more = {
            "lag": (self.lag, 0),
            "two lags": (self.lag + second / 2, second / 2),
            "three lags": (self.lag + second / 2, 1.5 * second),
            "swinging": (self.lag / 2, self.lag / 2),
            "inverse": (self.lag + second / 2, 1.5 * second),
            "lead": (self.lag / 2, 0),
            "integrating": (np.inf, second / 3),
        }[self.form]
        late = self.delay + more + hold / 2
        closed = late + detuning * max(late, self.lag / 6)
        slope = self.gain if self.form == "integrating" else self.gain / lag
        return 1 / (slope * closed), max(min(lag, 4 * closed), hold, 2)


def matrices_of(couplings: list[Coupling]) -> tuple[np.ndarray, ...]:
    """A, B and C of each, for a gain of 1 and no dead time."""
    forms = [each._replace(state=0, action=0) for each in couplings]
    found = {form: form.discretised() for form in {*forms}}
    return tuple(map(np.stack, zip(*(found[form] for form in forms), strict=True)))


class Run(NamedTuple):
    """Each is [rows, loops]."""

    truth: np.ndarray
    reading: np.ndarray
    setpoint: np.ndarray
    action: np.ndarray

    @property
    def error(self) -> float:
        return float(np.abs(self.truth - self.setpoint).mean())

    @property
    def travel(self) -> float:
        return float(np.abs(np.diff(self.action, axis=0)).mean())


@dataclass(frozen=True, eq=False)
class UntidyPlant:
    """The first couplings are the loops' own. Arrays have an entry for each loop."""

    number: int
    traits: list[str]
    couplings: list[Coupling]
    rows: int
    held_rows: int  # of a setpoint, on average
    tuning: np.ndarray  # [2, loops]: the PI's gain and integral time
    noise: np.ndarray
    load: np.ndarray  # its standard deviation, in units of the action
    load_rows: float
    drift: np.ndarray  # the same for a disturbance of the state itself
    hold: np.ndarray  # rows from one reading to the next
    stiction: np.ndarray  # [2, loops]: the band, and the share of it that the stem jumps
    bend: np.ndarray
    change: np.ndarray  # [2, loops]: factors on each action's gains and dead times, at the end
    onset: float  # of a sudden change, as a share of the log
    stored: dict[int, str] = field(default_factory=dict)  # how the historian compresses a state

    @property
    def loops(self) -> int:
        return len(self.noise)

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}{loop + 1}" for loop in range(self.loops)]

    @property
    def settings(self) -> dict[str, object]:
        """Roles, goals and the actuators' ranges."""
        return {
            "data.time": "t",
            "data.states": self.names("pv"),
            "data.actions": self.names("op"),
            "reward.track": dict(zip(self.names("pv"), self.names("sp"), strict=True)),
            "policy.action_low": [0] * self.loops,
            "policy.action_high": [100] * self.loops,
        }

    def present_gain(self, coupling: Coupling) -> float:
        return coupling.gain * self.change[0, coupling.action]

    def pi(self) -> Control:
        (gain, time), before = self.tuning, np.zeros(self.loops)

        def control(reading: np.ndarray, setpoint: np.ndarray, applied: np.ndarray) -> np.ndarray:
            error = setpoint - reading
            move, before[:] = gain * (error - before + error / time), error
            return applied + move

        return control

    def copied(self, count: int) -> "UntidyPlant":
        """As many plants side by side, which share nothing."""
        arrays = {k: np.tile(v, count) for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        couplings = [
            each._replace(state=each.state + first, action=each.action + first)
            for first in range(0, count * self.loops, self.loops)
            for each in self.couplings
        ]
        return replace(self, couplings=couplings, **arrays)

    def fresh_run(self, control: Control, draw: int = 2, rivals: int = 1) -> Run:
        """As the log leaves it, with fresh setpoints, loads and noise.

        With `rivals`, the loops are that many groups, which all meet the same.
        """
        rng = np.random.default_rng([draw, self.number])
        return self._run(control, np.ones(4 * self.held_rows), rng, rivals)

    def trial(self, policy=None) -> Run:
        """On copies of the plant. With no policy, the installed PI runs."""
        many, shape, carry = self.copied(COPIES), (COPIES, self.loops), None

        def control(reading: np.ndarray, setpoint: np.ndarray, applied: np.ndarray) -> np.ndarray:
            nonlocal carry
            rows = np.hstack([part.reshape(shape) for part in (reading, setpoint)])
            action, carry = policy.act(rows, carry, applied=applied.reshape(shape))
            return np.ravel(action)

        return many.fresh_run(control if policy else many.pi())

    def log(self) -> Run:
        rng, share = np.random.default_rng([1, self.number]), np.linspace(0, 1, self.rows)
        automatic, row = self.pi(), iter(range(self.rows))
        is_manual = np.zeros((self.rows, self.loops), bool)
        if "manual" in self.traits:
            first = rng.integers(self.rows * 3 // 4)
            is_manual[first : first + self.rows // 8, rng.integers(self.loops)] = True
        is_nudged = rng.random((self.rows, self.loops)) < 1.5 / self.held_rows
        nudges = is_nudged * rng.choice([-1.5, 1.5], is_nudged.shape)

        def control(reading: np.ndarray, setpoint: np.ndarray, applied: np.ndarray) -> np.ndarray:
            now, wanted = next(row), automatic(reading, setpoint, applied)
            # An operator who sees a large error moves against it.
            towards = np.sign(self.tuning[0] * (setpoint - reading)) * np.abs(nudges[now])
            by_hand = np.where(np.abs(setpoint - reading) > 2, towards, nudges[now])
            return np.where(is_manual[now], applied + by_hand, wanted)

        return self._run(control, share >= self.onset if self.onset else share, rng)

    def write_log(self, path: Path) -> None:
        run, rng = self.log(), np.random.default_rng([3, self.number])
        stored = run.reading.copy()
        for loop, way in self.stored.items():
            size = self.noise[loop] * 3 + rng.uniform(0.05, 0.35)
            stored[:, loop] = COMPRESSIONS[way](stored[:, loop], size)
        names = ["t", *self.names("pv"), *self.names("sp"), *self.names("op")]
        rows = np.column_stack([PERIOD * np.arange(self.rows), stored, run.setpoint, run.action])
        if "batches" in self.traits:
            length = rng.integers(self.held_rows, 2 * self.held_rows)
            rows = rows[np.arange(self.rows) % (length + length // 4) < length]
        pl.DataFrame(rows, names).write_csv(path, float_precision=3)

    def _run(
        self, control: Control, changed: np.ndarray, rng: np.random.Generator, rivals: int = 1
    ) -> Run:
        rows, loops, shape = len(changed), self.loops, (len(changed), self.loops // rivals)
        state, action, _, gain, _, _, delay = map(np.array, zip(*self.couplings, strict=True))
        a, b, c = matrices_of(self.couplings)
        setpoints = np.column_stack([self._setpoints(rows, rng) for _ in range(shape[1])] * rivals)
        load, drift = (
            size * np.tile(self._wandering(shape, rng), rivals) for size in (self.load, self.drift)
        )
        noise = self.noise * np.tile(rng.standard_normal(shape), rivals)
        factors = 1 + changed[:, None, None] * (self.change[:, action] - 1)
        first = int(delay.max() * self.change[1].max()) + 2
        pushes, x = np.zeros((first + rows, loops)), np.zeros((len(a), ORDER))
        applied, stem, reading = np.full((3, loops), LEVEL)
        (band, jump), found = self.stiction, []
        for row in range(rows):
            truth = LEVEL + drift[row] + np.bincount(state, (c * x).sum(axis=1), loops)
            reading = np.where(row % self.hold == 0, (truth + noise[row]).round(2), reading)
            applied = np.clip(control(reading, setpoints[row], applied), 0, 100)
            found.append((truth, reading, setpoints[row], applied))
            slip = applied - np.sign(applied - stem) * band * (1 - jump)
            stem = np.where(np.abs(applied - stem) > band, slip, stem)
            opening = (stem - LEVEL) * (1 + self.bend * np.tanh((stem - LEVEL) / 20))
            pushes[first + row] = opening + load[row]
            part, whole = np.modf(delay * factors[row, 1])
            newer = first + row - whole.astype(int)
            push = (1 - part) * pushes[newer, action] + part * pushes[newer - 1, action]
            x = (a @ x[..., None])[..., 0] + b * (gain * factors[row, 0] * push)[:, None]
        return Run(*map(np.array, zip(*found, strict=True)))

    def _setpoints(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        levels = LEVEL + 3 * rng.uniform(-1, 1, 200) * ("still setpoints" not in self.traits)
        lengths = rng.integers(self.held_rows // 2, 3 * self.held_rows // 2, len(levels))
        return np.append(LEVEL, levels[1:].round(1)).repeat(lengths)[:rows]

    def _wandering(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        pole = np.exp(-1 / self.load_rows)
        kicks = np.sqrt(1 - pole**2) * rng.standard_normal(shape)
        return signal.lfilter([1], [1, -pole], kicks, axis=0)


def on_change(values: np.ndarray, band: float) -> np.ndarray:
    stored = values.copy()
    for row in range(1, len(values)):
        if abs(values[row] - stored[row - 1]) <= band:
            stored[row] = stored[row - 1]
    return stored


def swinging_door(values: np.ndarray, width: float) -> np.ndarray:
    kept, least, most = [0], -np.inf, np.inf
    for row in range(1, len(values)):
        if not least <= (values[row] - values[kept[-1]]) / (row - kept[-1]) <= most:
            kept.append(row - 1)
            least, most = -np.inf, np.inf
        rise, run = values[row] - values[kept[-1]], row - kept[-1]
        least, most = max(least, (rise - width) / run), min(most, (rise + width) / run)
    kept.append(len(values) - 1)
    return np.interp(np.arange(len(values)), kept, values[kept])


COMPRESSIONS = {"deadband": on_change, "swinging door": swinging_door}


def draw_plant(number: int, loops: int | None = None, traits: list[str] | None = None):
    """The installed PI is detuned until it is calm, both at the log's start and at its end."""
    rng = np.random.default_rng([0, number])
    loops = loops or int(rng.choice([1, 2, 3, 4], p=[0.45, 0.25, 0.15, 0.15]))
    drawn = [name for name, chance in CHANCES.items() if rng.random() < chance]
    traits = drawn if traits is None else traits
    pace = 5 if "oversampled" in traits else 1

    def some(trait: str) -> np.ndarray:
        """The loops that have the trait, of which there is at least one."""
        has = (rng.random(loops) < 0.3) | (np.arange(loops) == rng.integers(loops))
        return has & (trait in traits)

    def coupling(state: int, action: int, form: str, gain: float, late: bool = False) -> Coupling:
        lag, delay = rng.uniform(6, 35), rng.uniform(25, 55) if late else rng.uniform(0, 10)
        gain = gain / (3 * pace * lag) if form == "integrating" else gain
        return Coupling(state, action, form, gain, pace * lag, rng.uniform(0.1, 0.4), pace * delay)

    gains = rng.choice([-1, 1], loops) * 10 ** rng.uniform(-0.25, 0.4, loops)
    forms, late = rng.choice(FORMS, loops).tolist(), some("long dead time")
    couplings = [coupling(i, i, forms[i], gains[i], late[i]) for i in range(loops)]
    for state, action in np.argwhere(rng.random((loops, loops)) < min(0.4, 1.5 / loops)).tolist():
        if state != action:
            share = rng.choice([-1, 1]) * rng.uniform(0.15, 0.45)
            couplings.append(coupling(state, action, "lag", share * gains[action]))
    hold = np.where(some("laboratory"), pace * rng.integers(5, 25, loops), 1)
    is_changed = some("sudden change") | some("slow change")
    change = 2 ** (is_changed * rng.choice([-1, 1], (2, loops)) * rng.uniform(0.4, 1, (2, loops)))
    slowest = max(each.lag + 2 * each.delay for each in couplings[:loops]) + hold.max()
    held_rows, size = int(max(4 * slowest, 150)), np.abs(gains)
    plant = UntidyPlant(
        number,
        traits,
        couplings,
        rows=int(max(rng.uniform(12, 24) * held_rows, 3000)),
        held_rows=held_rows,
        tuning=np.zeros((2, loops)),
        noise=rng.uniform(0.02, 0.15, loops),
        load=rng.uniform(0.3, 2, loops) / size,
        load_rows=pace * rng.uniform(60, 400),
        drift=rng.uniform(0, 0.6, loops) * (rng.random(loops) < 0.4),
        hold=hold,
        stiction=np.stack([some("stiction") * rng.uniform(0.5, 2.5) / size, rng.random(loops)]),
        bend=some("bent valve") * rng.uniform(-0.6, 0.6, loops),
        change=change,
        onset=rng.uniform(0.4, 0.8) if "sudden change" in traits else 0,
        stored={i: way for way in COMPRESSIONS for i in np.flatnonzero(some(way) & (hold == 1))},
    )
    for detuning in rng.uniform(1, 4, loops) * 1.5 ** np.arange(8)[:, None]:
        tuning = [each.simc(*own) for each, *own in zip(couplings, detuning, hold, strict=False)]
        plant = replace(plant, tuning=np.transpose(tuning))
        if _is_calm(plant) and _is_calm(replace(plant, change=np.ones((2, loops)))):
            break
    return plant


def _is_calm(plant: UntidyPlant) -> bool:
    """Whether a step of the setpoints dies away, even in a plant that is half as strong again."""
    none = np.zeros(plant.loops)
    quiet = replace(plant, noise=none, load=none, drift=none, bend=none, stiction=[none, none])
    quiet = replace(quiet, change=plant.change * [[1.5], [1]], traits=["still setpoints"])
    pi, rows = quiet.pi(), 4 * plant.held_rows
    run = quiet._run(lambda y, sp, u: pi(y, sp + 1, u), np.ones(rows), np.random.default_rng(0))
    return bool(np.ptp(run.truth[-rows // 4 :], axis=0).max() < 0.15)
