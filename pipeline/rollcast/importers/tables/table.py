"""A table of any format, read a chunk at a time."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from rollcast.errors import RollcastError, suggest
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import NUMBER
from rollcast.importers.tables.units import stated_unit, unit_ending

MAX_COLUMNS = 10_000
SAMPLE_ROWS = 1000
LINE = "line"


class Clock(NamedTuple):
    seconds: np.ndarray  # from the earliest row, and NaN where missing
    start: float  # of that row
    is_dated: bool  # whether that counts from 1970
    zone: str | None = None  # if the cells tell it, as in Asia/Tokyo or UTC+05:30


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Frames call column i `key(i)`, because polars reads some names as patterns.

    `chunks(wanted, numeric)` yields frames with `LINE` and at least the `wanted` columns. Those
    in `numeric` come as numbers where that is quick and safe, and as text otherwise.
    """

    path: Path
    names: tuple[str, ...]  # "" for a column with neither a name nor values
    sample: pl.DataFrame
    chunks: Callable[[Collection[int], Collection[int]], Iterator[pl.DataFrame]]
    units: tuple[str, ...] = ()
    decimal: str | None = None  # None: no evidence, so no mark may group thousands
    has_header: bool = True
    has_events: bool = False  # at which a simulator writes several rows
    line_word: str = "line"
    clock: Clock | None = None  # of joined signals, whose times have been read already
    _distinct: dict[int, pl.Series] = field(default_factory=dict, init=False)

    def place(self, line: int, column: int | None = None) -> str:
        where = f"{self.path}, {self.line_word} {line}"
        return where if column is None else f"{where}, column {self.names[column]!r}"

    def unit(self, column: int) -> str:
        """From the row under the names, or else from the end of the name."""
        stated = self.units[column] if column < len(self.units) else ""
        return stated_unit(stated) or unit_ending(self.names[column])

    def is_plain(self, column: int) -> bool:
        """Whether polars alone is likely to read this column's numbers."""
        cells = self.sample[key(column)].head(20).cast(pl.String).drop_nulls()
        return all(NUMBER.fullmatch(cell) for cell in cells)

    def share(self, column: int, pattern: str | re.Pattern[str]) -> float:
        """Of the first cells in a column, the share that are times of this pattern."""
        cells = self.sample[key(column)].head(50)
        texts = cells.cast(pl.String).drop_nulls()
        return sum(bool(re.fullmatch(pattern, text)) for text in texts) / len(cells)

    def distinct(self, columns: Collection[int]) -> dict[int, pl.Series]:
        """The different cells in each column of the whole file, up to a sample's worth a chunk."""
        if unread := [index for index in columns if index not in self._distinct]:
            parts = [
                [frame[key(index)].unique().head(SAMPLE_ROWS) for index in unread]
                for frame in self.chunks(unread, ())
            ]
            self._distinct.update(
                zip(unread, map(pl.concat, zip(*parts, strict=True)), strict=True)
            )
        return {index: self._distinct[index] for index in columns}

    def elements(self, name: str) -> tuple[str, ...]:
        """`x[0]`, `x[1]` and so on if `x` is a list, and else the name itself."""
        for stem in () if self.matches(name) else (name, name.partition(":")[2]):
            lists = (own for own in self.names if own.lower().startswith(f"{stem}[".lower()))
            if stem and (ends := [own[len(stem) :] for own in lists]):
                return tuple(name + end for end in ends)
        return (name,)

    def matches(self, name: str) -> list[int]:
        if name in self.names:
            return [self.names.index(name)]
        return [i for i, other in enumerate(self.names) if other and loose(other) == loose(name)]

    def find(self, name: str, setting: str) -> int:
        found = self.matches(name)
        if len(found) != 1 or not name:
            raise self.no_column(name, setting)
        if self.names[found[0]] != name:
            guessed(self.path, f"{name!r} is the column {self.names[found[0]]!r}", setting)
        return found[0]

    def no_column(self, name: str, setting: str) -> RollcastError:
        advice = suggest(name, filter(None, self.names))
        if not self.has_header:
            advice += " It has no header, but data.names can name its columns."
        return RollcastError(f"{self.path} has no column {name!r} (data.{setting}). {advice}")


def key(column: int) -> str:
    return f"c{column}"


def as_matrix(frame: pl.DataFrame, rows: int) -> np.ndarray:
    """float32 [rows, columns], with NaN for null. A frame without columns has lost its height."""
    matrix = frame.cast(pl.Float32).to_numpy(order="c", writable=True)
    return matrix.astype(np.float32, copy=False).reshape(rows, frame.width)


def loose(name: str) -> str:
    """A name without its letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def require_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise RollcastError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Save one row per "
            "time step, with only the columns that you need."
        )
