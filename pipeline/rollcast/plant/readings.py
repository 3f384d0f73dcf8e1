"""Tells which of a state's logged values were measured, and recovers those that were compressed.

A historian holds or interpolates between the values that it stored, and a laboratory value stands
until the next sample. Neither is a new reading.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

MIN_ROWS = 50
MIN_HELD, MIN_STRAIGHT = 0.25, 0.5  # as shares of the rows
CLEAR_STEP = 2.5  # times what rounding alone would give
MEMORIES = 2.0 ** np.arange(-1, 12)  # in rows, of a controller's inverse
MIN_READINGS, MAX_ROWS = 35, 5000
MAX_MISS = 0.1  # of a recovered value, as a share of the usual step between two readings


class StateReadings(NamedTuple):
    """Of one state, row by row."""

    values: np.ndarray
    is_read: np.ndarray
    kind: str = ""  # "sampled" if the sensor itself is slow, "compressed" if only the log is

    @property
    def spacing(self) -> float:
        return len(self.is_read) / max(self.is_read.sum(), 1)


def find_readings(values: np.ndarray, actions: np.ndarray, setpoints: np.ndarray) -> StateReadings:
    """`actions` [T, A] and `setpoints` [T, .] are of the same rows as `values` [T]."""
    if len(values) < MIN_ROWS:
        return StateReadings(values, np.ones(len(values), bool))
    resolution = _resolution(values)
    steps = np.abs(np.diff(values, prepend=np.inf))
    bends = np.abs(np.diff(values, 2, prepend=np.inf, append=np.inf))
    is_new, is_bent = steps > resolution / 2, bends > 3 * resolution
    if _stands_out(steps, is_new, resolution, MIN_HELD):
        is_read = is_new
        # Between two samples of a slow sensor, the gaps are alike and the steps are not.
        gaps = np.diff(np.flatnonzero(is_read))
        is_sampled = np.mean(np.abs(gaps - np.median(gaps)) <= 1) > 0.5 and np.median(gaps) > 2
    elif _stands_out(bends, is_bent, 2 * resolution, MIN_STRAIGHT) and _are_corners(is_bent):
        is_read, is_sampled = is_bent, False
    else:
        return StateReadings(values, np.ones(len(values), bool))
    found = StateReadings(values, is_read, "sampled" if is_sampled else "compressed")
    own = setpoints[:, np.abs(setpoints - values[:, None]).mean(axis=0).argsort()[:1]]
    return _recovered(found, (np.column_stack([action, own]) for action in actions.T))


def _resolution(values: np.ndarray) -> float:
    """Of the log's digits, or of float32."""
    rounding = 2 * float(np.spacing(np.float32(np.abs(values).max())))
    return max(float(np.diff(np.unique(values)).min(initial=np.ptp(values))), rounding)


def _stands_out(sizes: np.ndarray, is_some: np.ndarray, rounding: float, min_share: float) -> bool:
    """Whether they are often nil and otherwise large. A coarse sensor's are never large."""
    rest = sizes[is_some & np.isfinite(sizes)]
    is_often_nil = 1 - is_some.mean() > min_share
    return bool(is_often_nil and len(rest) > 1 and np.median(rest) > CLEAR_STEP * rounding)


def _are_corners(is_bent: np.ndarray) -> bool:
    """Most have a straight line on one side, unlike the bends of a smooth curve."""
    return bool(np.mean(~(is_bent[:-2] & is_bent[2:])[is_bent[1:-1]]) > 0.5)


def _recovered(found: StateReadings, loops: Iterable[np.ndarray]) -> StateReadings:
    """A controller that saw every reading has recorded them in its action.

    Left out, they would also bias the fit, since the action then answers disturbances unseen.
    """
    values, rows = found.values, np.flatnonzero(found.is_read)
    allowed = MAX_MISS * np.median(np.abs(np.diff(values[rows])))

    def misses(guess: np.ndarray) -> np.ndarray:
        return np.abs(np.diff((values - guess)[rows]))

    tables = [_memories(loop) for loop in loops]
    if not tables or len(rows) < MIN_READINGS:
        return found
    # A few neighbouring memories span a PI's inverse, and the shortest its derivative.
    choices = product(tables, range(2, len(MEMORIES) - 1))
    narrow = (
        (table, table[:, [0, 1, *range(k, k + 3)]].reshape(len(table), -1)) for table, k in choices
    )
    guesses = ((table, _fitted(own, values, rows)) for table, own in narrow)
    table, guess = min(guesses, key=lambda pair: np.median(misses(pair[1])))
    is_true, newest = misses(guess) < allowed, np.arange(len(values))[-MAX_ROWS:]
    steps = np.diff(values - _fitted(table.reshape(len(table), -1), values, newest))
    if np.median(np.abs(steps[rows[1:] - 1])) < allowed / np.sqrt(found.spacing):
        return found._replace(kind="sampled")  # the controller saw just what the log holds
    if is_true.mean() < 0.5:
        return found
    guess = guess + np.interp(np.arange(len(values)), rows, (values - guess)[rows])
    is_known = np.zeros(len(values), bool)
    is_known[rows[0] : rows[-1]] = is_true.repeat(np.diff(rows))
    # No historian leaves out a value that strays further than those that it keeps.
    is_known &= np.abs(guess - values) < np.abs(np.diff(values[rows])).max()
    return StateReadings(np.where(is_known, guess, values), is_known | found.is_read, "compressed")


def _memories(loop: np.ndarray) -> np.ndarray:
    """From an action and a setpoint [T, .], signals [T, ., .] that span a controller's inverse."""
    moves, poles = np.diff(loop, axis=0, prepend=loop[:1]), np.exp(-1 / MEMORIES)
    return np.stack([loop, *(scipy.signal.lfilter([1], [1, -p], moves, axis=0) for p in poles)], 1)


def _fitted(table: np.ndarray, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # By the steps between readings, so that a stretch in manual spoils only its own.
    return table @ robust_weights(
        np.diff(table[rows[-MAX_ROWS:]], axis=0), np.diff(values[rows[-MAX_ROWS:]])
    )


def robust_weights(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of a regression under Cauchy's loss, which up to half of the rows may leave altogether."""
    roots = np.ones(len(wanted))
    for _ in range(8):
        weights = np.linalg.lstsq(known * roots[:, None], wanted * roots, rcond=1e-7)[0]
        misses = np.abs(wanted - known @ weights)
        roots = 1 / np.hypot(1, misses / (2 * np.median(misses) + 1e-12))
    return weights
