"""The parameters of a fitted state-space model, and its forecasts. All is in standard units.

Its system takes each input at its dead time, and an encoder gives its first state.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast.plant.log import flat
from rollcast.plant.system import InputDelay, Readings, StateSpace

NUMBERS_AT_ONCE = 200_000


class Parameters(NamedTuple):
    """As a model stores them: `readout` and `gain` are the transposes of its `system`'s."""

    hidden: np.ndarray  # [n + m + 1, H]
    readout: np.ndarray  # [n + S, n + m + 1 + H]
    gain: np.ndarray  # [n, S]
    encoder: np.ndarray  # [history * columns + 1, n]: from a window, x at its longest delay

    @classmethod
    def of(cls, system: StateSpace, encoder: np.ndarray) -> "Parameters":
        return cls(system.hidden, system.readout.mT.copy(), system.noise_gain.mT.copy(), encoder)

    @property
    def system(self) -> StateSpace:
        return StateSpace(self.hidden, self.readout.mT, self.gain.mT)

    @property
    def members(self) -> list["Parameters"]:
        return [Parameters(*parts) for parts in zip(*self, strict=True)]

    @property
    def order(self) -> int:
        return self.gain.shape[-2]

    @property
    def vector(self) -> np.ndarray:
        """What training moves. The encoder stays, and so fixes the basis of the state."""
        return np.concatenate([part.ravel() for part in self[:3]])

    def with_vector(self, values: np.ndarray) -> "Parameters":
        pieces = np.split(values, np.cumsum([self.hidden.size, self.readout.size]))
        shaped = (piece.reshape(part.shape) for piece, part in zip(pieces, self, strict=False))
        return Parameters._make([*shaped, self.encoder])

    def widened(self, units: int, rng: np.random.Generator) -> "Parameters":
        """The same function with `units` hidden units, of which the new ones have no say yet."""
        inputs, added = len(self.hidden), units - self.hidden.shape[1]
        fresh = rng.normal(size=(inputs, added)) / np.sqrt(inputs - 1)
        fresh[-1] = rng.uniform(-1.5, 1.5, added)
        readout = np.pad(self.readout, [(0, 0), (0, added)])
        return self._replace(hidden=np.hstack([self.hidden, fresh]), readout=readout)

    def encode(self, window: np.ndarray) -> np.ndarray:
        """[history, N, columns] -> [..., N, n]. The last row's action has no weight."""
        return flat(window) @ self.encoder[..., :-1, :] + self.encoder[..., -1:, :]


def parameter_count(order: int, inputs: int, outputs: int, units: int = 0) -> int:
    width = order + inputs + 1
    return width * units + (order + outputs) * (width + units) + order * outputs


def longest_delay(delays: Sequence[InputDelay]) -> int:
    return max((delay for _, delay in delays), default=0)


def delayed_inputs(rows: np.ndarray, delays: Sequence[InputDelay]) -> np.ndarray:
    """[L, N, columns] -> [L - longest delay, N, m]: the inputs of each step."""
    first = longest_delay(delays)
    inputs = np.empty((len(rows) - first, rows.shape[1], len(delays)))
    for number, (column, delay) in enumerate(delays):
        inputs[..., number] = rows[first - delay : len(rows) - delay, :, column]
    return inputs


def observed_state(
    plant: Parameters,
    rows: np.ndarray,
    history: int,
    delays: Sequence[InputDelay],
    limits: np.ndarray,
) -> np.ndarray:
    """The state once the observer has read `rows` [L, N, columns], of which there are enough."""
    measured = rows[longest_delay(delays) + 1 :, :, : limits.shape[1]]
    inputs, state = delayed_inputs(rows, delays)[:-1], plant.encode(rows[:history])
    steps = 1 + NUMBERS_AT_ONCE // state.size
    for some in (slice(first, first + steps) for first in range(0, len(inputs), steps)):
        state = plant.system.run(state, inputs[some], Readings.of(measured[some], limits)).state[-1]
    return state


def forecast(
    plant: Parameters,
    history: int,
    delays: Sequence[InputDelay],
    limits: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Rows [history + T - 1, N, columns] -> states [T, ..., N, S]."""
    with np.errstate(all="ignore"):  # a run that diverges gets the worst score
        state = observed_state(plant, rows[:history], history, delays, limits)
        inputs = delayed_inputs(rows, delays)[history - 1 - longest_delay(delays) :]
        return plant.system.run(state, inputs).predicted.clip(*limits[:2])
