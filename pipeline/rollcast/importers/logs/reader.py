"""Tables as rollouts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.importers.episodes import Imported, Recording, recorded_action, to_rollouts
from rollcast.importers.formats import format_of
from rollcast.importers.logs.levels import find_levels, require_few_levels
from rollcast.importers.logs.period import find_period
from rollcast.importers.logs.readings import read_readings
from rollcast.importers.logs.roles import find_roles
from rollcast.importers.logs.segments import cut_episodes
from rollcast.importers.logs.series import Series, in_order
from rollcast.importers.logs.sources import as_wide
from rollcast.importers.notes import JOIN_ADVICE, problem
from rollcast.importers.tables.matlab import open_matlab
from rollcast.importers.tables.parquet import open_parquet
from rollcast.importers.tables.table import Table
from rollcast.importers.tables.text import open_text
from rollcast.importers.tables.workbook import open_workbook
from rollcast.settings.data import DataSettings

OPENERS = {
    "text": open_text,
    "parquet": open_parquet,
    "workbook": open_workbook,
    "matlab": open_matlab,
}


def open_table(path: Path, data: DataSettings) -> Table:
    return OPENERS[format_of(path)](path, data)


def import_logs(tables: list[Table], tests: Sequence[Path], data: DataSettings) -> list[Imported]:
    tables, data = as_wide(tables, data)
    swaps = ({}, data.test_columns) if data.test_columns else ({},)
    logs = [(table, find_roles(table, data, instead)) for table in tables for instead in swaps]
    levels, parts, periods = find_levels(logs, data), [], list[float]()
    for (table, roles), instead in zip(logs, cycle(swaps)):
        values, labels = read_readings(table, roles, levels, data)
        series = in_order(table, roles, values, labels, data)
        series = replace(series, period=find_period(series, data))
        kept, ends = cut_episodes(series, data)
        rollouts = _to_rollouts(kept, ends, data)
        rollouts = replace(rollouts, source={**rollouts.source, "rows": len(values)})
        is_test, places = bool(instead) or table.path in tests, (kept.line, kept.seconds)
        parts.append(Imported(table.path, rollouts, is_test, True, series.span, *places))
        periods += filter(None, [series.period])
    if data.resample_s and periods and max(periods) > 1.1 * min(periods):
        problem(tables[0].path, f"the files differ in period. {JOIN_ADVICE}")
    return parts


def _to_rollouts(series: Series, ends: np.ndarray, data: DataSettings) -> Rollouts:
    path, roles, values, actions = series.table.path, series.roles, series.values, []
    for name, column in zip(data.all_actions, values[:, roles.span("action")].T, strict=True):
        column = column[~np.isnan(column)]  # an episode's last row needs no action
        actions.append(recorded_action(name, column, name in data.discrete))
        require_few_levels(path, name, len(actions[-1].levels))
    spec = Spec(states=data.states, outside=data.outside, actions=tuple(actions))
    spec = replace(spec, acts_on=data.acts_on)
    recording = Recording(
        spec=replace(spec, has_reward=roles.has("reward"), period_s=series.period),
        observation=values[:, roles.span("state", "outside")],
        action=values[:, roles.span("action")],
        reward=np.nan_to_num(values[:, roles.span("reward")]).sum(axis=1),
        terminated=series.flagged("terminated"),
        ends=ends,
        next_observation=values[:, roles.span("next")] if roles.has("next") else None,
        flags_mark_arrival=data.acts_on == "own_row",
        setpoints=_setpoints(series),
    )
    return to_rollouts(recording, path)


def _setpoints(series: Series) -> dict[str, np.ndarray]:
    """Each stands until the next is recorded, so that an empty cell costs the model no row."""
    span, found = series.roles.span("setpoint"), {}
    for column, values in zip(series.roles.columns[span], series.values[:, span].T, strict=True):
        if np.isnan(values).all():
            raise RollcastError(
                f"{series.table.path}: the setpoint {column.name!r} has no readings. Name another "
                "column, or take it out of data.setpoints."
            )
        cells = pl.Series(values, nan_to_null=True)
        found[column.name] = cells.forward_fill().backward_fill().to_numpy()
    return found
