"""Flags that divide a table into episodes, without saying how each one ended."""

import numpy as np

from rollcast.importers.episodes import guess_done
from rollcast.importers.logs.roles import Roles
from rollcast.importers.logs.series import Series
from rollcast.settings.data import DataSettings


def end_before_starts(values: np.ndarray, roles: Roles) -> None:
    """Moves each flag of a first row to the row above, where it marks an end like the others."""
    flags = values[:, roles.span("first")]
    flags[:-1], flags[-1] = flags[1:], 0


def terminations(series: Series, data: DataSettings) -> np.ndarray:
    """[N]: whether the episode really ended on that row."""
    roles, done = series.roles, series.flagged("done")
    if roles.has("terminated") or not done.any():
        return series.flagged("terminated")
    is_told = roles.has("truncated")
    means = data.done_means or ("terminated" if is_told else guess_done(series.table.path, done))
    return done & ~series.flagged("truncated") & (means == "terminated")
