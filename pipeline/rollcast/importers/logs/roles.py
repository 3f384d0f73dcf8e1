"""Which column of a table plays which role."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rollcast.errors import RollcastError, suggest
from rollcast.importers.logs.quality import Flags
from rollcast.importers.notes import guessed, problem
from rollcast.importers.tables.cells import CLOCK, STAMP, to_numbers, unit_in
from rollcast.importers.tables.table import Table, key, loose
from rollcast.settings.data import DataSettings

TIME_NAME = re.compile(
    r"(?i)(elapsed[ _]?)?(time([ _]?stamp)?|date([ _]?time)?|zeit|elapsed)"
    r"|t_stamp|tout|X_Value|millis|micros"  # of Ignition, Simulink, LabVIEW and Arduino
)
DAYS = rf"{STAMP.pattern}|\d\d?[-/]\d\d?|\d\d?\.\d\d?\."  # also without a year
USUAL_NAMES = {
    "episode": ("episode", "episodeid", "episodeindex", "episodeidx", "epsid", "trajectoryid"),
    "reward": ("reward", "rewards", "next.reward"),
    "terminated": ("terminated", "terminal", "terminals", "terminations", "isterminal"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations", "timelimit.truncated"),
    "done": ("done", "dones", "isdone", "islast", "episodedone", "episodeend"),
    "first": ("isfirst", "episodestart", "episodestarts"),
}
FLAGS = ("terminated", "truncated", "done", "first")
ORDER = ("state", "outside", "next", "action", "reward", *FLAGS, "setpoint")


class Column(NamedTuple):
    name: str  # as the settings spell it
    role: str
    source: int  # its position in the table


@dataclass(frozen=True)
class Roles:
    """Positions in the table. The `columns` become one matrix, with their roles in `ORDER`."""

    time: int | None
    date: int | None
    episode: int | None
    columns: tuple[Column, ...] = ()

    @property
    def labels(self) -> set[int]:
        return {index for index in (self.time, self.date, self.episode) if index is not None}

    def span(self, first: str, last: str | None = None) -> slice:
        """The matrix's columns from the role `first` through the role `last`."""
        ranks = [ORDER.index(column.role) for column in self.columns]
        start = bisect_left(ranks, ORDER.index(first))
        return slice(start, bisect_right(ranks, ORDER.index(last or first)))

    def has(self, role: str) -> bool:
        return any(column.role == role for column in self.columns)


def find_roles(table: Table, data: DataSettings, instead: Mapping[str, str]) -> Roles:
    """`instead` swaps columns for others, as `data.test_columns` does."""

    def find(name: str, role: str, setting: str) -> Column:
        setting = "test_columns" if name in instead else setting
        return Column(name, role, table.find(instead.get(name, name), setting))

    observed = [find(name, "state", "states") for name in data.states]
    observed += [find(name, "outside", "outside") for name in data.outside]
    columns = observed + [find(name, "action", "actions") for name in data.all_actions]
    columns += [find(name, "setpoint", "setpoints") for name in data.setpoints]
    taken = {column.source for column in columns}
    if len(taken) < len(columns):
        raise RollcastError(f"{table.path}: two names stand for one column. Give each one role.")
    for role in ("reward", "terminated", "truncated"):
        columns += [find(name, role, role) for name in _single(table, role, taken, data)]
    taken |= {column.source for column in columns}
    columns += [] if data.terminated == "" else _other_flags(table, taken)
    nexts = [(n, table.matches(data.next_prefix + instead.get(n, n))) for n, *_ in observed]
    if nexts and all(len(found) == 1 and found[0] not in taken for _, found in nexts):
        guessed(table.path, f"{data.next_prefix}* are the next observations", "next_prefix")
        columns += [Column(name, "next", found[0]) for name, found in nexts]
    columns.sort(key=lambda column: ORDER.index(column.role))
    _require_known(table, data, [column.name for column in columns])
    time, episode = (name and instead.get(name, name) for name in (data.time, data.episode))
    taken = {column.source for column in columns}
    clock = find_clock(table, replace(data, time=time, episode=episode), taken)
    return replace(clock, columns=tuple(columns))


def find_clock(table: Table, data: DataSettings, taken: set[int]) -> Roles:
    """The time, date and episode, among the columns that are not `taken`."""
    named = _single(table, "episode", taken, data)
    episode = table.find(named[0], "episode") if named else None
    if table.clock:
        return Roles(0, None, episode)
    time = table.find(data.time, "time") if data.time else None
    if data.time is None:
        time = _guess_time(table, {*taken, episode}, data)
    time, date = _with_date(table, time, data)
    if data.time is None and time is not None:
        guessed(table.path, f"the time column is {table.names[time]!r}", "time")
    return Roles(time, date, episode)


