"""Splits lines into fields, and finds the character to split them at.

Sniffers such as CleverCSV look only at the shape of the rows, and so mistake decimal commas, quotes
after spaces and the blank inside a date.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rollcast.errors import RollcastError
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import is_value
from rollcast.importers.tables.table import MAX_COLUMNS, loose, require_width
from rollcast.settings.data import DataSettings

NAMED = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
CANDIDATES = (*NAMED.values(), ":", "~", "^", "!", "&", "\x1f")
TRIED_BYTES = 2**14


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(path: Path, text: str, separator: str, first_line: int = 1) -> Iterator[Row]:
    """Rows that hold anything, with stripped cells. A space stands for any run of blanks."""
    lines = io.StringIO(text, newline="\n")
    tidy = (line.rstrip("\r\n").replace("\r", " ") + "\n" for line in lines)
    if separator == " ":
        tidy = (line.replace("\t", " ").strip() + "\n" for line in tidy)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for fields in reader:
            if any(cells := [field.strip() for field in fields]):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error:
        raise unclosed_quote(path, line) from None


def unclosed_quote(path: Path, line: int) -> RollcastError:
    return RollcastError(
        f"{path}, line {line}: a quote is never closed, or a field is far too long. Close the "
        "quote or remove it; if the file is cut off, copy it again."
    )


def choose_separator(path: Path, text: str, data: DataSettings) -> str:
    if (given := data.separator) is not None:
        separator = NAMED.get(given, given).replace("\\t", "\t")
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise RollcastError(
                f"data.separator is {given!r}. Give {', '.join(NAMED)} or one ASCII character."
            )
        return separator
    lines = [line for line in islice(text.splitlines(), 400) if line.strip()]
    # The last lines are data, however many titles there are.
    body = lines[len(lines) // 2 :][-max(TRIED_BYTES // len(lines[-1]), 1) :]
    require_width(path, max(body[0].count(mark) for mark in "\t;|,") + 1)
    present = [mark for mark in CANDIDATES if mark == "\t" or mark in text]
    wanted = {loose(name) for name in data.named_columns}
    head = lines[:5] + [line for line in lines if not line.lstrip()[0].isdigit()][-20:]
    separator = max(present, key=lambda mark: _merit(path, head, body, mark, wanted))
    name = next((name for name, mark in NAMED.items() if mark == separator), repr(separator))
    if separator in text:
        guessed(path, f"the separator is {name}", "separator")
    return separator


def _merit(
    path: Path, head: list[str], body: list[str], separator: str, wanted: set[str]
) -> tuple[int, ...]:
    """The right separator frees the names that were asked for, and the most numbers and times."""

    def cells_of(line: str) -> list[str]:
        try:
            return next(split_rows(path, line, separator), Row(0, [])).cells[: MAX_COLUMNS + 1]
        except RollcastError:
            return []

    rows = [cells_of(line) for line in body]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    digits = sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if is_value(cell))
    top = [cells_of(line) for line in head]
    has_header = any(len(row) >= width and not any(map(is_value, row)) for row in top)
    names = max(len(wanted & set(map(loose, row))) if len(row) > 1 else 0 for row in top)
    return names if width > 1 else 0, digits, has_header, width > 1
