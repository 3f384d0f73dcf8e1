"""One state-space model in innovation form, and its simulation. All is in standard units.

With z = [x, v, 1], where v holds the inputs at their dead times:

    [x', y] = readout [z, tanh(z hidden)]     y is the prediction of the next row's states
    x'     += gain (measured - y)             the observer, and with random errors the noise model
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast.plant.identify.structure import Tap
from rollcast.plant.log import flat

NUMBERS_AT_ONCE = 200_000


class Plant(NamedTuple):
    """Of order n, with m taps, S states and H hidden units. An ensemble has a leading axis."""

    hidden: np.ndarray  # [n + m + 1, H]
    readout: np.ndarray  # [n + S, n + m + 1 + H]
    gain: np.ndarray  # [n, S]
    encoder: np.ndarray  # [history * columns + 1, n]: from a window, x where its taps begin

    @property
    def order(self) -> int:
        return self.gain.shape[-2]

    @property
    def parameters(self) -> np.ndarray:
        """What training moves. The encoder stays, and so fixes the basis of the state."""
        return np.concatenate([part.ravel() for part in self[:3]])

    def with_parameters(self, values: np.ndarray) -> "Plant":
        pieces = np.split(values, np.cumsum([self.hidden.size, self.readout.size]))
        shaped = (piece.reshape(part.shape) for piece, part in zip(pieces, self, strict=False))
        return Plant._make([*shaped, self.encoder])

    def widened(self, units: int, rng: np.random.Generator) -> "Plant":
        """The same function with `units` hidden units, of which the new ones have no say yet."""
        inputs, added = len(self.hidden), units - self.hidden.shape[1]
        fresh = rng.normal(size=(inputs, added)) / np.sqrt(inputs - 1)
        fresh[-1] = rng.uniform(-1.5, 1.5, added)
        readout = np.pad(self.readout, [(0, 0), (0, added)])
        return self._replace(hidden=np.hstack([self.hidden, fresh]), readout=readout)

    def encode(self, window: np.ndarray) -> np.ndarray:
        """[history, N, columns] -> [..., N, n]. The last row's action has no weight."""
        return flat(window) @ self.encoder[..., :-1, :] + self.encoder[..., -1:, :]


class Readings(NamedTuple):
    """What the observer is told at each of the first K steps, as [K, N, S].

    It takes in errors between `least` and `most`. Both are 0 for a reading that it is not shown,
    and one is 0 for a sensor at the end of its range, which only bounds the truth.
    """

    measured: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, measured: np.ndarray, limits: np.ndarray) -> "Readings":
        """`limits` [3, S] are the ends of each sensor's range, and the largest error taken in."""
        low, high, reach = limits
        least = np.where(measured >= high - 1e-6, 0.0, -reach)
        return cls(measured, least, np.where(measured <= low + 1e-6, 0.0, reach))


class Run(NamedTuple):
    """K steps, each [K, ..., N, .]."""

    state: np.ndarray  # before each step, and after the last
    units: np.ndarray
    predicted: np.ndarray
    innovation: np.ndarray  # of the steps that have readings


def longest_delay(taps: Sequence[Tap]) -> int:
    return max((delay for _, delay in taps), default=0)


def tapped(rows: np.ndarray, taps: Sequence[Tap]) -> np.ndarray:
    """[L, N, columns] -> [L - longest delay, N, m + 1]: the inputs of each step, and a 1."""
    first = longest_delay(taps)
    columns = [rows[first - delay : len(rows) - delay, :, column] for column, delay in taps]
    return np.stack([*columns, np.ones_like(rows[first:, :, 0])], axis=-1)


def simulate(
    plant: Plant,
    state: np.ndarray,
    inputs: np.ndarray,
    readings: Readings | None = None,
    noise: np.ndarray | None = None,
) -> Run:
    """From `state` [..., N, n]. Beyond the `readings` it runs free, or is driven by `noise`."""
    order, (width, units) = plant.order, plant.hidden.shape[-2:]
    readout, gain = plant.readout.mT, plant.gain.mT
    first, second = (
        np.concatenate([plant.hidden, readout[..., :width, :]], -1),
        readout[..., width:, :],
    )
    on_state, second = np.ascontiguousarray(first[..., :order, :]), np.ascontiguousarray(second)
    sums = (inputs[:, None] if state.ndim > 2 else inputs) @ first[..., order:, :]
    active, outputs = np.empty_like(sums[..., :units]), sums[..., units:]
    states, predicted = outputs[..., :order], outputs[..., order:]
    innovation = np.empty_like(predicted[: len(readings.measured) if readings else 0])
    start = state
    for k in range(len(inputs)):
        sums[k] += state @ on_state
        if units:
            outputs[k] += np.tanh(sums[k, ..., :units], out=active[k]) @ second
        state = states[k]
        if readings and k < len(innovation):
            error = np.maximum(readings.measured[k] - predicted[k], readings.least[k])
            state += np.minimum(error, readings.most[k], out=innovation[k]) @ gain
        elif noise is not None:
            state += noise[k] @ gain
    return Run(np.concatenate([start[None], states]), active, predicted, innovation)


def observed_state(
    plant: Plant, rows: np.ndarray, history: int, taps: Sequence[Tap], limits: np.ndarray
) -> np.ndarray:
    """The state once the observer has read `rows` [L, N, columns], of which there are enough."""
    measured = rows[longest_delay(taps) + 1 :, :, : limits.shape[1]]
    inputs, state = tapped(rows, taps)[:-1], plant.encode(rows[:history])
    steps = 1 + NUMBERS_AT_ONCE // state.size
    for some in (slice(first, first + steps) for first in range(0, len(inputs), steps)):
        state = simulate(plant, state, inputs[some], Readings.of(measured[some], limits)).state[-1]
    return state


def forecast(
    plant: Plant, history: int, taps: Sequence[Tap], limits: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Rows [history + T - 1, N, columns] -> states [T, ..., N, S]."""
    state = observed_state(plant, rows[:history], history, taps, limits)
    inputs = tapped(rows, taps)[history - 1 - longest_delay(taps) :]
    return simulate(plant, state, inputs).predicted.clip(*limits[:2])
