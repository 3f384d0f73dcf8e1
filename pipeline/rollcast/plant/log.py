"""The training rows in standard units, cut into folds that take turns at being held out."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rollcast.data.splits import FOLDS, block_numbers
from rollcast.data.timeline import Timeline

HORIZONS = (1, 5, 10, 20, 50)
MOST_STARTS = 200  # that a fold is scored from
FEWEST_STARTS = 5
# In standard deviations. An error counts no further, so one unstable start is no divergence.
ERROR_LIMIT = 50.0

# Rows [history + steps - 1, N, columns] -> states [steps, N, S]. See `Record.rows`.
Forecaster = Callable[[np.ndarray], np.ndarray]


class Scales(NamedTuple):
    """Of a row's columns: the states, the outside inputs and then the encoded action."""

    mean: np.ndarray
    deviation: np.ndarray

    def standard(self, values: np.ndarray) -> np.ndarray:
        """Whole rows, or their first columns."""
        width = values.shape[-1]
        return (values - self.mean[:width]) / self.deviation[:width]

    def restore(self, states: np.ndarray) -> np.ndarray:
        return states * self.deviation[: states.shape[-1]] + self.mean[: states.shape[-1]]


class Record:
    """Position t holds a row and its `target`, the states that follow.

    Only `positions`, which have `history` rows up to them, belong to a block.
    """

    def __init__(self, timeline: Timeline, history: int, scales: Scales | None = None) -> None:
        rollouts, self.timeline, self.history = timeline.rollouts, timeline, history
        self.states, self.actions = len(rollouts.spec.states), rollouts.spec.action_size
        everywhere = np.arange(len(timeline.rows))
        values = np.hstack(
            [rollouts.observation[timeline.rows], timeline.actions(everywhere)], dtype=float
        )
        deviation = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
        self.scales = scales or Scales(values.mean(axis=0), deviation)
        self.values = self.scales.standard(values)
        self.target = self.scales.standard(rollouts.next_observation[timeline.rows, : self.states])
        self.positions = timeline.positions(history)
        self.block = np.full(len(values), -1)
        self.block[self.positions] = block_numbers(len(self.positions))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    def places(self, starts: np.ndarray, steps: int) -> np.ndarray:
        """[history + steps - 1, N]: the window up to each start, and the positions that follow."""
        offsets = np.arange(1 - self.history, steps)[:, None]
        return starts + offsets.clip(-self.timeline.before[starts], self.timeline.after[starts])

    def rows(self, starts: np.ndarray, steps: int = 1) -> np.ndarray:
        return self.values[self.places(starts, steps)]

    def errors(self, forecaster: Forecaster, fold: int, steps: int) -> np.ndarray:
        """[steps, N, S] from the fold's held-out starts. They are NaN beyond a start's block."""
        starts = self.held_out[fold]
        ahead = self.timeline.ahead(starts, steps)
        known = (ahead - starts == np.arange(steps)[:, None]) & (
            self.block[ahead] == self.block[starts]
        )
        with np.errstate(all="ignore"):
            errors = forecaster(self.rows(starts, steps)) - self.target[ahead]
        errors = np.nan_to_num(errors, nan=ERROR_LIMIT).clip(-ERROR_LIMIT, ERROR_LIMIT)
        return np.where(known[..., None], errors, np.nan)

    def score(self, forecaster: Forecaster, fold: int, steps: int) -> np.ndarray:
        """Per state, the mean logarithm of the held-out RMSE at horizons of up to `steps`."""
        errors = self.errors(forecaster, fold, steps)[[h - 1 for h in HORIZONS if h <= steps]]
        counts = np.isfinite(errors[..., 0]).sum(axis=1)
        squares = np.nanmean(errors[counts >= min(FEWEST_STARTS, counts[0])] ** 2, axis=1)
        return np.log(squares + 1e-12).mean(axis=0) / 2

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        folds = self.block[self.positions] % FOLDS
        starts = (self.positions[folds == fold] for fold in range(FOLDS))
        return [some[:: 1 + len(some) // MOST_STARTS] for some in starts]


def flat(rows: np.ndarray) -> np.ndarray:
    """[history, N, columns] -> [N, history * columns], oldest first."""
    return rows.swapaxes(0, 1).reshape(rows.shape[1], -1)
