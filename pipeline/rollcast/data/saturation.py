"""Finds the states that mostly sit at zero or at a limit, as contact forces and switches do."""

import numpy as np

MIN_SHARE = 2 / 3  # of the rows


def saturating_ranges(states: np.ndarray) -> list[list[float]]:
    """From rows [N, S]: the column, the lowest value and the highest of each such state."""
    low, high = states.min(axis=0), states.max(axis=0)
    share = ((states == 0) | (states == low) | (states == high)).mean(axis=0)
    columns = np.flatnonzero(share >= MIN_SHARE).tolist()
    return [[column, low[column].item(), high[column].item()] for column in columns]
