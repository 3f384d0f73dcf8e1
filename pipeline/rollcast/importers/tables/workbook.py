"""A sheet of an Excel workbook."""

from pathlib import Path

import polars as pl

from rollcast.errors import RollcastError, suggest
from rollcast.importers.formats import reading
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import guess_decimal, to_texts
from rollcast.importers.tables.layout import column_names, find_layout
from rollcast.importers.tables.separators import Row
from rollcast.importers.tables.strays import drop_stray_rows
from rollcast.importers.tables.table import LINE, SAMPLE_ROWS, Table, key, require_width
from rollcast.importers.tables.transposed import is_transposed, open_transposed
from rollcast.plugins import import_extra
from rollcast.settings.data import DataSettings


def open_workbook(path: Path, data: DataSettings) -> Table:
    texts, numbers = _read_sheet(path, data.sheet)
    require_width(path, texts.width)
    if is_transposed(path, _rows(texts), data):
        cells = pl.DataFrame([_in_full(*pair, None) for pair in zip(texts, numbers, strict=True)])
        return open_transposed(path, _rows(cells), "", data)
    layout = find_layout(path, _rows(texts), data)
    start = layout.body[0].line - 1
    pairs = list(zip(texts[start:], numbers[start:], strict=True))
    typed = (text.filter(number.is_null()).drop_nulls()[:SAMPLE_ROWS] for text, number in pairs)
    decimal = data.decimal or guess_decimal(path, (part.to_list() for part in typed), "")
    frame = pl.DataFrame([_in_full(text, number, decimal) for text, number in pairs])
    used = {index for index, column in enumerate(frame) if column.count()}
    frame = drop_stray_rows(path, frame.with_row_index(LINE, start + 1), layout)
    written = layout.header.cells if layout.header else [""] * texts.width
    return Table(
        path=path,
        names=tuple(column_names(path, written, used, data)),
        sample=frame.head(SAMPLE_ROWS),
        chunks=lambda wanted, numeric: iter([frame]),
        units=tuple(layout.units),
        decimal=decimal,
        has_header=bool(layout.header or data.names),
        line_word="row",
    )


def _rows(texts: pl.DataFrame) -> list[Row]:
    lines = enumerate(texts.head(SAMPLE_ROWS).fill_null("").iter_rows(), start=1)
    return [Row(line, list(row)) for line, row in lines if any(row)]


def _read_sheet(path: Path, name: str | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every cell as text, which is rounded, and those that are stored as numbers in full."""
    fastexcel = import_extra("fastexcel", "excel", f"unless you save it as CSV, reading {path}")
    with reading(path, "a workbook without a password", fastexcel.FastExcelError):
        book = fastexcel.read_excel(path.read_bytes())
        if name is None:
            sheets = [
                book.load_sheet(n, header_row=None, dtypes="string") for n in book.sheet_names
            ]
            name = max(sheets, key=lambda sheet: sheet.height * sheet.width).name
            if len(sheets) > 1:
                guessed(path, f"the data is on the sheet {name!r}", "sheet")
        elif name not in book.sheet_names:
            raise RollcastError(
                f"{path} has no sheet {name!r} (data.sheet). {suggest(name, book.sheet_names)}"
            )
        texts, numbers, truths = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float", "boolean")
        )
    # Text such as 1.234 is given as a float too, but only a real number is true or false.
    numbers = pl.DataFrame([n.set(t.is_null(), None) for n, t in zip(numbers, truths, strict=True)])
    texts.columns = [key(index) for index in range(texts.width)]
    stripped = pl.all().str.strip_chars()
    return texts.select(pl.when(stripped != "").then(stripped)), numbers


def _in_full(text: pl.Series, number: pl.Series, decimal: str | None) -> pl.Series:
    is_number = text.cast(pl.Float64, strict=False).is_not_null() & number.is_not_null()
    return to_texts(number, decimal).zip_with(is_number, text).alias(text.name)