def channel_clocks(table: Table, clock: Roles, taken: set[int]) -> list[int]:
    """Instruments may write a time beside each channel, named like the first or for its channel."""
    if clock.time is None or clock.date is not None:
        return []
    words = [re.findall(r"[^\W\d_]+", name) for name in ("", *table.names, "")]

    def stem(index: int) -> list[str]:
        before, own, after = words[index : index + 3]
        return [word for word in own if word.lower() not in map(str.lower, before + after)] or own

    def holds_times(index: int) -> bool:
        steps = to_numbers(table.sample[key(index)], table.decimal)[0].drop_nulls().diff()[1:]
        return bool(table.share(index, STAMP) or (len(steps) and (steps > 0).all()))

    first, found = stem(clock.time), []
    for index in (i for i in range(clock.time + 2, len(table.names)) if i not in taken):
        is_alike = len(own := stem(index)) == len(first) and own[:1] == first[:1]
        is_between = bool(taken) and min(taken) < index < max(taken)
        if is_alike and holds_times(index):
            found.append(index)
        elif is_between and table.share(index, STAMP) > 0.5:
            problem(
                table.path,
                f"the times in {table.names[index]!r} are ignored. If a channel has them, name "
                f"that column like {table.names[clock.time]!r}, as data.names can.",
            )
    return found


def _single(table: Table, role: str, taken: set[int], data: DataSettings) -> list[str]:
    """The name of the one column with this role, if there is one."""
    if (name := getattr(data, role)) is None:
        free = (name for index, name in enumerate(table.names) if index not in taken)
        if name := next((name for name in free if loose(name) in USUAL_NAMES[role]), None):
            guessed(table.path, f"the {role} column is {name!r}", role)
    return [name] if name else []


def _other_flags(table: Table, taken: set[int]) -> list[Column]:
    """Columns that mark the ends or the starts of episodes, without saying how those ended."""
    found = [
        Column(name, role, index)
        for index, name in enumerate(table.names)
        for role in ("done", "first")
        if loose(name) in USUAL_NAMES[role] and index not in taken and _is_flag(table, index)
    ]
    for column in found:
        guessed(table.path, f"{column.name!r} divides the episodes", "terminated")
    return found


def _is_flag(table: Table, index: int) -> bool:
    numbers, texts = to_numbers(table.sample[key(index)], table.decimal)
    return not len(texts) and numbers.fill_nan(None).drop_nulls().is_in([0.0, 1.0]).all()


def _require_known(table: Table, data: DataSettings, names: list[str]) -> None:
    known = [*names, *filter(None, (data.time, data.episode))]
    known += Flags.of_wide(table, data).names
    for setting in (
        "test_columns",
        "levels",
        "missing_in",
        "on_change",
        "unscreened",
        "continuous",
    ):
        for name in getattr(data, setting) or ():
            if data.states and name not in known:
                raise RollcastError(
                    f"data.{setting}: {name!r} has no role in {table.path}. {suggest(name, known)}"
                )


def _guess_time(table: Table, taken: set[int | None], data: DataSettings) -> int | None:
    free = [index for index, name in enumerate(table.names) if name and index not in taken]
    stamps = [index for index in free if table.share(index, STAMP) > 0.5]
    stamps.sort(key=lambda index: table.names[index] != "_time")  # InfluxDB has _start before it
    if stamps:
        return max(stamps, key=lambda index: table.sample[key(index)].n_unique() > 1)
    for index in free:
        name = table.names[index]
        stem = re.sub(r"[ _]*[\[(].*|[ _/]\w{1,7}$", "", name) if unit_in(name) else name
        # T is as often a temperature, so such names must also tick like a clock.
        is_sure = stem == "t" or TIME_NAME.fullmatch(stem)
        is_possible = re.search(r"(?i)^(t|ts|secs?|seconds|minutes|hours|clock)$|time|epoch", stem)
        is_first = index == 0 and not table.has_header and not data.period_s
        if is_sure or is_possible or is_first:
            times = (
                to_numbers(table.sample[key(index)], table.decimal)[0]
                .drop_nulls()
                .drop_nans()
                .to_numpy()
            )
            if 2 * len(times) >= len(table.sample) and len(steps := np.diff(times)) and steps.any():
                usual = np.median(steps)
                is_unix = is_possible and any(1e9 < times.min() / 1e3**n < 2.2e9 for n in range(4))
                if is_sure or is_unix or np.mean(np.abs(steps - usual) < 0.1 * usual) > 0.8:
                    return index
    return None


def _with_date(table: Table, time: int | None, data: DataSettings) -> tuple[int | None, int | None]:
    """Loggers often write the date and the time of day in two columns side by side."""
    if time is None or data.date is not None:
        return time, table.find(data.date, "date") if data.date and time is not None else None
    near = [i for i in (time, time - 1, time + 1) if 0 <= i < len(table.names)]
    clocks = [i for i in near if table.share(i, CLOCK) > 0.5]
    dates = [i for i in near if table.share(i, DAYS) > 0.5 and not table.share(i, ".*:.*")]
    if clocks and dates and time in (clocks[0], dates[0]):
        names = f"{table.names[dates[0]]!r} holds the dates of {table.names[clocks[0]]!r}"
        guessed(table.path, names, "date")
        return clocks[0], dates[0]
    return time, None
