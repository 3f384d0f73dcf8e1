"""A time column as seconds."""

import re

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.dates import Place, read_stamps, written_zone
from rollcast.importers.logs.zones import to_utc
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import MISSING, SECONDS, STAMP, to_numbers, to_texts, unit_in
from rollcast.importers.tables.table import LINE, Clock, Table, key
from rollcast.settings.data import DataSettings

WRAP = 2**32  # where a microcontroller's counter starts again
DAY_ZEROS = (25_569, 719_529, 2_440_587.5)  # 1970 in a spreadsheet, in MATLAB and as a Julian date
FILETIME = (1.2e17, 1.5e17)  # Windows and TwinCAT count tenths of microseconds from 1601
SECONDS_1601_TO_1970 = 11_644_473_600
PACKED_DATE = r"^(199|20[0-9])[0-9]([0-9]{2}){2,5}$"


def read_clock(
    table: Table, labels: pl.DataFrame, time: int, date: int | None, data: DataSettings
) -> Clock:
    cells = labels[key(time)]
    place = Place(table.path, lambda row: table.place(labels[LINE][row], time))
    if cells.null_count() == len(cells):
        raise RollcastError(f"{place.of(0)}: the column is empty. Name another in data.time.")
    has_dates, zone = True, getattr(cells.dtype, "time_zone", None)
    if date is None and not data.time_format and _is_numeric(cells):
        if data.time_unit or (stamps := _packed_dates(cells)) is None:
            return _from_numbers(table, cells, time, place, data)
        guessed(table.path, f"{table.names[time]!r} spells dates like 20240131", "time_unit")
        cells = stamps
    elif date is not None or cells.dtype not in (pl.Datetime, pl.Date):
        texts = _texts(cells, data)
        if date is not None:
            # A workbook gives a date the time 0:00, and a time the date of its own epoch.
            days = _texts(labels[key(date)], data).str.replace(r" 00:00:00(\.0+)?$", "")
            texts = days + " " + texts.str.replace(r"^(1899|1904)-\d\d-\d\d ", "")
        cells, has_dates = read_stamps(texts, place, data)
        zone = getattr(cells.dtype, "time_zone", None) and written_zone(texts)
    if has_dates and zone is None:
        cells = to_utc(cells.cast(pl.Datetime("us")), place, data.time_zone)
    ticks = cells.dt.epoch("us").cast(pl.Float64).to_numpy()
    start = float(np.nanmin(ticks))
    return Clock((ticks - start) / 1e6, start / 1e6, has_dates, zone)


def _is_numeric(cells: pl.Series) -> bool:
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return cells.dtype.is_numeric()
    first = cells.drop_nulls().head(20).cast(pl.String)
    return not any(STAMP.fullmatch(cell.strip()) for cell in first)


def _packed_dates(cells: pl.Series) -> pl.Series | None:
    """Numbers such as 202401312300 as datetimes, if every one of them is such."""
    if not to_texts(cells.drop_nulls().head(20)).str.contains(PACKED_DATE).all():
        return None
    padded = to_texts(cells).str.pad_end(14, "0")
    stamps = padded.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
    return stamps if stamps.null_count() == cells.null_count() else None


def _texts(cells: pl.Series, data: DataSettings) -> pl.Series:
    texts = cells.dt.to_string("%T%.f") if cells.dtype == pl.Time else cells.cast(pl.String)
    dead = [spelt for word in (*MISSING, "NaN", "NaT") for spelt in (word, word.upper())]
    return texts.set(texts.is_in([*dead, *data.missing]).fill_null(False), None)


