"""Which column of a table plays which role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from rollcast.errors import RollcastError, suggest
from rollcast.importers.logs.clock import unit_in
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import CLOCK, STAMP, to_numbers
from rollcast.importers.tables.table import Table, key, loose
from rollcast.settings.data import DataSettings

TIME_NAME = re.compile(r"(?i)(elapsed[ _]?)?(time([ _]?stamp)?|date([ _]?time)?|zeit|elapsed)")
USUAL_NAMES = {
    "episode": ("episode", "episodeid"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminal", "terminals"),
    "truncated": ("truncated", "timeout", "timeouts"),
}


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Positions in the table. `readings` become one matrix, with the slices below as columns."""

    time: int | None
    date: int | None
    episode: int | None
    readings: tuple[int, ...]
    names: tuple[str, ...]  # of the readings, as the settings spell them
    observation: slice
    following: slice
    action: slice
    reward: slice
    terminated: slice
    truncated: slice

    @property
    def labels(self) -> list[int]:
        return [index for index in (self.time, self.date, self.episode) if index is not None]

    @property
    def has_following(self) -> bool:
        return self.following.stop > self.following.start

    @property
    def has_reward(self) -> bool:
        return self.reward.stop > self.reward.start

    @property
    def driving(self) -> slice:
        """What belongs to the step from a row, rather than to the row itself."""
        return slice(self.following.start, self.reward.stop)

    @property
    def flags(self) -> slice:
        return slice(self.terminated.start, self.truncated.stop)


def find_roles(table: Table, data: DataSettings, instead: Mapping[str, str]) -> Roles:
    """`instead` swaps columns for others, as `data.test_columns` does."""

    def find(name: str, setting: str) -> int:
        return table.find(instead.get(name, name), "test_columns" if name in instead else setting)

    observed = [(name, find(name, "states")) for name in data.states]
    observed += [(name, find(name, "outside")) for name in data.outside]
    actions = [(name, find(name, "actions")) for name in data.all_actions]
    taken = {index for _, index in observed + actions}
    if len(taken) < len(observed + actions):
        raise RollcastError(f"{table.path}: two names stand for one column. Give each one role.")
    single: dict[str, list[tuple[str, int]]] = {}
    for role, usual in USUAL_NAMES.items():
        name = getattr(data, role)
        if name is None:
            free = (name for index, name in enumerate(table.names) if index not in taken)
            if name := next((name for name in free if loose(name) in usual), None):
                guessed(table.path, f"the {role} column is {name!r}", role)
        single[role] = [(name, find(name, role))] if name else []
    following = [(n, table.matches(data.next_prefix + instead.get(n, n))) for n, _ in observed]
    has_following = all(len(found) == 1 and found[0] not in taken for _, found in following)
    if has_following and observed:
        guessed(table.path, f"{data.next_prefix}* are the next observations", "next_prefix")
    groups = {
        "observation": observed,
        "following": [(name, found[0]) for name, found in following] if has_following else [],
        "action": actions,
        **{role: single[role] for role in ("reward", "terminated", "truncated")},
    }
    readings = [pair for group in groups.values() for pair in group]
    edges = np.cumsum([0, *map(len, groups.values())]).tolist()
    _require_known(table, data, [name for name, _ in readings])
    time = find(data.time, "time") if data.time else None
    if data.time is None:
        time = _guess_time(table, {index for _, index in readings + single["episode"]}, data)
    time, date = _with_date(table, time, data)
    if data.time is None and time is not None:
        guessed(table.path, f"the time column is {table.names[time]!r}", "time")
    return Roles(
        time=time,
        date=date,
        episode=single["episode"][0][1] if single["episode"] else None,
        readings=tuple(index for _, index in readings),
        names=tuple(name for name, _ in readings),
        **{role: slice(*edges[i : i + 2]) for i, role in enumerate(groups)},
    )


def _require_known(table: Table, data: DataSettings, names: list[str]) -> None:
    known = [*names, *filter(None, (data.time, data.episode))]
    for setting in ("test_columns", "levels", "missing_in"):
        for name in getattr(data, setting):
            if data.states and name not in known:
                raise RollcastError(
                    f"data.{setting}: {name!r} has no role in {table.path}. {suggest(name, known)}"
                )


def _guess_time(table: Table, taken: set[int], data: DataSettings) -> int | None:
    free = [index for index, name in enumerate(table.names) if name and index not in taken]
    stamps = [index for index in free if _share(table, index, STAMP) > 0.5]
    if stamps:
        return max(stamps, key=lambda index: table.sample[key(index)].n_unique() > 1)
    for index in free:
        name = table.names[index]
        stem = re.sub(r"[ _]*[\[(].*|[ _/]\w{1,7}$", "", name) if unit_in(name) else name
        # T is as often a temperature, so such names must also tick like a clock.
        is_sure = stem == "t" or TIME_NAME.fullmatch(stem)
        is_possible = re.search(r"(?i)^(t|ts|secs?|seconds|minutes|hours)$|time|epoch", stem)
        is_first = index == 0 and not table.has_header and not data.period_s
        if is_sure or is_possible or is_first:
            times = to_numbers(table.sample[key(index)], table.decimal)[0].drop_nulls().to_numpy()
            if 2 * len(times) >= len(table.sample) and len(steps := np.diff(times)) and steps.any():
                usual = np.median(steps)
                if is_sure or np.mean(np.abs(steps - usual) < 0.1 * usual) > 0.8:
                    return index
    return None


def _with_date(table: Table, time: int | None, data: DataSettings) -> tuple[int | None, int | None]:
    """Loggers often write the date and the time of day in two columns side by side."""
    if time is None or data.date is not None:
        return time, table.find(data.date, "date") if data.date and time is not None else None
    near = [i for i in (time, time - 1, time + 1) if 0 <= i < len(table.names)]
    clocks = [i for i in near if _share(table, i, re.compile(CLOCK)) > 0.5]
    with_clock = re.compile(".*:.*")
    dates = [i for i in near if _share(table, i, STAMP) > 0.5 and not _share(table, i, with_clock)]
    if clocks and dates and time in (clocks[0], dates[0]):
        names = f"{table.names[dates[0]]!r} holds the dates of {table.names[clocks[0]]!r}"
        guessed(table.path, names, "date")
        return clocks[0], dates[0]
    return time, None


def _share(table: Table, index: int, pattern: re.Pattern[str]) -> float:
    """Of the first cells in a column, the share that are times of this pattern."""
    cells = table.sample[key(index)].head(50)
    if cells.dtype.is_numeric():
        return 0.0
    texts = cells.cast(pl.String).drop_nulls()
    return sum(bool(pattern.fullmatch(text)) for text in texts) / len(cells)
