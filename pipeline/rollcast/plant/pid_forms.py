"""A PID's settings as engineers write them, and their way to and from a law's gains.

    standard   gain (1 + 1 / (integral_time s) + derivative_time s)
    series     gain (1 + 1 / (integral_time s)) (1 + derivative_time s)
    parallel   gain + integral_gain / s + derivative_gain s

The integral holds the present error, as in a PLC's velocity form. That of a law here ends a row
earlier, so the law's gain is larger by one row's share of the integral.
"""

import math
from typing import NamedTuple

import numpy as np

FILTER = 8.0  # a law's derivative time over its filter's time constant
NO_INTEGRAL = 1e6  # a law's integral time, in rows
MIN_INTEGRAL = 0.1  # rows. Only the parallel form could say that there is nothing but an integral.

Terms = tuple[float, float, float]


class PidLoop(NamedTuple):
    """In the standard form and the plant's units. Times are in seconds, or else in rows."""

    state: str
    action: str
    gain: float
    integral_time: float  # infinite for none
    derivative_time: float
    filter_time: float

    @classmethod
    def of(cls, state: str, action: str, gains: np.ndarray, period: float) -> "PidLoop":
        """From a law's gain in the plant's units, and its times in rows."""
        gain, integral, derivative = map(float, gains)
        rows = max(integral - 1, MIN_INTEGRAL)
        share, rows = rows / integral, rows if integral < NO_INTEGRAL else math.inf
        times = period * rows, period * derivative / share, period * derivative / FILTER
        return cls(state, action, gain * share, *times)

    @property
    def forms(self) -> dict[str, Terms]:
        """A PID whose zeros are complex has no series form."""
        gain, integral, derivative = standard = self.gain, self.integral_time, self.derivative_time
        found = {"standard": standard, "parallel": (gain, gain / integral, gain * derivative)}
        if 4 * derivative <= integral:
            share = (1 + math.sqrt(1 - 4 * derivative / integral)) / 2
            found["series"] = gain * share, integral * share, derivative / share
        return found


def law_gains(standard: Terms, period: float) -> np.ndarray:
    """The reverse of `PidLoop.of`."""
    gain, integral, derivative = standard
    rows = min(integral / period + 1, NO_INTEGRAL)
    share = 1 - 1 / rows
    return np.array([gain / share, rows, derivative / period * share])
