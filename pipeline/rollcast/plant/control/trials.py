"""Scores many linear control laws at once, in the model's linearisations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.plant.control.design import Design
from rollcast.plant.control.tracking import MOVE_COST
from rollcast.plant.system import StateSpace

STEPS = 1500
LOAD, LOAD_SHARE = 0.5, 0.5  # its size in an action's deviations, and its errors' weight
STRONGER = 1.2  # the gain of the plant that also answers a row late
MOST_SENSITIVITY = 2.0  # its peak, Ms; that leaves a gain margin of 2
MOST_TRAVEL = 1.2  # times the logged controller's
AUTOMATIC = 0.25  # the least share of rows in which a controller moves its actions
EXCESS_POWER = 3
IMPULSE, FREQUENCIES = 1e-4, 120

# From its memory, the states, the outside inputs and the setpoints: the action that it wants.
Choose = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# From the same, and the action that was given: its next memory.
Remember = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class LinearLaw(NamedTuple):
    """Those two functions as matrices, on their arguments side by side."""

    choose: np.ndarray
    remember: np.ndarray

    @classmethod
    def of(cls, design: Design, memory: int, choose: Choose, remember: Remember) -> "LinearLaw":
        """Any constant is left out, since the trials run in deviations."""
        record, outside = design.record, len(design.tracking.plant.outside)
        sizes = np.cumsum([memory, record.states, outside, len(design.tracked), record.actions])
        probes = np.hsplit(np.eye(1 + sizes[-1], sizes[-1], -1), sizes[:-1])
        action, following = choose(*probes[:-1]), remember(*probes)
        return cls((action[1:] - action[0])[: sizes[-2]], following[1:] - following[0])


class Trials:
    """Each law meets the log's setpoints and noise, then steps of load, in each of a few plants."""

    def __init__(self, design: Design, seen: Timeline, rng: np.random.Generator) -> None:
        """`seen` holds the training rows with their setpoints."""
        self.design, record = design, design.record
        rows = seen.rollouts.observation[np.resize(seen.rows[-STEPS:], STEPS)]
        mean, deviation = (part[design.tracked] for part in record.scales)
        setpoint = (design.tracking.setpoints(rows) - mean) / deviation
        setpoint = setpoint.clip(*design.problem.admissible_setpoints())
        outside = record.scales.standard(rows[:, : len(design.tracking.plant.observed)])
        held = np.arange(STEPS) // max(5 * design.horizon // 2, STEPS // 15)
        load = LOAD * rng.standard_normal((STEPS, record.actions))[held]
        noise = design.noise * rng.standard_normal((STEPS, record.states))
        as_logged = [noise, outside[:, record.states :], setpoint, 0 * load]
        self.sizes = np.cumsum([part.shape[1] for part in as_logged])
        loaded = np.pad(load, [(0, 0), (self.sizes[-2], 0)])
        self.signals = np.stack([np.hstack(as_logged), loaded], axis=1)
        self.plants = [design.linear, *design.regions, self._late(design.linear)]
        self.most_travel = self._most_travel(seen)

    def costs(self, laws: Sequence[LinearLaw]) -> np.ndarray:
        """The goal's cost in a step, raised where the margins are thin or the travel too long."""
        stacked, tracked = LinearLaw(*map(np.stack, zip(*laws, strict=True))), self.design.tracked
        signals, (states, actions) = self.signals, self._run(stacked, self.plants, self.signals)
        # The sensors' noise would hide how much of it a law passes on to the plant.
        noise, _, setpoint, _ = np.split(signals[:, None, None], self.sizes[:-1], axis=-1)
        errors = (states - noise)[1:, ..., tracked] - setpoint[:-1]
        error = np.abs(errors).sum(axis=-1).mean(axis=(0, 2))
        travel = np.abs(np.diff(actions[..., 0, :], axis=0)).sum(axis=-1).mean(axis=0)
        cost = error @ [1, LOAD_SHARE] + MOVE_COST * travel.mean(axis=1)
        excess = self.sensitivities(stacked) / MOST_SENSITIVITY, travel[:, 0] / self.most_travel
        penalty = np.prod(np.maximum(excess, 1), axis=0) ** EXCESS_POWER
        return np.nan_to_num(cost * penalty, nan=np.inf)

    def sensitivities(self, laws: LinearLaw) -> np.ndarray:
        """The peak gain from a disturbance to what is left of it, at the states or the actions."""
        record, tracked = self.design.record, self.design.tracked
        places = [*tracked, *range(self.sizes[2], self.sizes[3])]
        impulses = np.zeros((STEPS // 2, len(places), self.sizes[3]))
        impulses[0, np.arange(len(places)), places] = IMPULSE
        plant = self.plants[0]._replace(noise_gain=0 * self.plants[0].noise_gain)
        states, actions = (part[:, :, 0] for part in self._run(laws, [plant], impulses))
        inputs = (actions + impulses[:, None, :, -record.actions :])[:, :, len(tracked) :]
        lines = np.unique(np.geomspace(1, len(impulses) // 2, FREQUENCIES).astype(int))
        peaks = [
            np.linalg.norm(np.fft.rfft(np.nan_to_num(run, nan=1e9), axis=0)[lines], 2, (2, 3))
            for run in (states[:, :, : len(tracked), tracked], inputs)
        ]
        return np.max(peaks, axis=(0, 1)) / IMPULSE

    def _run(
        self, laws: LinearLaw, plants: Sequence[StateSpace], signals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`signals` [steps, N, .] -> states and actions, each [steps, laws, plants, N, .]."""
        shape, size = (len(laws.choose), len(plants), signals.shape[1]), plants[0].order
        noise, outside, setpoint, load = np.split(signals, self.sizes[:-1], axis=-1)
        readout = np.stack([plant.readout[:-1] for plant in plants])
        driving = np.hstack([plants[0].noise_gain, np.eye(noise.shape[-1])])
        # Everything from outside the loop, as it enters the law and the plant's next [z, y].
        known = np.dstack([outside, setpoint])
        pushes = np.dstack([outside, load])[:, None] @ readout[:, size:]
        pushes[:-1] += (noise[1:] @ driving)[:, None]
        of_state, of_action = readout[:, :size], readout[:, -load.shape[-1] :]
        memory, (low, high, rate) = laws.remember.shape[-1], self.design.problem.actions
        edges = np.cumsum([memory, noise.shape[-1], known.shape[-1]])
        # The laws' arguments side by side. The names below are views into it.
        told = np.zeros((*shape, laws.remember.shape[1]))
        flat = told.reshape(shape[0], -1, told.shape[-1])
        _, states, given, action = np.split(told, edges, axis=-1)
        plant = np.zeros((*shape, driving.shape[1]))
        plant[..., size:] = noise[0]
        runs = np.empty((len(signals), *states.shape)), np.empty((len(signals), *action.shape))
        with np.errstate(all="ignore"):
            for step in range(len(signals)):
                runs[0][step] = states[:] = plant[..., size:]
                given[:] = known[step]
                wanted = (flat[..., : edges[-1]] @ laws.choose).reshape(action.shape)
                least, most = np.maximum(low, action - rate), np.minimum(high, action + rate)
                runs[1][step] = action[:] = np.minimum(np.maximum(wanted, least), most)
                flat[..., :memory] = flat @ laws.remember
                plant = plant[..., :size] @ of_state + action @ of_action + pushes[step]
        return runs

    def _late(self, plant: StateSpace) -> StateSpace:
        """A stronger plant, whose action waits for a row in the states of the load."""
        actions, readout = self.design.record.actions, plant.readout.copy()
        end = plant.order - self.design.record.states
        loads, own = slice(end - actions, end), slice(-1 - actions, -1)
        readout[loads, loads] = readout[own] = 0
        readout[own, loads] = STRONGER * np.eye(actions)
        return plant._replace(readout=readout)

    def _most_travel(self, seen: Timeline) -> float:
        """Only a controller that followed these very setpoints is a measure."""
        record, unlogged = self.design.record, self.design.tracking.unlogged(seen.rollouts)
        moves = np.abs(np.diff(record.values[-STEPS:, -record.actions :], axis=0)).sum(axis=1)
        is_measure = np.mean(moves > 0) > AUTOMATIC and not unlogged
        return MOST_TRAVEL * moves.mean() if is_measure else np.inf
