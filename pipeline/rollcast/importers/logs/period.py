"""The period of a log, its gaps, and the resampling and filling that a user asks for."""

from dataclasses import replace

import numpy as np
import polars as pl

from rollcast.data.stretches import runs_of
from rollcast.errors import RollcastError
from rollcast.importers.logs.series import Series
from rollcast.importers.notes import counted, guessed, problem
from rollcast.importers.tables.table import as_matrix, key
from rollcast.settings.data import DataSettings


def find_period(series: Series, data: DataSettings) -> float | None:
    path = series.table.path
    if series.seconds is None:
        if data.period_s is None:
            guessed(path, "there is no time column, so rows count as evenly spaced", "period_s")
        return data.period_s
    steps = np.diff(series.seconds)[series.continues]
    if not len(steps):
        return data.period_s
    # The lower median, so that the period is a step that occurs.
    usual = float(f"{np.quantile(steps, 0.5, method='lower'):.6g}")
    if abs((rounded := float(f"{usual:.2g}")) - usual) < np.median(np.abs(steps - usual)) / 4:
        usual = rounded  # a clock that jitters cannot tell the two apart
    period = data.period_s or usual
    if data.period_s is None:
        guessed(path, f"the period is {period:g} s", "period_s")
    elif not (data.fill_rows or data.resample_s) and (
        usual <= period / 2 or steps.min() > period * data.max_gap
    ):
        raise RollcastError(
            f"{path}: rows are {usual:g} s apart, but data.period_s is {period:g}. Correct it or "
            'data.time_unit, use data.resample_s instead, or set data.time to "" to ignore them.'
        )
    return period


def without_extra_rows(series: Series, data: DataSettings) -> Series:
    """Rows between the ticks, such as those of an alarm or an event, start no step of their own."""
    seconds, period = series.seconds, series.period
    if seconds is None or period is None or data.resample_s or series.roles.has("next"):
        return series
    is_open = series.continues & ~series.flagged()[:-1] & ~series.flagged()[1:]
    bursts = runs_of(is_open & (np.diff(seconds) <= period / 2 * (1 + 1e-6)))
    # A lone step of half the period is as near to a whole one as to none.
    bursts = bursts[seconds[bursts[:, 1] + 1] - seconds[bursts[:, 0]] != period / 2]
    if not len(bursts):
        return series
    kept, previous = np.ones(len(seconds), bool), 0
    for first, last in bursts.tolist():
        times = seconds[first : last + 2]
        previous = first - 1 if first and kept[first - 1] else previous
        follows = first and is_open[first - 1] and times[0] - seconds[previous] < 1.5 * period
        ticks = (times - (seconds[previous] if follows else times[0] - period)) / period
        # Of the rows around each tick, the nearest stays.
        slots, misses = np.ceil(ticks - 0.5), np.abs(ticks - np.ceil(ticks - 0.5))
        order = np.lexsort((misses, slots))
        nearest = order[(np.diff(slots[order], prepend=0) > 0) & (misses[order] < 0.5)]
        kept[first : last + 2] = False
        kept[first + nearest] = True
        previous = first + int(nearest.max(initial=previous - first))
    problem(
        series.table.path,
        f"left out {counted(int((~kept).sum()), 'row')} between the ticks of its period, first on "
        f"{series.where(kept.argmin())} (data.period_s, data.resample_s).",
    )
    return series[kept]


def resample(series: Series, step: float, data: DataSettings) -> Series:
    """A state is read as its step begins. Inputs are averaged over the step, rewards summed."""
    path, period = series.table.path, series.period
    if period is None:
        raise RollcastError(f"{path}: data.resample_s needs data.time or data.period_s. Set one.")
    if step < 0.99 * period and not data.fill_rows:
        raise RollcastError(
            f"{path}: data.resample_s is {step:g}, but rows are {period:g} s apart. Choose a "
            "longer step, or let data.fill_rows hold readings over the new rows."
        )
    seconds = np.arange(len(series.run)) * period if series.seconds is None else series.seconds
    opens = np.append(True, series.ends(max_gap=np.inf)[:-1])
    run = np.cumsum(opens) - 1
    # A row that comes a little early still belongs to the step that it was meant to begin.
    slot, late = np.divmod(seconds - seconds[opens][run] + 0.25 * min(period, step), step)
    columns = {key(i): pl.Series(v, nan_to_null=True) for i, v in enumerate(series.values.T)}
    combined, checked = list[pl.Expr](), list[pl.Expr]()
    for cells, (name, role, _) in zip(map(pl.col, columns), series.roles.columns, strict=True):
        readings = cells.drop_nulls()
        if role == "state":
            delay = pl.col("late").filter(cells.is_not_null()).first()
            combined += [readings.first(), delay.alias(f"late {len(checked)}")]
            # A reading that comes half a step later than usual is nearer to the next step's start.
            delays = pl.col(f"late {len(checked)}")
            checked.append(pl.when(delays - delays.quantile(0.5, "lower") <= step / 2).then(cells))
        elif name in data.discrete:
            combined.append(readings.mode().min())
        elif role in ("outside", "action", "setpoint"):
            combined.append(readings.cast(pl.Float64).mean())
        else:
            total = readings.sum() if role == "reward" else readings.max()
            combined.append(pl.when(readings.len() > 0).then(total))
    frame = pl.DataFrame({"run": run, "slot": slot, "late": late, "line": series.line, **columns})
    frame = frame.group_by("run", "slot", maintain_order=True).agg(pl.first("line"), *combined)
    values = as_matrix(frame.with_columns(checked).select(*columns), len(frame))
    run, slot, line = (frame[name].to_numpy() for name in ("run", "slot", "line"))
    seconds = seconds[opens][run] + slot * step
    return replace(series, values=values, seconds=seconds, run=run, line=line, period=step)


def fill(series: Series, data: DataSettings) -> Series:
    """Hold the last reading over holes of up to `data.fill_rows` rows. Longer ones stay whole."""
    gaps, period = series.gaps(data.max_gap), series.period
    if series.seconds is not None and period is not None and gaps.any():
        absent = np.where(gaps, np.rint(np.diff(series.seconds) / period) - 1, 0).astype(np.int64)
        copies = np.append(np.where(absent <= data.fill_rows, absent, 0), 0) + 1
        rows = np.repeat(np.arange(len(copies)), copies)
        since = np.arange(len(rows)) - np.repeat(np.cumsum(copies) - copies, copies)
        series = replace(series[rows], seconds=series.seconds[rows] + since * period)
        series.values[since > 0] = np.nan
    stretch = np.cumsum(np.append(True, series.ends(data.max_gap)[:-1]))
    rows, filled = np.arange(len(stretch)), 0
    for column in series.values[:, series.roles.span("state", "reward")].T:
        is_missing = np.isnan(column)
        last = np.maximum.accumulate(np.where(is_missing, 0, rows))
        upcoming = np.minimum.accumulate(np.where(is_missing, len(rows), rows)[::-1])[::-1]
        is_short = is_missing & (upcoming - last - 1 <= data.fill_rows) & ~is_missing[last]
        is_short &= stretch[last] == stretch
        column[is_short] = column[last[is_short]]
        filled += int(is_short.sum())
    if filled:
        cells = counted(filled, "cell")
        problem(series.table.path, f"held the last reading in {cells} (data.fill_rows).")
    return series
