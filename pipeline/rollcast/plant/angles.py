"""States that wrap around, such as a heading. A model of the plant needs them to be continuous."""

from dataclasses import replace
from typing import Any

import numpy as np

from rollcast.data.rollouts import Rollouts

PERIODS = (360.0, 2 * np.pi)
MAX_STEP = 0.25  # of a turn, in a row


def nearest_turn(values: Any, reference: Any, period: Any) -> Any:
    """An angle, turned to lie nearest to `reference`. With a period of 0, the value itself."""
    return values - period * ((values - reference) / (period + (period == 0))).round()


def find_periods(rollouts: Rollouts) -> np.ndarray:
    """[S]: of each state that spans one turn and jumps only by whole turns, or else 0."""
    count = len(rollouts.spec.states)
    now, periods = rollouts.observation[:, :count], np.zeros(count)
    steps = np.abs(rollouts.next_observation[:, :count] - now)
    for period in PERIODS if rollouts.source and len(now) else ():
        is_wrap = steps > (1 - MAX_STEP) * period
        is_smooth = (is_wrap | (steps < MAX_STEP * period)).all(axis=0)
        periods[is_smooth & is_wrap.any(axis=0) & (np.ptp(now, axis=0) < 1.001 * period)] = period
    return periods


def unwrapped(rollouts: Rollouts, periods: np.ndarray) -> Rollouts:
    """And with each setpoint of an angle on the same turn as its state."""
    if not periods.any():
        return rollouts
    now, following = rollouts.observation.copy(), rollouts.next_observation.copy()
    setpoints, states = dict(rollouts.setpoints), rollouts.observation[:, : len(periods)].T
    for state in np.flatnonzero(periods):
        now[:, state] = np.unwrap(now[:, state], period=periods[state])
        following[:, state] = nearest_turn(following[:, state], now[:, state], periods[state])
    for name, values in setpoints.items():
        misses = np.abs(nearest_turn(values, states, periods[:, None]) - states).mean(axis=1)
        state = (misses / (states.std(axis=1) + 1e-30)).argmin()
        setpoints[name] = nearest_turn(values, now[:, state], periods[state]).astype(values.dtype)
    return replace(rollouts, observation=now, next_observation=following, setpoints=setpoints)