def _from_numbers(
    table: Table, cells: pl.Series, time: int, place: Place, data: DataSettings
) -> Clock:
    numbers, texts = to_numbers(cells, table.decimal, data.missing)
    for row in pl.concat([texts, numbers.is_infinite().arg_true()]).head(1):
        raise place.not_a_time(row, str(cells[row]))
    values = numbers.cast(pl.Float64).to_numpy()
    if np.isnan(values).all():
        raise place.not_a_time(0, str(cells[0]))
    if (wraps := np.diff(values) < -0.99 * WRAP).any() and np.nanmax(values) < WRAP:
        values = values + WRAP * np.cumsum(np.append(0, wraps))
    start = float(np.nanmin(values))
    unit: str | None = data.time_unit
    if unit is None and FILETIME[0] < start < FILETIME[1]:
        seconds = ((values - start) / 1e7).round(5)
        return Clock(seconds, start / 1e7 - SECONDS_1601_TO_1970, True, "UTC")
    if unit is None:
        written = table.units[time] if time < len(table.units) else ""
        unit = unit_in(written) or unit_in(table.names[time])
        unit = unit or _unit_by_size(table, time, values, data)
        guessed(table.path, f"{table.names[time]!r} counts in {unit}", "time_unit")
    seconds = (values - start) * SECONDS[unit]
    if unit == "d" and (day := _day_since_1970(start)) is not None:
        return Clock(_without_rounding(seconds), day * SECONDS["d"], True)
    if start * SECONDS[unit] > 3e8:  # since 1970, where a float has no finer digits
        return Clock(seconds.round(6), start * SECONDS[unit], True, "UTC")
    return Clock(seconds, start * SECONDS[unit], False)


def _day_since_1970(number: float) -> float | None:
    """If the number is a date between 1980 and 2070, as some program counts days."""
    return next((number - zero for zero in DAY_ZEROS if 3_652 < number - zero < 36_525), None)


def _usual_steps(values: np.ndarray) -> np.ndarray:
    """Their mean is the period, since their rounding cancels in it."""
    steps = np.diff(np.unique(values[~np.isnan(values)][:1000]))
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0
    return steps[np.abs(steps - usual) <= usual / 2]


def _round_period(steps: np.ndarray) -> float | None:
    """The whole seconds, minutes or hours that steps of rounded days stand for."""
    doubt = np.ptp(steps) * min(2 / len(steps), 0.5) + 1e-4 * steps.mean() if len(steps) else 0
    for whole in (3600, 60, 1) if len(steps) else ():
        period = max(round(steps.mean() / whole), 1) * whole
        if abs(steps.mean() - period) <= max(doubt, 0.01):
            return period
    return None


def _without_rounding(seconds: np.ndarray) -> np.ndarray:
    """A spreadsheet shows days with few decimals, of which the third is over a minute."""
    steps = _usual_steps(seconds)
    if period := _round_period(steps):
        ticks = (seconds / period).round() * period
        if np.nanmax(np.abs(ticks - seconds)) <= 1.01 * np.ptp(steps):
            return ticks
    return seconds.round(0 if np.nanmax(seconds) > 10 * len(seconds) else 2)


def _unit_by_size(table: Table, time: int, values: np.ndarray, data: DataSettings) -> str:
    start, steps = float(np.nanmin(values)), _usual_steps(values)
    for unit in ("ms", "us", "ns"):
        if 3e8 < start * SECONDS[unit] < 4e9:  # since 1970
            return unit
    if len(steps) and _day_since_1970(start) and _counts_days(table, time, start, steps, data):
        return "d"
    step = round(float(np.median(steps)), -2) if len(steps) else 0
    if table.names[time].lower().startswith("timestamp") and step >= 1000:
        # PX4 counts microseconds since boot. So many seconds would be an odd part of a day.
        is_odd = 86400 % step and step % 86400 and not 1e9 < start < 2.2e9
        return "us" if is_odd or "timestamp_sample" in table.names else "s"
    return "s"


def _counts_days(
    table: Table, time: int, start: float, steps: np.ndarray, data: DataSettings
) -> bool:
    """45413.25 is a morning in May 2024, and also the seconds from midnight to about 12:37."""
    step, name = float(steps.mean()), table.names[time]
    if data.period_s:
        return abs(np.log(step * SECONDS["d"] / data.period_s)) < abs(np.log(step / data.period_s))
    if re.search(r"(?i)dat(e|um)", name) and step <= 31:
        return True
    if not (period := _round_period(steps * SECONDS["d"])) or step > 7:
        return False
    is_tidy = abs(step - float(f"{step:.3g}")) < 1e-6 * step and np.ptp(steps) < 1e-6
    if not is_tidy:  # as seconds, the step would be an odd one
        return SECONDS["d"] % period == 0 and (period > 1 or step < 1e-4) and step < 0.9
    if period % 1800 == 0 and (SECONDS["d"] % period == 0 or step == 7):
        raise RollcastError(
            f"{table.path}: {name!r} starts at {start:.10g} and rises by {step:g}, so it may count "
            "days, as spreadsheets do, or seconds. Set data.time_unit to d or s."
        )
    return False
