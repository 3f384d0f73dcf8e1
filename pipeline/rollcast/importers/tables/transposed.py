"""A table with a line for each signal, and a field for each time."""

from itertools import zip_longest
from pathlib import Path

import polars as pl

from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import guess_decimal, is_text, is_value
from rollcast.importers.tables.layout import column_names
from rollcast.importers.tables.separators import Row
from rollcast.importers.tables.table import LINE, SAMPLE_ROWS, Table, key, loose
from rollcast.settings.data import DataSettings

MIN_FIELDS = 8
MAX_LABELS = 3  # fields before a line's readings: its name, and perhaps a unit and a description


def is_transposed(path: Path, rows: list[Row], data: DataSettings) -> bool:
    """Whether names run down the side of a table that is wider than it is long."""
    lines = _signal_lines(rows)
    if data.header_line is not None or len(lines) < 2:
        return False
    firsts, second = [row.cells[0] for row in lines], lines[0].cells[MAX_LABELS:]
    width, names = len(lines[0].cells), set(map(loose, filter(is_text, firsts)))
    if sum(map(is_text, second)) > len(second) / 2 or width <= len(lines):
        return False  # a header of the usual kind
    if not names:
        is_turned = width > MIN_FIELDS * len(lines)
    else:
        is_asked = not data.signals or any(loose(name) in names for name in data.signals)
        is_named = len(names) >= max(len(lines) - 1, 2)
        is_turned = is_named and is_asked and (width >= MIN_FIELDS or bool(data.signals))
        is_turned &= sum(map(is_value, lines[0].cells)) > sum(map(is_text, lines[0].cells))
    if is_turned:
        guessed(path, "each line holds one signal", "header_line")
    return is_turned


def open_transposed(path: Path, rows: list[Row], separator: str, data: DataSettings) -> Table:
    lines = [row.cells for row in _signal_lines(rows)]
    fields = list(zip_longest(*lines, fillvalue=""))
    start = next((i for i, cells in enumerate(fields) if any(map(is_value, cells))), 0)
    start = max(start, any(map(is_text, fields[0])))
    written = fields[0] if start else [""] * len(lines)
    columns = {
        key(i): [cell or None for cell in cells]
        for i, cells in enumerate(zip(*fields[start:], strict=True))
    }
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).with_row_index(LINE, start + 1)
    frame = frame.filter(pl.any_horizontal(pl.col(*columns).is_not_null()))
    return Table(
        path=path,
        names=tuple(column_names(path, written, set(range(len(lines))), data)),
        sample=frame.head(SAMPLE_ROWS),
        chunks=lambda wanted, numeric: iter([frame]),
        units=fields[1] if start > 1 else (),
        decimal=data.decimal
        or guess_decimal(path, (c[start:][:SAMPLE_ROWS] for c in lines), separator),
        has_header=bool(start or data.names),
        line_word="field",
    )


def _signal_lines(rows: list[Row]) -> list[Row]:
    """Without titles, and without the empty columns to the left of a sheet's table."""
    counts = [len(row.cells) - row.cells.count("") for row in rows]
    most = max(counts, default=0)
    if len(rows) >= 2 * most:
        return []
    lines = [
        row for row, count in zip(rows, counts, strict=True) if count > min(most / 2, MIN_FIELDS)
    ]
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in lines)
    return [Row(line, cells[margin:]) for line, cells in lines]
