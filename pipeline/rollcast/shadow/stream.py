"""Rows that another program writes, one line at a time."""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import median
from typing import TextIO
from zoneinfo import ZoneInfo

import polars as pl

from rollcast.errors import RollcastError, suggest
from rollcast.importers.logs.quality import Flags
from rollcast.importers.logs.recorded import TIME
from rollcast.importers.logs.roles import TIME_NAME
from rollcast.importers.tables.blocks import MAX_LINE_BYTES
from rollcast.importers.tables.cells import SECONDS, guess_decimal, to_numbers, unit_in
from rollcast.importers.tables.separators import Row, split_rows
from rollcast.importers.tables.table import Table, key, loose
from rollcast.settings.data import DataSettings
from rollcast.shadow.signals import FIRST_DATE, Sample, Signals

log = logging.getLogger(__name__)

SOURCE = Path("standard input")
SEPARATORS = ",;\t|"
MAX_TITLES = 50  # lines above the header
MAX_UNREAD = 5  # lines in a row
TIMED_ROWS = 10  # that show the period
LAST_DATE = 4e9  # in seconds since 1970


def read_stream(
    file: TextIO, signals: Signals, data: DataSettings, start: float
) -> Iterator[Sample]:
    """Rows without times are a period apart, from `start` on."""
    lines = _lines(file)
    separator, names = _header(lines, signals)
    rows = _rows(lines, separator)
    if (first := next(rows, None)) is None:
        raise RollcastError(f"{SOURCE} ended after its header. Send a line for each period.")
    decoder = LineDecoder(names, first, separator, signals, data, start)
    samples = decoder.samples(chain([first], rows))
    if data.resample_s:
        samples = _one_each_period(samples, data.resample_s)
    return _at_the_period(samples, signals)


class LineDecoder:
    def __init__(
        self,
        names: list[str],
        first: Row,
        separator: str,
        signals: Signals,
        data: DataSettings,
        start: float,
    ) -> None:
        sample = pl.DataFrame(
            {key(i): [*first.cells[i : i + 1], ""][:1] for i in range(len(names))}
        )
        table = Table(
            path=SOURCE, names=tuple(names), sample=sample, chunks=lambda *_: iter([sample])
        )
        self.columns = [_column(table, name) for name in signals.names]
        for flag in Flags.of_wide(table, DataSettings(states=signals.names)).names:
            raise RollcastError(
                f"{SOURCE}: {flag!r} is a quality flag, whose codes one row cannot explain. Leave "
                "that column out, and send an empty cell for a bad reading."
            )
        self.clock = _time_column(table, self.columns, data)
        if self.clock is None and signals.period and not data.period_s:
            raise RollcastError(f"{SOURCE} has no column of times. Send one that is named time.")
        name = "" if self.clock is None else names[self.clock]
        self.signals = replace(signals, only_words=()) if name == TIME else signals
        self.unit = (
            data.time_unit if loose(name) == loose(data.time or name) else None
        ) or unit_in(name)
        self.width, self.separator, self.zone = len(names), separator, data.time_zone or "UTC"
        self.decimal = "point" if separator == "," else None
        self.next_time = start

    def samples(self, rows: Iterable[Row]) -> Iterator[Sample]:
        """One garbled line does not end a trial."""
        unread = 0
        for line, cells in rows:
            try:
                sample, unread = self._sample(cells), 0
            except ValueError as error:
                if (unread := unread + 1) >= MAX_UNREAD:
                    raise RollcastError(
                        f"{SOURCE}, line {line}: {error}, and {unread} lines in a row were left "
                        "out. Send a cell for each column, and times such as 2026-03-01T08:00:00Z."
                    ) from None
                log.warning("%s, line %d is left out: %s.", SOURCE, line, error)
            else:
                yield sample

    def _sample(self, cells: list[str]) -> Sample:
        if len(cells) < self.width or any(cells[self.width :]):
            raise ValueError(f"it has {len(cells)} fields, and the header {self.width}")
        self.decimal = self.decimal or guess_decimal(
            SOURCE, [[cell] for cell in cells], self.separator
        )
        time = self.next_time if self.clock is None else self._time(cells[self.clock])
        self.next_time = time + self.signals.spacing
        return Sample(time, self.signals.decode([cells[i] for i in self.columns], self.decimal))

    def _time(self, cell: str) -> float:
        if (number := to_numbers(pl.Series([cell]), self.decimal)[0].item()) is not None:
            since_1970 = (
                u for u in ("ms", "us", "ns") if FIRST_DATE < number * SECONDS[u] < LAST_DATE
            )
            if abs(time := number * SECONDS[self.unit or next(since_1970, "s")]) < LAST_DATE:
                return float(time)
        else:
            with suppress(ValueError):
                moment = datetime.fromisoformat(cell)
                return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(self.zone)).timestamp()
        raise ValueError(f"{cell[:40]!r} is neither seconds nor a time in ISO 8601")


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), ""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise RollcastError(f"{SOURCE}, line {number} is over 1 MiB long. Send lines of text.")
        if line.endswith("\n"):
            yield number, line
        else:  # its last number may have lost digits
            log.warning("%s, line %d is left out: it has no ending.", SOURCE, number)


def _cells(line: str, separator: str) -> list[str]:
    return next(split_rows(SOURCE, line, separator), Row(0, [])).cells


def _rows(lines: Iterable[tuple[int, str]], separator: str) -> Iterator[Row]:
    rows = (Row(number, _cells(line, separator)) for number, line in lines if line[0] != "#")
    return (row for row in rows if row.cells)


def _header(lines: Iterator[tuple[int, str]], signals: Signals) -> tuple[str, list[str]]:
    """The first line that names a signal."""
    wanted = set(map(loose, signals.names))
    for _, line in islice(lines, MAX_TITLES):
        splits = [(separator, _cells(line, separator)) for separator in SEPARATORS]
        counts = [len(wanted.intersection(map(loose, cells))) for _, cells in splits]
        if max(counts):
            return splits[counts.index(max(counts))]
    raise RollcastError(
        f"{SOURCE} has no header. Send UTF-8 text that begins with the line "
        f"time,{','.join(signals.names)}"
    )


def _column(table: Table, name: str) -> int:
    found = [i for i in table.matches(name) if table.names.count(table.names[i]) == 1]
    if len(found) != 1:
        raise RollcastError(
            f"{SOURCE} needs one column {name!r} in its header. {suggest(name, table.names)}"
        )
    return found[0]


def _time_column(table: Table, taken: list[int], data: DataSettings) -> int | None:
    stems = (re.sub(r"[ _]*[\[(].*|[ _]\w+$", "", n) if unit_in(n) else n for n in table.names)
    guesses = [
        i for i, stem in enumerate(stems) if stem in ("t", TIME) or TIME_NAME.fullmatch(stem)
    ]
    named = table.matches(data.time) if data.time else []
    return next((index for index in (*named, *guesses) if index not in taken), None)


def _one_each_period(samples: Iterable[Sample], period: float) -> Iterator[Sample]:
    """Of rows that come faster, the one nearest to a period after the last."""
    previous = taken = -math.inf
    for sample in samples:
        step, previous = min(sample.time - previous, period), sample.time
        if not 0 < sample.time - taken < period - step / 2:
            taken = sample.time
            yield sample


def _at_the_period(samples: Iterator[Sample], signals: Signals) -> Iterator[Sample]:
    times = []
    for sample in islice(samples, TIMED_ROWS):
        times.append(sample.time)
        yield sample
    steps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    if len(times) == TIMED_ROWS and steps:
        signals.require_period(median(steps), SOURCE)
    yield from samples
