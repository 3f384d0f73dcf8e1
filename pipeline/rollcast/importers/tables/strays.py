"""Rows that are no readings, and fields that have no column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.notes import guessed, problem
from rollcast.importers.tables.cells import MISSING, STAMP, SWITCHES, is_text
from rollcast.importers.tables.layout import Layout
from rollcast.importers.tables.table import LINE, key

SUMMARY = r"(?i)^(grand total|totals?|sum|summe|gesamt|average|mean|min(imum)?|max(imum)?|eof):?$"
COUNTER = re.compile(r"(?i)|t|k|n|i|#|(time|index|step|sample|row|id|no|nr)\b.*")


def drop_stray_rows(path: Path, frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Without empty rows, comments, totals and repeats of the header."""
    columns = [name for name in frame.columns if name != LINE]
    if all(frame[name].has_nulls() for name in columns):
        frame = frame.filter(pl.any_horizontal(pl.col(columns).is_not_null()))
    if frame[columns[0]].dtype != pl.String:
        return frame
    first = pl.col(columns[0])
    is_stray = pl.lit(False)
    if 0 in layout.value_columns:
        if not frame.select((first.is_null() | first.str.contains(r"^[^\d]")).any()).item():
            return frame
        is_word = ~first.str.to_lowercase().is_in([*MISSING, *SWITCHES])
        is_stray = first.str.contains(SUMMARY) | (first.str.starts_with("#") & is_word)
    if len(columns) > 1 and len(layout.value_columns) > 1:
        is_alone = pl.all_horizontal(pl.col(columns[1:]).is_null())
        is_stray |= is_alone & first.str.contains(r"^(#|\p{L}.* )")
    if layout.header:
        named = list(zip(columns, layout.header.cells, strict=False))[-3:]
        texts = [(name, cell) for name, cell in named if frame[name].dtype == pl.String]
        if len(texts) == len(named) and any(is_text(cell) for _, cell in texts):
            is_stray |= pl.all_horizontal(pl.col(name).fill_null("") == c for name, c in texts)
    strays = frame.filter(is_stray)[LINE]
    if len(strays):
        problem(path, f"skipped {_lines(strays)}: a comment, a total or the header again.")
    return frame.filter(~is_stray.fill_null(False)) if len(strays) else frame


def has_row_labels(
    path: Path, layout: Layout, names: Sequence[str], first_line: str, given: str | None
) -> bool:
    """Whether each row starts with a field that the header does not name, as R writes them."""
    rows = [row.cells for row in layout.body]
    if given or not all(len(row) == len(names) + 1 and row[-1] for row in rows[:-1] or rows):
        return given == "first"
    if all(re.search(r":\d\d;\d{3};", ";".join(row)) for row in rows) and ";" in first_line:
        raise RollcastError(
            f"{path}: each row has one field more than the header, which may be its time's "
            "milliseconds. Add a name for it to the header, or set data.extra_fields to last."
        )
    labels = [row[0] for row in rows]
    if not (names[0] and all(map(str.isdigit, labels)) and len(set(labels)) == len(labels)):
        return False
    is_counter = all(int(b) - int(a) == 1 for a, b in pairwise(labels)) and int(labels[0]) < 2
    is_quoted_alone = first_line.startswith('"') and not first_line.rstrip().endswith('"')
    is_time_next = STAMP.fullmatch(rows[0][1]) and re.search(r"(?i)^t$|time|date", names[0])
    if is_quoted_alone or is_time_next:
        guessed(path, "the first field of each row is a label without a name", "extra_fields")
        return True
    if not is_counter or (COUNTER.fullmatch(names[0]) and is_text(rows[0][-1])):
        return False
    raise RollcastError(
        f"{path}: each row has one field more than the header, and starts with a count. Set "
        "data.extra_fields to first if that count has no name, or to last if it has."
    )


@dataclass(frozen=True)
class Overhang:
    """Checks the fields beyond the header's `width` before they are dropped."""

    path: Path
    layout: Layout
    width: int
    may_be_split_numbers: bool

    @property
    def needs_text(self) -> bool:
        """Whether the check must see numbers as they are spelt."""
        is_common = any(any(row.cells[self.width :]) for row in self.layout.body)
        return self.may_be_split_numbers and is_common

    def drop(self, frame: pl.DataFrame) -> pl.DataFrame:
        extra = [key(i) for i in range(self.width, frame.width - 1)]
        long = frame.filter(pl.any_horizontal(pl.col(extra).is_not_null())) if extra else frame[:0]
        if len(long):
            if self.may_be_split_numbers:
                self._refuse_split_numbers(long)
            where = _lines(long[LINE])
            guessed(self.path, f"fields beyond the header are dropped on {where}", "extra_fields")
        return frame.drop(extra)

    def _refuse_split_numbers(self, long: pl.DataFrame) -> None:
        """An unquoted 12,5 or 1,234.5 moves every later reading into the wrong column."""
        usual = [row.cells for row in self.layout.body if not any(row.cells[self.width :])]
        fractional = {i for row in usual for i, cell in enumerate(row) if "." in cell}
        cells = [pl.col(key(i)).cast(pl.String) for i in range(long.width - 1)]
        has_points = pl.any_horizontal(cell.str.contains(r"^-?\d+\.\d+$") for cell in cells)
        signs = []
        for index, (left, right) in enumerate(pairwise(cells[: self.width + 1])):
            is_decimal = left.str.contains(r"^-?\d+$") & right.str.contains(r"^\d+([eE].*)?$")
            is_group = left.str.contains(r"^-?[1-9]\d{0,2}$") & right.str.contains(r"^\d{3}\.\d+$")
            signs += [is_decimal | is_group] if index in fractional else []
            signs += [] if usual else [is_group]
            signs += [] if fractional else [is_decimal & ~has_points.fill_null(False)]
        # A split would also push the last column's cell, number or not, beyond the header.
        is_number = cells[self.width].str.contains(r"^[-+]?\d")
        is_pushed = is_number if self.width - 1 in self.layout.value_columns else ~is_number
        if signs and len(split := long.filter(pl.any_horizontal(signs) & is_pushed)):
            raise RollcastError(
                f"{self.path}, line {split[LINE][0]} has more fields than the header, and a comma "
                "may have split a number. Save it with semicolons or with decimal points, or set "
                "data.extra_fields to last to drop the fields beyond the header."
            )


def _lines(lines: pl.Series) -> str:
    return f"line {lines[0]}" + (f" and {len(lines) - 1:,} more" if len(lines) > 1 else "")
