"""Finds the header and the first row of data among a table's first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.importers.notes import guessed, problem
from rollcast.importers.tables.cells import is_text, is_value
from rollcast.importers.tables.separators import Row
from rollcast.importers.tables.table import loose, require_width
from rollcast.importers.tables.units import COMMON_UNITS
from rollcast.settings.data import DataSettings

UNIT = re.compile(rf"[\[(].*[\])]|-|avg|smp|ts|rn|{COMMON_UNITS}", re.IGNORECASE)
BODY_CELLS = 20_000


@dataclass(frozen=True, kw_only=True)
class Layout:
    header: Row | None
    units: list[str]
    body: list[Row]
    value_columns: set[int]  # those that hold numbers or times

    @property
    def width(self) -> int:
        """Fields in a usual row."""
        return Counter(len(row.cells) for row in self.body).most_common(1)[0][0]


def find_layout(path: Path, rows: list[Row], data: DataSettings) -> Layout:
    require_width(path, max((len(row.cells) for row in rows), default=0))
    tail = rows[len(rows) // 2 :]
    tail = tail[-max(BODY_CELLS // len(tail[0].cells), 2) :] if tail else []
    tail = [row for row in tail if any(map(is_value, row.cells))]
    values = Counter(i for row in tail for i, cell in enumerate(row.cells) if is_value(cell))
    texts = Counter(i for row in tail for i, cell in enumerate(row.cells) if is_text(cell))
    value_columns = {i for i in values if values[i] >= texts[i]}
    above = [row for row in rows if row.line < (data.first_line or row.line + 1)]
    if data.header_line is None:
        header = _guess_header(above, value_columns, data)
        if header is None or header.line > 1:
            what = f"the header is line {header.line}" if header else "there is no header"
            guessed(path, what, "header_line")
    else:
        header = next((row for row in rows if row.line == data.header_line), None)
        if data.header_line and not header:
            raise RollcastError(
                f"{path}: line {data.header_line} (data.header_line) is empty or too far down. "
                "Give the line of the column names, counted from 1."
            )
    below = [row for row in rows if row.line > (header.line if header else 0)]
    first_line = data.first_line or next(
        (row.line for row in below if _is_data(row, value_columns, bool(header))), None
    )
    body = [row for row in below if first_line and row.line >= first_line]
    if not body:
        raise RollcastError(
            f"{path} holds no rows of numbers. Check that it is the whole file; if it is, set "
            "data.separator, data.header_line or data.first_line."
        )
    skipped = below[: len(below) - len(body)]
    if skipped and not data.first_line:
        guessed(path, f"the data starts on line {first_line}", "first_line")
    units = skipped[0].cells if header and skipped else []
    return Layout(header=header, units=units, body=body, value_columns=value_columns)


def column_names(
    path: Path, written: Sequence[str], used: set[int], data: DataSettings
) -> list[str]:
    """Distinct names. A column with none gets one from its place, if it is among the `used`."""
    if len(data.names) > len(written):
        raise RollcastError(
            f"data.names has {len(data.names)} names, and {path} has {len(written)} columns. "
            "Give one name per column, from the left."
        )
    written = [name.strip() for name in (*data.names, *written[len(data.names) :])]
    names, seen = list(written), Counter[str]()
    for index, name in enumerate(written):
        seen[name] += 1
        if (name and seen[name] > 1) or (not name and index in used):
            fresh = f"{name}_{seen[name]}" if name else f"column_{index + 1}"
            while fresh in names:
                fresh += "_"
            names[index] = fresh
            if name and seen[name] == 2:
                problem(path, f"{name!r} names several columns. The second is now {fresh!r}.")
    return names


def _guess_header(rows: list[Row], value_columns: set[int], data: DataSettings) -> Row | None:
    wanted = {loose(name) for name in data.named_columns if name not in data.names}
    # A long table's tags are cells of its data, and so are no sign of its header.
    tags = {name for name in wanted if is_text(name)}
    mentions = [row for row in rows if tags & set(map(loose, row.cells[:20]))]
    titles = (row for row in mentions if tags <= set(map(loose, row.cells)))
    if len(mentions) > 1 and all(any(map(is_value, row.cells)) for row in titles):
        wanted = set()

    def is_plain(row: Row) -> bool:
        cells = _cells(row, value_columns)
        return not any(map(is_text, cells)) and 2 * sum(map(is_value, cells)) > len(cells)

    start = next((i for i in range(len(rows)) if all(map(is_plain, rows[i : i + 3]))), len(rows))
    naming = (i for i, row in enumerate(rows) if wanted <= set(map(loose, row.cells)))
    if any(map(is_text, wanted)):  # a block of settings above the header may look like data
        start = max(start, next(naming, -1) + 1)
    blank_after = {a.line for a, b in pairwise(rows) if b.line > a.line + 1}

    def merit(row: Row) -> tuple[int, ...]:
        cells = [cell for cell in _cells(row, value_columns) if cell]
        words = [cell for cell in cells if not is_value(cell)]
        # Names may be numbers, as in `time,101,102`, but a row of data starts with a value.
        is_likely = bool(words) and words[0] == cells[0] and 2 * len(cells) > len(value_columns)
        return (
            len(wanted & {loose(cell) for cell in row.cells}),
            is_likely,
            len(words) == len(cells),
            2 * sum(bool(UNIT.fullmatch(word)) for word in words) <= len(words),
            len(cells),
            not row.cells[0].startswith("#"),
            row.line not in blank_after,
            sum(map(bool, row.cells)),
        )

    best = max(rows[:start], key=merit, default=None)
    if best and any(merit(best)[:2]):
        return best
    if start + 1 < len(rows):
        # Names that are all numbers: those that were asked for, or pandas' 0, 1, 2.
        first = [cell for cell in rows[start].cells if cell]
        is_count = len(first) > 2 and first == [str(i) for i in range(len(first))]
        is_unlike_next = not all(cell.isdigit() for cell in rows[start + 1].cells)
        if (wanted and wanted <= set(first)) or (is_count and is_unlike_next):
            return rows[start]
    return None


def _is_data(row: Row, value_columns: set[int], has_header: bool) -> bool:
    cells = _cells(row, value_columns)
    values, texts = sum(map(is_value, cells)), sum(map(is_text, cells))
    if has_header:
        # A row with text in it stays data, so that the text is reported and not skipped.
        return bool(values) or (any(cells) and not texts and "-" not in cells)
    return values > texts and len(row.cells) > max(value_columns) // 2


def _cells(row: Row, columns: set[int]) -> list[str]:
    return [row.cells[i] if i < len(row.cells) else "" for i in sorted(columns)]
