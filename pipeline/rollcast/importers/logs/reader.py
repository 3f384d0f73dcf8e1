"""Tables as rollouts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.importers.episodes import Imported, Recording, recorded_action, to_rollouts
from rollcast.importers.formats import format_of
from rollcast.importers.logs.endings import end_before_starts, meaning_of_done, terminations
from rollcast.importers.logs.levels import Levels, find_levels, find_switches, require_few_levels
from rollcast.importers.logs.period import find_period, without_extra_rows
from rollcast.importers.logs.readings import read_readings
from rollcast.importers.logs.recorded import is_recorded, is_recorded_file, recorded_layout
from rollcast.importers.logs.roles import FLAGS, Roles, find_roles
from rollcast.importers.logs.screening import without_outliers
from rollcast.importers.logs.segments import cut_episodes
from rollcast.importers.logs.series import Series, in_order
from rollcast.importers.logs.sources import as_wide
from rollcast.importers.notes import JOIN_ADVICE, guessed, problem
from rollcast.importers.tables.matlab import open_matlab
from rollcast.importers.tables.parquet import open_parquet
from rollcast.importers.tables.table import LINE, Table
from rollcast.importers.tables.text import open_text
from rollcast.importers.tables.workbook import open_workbook
from rollcast.settings.data import DataSettings

ENERGYPLUS = re.compile(r"(?i)\] ?\((Hourly|TimeStep|Each Call|Daily|Monthly)\)")
OPENERS = {
    "text": open_text,
    "parquet": open_parquet,
    "workbook": open_workbook,
    "matlab": open_matlab,
}


def open_table(path: Path, data: DataSettings) -> Table:
    return OPENERS[format_of(path)](path, recorded_layout(data) if is_recorded_file(path) else data)


def import_logs(tables: list[Table], tests: Sequence[Path], data: DataSettings) -> list[Imported]:
    every, data = read_logs(tables, data)
    data = replace(data, discrete=data.discrete + find_switches([s for s, _ in every], data))
    parts, periods = [], [s.period for s, _ in every if s.period and not is_recorded(s.table)]
    while every:
        series, is_swapped = every.pop(0)  # so that each is freed once it is cut
        kept, ends = cut_episodes(series, data)
        terminated = terminations(kept, meaning_of_done(series, data))
        rollouts, path = _to_rollouts(kept, ends, terminated, data), series.table.path
        source = {**rollouts.source, "rows": len(series.line) + len(series.extra_lines)}
        rollouts = replace(rollouts, source=source, removed=series.removed)
        is_test, places = (
            is_swapped or path in tests,
            (kept.line, kept.seconds, series.extra_lines),
        )
        marks = series.roles.episode is not None or any(map(series.roles.has, FLAGS))
        units = {
            c.name: unit for c in series.roles.columns if (unit := series.table.unit(c.source))
        }
        part = Imported(path, rollouts, is_test, True, series.span, *places, marks)
        parts.append(replace(part, units=units, zone=series.zone))
    if data.resample_s and periods and max(periods) > 1.1 * min(periods):
        problem(tables[0].path, f"the files differ in period. {JOIN_ADVICE}")
    return parts


def read_logs(
    tables: list[Table], data: DataSettings
) -> tuple[list[tuple[Series, bool]], DataSettings]:
    """Each log's rows, with whether `data.test_columns` chose them, and the settings as guessed."""
    places = {table.path: place for place, table in enumerate(tables)}
    data = replace(data, acts_on=data.acts_on or _guess_acts_on(tables))
    recorded, plain = as_wide([*filter(is_recorded, tables)], recorded_layout(data))
    tables, data = as_wide([table for table in tables if not is_recorded(table)], data)
    swaps = ({}, data.test_columns) if data.test_columns else ({},)
    logs = [(table, find_roles(table, data, instead)) for table in tables for instead in swaps]
    levels = find_levels(logs, data)
    every = [(_read(*log, levels, data), bool(instead)) for log, instead in zip(logs, cycle(swaps))]
    every += [(_read(table, find_roles(table, plain, {}), {}, plain), False) for table in recorded]
    every.sort(key=lambda log: places[log[0].table.path])
    words = {name: tuple(each) for name, each in levels.items()}
    return every, replace(data, levels=words) if tables else plain


def _guess_acts_on(tables: list[Table]) -> Literal["next_row", "own_row"]:
    for table in (table for table in tables if any(map(ENERGYPLUS.search, table.names))):
        what = "EnergyPlus reports what acted up to each time, so actions act on own_row"
        guessed(table.path, what, "acts_on")
        return "own_row"
    return "next_row"


def _read(table: Table, roles: Roles, levels: Levels, data: DataSettings) -> Series:
    values, labels = read_readings(table, roles, levels, data)
    end_before_starts(values, roles)
    series = in_order(table, roles, values, labels, data)
    series = without_extra_rows(replace(series, period=find_period(series, data)), data)
    lines = labels[LINE].to_numpy()
    extra = lines[:0] if len(lines) == len(series.line) else np.setdiff1d(lines, series.line)
    return without_outliers(replace(series, extra_lines=extra), data)


def _to_rollouts(
    series: Series, ends: np.ndarray, terminated: np.ndarray, data: DataSettings
) -> Rollouts:
    path, roles, values, actions = series.table.path, series.roles, series.values, []
    for name, column in zip(data.all_actions, values[:, roles.span("action")].T, strict=True):
        column = column[~np.isnan(column)]  # an episode's last row needs no action
        actions.append(recorded_action(name, column, name in data.discrete))
        require_few_levels(path, name, len(actions[-1].levels))
    spec = Spec(states=data.states, outside=data.outside, actions=tuple(actions))
    spec = replace(spec, acts_on=data.acts_on or spec.acts_on)
    recording = Recording(
        spec=replace(spec, has_reward=roles.has("reward"), period_s=series.period),
        observation=values[:, roles.span("state", "outside")],
        action=values[:, roles.span("action")],
        reward=np.nan_to_num(values[:, roles.span("reward")]).sum(axis=1),
        terminated=terminated,
        ends=ends,
        next_observation=values[:, roles.span("next")] if roles.has("next") else None,
        flags_mark_arrival=data.acts_on == "own_row",
        setpoints=_setpoints(series),
        seconds=series.seconds,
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
