"""Takes dead codes and spikes out of a log, so that no later stage meets them."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from rollcast.data.outliers import MAX_SPIKE_ROWS, Outlier, find_outliers
from rollcast.data.rollouts import Removal
from rollcast.importers.logs.series import Series
from rollcast.importers.notes import counted, problem
from rollcast.settings.data import DataSettings

MAX_BRIDGED_MOVE = 0.1  # of an action's range


def without_outliers(series: Series, data: DataSettings) -> Series:
    """A few in a row are bridged by a line, and any others are missing."""
    columns, values, ends = series.roles.columns, series.values, series.ends(data.max_gap)
    roles = ["discrete" if name in data.discrete else role for name, role, _ in columns]
    found = [
        outlier
        for outlier in find_outliers(values, [r.replace("next", "state") for r in roles], ends)
        if columns[outlier.column].name not in data.unscreened
        # A reward such as -999 at the end of an episode is a penalty.
        and not (roles[outlier.column] == "reward" and ends[outlier.last])
    ]
    removed = tuple(_removal(series, outlier) for outlier in found)
    for _, column, first, last in found:
        values[first : last + 1, column] = np.nan
    for column, outliers in groupby(found, lambda outlier: outlier.column):
        if roles[column] in ("state", "outside", "action") and not series.roles.has("next"):
            _bridge(values[:, column], list(outliers), ends, roles[column] == "action")
    for name, group in groupby(removed, lambda removal: removal.column):
        first_one, *others = group
        count = counted(first_one.rows + sum(other.rows for other in others), "reading")
        problem(
            series.table.path,
            f"took {count} out of {name!r}, first a {first_one.kind} of {first_one.value:g} on "
            f"{series.table.line_word} {first_one.line} (data.unscreened).",
        )
    return replace(series, removed=removed)


def _removal(series: Series, outlier: Outlier) -> Removal:
    kind, column, first, last = outlier
    return Removal(
        kind=kind,
        column=series.roles.columns[column].name,
        value=float(series.values[first, column]),
        rows=last - first + 1,
        file=series.table.path.name,
        line=int(series.line[first]),
        seconds=None if series.seconds is None else float(series.seconds[first]),
    )


def _bridge(
    readings: np.ndarray, outliers: list[Outlier], ends: np.ndarray, is_action: bool
) -> None:
    """No line tells when an action stepped, so one is bridged only where it hardly moved."""
    max_move = MAX_BRIDGED_MOVE * (np.nanmax(readings) - np.nanmin(readings))
    for *_, first, last in outliers:
        if first and last - first < MAX_SPIKE_ROWS and not ends[first - 1 : last + 1].any():
            before, after = readings[first - 1], readings[last + 1]
            if not is_action or abs(after - before) <= max_move:
                readings[first : last + 1] = np.linspace(before, after, last - first + 3)[1:-1]
