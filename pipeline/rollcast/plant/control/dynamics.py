"""A model as one dense step, with the disturbance states that make control offset-free.

All is in standard units. With v the outside inputs and then the action, and f = [z, v, 1]:

    [z', y] = [f, tanh(f hidden)] readout      y predicts the next row's states

z holds the members' states, a line of past values for each dead time, a disturbance that adds to
each action, and one that adds to each state. The disturbances stay as they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rollcast.models.base import WorldModel
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.plant import Plant
from rollcast.plant.identify.structure import Tap
from rollcast.plant.log import Record, Scales, flat
from rollcast.plant.system import LocalModel


class Dynamics(NamedTuple):
    hidden: np.ndarray  # [F, units]
    readout: np.ndarray  # [F + units, size + S]
    noise_gain: np.ndarray  # [S, size]: how the error of y enters z'

    @property
    def size(self) -> int:
        return self.noise_gain.shape[1]

    @property
    def inputs(self) -> int:
        return len(self.hidden) - self.size - 1

    @property
    def is_linear(self) -> bool:
        return not self.hidden.size

    def run(self, state: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `state` [N, size] under `inputs` [T, N, m]: each step's z' and y."""
        (width, units), size = self.hidden.shape, self.size
        first, second = np.hstack([self.hidden, self.readout[:width]]), self.readout[width:]
        sums = inputs @ first[size:-1] + first[-1]
        for now in sums:
            now += state @ first[:size]
            if units:
                now[:, units:] += np.tanh(now[:, :units]) @ second
            state = now[:, units : units + size]
        return sums[..., units : units + size], sums[..., units + size :]

    def linearised(self, states: np.ndarray, inputs: np.ndarray) -> "Dynamics":
        """With each hidden unit replaced by its mean slope and level over these N points."""
        sums = np.hstack([states, inputs]) @ self.hidden[:-1] + self.hidden[-1]
        slopes, width = np.mean(1 - np.tanh(sums) ** 2, axis=0), len(self.hidden)
        lines = self.hidden * slopes
        lines[-1] += np.mean(np.tanh(sums) - slopes * sums, axis=0)
        readout = self.readout[:width] + lines @ self.readout[width:]
        return Dynamics(self.hidden[:, :0], readout, self.noise_gain)

    def step_responses(self, steps: int) -> np.ndarray:
        """[steps, m, S] of a linear model."""
        inputs = np.eye(1 + self.inputs, self.inputs, -1)
        with np.errstate(all="ignore"):
            runs = self.run(np.zeros((len(inputs), self.size)), np.tile(inputs, (steps, 1, 1)))[1]
            return runs[:, 1:] - runs[:, :1]


def dynamics_of(
    model: WorldModel, record: Record, positions: np.ndarray
) -> tuple[Dynamics, np.ndarray]:
    """And z [N, size] at those positions. Any model but a state-space model is linearised."""
    spec, rows = model.spec, record.rows(positions)
    windows = flat(record.scales.restore(rows)).astype(np.float32)
    windows, actions = np.hsplit(windows, [spec.window_size(model.history)])
    if isinstance(model, StateSpaceModel):
        count, taps = 1 if model.has_nominal else model.members, model.taps
        plants = [Plant._make(part[member] for part in model.plant) for member in range(count)]
        carry = model.start(torch.from_numpy(windows).to(model.device)).numpy(force=True)
        own = carry[:, windows.shape[1] :][:, : count * model.order]
    else:
        usual = np.square(rows).sum(axis=(0, 2)).argmin(keepdims=True)
        local = model.local_model(windows[usual], actions[usual])
        plants, taps = [_in_standard_units(local, record.scales)], local.taps
        own = np.zeros((len(positions), len(local.a)))
    past = [rows[-1 - lag, :, column] for column, lag in _delay_lines(taps)]
    undisturbed = np.zeros((len(own), record.actions + record.states))
    return _joined(plants, taps, record), np.column_stack([own, *past, undisturbed])


def _delay_lines(taps: Sequence[Tap]) -> list[Tap]:
    return sorted({(column, lag) for column, delay in taps for lag in range(1, delay + 1)})


def _in_standard_units(local: LocalModel, scales: Scales) -> Plant:
    """It takes the log's mean for a steady state. The disturbance states make up for the rest."""
    of_states = scales.deviation[: len(local.c)]
    of_inputs = scales.deviation[[column for column, _ in local.taps]]
    following = np.hstack([local.a, local.b * of_inputs])
    predicted = np.hstack([local.c, local.d * of_inputs]) / of_states[:, None]
    readout = np.pad(np.vstack([following, predicted]), [(0, 0), (0, 1)])
    # An ARX model's state has the units of its outputs.
    units = np.resize(of_states, len(local.a))
    readout[: len(units)] /= units[:, None]
    readout[:, : len(units)] *= units
    gain = local.k * of_states / units[:, None]
    return Plant(np.zeros((readout.shape[1], 0)), readout, gain, np.empty(0))


def _joined(plants: Sequence[Plant], taps: Sequence[Tap], record: Record) -> Dynamics:
    """Each member takes in the mean of their predictions, which keeps them together."""
    count, order, lines = len(plants), plants[0].order, _delay_lines(taps)
    states, actions, units = record.states, record.actions, plants[0].hidden.shape[1]
    sizes = [count * order, len(lines), actions, states, record.columns - states, 1, count * units]
    # Every signal below is a matrix that picks or mixes the features.
    own, past, load, bias, now, one, active = np.hsplit(np.eye(sum(sizes)), np.cumsum(sizes[:-1]))
    now = now + np.pad(load, [(0, 0), (now.shape[1] - actions, 0)])

    def signal(column: int, lag: int) -> np.ndarray:
        return past[:, lines.index((column, lag))] if lag else now[:, column - states]

    hidden, outputs = [], []
    for member, plant in enumerate(plants):
        mine = own[:, member * order : (member + 1) * order]
        features = np.column_stack([mine, *(signal(*tap) for tap in taps), one])
        hidden.append(features @ plant.hidden)
        features = np.hstack([features, active[:, member * units : (member + 1) * units]])
        outputs.append(np.hsplit(features @ plant.readout.T, [order]))
    mean = np.mean([predicted for _, predicted in outputs], axis=0)
    following = [x + (mean - y) @ p.gain.T for p, (x, y) in zip(plants, outputs, strict=True)]
    shifted = [signal(column, lag - 1) for column, lag in lines]
    readout = np.column_stack([*following, *shifted, load, bias, mean + bias])
    noise_gain = np.pad(np.hstack([p.gain.T for p in plants]), [(0, 0), (0, sum(sizes[1:4]))])
    return Dynamics(np.hstack(hidden)[: sum(sizes[:-1])], readout, noise_gain)
