"""Dates and times of day, however they are spelt."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from rollcast.errors import RollcastError, describe
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import CLOCK, DATE, MONTH_FIRST, SYSLOG, YEARLESS, ZONE
from rollcast.settings.data import DataSettings

ISO_FORMATS = [f"%Y-%m-%d{gap}%H:%M:%S{rest}" for rest in ("", "%.f", "%.f%#z") for gap in " T"]
PARTS = ("first", "second", "third", "hour", "minute", "seconds", "half", "zone")
PATTERN = rf"^(?:{DATE})?(?:(?:^|T|,? +|_){CLOCK} ?{ZONE}?)?$"
ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2}
ZONE_HOURS |= {"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}
ZONE_HOURS |= {"EST": -5, "CST": -6, "MST": -7, "PST": -8}
ZONE_HOURS |= {"EDT": -4, "CDT": -5, "MDT": -6, "PDT": -7}
LEAP_DAY = r"^(0?2\D29|29\D(0?2|Feb))"
DAY = 86_400_000_000


class Place(NamedTuple):
    path: Path
    of: Callable[[int], str]  # names the file, line and column of a row

    def not_a_time(self, row: int, cell: str) -> RollcastError:
        return RollcastError(
            f"{self.of(row)}: {cell[:40]!r} is not a time. Correct it, or set data.day_first or "
            "data.time_format, such as %d.%m.%Y %H:%M."
        )


def read_stamps(texts: pl.Series, place: Place, data: DataSettings) -> tuple[pl.Series, bool]:
    """Datetimes, in UTC if the cells tell their zone, and whether the cells tell dates."""
    if texts.null_count() == len(texts):
        raise place.not_a_time(0, "")
    if texts.drop_nulls().head(1).str.contains(rf"^\s*({YEARLESS}|{SYSLOG})").any():
        texts = texts.str.strip_chars().str.replace(f"^{SYSLOG}", "$2-$1 $3")
        return _without_years(texts, place, data), False
    if data.time_format:
        as_zero = texts.str.replace(r"(^|[ T])24(:00(:00)?)$", "${1}00$2")
        try:
            stamps = as_zero.str.to_datetime(data.time_format, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise RollcastError(
                f"data.time_format: {describe(error)}. Write it like %d.%m.%Y %H:%M."
            ) from None
        next_day = ((as_zero != texts).cast(pl.Int64) * DAY).cast(pl.Duration("us"))
        return _whole(stamps + next_day, texts, place), True
    first = texts.drop_nulls().head(1)
    for form in ISO_FORMATS if first.str.contains(r"^\d{4}-").any() else ():
        if first.str.to_datetime(form, strict=False).count():
            stamps = texts.str.to_datetime(form, time_unit="us", strict=False, cache=False)
            if stamps.null_count() == texts.null_count():
                return stamps, True
    tidy = texts.str.strip_chars().str.replace(f"^{MONTH_FIRST}", "$2 $1 $3")
    parts = tidy.str.extract_groups(PATTERN).struct.rename_fields(PARTS).struct.unnest()
    has_dates = bool(parts["first"].count())
    clock = _time_of_day(parts, has_dates)
    if not has_dates:
        guessed(place.path, "times are hours and minutes without a date", "time_format")
        days = (clock.forward_fill().diff() < -DAY // 2).fill_null(False).cum_sum().cast(pl.Int64)
        return _whole((clock + days * DAY).cast(pl.Datetime("us")), texts, place), False
    stamps = _whole(_with_days(parts, clock, texts, place, data.day_first), texts, place)
    if parts["zone"].count():
        stamps = (stamps.dt.epoch("us") - _offsets(parts["zone"])).cast(pl.Datetime("us", "UTC"))
        for row in (stamps.is_null() & texts.is_not_null()).arg_true().head(1):
            raise RollcastError(
                f"{place.of(row)}: {texts[row]!r} has no time zone that rollcast knows. Give every "
                "time an offset such as +01:00, or give none and set data.time_zone."
            )
    return stamps, True


def written_zone(texts: pl.Series) -> str:
    """The offset of the first of these times, which tell their zone."""
    zones = texts.drop_nulls().head(1).str.strip_chars().str.extract(f"{ZONE}$")
    return str(timezone(timedelta(microseconds=(_offsets(zones)[0] or 0))))


def _without_years(texts: pl.Series, place: Place, data: DataSettings) -> pl.Series:
    """A date that falls back by weeks is of the next year."""
    year, days = (2000, 366) if texts.str.contains(LEAP_DAY).any() else (2001, 365)
    dated = texts.str.replace(f"^{YEARLESS}", "${1}${2}${3}${2}" + f"{year} $4")
    if form := data.time_format:
        data = replace(data, time_format=None, day_first=form.find("%d") < form.find("%m"))
    ticks = read_stamps(dated, place, data)[0].dt.epoch("us")
    years = (ticks.diff() < -20 * DAY).fill_null(False).cum_sum().cast(pl.Int64)
    return (ticks + years * days * DAY).cast(pl.Datetime("us"))


def _whole(stamps: pl.Series, texts: pl.Series, place: Place) -> pl.Series:
    for row in (stamps.is_null() & texts.is_not_null()).arg_true().head(1):
        raise place.not_a_time(row, texts[row])
    return stamps


def _time_of_day(parts: pl.DataFrame, has_dates: bool) -> pl.Series:
    """Microseconds. Spreadsheets leave out the time at midnight."""
    hour, minute = pl.col("hour").cast(pl.Int64), pl.col("minute").cast(pl.Int64)
    seconds = pl.col("seconds").str.replace("[,;:]", ".").cast(pl.Float64).fill_null(0)
    is_late = pl.col("half").str.to_lowercase() == "pm"
    hour = pl.when(is_late.is_null()).then(hour).otherwise(hour % 12 + 12 * is_late.cast(pl.Int64))
    total = ((hour * 3600 + minute * 60 + seconds) * 1e6).round().cast(pl.Int64)
    is_valid = (minute < 60) & (seconds < 61) & ((total <= DAY) | (not has_dates))
    midnight = pl.col("hour").is_null() & has_dates
    return parts.select(pl.when(is_valid).then(total).when(midnight).then(0)).to_series()


def _with_days(
    parts: pl.DataFrame, clock: pl.Series, texts: pl.Series, place: Place, day_first: bool | None
) -> pl.Series:
    def read(year: str, month: str, day: str) -> pl.Series:
        years = pl.when(pl.col(year).str.len_chars() == 2).then("20" + pl.col(year)).otherwise(year)
        spelt = pl.concat_str(years, pl.col(month).str.head(3), day, separator="-")
        dates = pl.coalesce(spelt.str.to_date(f"%Y-%{form}-%d", strict=False) for form in "mb")
        days = parts.select(dates.cast(pl.Int64)).to_series()
        return (days * DAY + clock).cast(pl.Datetime("us"))

    if (parts["first"].str.len_chars() == 4).any():
        return read("first", "second", "third")
    if day_first or parts["second"].str.contains("[A-Za-z]").any():
        return read("third", "second", "first")
    by_day, by_month = read("third", "second", "first"), read("third", "first", "second")
    if day_first is None and (parts["third"].str.len_chars() == 2).all():
        by_year = read("first", "second", "third")
        is_whole = by_year.null_count() == texts.null_count()
        if is_whole and not _leaps(by_year) and _leaps(by_day) and _leaps(by_month):
            guessed(place.path, "dates have the year first", "time_format")
            return by_year
    if day_first is None:
        day_first = _is_day_first(by_day, by_month, texts, place)
        guessed(place.path, f"dates have the {'day' if day_first else 'month'} first", "day_first")
    return by_day if day_first else by_month


def _is_day_first(by_day: pl.Series, by_month: pl.Series, texts: pl.Series, place: Place) -> bool:
    if by_day.null_count() != by_month.null_count():
        return by_day.null_count() < by_month.null_count()
    is_dotted = texts.drop_nulls().head(1).str.contains(r"^\d+\.\d+\.").any()
    day_steps, month_steps = (steps_of(way.unique().sort()) for way in (by_day, by_month))
    if is_dotted or np.array_equal(day_steps, month_steps):
        return True
    if _leaps(by_day) != _leaps(by_month):
        return _leaps(by_month)
    row = (by_day != by_month).arg_true()[0]
    raise RollcastError(
        f"{place.of(row)}: {texts[row]!r} may have the day or the month first, and no other row "
        "settles it. Set data.day_first to true or false."
    )


def steps_of(stamps: pl.Series) -> np.ndarray:
    """Microseconds."""
    return np.diff(stamps.drop_nulls().dt.epoch("us").to_numpy())


def _leaps(stamps: pl.Series) -> bool:
    """Read in the wrong order, a log leaps by a month or a year at each midnight, or is invalid."""
    steps = steps_of(stamps.unique().sort())
    if not len(steps):
        return not stamps.count()
    return bool((steps > max(2 * float(np.median(steps)), 20 * DAY)).any())


def _offsets(zones: pl.Series) -> pl.Series:
    known: dict[str, float] = dict(ZONE_HOURS)
    for zone in zones.drop_nulls().unique():
        if (spelt := zone.lstrip("UTCGM").replace(":", ""))[:1] in ("+", "-"):
            known[zone] = int(f"{spelt[0]}1") * (int(spelt[1:3]) + int(spelt[3:] or 0) / 60)
    ticks = {zone: round(hours * 3600e6) for zone, hours in known.items()}
    return zones.replace_strict(ticks, default=None, return_dtype=pl.Int64)
