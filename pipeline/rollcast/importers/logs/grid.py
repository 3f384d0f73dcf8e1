"""Joins signals on one grid of times, so that no row uses a reading from after its own time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.signals import Signal
from rollcast.importers.notes import counted, guessed, problem
from rollcast.importers.tables.table import LINE, SAMPLE_ROWS, Clock, Table, key
from rollcast.settings.data import DataSettings

ROUND_PERIODS = [digit / 10**power for power in range(6, -1, -1) for digit in (1, 2, 5)]
ROUND_PERIODS += [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600]
MAX_CELLS = 10**8
JITTER = 0.21  # of a period: one of five seconds may be written as four or six
# How many of a signal's long steps a silence must last to be an outage, and no quiet spell.
SILENCE_OF_ALL, SILENCE_OF_ONE = 8, 50
MIN_STEPS = 10
TIME, START, END = pl.col("time"), pl.col("start"), pl.col("end")
STEP = TIME.diff().over("run")


def join_signals(signals: Mapping[str, Signal], states: Sequence[str], data: DataSettings) -> Table:
    """A wide table whose rows are the readings of the slowest state that has a period."""
    signals = {name: s._replace(rows=_in_order(name, s, data)) for name, s in signals.items()}
    clocks = {name: signal.rows.select("run", "time") for name, signal in signals.items()}
    first = signals[states[0]]
    is_scanned = all(clock.equals(clocks[states[0]]) for clock in clocks.values())
    periods = {name: _period(name, signal, is_scanned, data) for name, signal in signals.items()}
    outages = _outages(first.table.path, clocks, periods, data)
    signals = {n: _interrupted(s, outages, n in states, data) for n, s in signals.items()}
    if paced := {name: period for name in states if (period := periods[name])}:
        leader = next(name for name in paced if paced[name] > 0.9 * max(paced.values()))
        ticks, step = clocks[leader], paced[leader]
    else:
        ticks, step = _even_ticks(first.table.path, clocks, states, outages, data)
    named = {n: _sampled(n, s, periods[n], ticks, step, data) for n, s in signals.items()}
    if any(ticks["run"].unique()):
        named[data.episode or "episode"] = ticks["run"].cast(pl.String)
    frame = pl.DataFrame({key(i): c for i, c in enumerate([ticks["time"], *named.values()])})
    times = ticks["time"].to_numpy()
    seconds = (times - times.min()).round(6 if first.is_dated else 12)
    return Table(
        path=first.table.path,
        names=("", *named),
        sample=frame.head(SAMPLE_ROWS),
        chunks=lambda wanted, numeric: iter([frame.with_row_index(LINE, 1)]),
        units=("", *(signal.unit for signal in signals.values())),
        decimal=first.table.decimal,
        line_word="joined row",
        clock=Clock(seconds, float(times.min()), first.is_dated, first.zone),
    )


def _in_order(name: str, signal: Signal, data: DataSettings) -> pl.DataFrame:
    table, rows = signal.table, signal.rows
    if rows["time"].has_nulls():
        problem(table.path, f"left out readings of {name!r} without a time.")
    if (rows := rows.drop_nulls("time").sort("run", "time", maintain_order=True)).is_empty():
        raise RollcastError(f"{table.path}: {name!r} has no reading with a time. Check data.time.")
    clashes = rows.filter(STEP == 0, pl.col("cell").ne_missing(pl.col("cell").shift()))
    if len(clashes) and data.repeated_times not in ("first", "last"):
        raise RollcastError(
            f"{table.place(clashes[LINE][0])}: {name!r} has another reading at the same time. Set "
            "data.repeated_times to first or last to keep one, data.episode if there are several "
            "runs, or data.time_zone if the clocks went back."
        )
    apart = STEP.shift(-1) if data.repeated_times == "last" else STEP
    return rows.filter(apart.ne_missing(0))


def _period(name: str, signal: Signal, is_scanned: bool, data: DataSettings) -> float | None:
    """None if it is recorded on change: at uneven times, and seldom the same value twice."""
    cells, steps = signal.rows["cell"], signal.rows.select(STEP.drop_nulls()).to_series().to_numpy()
    period = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else None
    if data.on_change is not None or period is None:
        return None if name in (data.on_change or ()) else period
    middle = np.quantile(steps, [0.25, 0.75], method="lower").mean()
    is_even = len(steps) > 1 and np.mean(np.abs(steps - middle) <= JITTER * middle) >= 0.75
    # An export often states each value once more at its end.
    repeats = (cells == cells.shift())[:-1].sum() > 0.1 * len(steps)
    is_steady = is_even and cells.n_unique() > 2 and not _rests_in_gaps(signal, 1.5 * period)
    is_periodic = is_scanned or repeats or is_steady
    return period if is_periodic and not signal.is_on_change else None


def _rests_in_gaps(signal: Signal, longest: float) -> bool:
    """A polled value that is recorded only when it differs moves by one digit across any gap."""
    move = pl.col("cell").cast(pl.Float64, strict=False).diff().abs()
    is_digit = move <= 1.01 * move.filter(move > 0).min()
    in_gaps = is_digit.filter(STEP.gt(longest))
    return bool(signal.rows.select((is_digit.mean() > 0.25) & (in_gaps.mean() > 0.9)).item())


def _long_step(clock: pl.DataFrame, data: DataSettings) -> float:
    """One that a signal seldom exceeds. A signal with few readings shows no such thing."""
    steps = clock.select(STEP.drop_nulls()).to_series().to_numpy()
    if len(steps) < MIN_STEPS:
        return np.inf
    return data.max_gap * float(np.quantile(steps, 0.95, method="lower"))


def _outages(
    path: Path,
    clocks: Mapping[str, pl.DataFrame],
    periods: Mapping[str, float | None],
    data: DataSettings,
) -> pl.DataFrame:
    """The run, start and end of each silence of all signals that is too long for a quiet plant."""
    if all(periods.values()):  # no reading is held for longer than its period
        return pl.DataFrame(schema={"run": pl.Categorical, "start": pl.Float64, "end": pl.Float64})
    longest = SILENCE_OF_ALL * min(_long_step(clock, data) for clock in clocks.values())
    every = pl.concat(clocks.values()).sort("run", "time")
    found = every.select("run", start=TIME - STEP, end=TIME).filter(longest < END - START)
    if len(found):
        silence = found.select((END - START).max()).item()
        problem(
            path,
            f"nothing is held across {counted(len(found), 'outage')} of up to {silence:,.0f} s, in "
            "which no signal was recorded (data.max_gap).",
        )
    return found


def _interrupted(
    signal: Signal, outages: pl.DataFrame, is_state: bool, data: DataSettings
) -> Signal:
    """Its value is unknown after an outage in which it is likely to have changed."""
    usual = signal.rows.select(STEP.median()).item() or np.inf
    missed = outages.filter(usual < END - START)["start"]
    longest = SILENCE_OF_ONE * _long_step(signal.rows, data) if is_state else np.inf
    return signal._replace(outages=(*signal.outages, *missed), max_hold=longest)


def _even_ticks(
    path: Path,
    clocks: Mapping[str, pl.DataFrame],
    states: Sequence[str],
    outages: pl.DataFrame,
    data: DataSettings,
) -> tuple[pl.DataFrame, float]:
    """Whole multiples of a round period, about as frequent as the changes of the busiest state."""
    if (step := data.resample_s or data.period_s) is None:
        usual = min(clocks[name].select(STEP.median()).item() or np.inf for name in states)
        step = next((each for each in ROUND_PERIODS if each >= 0.99 * usual), ROUND_PERIODS[-1])
    first, last = (TIME.min() / step - 1e-4).ceil(), (TIME.max() / step + 1e-4).floor()
    every = pl.concat(clocks.values())
    every = every.with_columns(
        stretch=np.searchsorted(outages["end"].sort(), every["time"], "right")
    )
    spans = every.group_by("run", "stretch").agg(first=first, end=last + 1).sort("run", "stretch")
    if not 0 < (count := (spans["end"] - spans["first"]).sum()) <= MAX_CELLS / len(clocks):
        raise RollcastError(
            f"{path}: a period of {step:g} s gives {count:,.0f} rows, where 1 to "
            f"{MAX_CELLS // len(clocks):,} are possible. Set data.period_s, or correct stray times."
        )
    counts = pl.int_ranges(pl.col("first").cast(pl.Int64), pl.col("end").cast(pl.Int64))
    ticks = spans.select("run", time=counts).explode("time").drop_nulls()
    return ticks.with_columns(TIME * float(step)), step


def _sampled(
    name: str,
    signal: Signal,
    period: float | None,
    ticks: pl.DataFrame,
    step: float,
    data: DataSettings,
) -> pl.Series:
    """The latest reading at each tick, even a bad one, unless the next is overdue by then."""
    outages = np.array([*sorted(signal.outages), np.inf])
    rounding = 4 * np.spacing(np.abs(ticks["time"].to_numpy()).max())
    stopped = outages[np.searchsorted(outages, signal.rows["time"])] + rounding
    silence = STEP.shift(-1).fill_null(ticks["time"].max() - TIME)
    is_silent = (silence > signal.max_hold) & (pl.lit(stopped) > TIME + signal.max_hold)
    until = pl.when(is_silent).then(TIME + step).otherwise(pl.lit(stopped))
    if period:
        is_followed = STEP.shift(-1) <= period * data.max_gap
        until = pl.when(is_followed).then(np.inf).otherwise(TIME + period - min(period, step) / 10)
    rows = signal.rows.select("run", "cell", until=until, read=TIME, time=TIME - rounding)
    by = "run" if any(rows["run"].unique()) else None  # the weather serves every run
    joined = ticks.join_asof(rows, on="time", by=by, check_sortedness=False)
    joined = joined.select(pl.when(pl.col("until") > TIME).then("cell"), age=TIME - pl.col("read"))
    ages = joined.filter(pl.col("cell").is_not_null(), pl.col("age") > step / 10)["age"].to_numpy()
    if not period and signal.rows.select(is_silent.any()).item():
        problem(signal.table.path, f"{name!r} is not held while it falls silent (data.max_gap).")
    if len(ages):
        pace = f"is read every {period:.4g} s" if period else "is recorded on change"
        held = f"held in {counted(len(ages), 'row')}, for up to {ages.max():.4g} s"
        guessed(signal.table.path, f"{name!r} {pace}, and {held}", "on_change")
    return joined["cell"]
