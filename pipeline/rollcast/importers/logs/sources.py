"""Finds each role's signal among the tables, and joins those that have clocks of their own."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.grid import join_signals
from rollcast.importers.logs.roles import USUAL_NAMES
from rollcast.importers.logs.signals import Signal, Source, open_source
from rollcast.importers.notes import JOIN_ADVICE, guessed
from rollcast.importers.tables.table import Table, loose, require_width
from rollcast.settings.data import ROLE_LISTS, DataSettings


def as_wide(tables: list[Table], data: DataSettings) -> tuple[list[Table], DataSettings]:
    """Tables with one clock and a column for each role, and the settings that name them."""
    if not tables:
        return tables, data
    for role in (*ROLE_LISTS, "continuous", "unscreened"):  # a list stands for its elements
        found = (max((t.elements(name) for t in tables), key=len) for name in getattr(data, role))
        changes: dict[str, Any] = {role: sum(found, ())}
        data = replace(data, **changes)
    sources = [open_source(table, data) for table in tables]
    is_whole = any(all(map(table.matches, data.signals)) for table in tables)
    if not any(source.needs_joining for source in sources) and (is_whole or len(tables) < 2):
        return tables, data
    if data.states:
        leaders = [source for source in sources if source.select(data.states[0])]
        joined = [_join(leader, leaders, sources, data) for leader in leaders or sources]
    else:
        joined = [_join_all(each, data) if each.needs_joining else each.table for each in sources]
    flags = {loose(name) for source in sources for name in source.flags}
    codes = {name: each for name, each in data.missing_in.items() if loose(name) not in flags}
    return joined, replace(data, missing_in=codes)


def _join_all(source: Source, data: DataSettings) -> Table:
    """Without roles, the busiest tag stands in for the states."""
    require_width(source.table.path, len(source.table.names))
    signals = {name: source.read(i, name) for i, name in enumerate(source.table.names) if name}
    return join_signals(signals, [max(signals, key=lambda name: len(signals[name].rows))], data)


def _join(leader: Source, leaders: list[Source], every: list[Source], data: DataSettings) -> Table:
    """Each file with the first state is a log, and takes the signals that it lacks from others."""
    path, signals, takers = leader.table.path, dict[str, Signal](), dict[object, str]()
    for name in _needed(leader.table, data):
        holders = [leader] if leader.select(name) else [each for each in every if each.select(name)]
        if not holders or len(holders[0].select(name)) > 1:
            known = tuple(name for source in every for name in source.table.names)
            keys = (k for k in ROLE_LISTS if name in getattr(data, k))
            error = replace(leader.table, names=known).no_column(name, next(keys, "files"))
            raise RollcastError(f"{error} {JOIN_ADVICE}") if len(every) > 1 else error
        if (other := takers.setdefault((holders[0], holders[0].select(name)[0]), name)) != name:
            raise RollcastError(f"{path}: {other!r} and {name!r} are one column. {JOIN_ADVICE}")
        parts = [holder.read(holder.select(name)[0], name) for holder in holders]
        if leader not in holders and not all(part.is_dated for part in parts):
            # Only their order can pair the files.
            parts = [parts[leaders.index(leader)]] if len(parts) == len(leaders) else []
        if not parts or len({each.is_dated for each in (*parts, *signals.values())}) > 1:
            raise RollcastError(
                f"{path} has no {name!r}, and it is not clear which times of "
                f"{holders[0].table.path} go with its own. Give all files dates, or list one file "
                f"of each kind for each run, or check data.time_unit. {JOIN_ADVICE}"
            )
        if leader not in holders:
            _note_origins(path, name, parts)
        rows = pl.concat([part.rows for part in parts], how="vertical_relaxed")
        signals[name] = parts[0]._replace(rows=rows)
    return join_signals(signals, data.states, data)


def _note_origins(path: Path, name: str, parts: list[Signal]) -> None:
    files = ", ".join(part.table.path.name for part in parts[:3]) + " and more" * (len(parts) > 3)
    if parts[0].is_dated:
        guessed(path, f"{name!r} is joined from {files}, in UTC if no zone is given", "time_zone")
    else:
        guessed(path, f"{name!r} is joined from {files}, whose clock has the same zero", "files")
    timed = (part.rows["time"].drop_nulls().to_numpy() for part in parts)
    clocks = sorted(filter(len, timed), key=np.min)
    for earlier, later in pairwise(clocks):  # exports of one signal agree where they overlap
        if len(shared := later[later < earlier.max()]) and np.isin(shared, earlier).mean() < 0.5:
            raise RollcastError(
                f"{path}: {files} each have a {name!r} of their own for the same times. Name the "
                "one that you mean as FILE:COLUMN, with more of the file's name."
            )


def _needed(table: Table, data: DataSettings) -> list[str]:
    """The names that have roles, and those of the table that may be given one by a guess."""
    named = [*data.signals, *filter(None, (data.reward, data.terminated, data.truncated))]
    named += data.test_columns.values()
    usual = {loose(data.next_prefix + name) for name in named}.union(*USUAL_NAMES.values())
    usual = (usual | {loose(data.episode or "episode")}) - set(map(loose, named))
    return named + [name for name in table.names if loose(name) in usual]
