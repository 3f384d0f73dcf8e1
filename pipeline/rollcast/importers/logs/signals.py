"""Signals: the readings of one tag or channel, with times of their own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.clock import read_clock
from rollcast.importers.logs.long import (
    LongLayout,
    find_long_layout,
    require_one_signal,
    unit_of_tag,
)
from rollcast.importers.logs.quality import Flags, good_readings
from rollcast.importers.logs.recorded import is_recorded, recorded_layout
from rollcast.importers.logs.roles import Roles, channel_clocks, find_clock
from rollcast.importers.notes import guessed, problem
from rollcast.importers.tables.cells import to_texts
from rollcast.importers.tables.table import LINE, Table, key, loose
from rollcast.settings.data import DataSettings

OUTAGES = ("$RT_OFF$", "$RT_DIS$", "$RT_ERR$")  # WinCC's rows for when it stops recording


class Signal(NamedTuple):
    table: Table
    rows: pl.DataFrame  # LINE, "run", "time" in seconds, and "cell", which is null if bad
    is_dated: bool
    is_on_change: bool = False  # by the file's own word
    outages: tuple[float, ...] = ()  # the times at which recording stopped
    max_hold: float = np.inf
    unit: str = ""
    zone: str | None = None


@dataclass(frozen=True, eq=False)
class Source:
    table: Table  # whose names are the tags, if it is long
    read: Callable[[int, str], Signal]  # takes a place among those names, and the role's name
    needs_joining: bool
    flags: list[str]  # the names of its columns of flags

    def select(self, name: str) -> list[int]:
        """`torque:x` is the column x of a file that has torque in its name."""
        part, _, column = name.partition(":")
        is_mine = column and part in self.table.path.name
        return self.table.matches(name) or (self.table.matches(column) if is_mine else [])


def open_source(table: Table, data: DataSettings) -> Source:
    data = recorded_layout(data) if is_recorded(table) else data
    columns = {index for name in data.signals for index in table.matches(name)}
    # In a long table, the episode may be a tag, and another file need not have one.
    is_absent = data.episode and not table.matches(data.episode)
    clock = find_clock(table, replace(data, episode="") if is_absent else data, columns)
    if layout := find_long_layout(table, clock, data):
        return _long_source(table, clock, layout, data)
    times, flags = channel_clocks(table, clock, columns), Flags.of_wide(table, data)

    @cache
    def read(index: int, name: str) -> Signal:
        if clock.time is None:
            raise RollcastError(f"{table.path} has no times to be joined on. Set data.time.")
        time = max((time for time in times if time < index), default=clock.time)
        if clock.time > 0 and times[-1:] == [len(table.names) - 1]:  # times follow their channels
            time = min(time for time in (clock.time, *times) if time > index)
        if time != clock.time:
            guessed(table.path, f"{name!r} has its times in {table.names[time]!r}", "names")
        kept = {index, time, *clock.labels, *(flag := flags.of_column(index))}
        frame = pl.concat(f.select(LINE, *map(key, kept)) for f in table.chunks(kept, ()))
        # A blank says that this channel was not read then. A word such as NaN is a bad reading.
        frame = frame.drop_nulls(key(index)).with_columns(tag=0, cell=key(index))
        if frame.is_empty():
            raise RollcastError(f"{table.path}: {name!r} has no readings. Check the roles.")
        rows, is_dated, zone = _timed(table, frame, replace(clock, time=time), data)
        rows = rows.with_columns(is_bad=flags.mark(rows, flag))
        readings = good_readings(table, rows, name, data)
        return Signal(table, readings, is_dated, unit=table.unit(index), zone=zone)

    is_asked = bool(columns) and data.on_change is not None
    has_clocks = bool(times) and max(columns, default=0) > times[0] - 2
    is_sparse = clock.time is not None and _is_sparse(table, columns, data)
    return Source(table, read, has_clocks or is_asked or is_sparse, flags.names)


def _is_sparse(table: Table, columns: set[int], data: DataSettings) -> bool:
    """Whether channels fill different rows, so that none is whole."""
    filled = [table.sample[key(index)].is_not_null().to_numpy() for index in columns]
    are_apart = all(map(np.any, filled)) and not np.all(filled, axis=0).any()
    return are_apart and not (data.fill_rows or data.resample_s)


def _long_source(table: Table, clock: Roles, layout: LongLayout, data: DataSettings) -> Source:
    rows, is_dated, zone = _timed(table, _long_rows(table, clock, layout), clock, data)
    is_outage = pl.col("tag").is_in(OUTAGES)
    outages = tuple(rows.filter(is_outage)["time"].drop_nulls())
    rows = rows.filter(~is_outage)
    flags = Flags.of_long(table, rows, layout.flags, data)
    rows = rows.with_columns(is_bad=flags.mark(rows, layout.flags))
    parts = [part for part in rows.partition_by("tag") if part["time"].count()]
    is_on_change = "changed" in loose(table.names[clock.time or 0])

    def read(place: int, name: str) -> Signal:
        require_one_signal(table, layout, parts[place], name)
        readings = good_readings(table, parts[place], name, data)
        unit = unit_of_tag(table, layout, parts[place])
        return Signal(table, readings, is_dated, is_on_change, outages, unit=unit, zone=zone)

    tagged = replace(table, names=tuple(part["tag"][0] for part in parts), has_header=True)
    return Source(tagged, read, True, flags.names)


def _long_rows(table: Table, clock: Roles, layout: LongLayout) -> pl.DataFrame:
    """Without annotations: comments, repeats of the header, and tags such as $RT_COUNT$."""
    kept, frames = {*clock.labels, *layout.flags, *layout.labels}, []
    for frame in table.chunks({0, *kept, *layout.tags, *layout.values, *layout.notes}, ()):
        tags = pl.concat_str([to_texts(frame[key(i)]) for i in layout.tags], separator=".")
        cells = pl.coalesce(map(key, layout.values))
        frame = frame.with_columns(tag=tags.str.normalize("NFKC").cast(pl.Categorical), cell=cells)
        for line in frame.filter(pl.col("tag").is_null(), cells.is_not_null())[LINE][:1]:
            problem(table.path, f"left out rows without a tag, such as {table.line_word} {line}.")
        for index in layout.notes:
            frame = frame.filter(cells.is_not_null() | pl.col(key(index)).is_null())
        found = frame["tag"].unique().drop_nulls().cast(pl.String)
        is_note = found.str.contains(r"^\$.*\$$") | (found == table.names[layout.tags[0]])
        frame = frame.filter(pl.col("tag").is_in([*found.filter(~is_note), *OUTAGES]))
        if frame[key(0)].dtype == pl.String and 0 not in layout.tags:
            frame = frame.filter(pl.col(key(0)).str.starts_with("#").ne_missing(True))
        small = frame.select(LINE, "tag", *map(key, kept)).cast({pl.String: pl.Categorical})
        frames.append(small.hstack(frame.select("cell")))
    return pl.concat(frames)


def _timed(
    table: Table, rows: pl.DataFrame, clock: Roles, data: DataSettings
) -> tuple[pl.DataFrame, bool, str | None]:
    """Adds "time" and "run". Tags share their times, so each is parsed once."""
    if rows.is_empty() or clock.time is None:
        raise RollcastError(f"{table.path} has no row with a tag and a time. Check data.tag.")
    stamp = [key(index) for index in (clock.time, clock.date) if index is not None]
    # When the clocks go back, a tag has the same time again, an hour later.
    rows = rows.with_columns(is_first=pl.struct(stamp).is_first_distinct().over("tag"))
    stamp.append("is_first")
    stamps = rows.select(LINE, *stamp).unique(stamp, keep="first", maintain_order=True)
    labels = stamps.cast({pl.Categorical: pl.String})
    seconds, start, is_dated, zone = read_clock(table, labels, clock.time, clock.date, data)
    times = stamps.select(*stamp, time=pl.Series(seconds + start, nan_to_null=True))
    run = pl.lit("")
    if clock.episode is not None:  # padded, so that run 2 sorts before run 10
        run = pl.col(key(clock.episode)).cast(pl.String).forward_fill().fill_null("").str.zfill(20)
    rows = rows.join(times, stamp, how="left", maintain_order="left")
    return rows.with_columns(run=run.cast(pl.Categorical)).drop(stamp), is_dated, zone
