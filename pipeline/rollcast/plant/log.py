"""A screened log, and its rows in standard units, cut into folds that are held out in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rollcast.data.faults import Fault, Screening
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import BLOCKS, FOLDS, block_numbers
from rollcast.data.timeline import Timeline
from rollcast.plant.angles import find_periods, unwrapped
from rollcast.plant.readings import StateReadings, find_readings

HORIZONS = (1, 5, 10, 20, 50)
# Of a fold. One-step errors are cheap, and good models differ in them by little.
MAX_STARTS, MAX_ONE_STEP_STARTS = 200, 2000
MIN_STARTS = 5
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

    def places(self, starts: np.ndarray, steps: int, history: int | None = None) -> np.ndarray:
        """[history + steps - 1, N]: the window up to each start, and the positions that follow."""
        offsets = np.arange(1 - (history or self.history), steps)[:, None]
        return starts + offsets.clip(-self.timeline.before[starts], self.timeline.after[starts])

    def rows(self, starts: np.ndarray, steps: int = 1, history: int | None = None) -> np.ndarray:
        return self.values[self.places(starts, steps, history)]

    def held_out(self, fold: int, most: int = MAX_STARTS) -> np.ndarray:
        """Evenly spaced positions."""
        own = self.positions[self.block[self.positions] % FOLDS == fold]
        return own[:: 1 + len(own) // most]

    def scored_starts(self, fold: int, steps: int) -> np.ndarray:
        return self.held_out(fold, MAX_STARTS if steps > 1 else MAX_ONE_STEP_STARTS)

    def errors(self, forecaster: Forecaster, fold: int, steps: int) -> np.ndarray:
        """From the fold's held-out starts."""
        starts = self.held_out(fold)
        return self.errors_of(forecaster(self.rows(starts, steps)), starts)

    def errors_of(self, forecast: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """[steps, N, S], like the forecast. They are NaN beyond a start's block."""
        ahead = self.timeline.ahead(starts, len(forecast))
        known = ahead - starts == np.arange(len(forecast))[:, None]
        known &= self.block[ahead] == self.block[starts]
        errors = np.nan_to_num(forecast - self.target[ahead], nan=ERROR_LIMIT)
        return np.where(known[..., None], errors.clip(-ERROR_LIMIT, ERROR_LIMIT), np.nan)


class PlantLog:
    """Rows screened for bad readings: those that `mask` selects, or else the training rows.

    Screening a long log takes time, so make one of these and hand it on.
    """

    def __init__(self, rollouts: Rollouts, mask: np.ndarray | None = None) -> None:
        self.periods = find_periods(rollouts)
        self.rollouts = rollouts = unwrapped(rollouts, self.periods)
        self.raw = Timeline(rollouts, rollouts.learnable if mask is None else mask)
        self.screening = Screening(self.raw)

    @classmethod
    def whole(cls, rollouts: Rollouts) -> "PlantLog":
        """With the test part."""
        return cls(rollouts, np.ones(len(rollouts), bool))

    @cached_property
    def clean(self) -> Timeline:
        """Without bad readings, and with those that compression dropped and the actions recall."""
        rollouts, rows = self._screened.rollouts, self._screened.rows
        states = np.column_stack([readings.values for readings in self.readings])
        if (states == rollouts.observation[rows, : states.shape[1]]).all():
            return self._screened
        now, following = rollouts.observation.copy(), rollouts.next_observation.copy()
        goes_on = np.flatnonzero(self._screened.after)
        now[rows, : states.shape[1]] = states
        following[rows[goes_on]] = now[rows[goes_on + 1]]
        completed = replace(rollouts, observation=now, next_observation=following)
        return Timeline(completed, np.isin(np.arange(len(rollouts)), rows))

    @cached_property
    def readings(self) -> list[StateReadings]:
        """Of each state, at the positions of `clean`."""
        rollouts, rows = self._screened.rollouts, self._screened.rows
        states = rollouts.observation[rows, : len(rollouts.spec.states)].astype(float)
        setpoints = np.reshape([own[rows] for own in rollouts.setpoints.values()], (-1, len(rows)))
        actions = rollouts.action[rows].astype(float)
        return [find_readings(values, actions, setpoints.T) for values in states.T]

    @cached_property
    def _screened(self) -> Timeline:
        return self.screening.cleaned()

    @cached_property
    def faults(self) -> list[Fault]:
        return self.screening.faults()

    @cached_property
    def ranges(self) -> np.ndarray:
        """[2, S]: the values at which each sensor saturates, or else infinity."""
        return self.screening.ranges()

    def record(self, history: int, scales: Scales | None = None) -> Record:
        return Record(self.clean, history, scales)

    def has_folds(self, history: int) -> bool:
        return len(self.clean.positions(history)) >= 2 * BLOCKS

    def require_folds(self, history: int) -> None:
        self.clean.require_positions(history, minimum=2 * BLOCKS)


def score_of(errors: np.ndarray, only_last: bool = False) -> np.ndarray:
    """Per state, the mean logarithm of the RMSE at those `HORIZONS` that the errors reach."""
    errors = errors[[h - 1 for h in HORIZONS if h <= len(errors)]]
    counts = np.isfinite(errors[..., 0]).sum(axis=1)
    squares = np.nanmean(errors[counts >= min(MIN_STARTS, counts[0])] ** 2, axis=1)
    return np.log(squares[-1 if only_last else 0 :] + 1e-12).mean(axis=0) / 2


def flat(rows: np.ndarray) -> np.ndarray:
    """[history, N, columns] -> [N, history * columns], oldest first."""
    return rows.swapaxes(0, 1).reshape(rows.shape[1], -1)
