"""Cuts a log into episodes, at its flags, its gaps and its missing readings."""

import numpy as np

from rollcast.errors import RollcastError
from rollcast.importers.logs.period import fill, resample
from rollcast.importers.logs.series import Series
from rollcast.importers.notes import counted, problem
from rollcast.settings.data import DataSettings


def cut_episodes(series: Series, data: DataSettings) -> tuple[Series, np.ndarray]:
    """The rows that take part in a transition, and whether each is the last of its episode."""
    path, roles = series.table.path, series.roles
    if roles.has("next") and (data.resample_s or data.acts_on == "own_row"):
        raise RollcastError(
            f"{path}: rows with their own next observations can be neither resampled nor shifted. "
            'Set data.next_prefix to "" to ignore those columns.'
        )
    if data.acts_on == "own_row":  # each action and reward moves up to the state that it began in
        driving = series.values[:, roles.span("action", "reward")]
        driving[:-1] = driving[1:]
        driving[series.ends(data.max_gap)] = np.nan
    if data.resample_s:
        series = resample(series, data.resample_s, data)
    if data.fill_rows:
        series = fill(series, data)
    if (gaps := series.gaps(data.max_gap)).any():
        problem(
            path,
            f"split at {counted(int(gaps.sum()), 'gap')} in time, first before "
            f"{series.where(gaps.argmax() + 1)} (data.max_gap, data.fill_rows).",
        )
    kept, ends = _without_missing(series, series.ends(data.max_gap))
    if not kept.any():
        empty = [roles.columns[i].name for i in np.flatnonzero(np.isnan(series.values).all(axis=0))]
        cause = f"The column {empty[0]!r} has no readings" if empty else "It needs two whole rows"
        raise RollcastError(
            f"{path} holds no transition. {cause}{'' if empty else ' in succession'}. Check the "
            "roles, or see data.max_gap, data.resample_s, data.fill_rows and data.on_change."
        )
    return (series, ends) if kept.all() else (series[kept], ends[kept])


def _without_missing(series: Series, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep, and the ends of their episodes."""
    roles, values = series.roles, series.values
    is_seen = can_step = np.ones(len(ends), bool)
    if values.size and np.isnan(values.min()):
        missing = np.isnan(values[:, roles.span("state", "reward")])
        if not roles.has("next"):
            missing[ends, roles.span("action", "reward")] = False  # no step starts there
        is_seen = ~missing[:, roles.span("state", "outside")].any(axis=1)
        can_step = ~missing.any(axis=1)
        for row, position in np.argwhere(missing)[:1]:
            problem(
                series.table.path,
                f"split at {counted(int((~can_step).sum()), 'row')} with a missing reading, first "
                f"on {series.where(row)} in {roles.columns[position].name!r} "
                "(data.fill_rows, data.on_change).",
            )
    if roles.has("next"):
        return can_step, ends | np.append(~can_step[1:], True)
    # A row that lacks only its action still ends the step before it.
    steps = can_step & ~ends & np.append(is_seen[1:], False)
    return steps | np.append(False, steps[:-1]), ~steps
