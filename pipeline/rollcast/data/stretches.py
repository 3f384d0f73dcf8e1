"""Stretches of successive rows."""

import numpy as np


def runs_of(mask: np.ndarray) -> np.ndarray:
    """[R, 2]: the first and last row of each stretch in which `mask` holds."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2) - [0, 1]


def bridged(readings: np.ndarray) -> np.ndarray:
    """With a line across each stretch of NaN."""
    known = np.flatnonzero(~np.isnan(readings))
    if len(known) in (0, len(readings)):
        return readings
    return np.interp(np.arange(len(readings)), known, readings[known]).astype(readings.dtype)


def covered(runs: np.ndarray, count: int) -> np.ndarray:
    """The mask of `count` rows that holds in `runs`, which may overlap."""
    opens, closes = (np.bincount(edge, minlength=count + 1) for edge in (runs + np.array([0, 1])).T)
    return np.cumsum(opens - closes)[:count] > 0


def sums_over(runs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each is summed afresh, since one huge value would swamp a running total."""
    return np.add.reduceat(np.append(values, 0), (runs + np.array([0, 1])).ravel())[::2]
