"""Recovers the PID loops that made a log, from how each action follows a state's error."""

from typing import NamedTuple

import numpy as np
import scipy

from rollcast.plant.readings import robust_weights

FILTER = 8.0  # the derivative time over its filter's time constant
MIN_MOVES = 30
EXACT, MAX_MISS = 0.03, 0.35  # the law's typical miss, as a share of the typical move
DERIVATIVE_TIMES = (0.3, 100.0)  # in rows
MIN_MANUAL = 0.01  # of the rows
NO_INTEGRAL = 1e6


class InstalledLoop(NamedTuple):
    """In the standard form, in the units of the columns that it was found from, and in rows."""

    action: int
    gains: np.ndarray  # the gain, the integral time and the derivative time
    miss: float
    is_excited: bool = True  # its setpoint moved, or the action left the law, as it does in manual


def installed_loop(
    state: np.ndarray, setpoint: np.ndarray, actions: np.ndarray, rows: np.ndarray
) -> InstalledLoop | None:
    """`rows` are those in which the state is known. Rows in manual count as outliers."""
    reading = np.interp(np.arange(len(state)), rows, state[rows])
    error = setpoint - reading
    # The action is a sum of these. It may answer the setpoint more gently than the reading.
    table = np.column_stack([-reading, error.cumsum() - error, setpoint])
    found = [
        _fitted(table, action, index, rows)
        for index, action in enumerate(actions.T)
        if np.count_nonzero(np.diff(action[rows])) >= MIN_MOVES
    ]
    best = min(found, key=lambda loop: loop.miss, default=None)
    if best is None:
        return None
    if best.miss > EXACT:
        index = best.action

        def with_filter(logarithm: float) -> InstalledLoop:
            rate = _filtered_rate(reading, np.exp(logarithm))
            return _fitted(np.column_stack([table, -rate]), actions[:, index], index, rows)

        search = {"bounds": np.log(DERIVATIVE_TIMES), "options": {"xatol": 0.02}}
        other = with_filter(
            scipy.optimize.minimize_scalar(lambda x: with_filter(x).miss, **search).x
        )
        best = other if other.miss < best.miss / 1.5 and other.gains[2] > 0.1 else best
    return best if best.miss < MAX_MISS else None


def _fitted(table: np.ndarray, action: np.ndarray, index: int, rows: np.ndarray) -> InstalledLoop:
    moves, steps = np.diff(action[rows]), np.diff(table[rows], axis=0)
    is_moved = moves != 0
    weights = robust_weights(steps[is_moved], moves[is_moved])
    gain, integral, _, derivative = np.append(weights, 0)[:4]
    misses, usual = np.abs(moves - steps @ weights), np.median(np.abs(moves[is_moved]))
    gain = gain if abs(gain) > abs(integral) else integral or 1e-12
    times = (
        min(gain / integral, NO_INTEGRAL) if gain * integral > 0 else NO_INTEGRAL,
        derivative / gain,
    )
    miss = float(np.median(misses[is_moved]) / usual)
    is_excited = bool(steps[:, 2].any() or np.mean(misses > usual) > MIN_MANUAL)
    return InstalledLoop(index, np.array([gain, *np.maximum(times, 0)]), miss, is_excited)


def _filtered_rate(reading: np.ndarray, derivative_time: float) -> np.ndarray:
    share = 1 / (1 + derivative_time / FILTER)
    return scipy.signal.lfilter([share], [1, share - 1], np.diff(reading, prepend=reading[0]))
