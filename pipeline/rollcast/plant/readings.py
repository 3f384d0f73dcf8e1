"""Tells which of a state's logged values were measured, and recovers those that were compressed.

A historian holds or interpolates between the values that it stored, and a laboratory value stands
until the next sample. Neither is a new reading.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy

MIN_ROWS = 50
MIN_HELD, MIN_STRAIGHT = 0.25, 0.5  # as shares of the rows
CLEAR_STEP = 2.5  # times what rounding alone would give
MEMORIES = 2.0 ** np.arange(11)  # in rows, of a controller's inverse
DERIVATIVE_MEMORIES = (0.5, 1, 2, 4, 8)
MIN_READINGS, MAX_ROWS = 35, 5000
MAX_SPACING = 1.75  # below which most readings are in successive rows, and the others mere gaps
MAX_MISS = 0.1  # of a recovered value, as a share of the usual step between two readings
USUAL_MISSES = 8  # a larger one is no rounding, but a stretch in which the law did not hold


class StateReadings(NamedTuple):
    """Of one state, row by row."""

    values: np.ndarray
    is_read: np.ndarray
    kind: str = ""  # "sampled" if the sensor itself is slow, "compressed" if only the log is

    @property
    def spacing(self) -> float:
        return len(self.is_read) / max(self.is_read.sum(), 1)

    @property
    def are_rare(self) -> bool:
        return self.spacing > MAX_SPACING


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
    own = min(setpoints.T, key=lambda each: np.abs(each - values).mean(), default=0 * values)
    return _recovered(found, actions, own)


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


def _recovered(found: StateReadings, actions: np.ndarray, setpoint: np.ndarray) -> StateReadings:
    """A controller that saw every reading has recorded them in its action.

    Left out, they would also bias the fit, since the action then answers disturbances unseen.
    """
    values, rows = found.values, np.flatnonzero(found.is_read)
    if not actions.size or len(rows) < MIN_READINGS:
        return found
    guess, misses = recalled(values, rows, actions, setpoint)
    allowed = MAX_MISS * np.median(np.abs(np.diff(values[rows])))
    if np.median(misses) > allowed:
        return found
    is_true = misses <= min(allowed, USUAL_MISSES * np.median(misses))
    strays = np.maximum.reduceat(np.abs(guess - values), rows)[:-1]
    width = np.quantile(strays[is_true], 0.75)
    if width < allowed:
        return found._replace(kind="sampled")  # the controller saw just what the log holds
    # A historian keeps every value that strays beyond its one width.
    is_known = np.zeros(len(values), bool)
    is_known[rows[0] : rows[-1]] = (is_true & (strays < 1.5 * width)).repeat(np.diff(rows))
    return StateReadings(np.where(is_known, guess, values), is_known | found.is_read, "compressed")


def recalled(
    values: np.ndarray, rows: np.ndarray, actions: np.ndarray, setpoint: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The readings by a PID's inverse, from each of the known `rows` on, and its miss at the next.

    A PI's error is a first-order filter of its moves. A derivative adds quicker modes to that.
    """
    errors, everywhere = values - setpoint, np.arange(len(values))
    latest = rows[(np.searchsorted(rows, everywhere) - 1).clip(0)]

    def inverse(at: np.ndarray, action: np.ndarray, memory: float, quick: Sequence[float]) -> Any:
        moves = np.diff([action, setpoint], prepend=[action[:1], setpoint[:1]])
        modes = [scipy.signal.lfilter([1], [1, -np.exp(-1 / m)], moves) for m in (memory, *quick)]
        signals = np.vstack([errors, *modes, np.ones(len(errors))]).T
        fading = np.exp(-np.abs(at - latest[at]) / memory)[:, None]
        return signals[at] - fading * signals[latest[at]]

    def fitted(*form: Any) -> tuple[float, np.ndarray]:
        table = inverse(rows[1:][-MAX_ROWS:], *form)
        weights = np.append(1, -robust_weights(table[:, 1:], table[:, 0]))
        return float(np.median(np.abs(table @ weights))), weights

    def closest(action: np.ndarray, start: float, quick: Sequence[float]) -> tuple[float, Any]:
        best = scipy.optimize.minimize_scalar(
            lambda x: fitted(action, start * 2**x, quick)[0],
            bounds=(-1.5, 1.5),
            options={"xatol": 1e-4},
        )
        return best.fun * (1 + len(quick) / 4), (action, start * 2**best.x, quick)

    action, start = min(product(actions.T, MEMORIES), key=lambda form: fitted(*form, ())[0])
    again = min(MEMORIES, key=lambda memory: fitted(action, memory, DERIVATIVE_MEMORIES)[0])
    tried = closest(action, start, ()), closest(action, again, DERIVATIVE_MEMORIES)
    form = min(tried, key=lambda pair: pair[0])[1]
    misses = inverse(everywhere, *form) @ fitted(*form)[1]
    return values - misses * ~np.isin(everywhere, rows), np.abs(misses[rows[1:]])


def robust_weights(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of a regression under Cauchy's loss, which up to half of the rows may leave altogether."""
    roots = np.ones(len(wanted))
    for _ in range(8):
        weights = np.linalg.lstsq(known * roots[:, None], wanted * roots, rcond=1e-7)[0]
        misses = np.abs(wanted - known @ weights)
        roots = 1 / np.hypot(1, misses / (2 * np.median(misses) + 1e-12))
    return weights
