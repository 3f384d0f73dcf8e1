"""A model's forecasts without their bands."""

import numpy as np

from rollcast.data.timeline import Plan
from rollcast.models.base import WorldModel

ROWS_AT_ONCE = 2000


def mean_run(model: WorldModel, plan: Plan) -> np.ndarray:
    """The mean of `open_loop` alone, [T, N, S]."""
    windows, actions, outside = plan
    pieces = (slice(first, first + ROWS_AT_ONCE) for first in range(0, len(windows), ROWS_AT_ONCE))
    runs = (model.member_runs(windows[s], actions[:, s], outside[:, s]) for s in pieces)
    return np.concatenate([model.estimate(run)[0] for run in runs], axis=1, dtype=float)
