"""Finds the states that merely repeat another column, as a stack of past readings does."""

from typing import NamedTuple

import numpy as np
import torch

from rollcast.data.transitions import Transitions
from rollcast.maths.moments import mean_and_deviation

SAMPLED_ROWS = 2000
MIN_CORRELATION = 0.9999  # to be checked on every row
TOLERANCE, ROUNDING = 1e-4, 1e-6  # of a column's deviation, and of its largest value
MIN_VALUES = 10


class Shift(NamedTuple):
    """A state's next value is `gain` times a column of [action, observation, next observation]."""

    column: int
    source: int
    gain: float
    offset: float


def find_shifts(data: Transitions, states: int) -> list[Shift]:
    """Those that hold on every row. None has a source that is another's next value."""
    parts = data.action, data.observation, data.next_observation
    now, later = np.cumsum([part.shape[1] for part in parts[:2]]).tolist()
    stride = 1 + len(data) // SAMPLED_ROWS
    sample = torch.cat([part[::stride] for part in parts], dim=1).double().numpy(force=True)
    mean, deviation = mean_and_deviation(sample)
    standard = (sample - mean) / deviation
    correlation = standard[:, later : later + states].T @ standard / len(sample)
    columns = [column for part in parts for column in part.numpy(force=True).T]
    found: dict[int, Shift] = {}
    for column, source in np.argwhere(abs(correlation) > MIN_CORRELATION).tolist():
        # Of two states that are always equal, the first is predicted and the second repeats it.
        is_circular = column <= source - later < states or source - later in found
        if column in found or source == now + column or is_circular:
            continue
        if line := _line_through(columns[source], columns[later + column]):
            found[column] = Shift(column, source, *line)
    # Flags may follow each other only because the logged policy never did anything else.
    sure = {c for c in found if len(np.unique(sample[:, later + c])) >= MIN_VALUES}
    while more := {c for c, s in found.items() if s.source < now or s.source - now in sure} - sure:
        sure |= more
    return [shift for column, shift in found.items() if column in sure]


def _line_through(source: np.ndarray, copy: np.ndarray) -> tuple[float, float] | None:
    """The gain and the offset, if the copy has no other error than its rounding."""
    if np.array_equal(source, copy):
        return 1.0, 0.0
    source, copy = source.astype(float), copy.astype(float)
    gain = np.cov(source, copy)[0, 1] / source.var(ddof=1)
    offset = copy.mean() - gain * source.mean()
    slack = TOLERANCE * copy.std() + ROUNDING * max(abs(copy).max(), abs(gain * source).max())
    return (
        (float(gain), float(offset)) if abs(gain * source + offset - copy).max() <= slack else None
    )
