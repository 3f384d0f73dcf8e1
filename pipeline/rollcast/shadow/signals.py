"""What a shadow trial reads in each period, whatever the source."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.readings import MAX_READING
from rollcast.importers.tables.cells import to_numbers

FIRST_DATE = 3e8  # smaller times count from the start of a run, and not from 1970
MAX_PERIOD_ERROR = 0.1


class Sample(NamedTuple):
    time: float  # in seconds
    values: np.ndarray  # float32, one for each signal, and NaN for a bad reading


@dataclass(frozen=True, kw_only=True)
class Signals:
    names: tuple[str, ...]
    period: float | None  # None if the project's rows have no times
    missing: Mapping[str, Sequence[str]] = field(default_factory=dict)  # codes of a dead sensor
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # words for 0, 1, 2, ...
    # The words of these were numbered alphabetically, so a plant's own numbers would not match.
    only_words: Collection[str] = ()

    @property
    def spacing(self) -> float:
        return self.period or 1.0

    def decode(self, cells: Sequence[str], decimal: str | None = None) -> np.ndarray:
        """A row of text as values. Whatever is no sound number is a bad reading."""
        numbers = to_numbers(pl.Series(cells, dtype=pl.String), decimal)[0].to_numpy().copy()
        for index, (name, cell) in enumerate(zip(self.names, cells, strict=True)):
            word, levels = cell.strip().lower(), self.levels.get(name, ())
            if word in levels:
                numbers[index] = levels.index(word)
            elif name in self.only_words or _is_code(numbers[index], self.missing.get(name, ())):
                numbers[index] = math.nan
        return np.where(np.abs(numbers) <= MAX_READING, numbers, math.nan).astype(np.float32)

    def require_period(self, found: float | None, source: object) -> None:
        if self.period and found and abs(found / self.period - 1) > MAX_PERIOD_ERROR:
            raise RollcastError(
                f"{source} has a period of {found:g} s, and the policy one of {self.period:g} s. "
                "Give rows with that period, or set data.resample_s and train again."
            )


def format_time(time: float) -> str:
    if time < FIRST_DATE:
        return f"{time:.6f}".rstrip("0").rstrip(".")
    moment = datetime.fromtimestamp(time, UTC)
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds"
    return moment.isoformat(timespec=digits).replace("+00:00", "Z")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() if text.endswith("Z") else float(text)


def _is_code(number: float, codes: Sequence[str]) -> bool:
    return bool(codes) and np.float32(number) in pl.Series(codes).cast(pl.Float32, strict=False)
