"""Puts rows in the order of time, episode by episode."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import polars as pl

from rollcast.data.rollouts import Removal
from rollcast.errors import RollcastError
from rollcast.importers.logs.clock import read_clock
from rollcast.importers.logs.roles import FLAGS, Roles
from rollcast.importers.notes import counted, guessed, problem
from rollcast.importers.tables.table import LINE, Table, key
from rollcast.settings.data import DataSettings

INSTANT = 1e-4  # of a usual step


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """N rows of readings, with their times if there are any."""

    table: Table
    roles: Roles
    values: np.ndarray  # float32 [N, len(roles.columns)], NaN where a reading is missing
    line: np.ndarray
    run: np.ndarray  # numbers the episodes that the file itself tells apart
    seconds: np.ndarray | None = None
    span: tuple[float, float] | None = None  # in seconds since 1970, if the file tells dates
    zone: str | None = None  # if those tell it
    period: float | None = None
    extra_lines: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # left out
    removed: tuple[Removal, ...] = ()

    def __getitem__(self, rows: np.ndarray) -> "Series":
        arrays = {name: getattr(self, name) for name in ("values", "line", "run", "seconds")}
        return replace(self, **{k: v[rows] for k, v in arrays.items() if v is not None})

    @property
    def continues(self) -> np.ndarray:
        """[N - 1]: whether the next row is of the same run."""
        return self.run[1:] == self.run[:-1]

    def flagged(self, role: str | None = None) -> np.ndarray:
        """[N]: whether that flag, or else any, ends the episode on that row."""
        span = self.roles.span(role) if role else self.roles.span(FLAGS[0], FLAGS[-1])
        return np.nan_to_num(self.values[:, span]).any(axis=1)

    def gaps(self, max_gap: float) -> np.ndarray:
        """[N - 1]: whether the step to the next row is too long."""
        if self.seconds is None or self.period is None:
            return np.zeros(len(self.run) - 1, bool)
        return self.continues & (np.diff(self.seconds) > self.period * max_gap * (1 + 1e-6))

    def ends(self, max_gap: float) -> np.ndarray:
        """[N]: whether no step leads from that row to the next."""
        return np.append(~self.continues | self.gaps(max_gap), True) | self.flagged()

    def where(self, row: int | np.integer) -> str:
        return f"{self.table.line_word} {self.line[row]}"


def in_order(
    table: Table, roles: Roles, values: np.ndarray, labels: pl.DataFrame, data: DataSettings
) -> Series:
    """`labels` has `LINE`, and the cells of the time, date and episode columns."""
    path, line, seconds, span, zone = table.path, labels[LINE].to_numpy(), None, None, None
    if roles.time is not None:
        clock = table.clock or read_clock(table, labels, roles.time, roles.date, data)
        seconds, start, is_dated, zone = clock
        span = (start, start + float(np.nanmax(seconds))) if is_dated else None
    series = Series(table=table, roles=roles, values=values, line=line, run=line, seconds=seconds)
    series = replace(series, run=_runs(series, labels, data), span=span, zone=zone)
    if seconds is None:
        if len(skips := np.flatnonzero(series.continues & (np.diff(series.line) > 1))):
            problem(
                path,
                f"rows are joined across {counted(len(skips), 'break')}, first after "
                f"{series.where(skips[0])}, as no time column tells of a gap. Write NaN where a "
                "reading was lost.",
            )
        return series
    if (untimed := np.isnan(seconds)).any():
        rows = counted(int(untimed.sum()), "row")
        problem(path, f"left out {rows} without a time, first on {series.where(untimed.argmax())}.")
        series, seconds = series[~untimed], seconds[~untimed]
    is_late = (np.diff(series.run) < 0) | (series.continues & (np.diff(seconds) < 0))
    if is_late.any():
        order = np.lexsort((seconds, series.run))
        if len(backs := np.flatnonzero(series.continues & (np.diff(seconds) < 0))):
            # Sorting a few long runs into each other makes the steps shorter than in either.
            is_denser = _usual_step(seconds[order]) < 0.75 * _usual_step(seconds)
            if is_denser and len(backs) <= len(seconds) / 10 and data.repeated_times == "refuse":
                place = table.place(series.line[backs[0] + 1], roles.time)
                raise RollcastError(
                    f"{place}: the clock starts again. Set data.repeated_times to split if another "
                    "run begins there, or to first to sort the rows into each other."
                )
            problem(path, "rows were out of order, and are now sorted by time.")
        series, seconds = series[order], seconds[order]
    if data.repeated_times == "refuse":
        series = _after_events(series, seconds)
        seconds = cast(np.ndarray, series.seconds)
    repeats = np.flatnonzero(series.continues & (np.diff(seconds) == 0))
    return _without_repeats(series, repeats, data) if len(repeats) else series


def _after_events(series: Series, seconds: np.ndarray) -> Series:
    """A simulator writes rows just before and after each event. The last holds from then on."""
    steps = np.diff(seconds)
    if not (is_instant := series.continues & (steps < INSTANT * _upper_step(steps))).any():
        return series
    rows = np.flatnonzero(is_instant)
    before, after = (series.values[each, series.roles.span("state")] for each in (rows, rows + 1))
    # Other tables with two rows at one time are in doubt, unless the states run on through them.
    runs_on = before.size and np.allclose(before, after, rtol=1e-6, atol=0)
    # OpenModelica and Dymola also write their last row twice.
    is_repeated = steps[-1] == 0 and np.array_equal(*series.values[-2:])
    is_modelica = series.table.names[0].lower() == "time" and is_repeated
    if not (runs_on or is_modelica or series.table.has_events):
        return series
    what = f"the last row at each time counts, as after an event on {series.where(rows[0])}"
    guessed(series.table.path, what, "repeated_times")
    return series[np.append(~is_instant, True)]


def _upper_step(steps: np.ndarray) -> float:
    """A usual step, even if most rows belong to events."""
    return float(np.quantile(steps, 0.8, method="lower")) if len(steps) else 0.0


def _usual_step(seconds: np.ndarray) -> float:
    steps = np.diff(seconds)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def _runs(series: Series, labels: pl.DataFrame, data: DataSettings) -> np.ndarray:
    opens, seconds = np.zeros(len(labels), bool), series.seconds
    if series.roles.episode is not None:
        # Reports often name an episode on its first row only.
        names = labels[key(series.roles.episode)].cast(pl.String).forward_fill().fill_null("")
        if seconds is None or data.repeated_times == "split":
            opens[1:] = (names[1:] != names[:-1]).to_numpy()
        else:
            return _by_name(names, seconds)
    if seconds is not None:
        restarts = np.diff(seconds) <= 0
        if data.repeated_times != "split":
            # Flags explain a clock that starts again only if they explain every such start.
            restarts &= not (restarts & ~series.flagged()[:-1]).any()
        opens[1:] |= restarts
    return np.cumsum(opens, dtype=np.int32)


def _by_name(names: pl.Series, seconds: np.ndarray) -> np.ndarray:
    frame = pl.DataFrame({"name": names, "time": pl.Series(seconds, nan_to_null=True)})
    time = pl.col("time")
    spans = frame.group_by("name", maintain_order=True).agg(start=time.min(), end=time.max())
    by_start = spans.sort("start")
    # Episodes that overlap each have a clock of their own, which says nothing of their order.
    if (by_start["start"][1:] > by_start["end"][:-1]).all():
        spans = by_start
    return names.replace_strict(spans["name"], pl.int_range(len(spans), eager=True)).to_numpy()


def _without_repeats(series: Series, repeats: np.ndarray, data: DataSettings) -> Series:
    before, after = series.values[repeats], series.values[repeats + 1]
    differs = ((before != after) & ~(np.isnan(before) & np.isnan(after))).any(axis=1)
    if data.repeated_times == "refuse" and differs.any():
        row = repeats[differs][0]
        raise RollcastError(
            f"{series.table.place(series.line[row + 1], series.roles.time)} repeats the time of "
            f"{series.where(row)} with other readings. If the clocks went back, keep the rows in "
            "their recorded order and set data.time_zone. If the file holds several runs, set "
            "data.episode, or data.repeated_times to split. To keep one of the rows, set it to "
            "first or last."
        )
    problem(
        series.table.path,
        f"left out {counted(len(repeats), 'row')} with the time of another, first on "
        f"{series.where(repeats[0] + 1)} (data.repeated_times).",
    )
    kept = np.ones(len(series.run), bool)
    kept[repeats if data.repeated_times == "last" else repeats + 1] = False
    return series[kept]
