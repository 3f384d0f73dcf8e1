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


def meaning_of_done(series: Series, data: DataSettings) -> str | None:
    """Judged before missing readings shorten any episode."""
    roles, done = series.roles, series.flagged("done")
    if roles.has("terminated") or not done.any():
        return None
    is_told = roles.has("truncated")
    return data.done_means or ("terminated" if is_told else guess_done(series.table.path, done))


def terminations(series: Series, done_means: str | None) -> np.ndarray:
    """[N]: whether the episode really ended on that row."""
    if done_means == "terminated":
        return series.flagged("done") & ~series.flagged("truncated")
    return series.flagged("terminated")
