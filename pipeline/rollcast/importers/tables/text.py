"""CSV, TSV and other text. Each block takes the quickest of three ways that reads it exactly."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.notes import problem
from rollcast.importers.tables import blocks
from rollcast.importers.tables.cells import CLOCK, DATE, guess_decimal, is_value
from rollcast.importers.tables.layout import Layout, column_names, find_layout
from rollcast.importers.tables.separators import Row, choose_separator, split_rows, unclosed_quote
from rollcast.importers.tables.strays import Overhang, drop_stray_rows, has_row_labels
from rollcast.importers.tables.table import LINE, SAMPLE_ROWS, Table, key, require_width
from rollcast.importers.tables.transposed import is_transposed, open_transposed
from rollcast.importers.tables.twincat import with_scope_layout
from rollcast.settings.data import DataSettings

HEAD_BYTES = 2**18
SPARE_FIELDS = 4
GUESSED_CELLS = 20_000


def open_text(path: Path, data: DataSettings) -> Table:
    encoding = data.encoding or blocks.guess_encoding(path)
    head = _head(path, encoding, data)
    separator = choose_separator(path, head, data)
    most = SAMPLE_ROWS + max(data.header_line or 0, data.first_line or 0)
    rows = list(islice(split_rows(path, head, separator), most))
    if separator == " ":  # NumPy writes its header as a comment, whose mark is no column
        rows = [Row(line, cells[cells[0] in ("#", "%") :]) for line, cells in rows]
    rows = [row for row in rows if row.cells]
    if is_transposed(path, rows, data):
        text = b"".join(blocks.read_blocks(path, encoding, blocks.BLOCK_BYTES)).decode()
        return open_transposed(path, list(split_rows(path, text, separator)), separator, data)
    data = with_scope_layout(path, rows, data)
    layout = find_layout(path, rows, data)
    written = _header_cells(path, layout, head, separator, data)
    first_line = head.split("\n", layout.body[0].line)[layout.body[0].line - 1]
    if layout.header and has_row_labels(path, layout, written, first_line, data.extra_fields):
        written = ["", *written]
        layout = replace(layout, units=["", *layout.units])
    width = len(written)
    used = {i for row in layout.body for i, cell in enumerate(row.cells) if cell}
    sampled = (row.cells[:width] for row in layout.body[: 1 + GUESSED_CELLS // width])
    decimal = data.decimal or guess_decimal(path, zip_longest(*sampled, fillvalue=""), separator)
    overhang = Overhang(path, layout, width, separator == "," and not data.extra_fields)
    reader = _Reader(path, encoding, separator, decimal, layout, overhang)
    return Table(
        path=path,
        names=tuple(column_names(path, written, used, data)),
        sample=_frame(layout.body, width),
        chunks=reader.chunks,
        units=tuple(layout.units),
        decimal=decimal,
        has_header=bool(layout.header or data.names),
    )


@dataclass(frozen=True)
class _Reader:
    path: Path
    encoding: str
    separator: str
    decimal: str | None
    layout: Layout
    overhang: Overhang

    def chunks(self, wanted: Collection[int], numeric: Collection[int]) -> Iterator[pl.DataFrame]:
        line = 1
        for block in blocks.read_blocks(self.path, self.encoding, blocks.BLOCK_BYTES):
            start = 0
            while line < self.layout.body[0].line and start < len(block):
                start, line = block.find(b"\n", start) + 1 or len(block), line + 1
            if not (block := block[start:]):
                continue
            count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if not block.endswith(b"\n"):
                self._require_whole(block.rpartition(b"\n")[2].decode(), line + count)
                block, count = block + b"\n", count + 1
            frame = drop_stray_rows(self.path, self._read(block, line, count, numeric), self.layout)
            self._look_for_short_rows(frame, block, line)
            yield self.overhang.drop(frame)
            line += count

    def _read(self, block: bytes, line: int, count: int, numeric: Collection[int]) -> pl.DataFrame:
        width = max(self.overhang.width, self.layout.width)
        if self.separator == " ":
            text = pl.Series([block.decode()]).str.replace_all(r"[ \t]{2,}|\t", " ")
            block = text.str.replace_all(r"(?m)^ | ?\r?$", "").item().encode()
        # Told of decimal commas, polars still takes the point in 1.234 for a decimal mark.
        is_risky = self.decimal == "comma" and b"." in block
        numeric = () if is_risky or self.overhang.needs_text else numeric
        for columns, numbers in ((width, numeric), (width + SPARE_FIELDS, ())):
            with suppress(pl.exceptions.PolarsError):
                frame = self._with_polars(block, columns, numbers)
                if len(frame) == count:  # or else a quote has swallowed a line's end
                    return frame.with_row_index(LINE, line)
        return self._with_python(block, line, width)

    def _with_polars(self, block: bytes, width: int, numeric: Collection[int]) -> pl.DataFrame:
        schema = {key(i): pl.Float64 if i in numeric else pl.String for i in range(width)}
        # Given no header, polars would hold every row to the width of the first.
        frame = pl.read_csv(
            f"{self.separator.join(schema)}\n".encode() + block,
            schema=schema,
            separator=self.separator,
            decimal_comma=self.decimal == "comma",
        )
        texts = pl.col(pl.String).str.strip_chars()
        frame = frame.with_columns(pl.when(texts != "").then(texts))
        # Polars does not see a quote behind a space, and splits inside it.
        quoted = (cells.str.starts_with('"').any() for cells in frame if cells.dtype == pl.String)
        if b'"' in block and any(quoted):
            raise pl.exceptions.ComputeError("a quote after a space")
        return frame

    def _with_python(self, block: bytes, line: int, width: int) -> pl.DataFrame:
        rows = list(split_rows(self.path, block.decode(), self.separator, line))
        for row in rows:
            for cell in (cell for cell in row.cells if "\n" in cell):
                # A remark may span lines, but not lines that are themselves rows of readings.
                swallowed = cell.split("\n")[1].split(self.separator)
                if len(swallowed) >= width and any(is_value(part.strip()) for part in swallowed):
                    raise unclosed_quote(self.path, row.line)
        width = max([width, *(len(row.cells) for row in rows)])
        require_width(self.path, width)
        return _frame(rows, width)

    def _look_for_short_rows(self, frame: pl.DataFrame, block: bytes, first_line: int) -> None:
        """A field that is left out, rather than left empty, moves the later ones to the left."""
        usual = min(self.overhang.width, self.layout.width)
        last = frame[key(usual - 1)]
        if usual - 1 not in self.layout.value_columns or not last.has_nulls():
            return
        lines, mark = block.split(b"\n"), self.separator.encode()
        for line in frame[LINE].filter(last.is_null()):
            fields = lines[line - first_line].split(None if mark == b" " else mark)
            if len(fields) >= usual:
                continue
            found = f"line {line} has {len(fields)} of the usual {usual} fields"
            if mark == b" ":
                raise RollcastError(
                    f"{self.path}: {found}, and spaces do not show which is missing. Write NaN in "
                    "its place, or delete the line."
                )
            problem(self.path, f"{found}. Check that those left out are the last ones.")
            return

    def _require_whole(self, last: str, line: int) -> None:
        """A last line without an ending is common. With too few fields as well, it is cut off."""
        others = [len(row.cells) for row in self.layout.body if row.line < line]
        least = min(self.overhang.width, self.layout.width, *others)
        for _, cells in split_rows(self.path, last, self.separator):
            is_short = len(cells) < least or (last.count('"') % 2 and cells[-1][:1].isdigit())
            if is_short and re.match(r"[-+.\d]", cells[0]):
                raise RollcastError(
                    f"{self.path} is cut off: its last line, {line}, stops in field {len(cells)} "
                    f"of {least}. Copy the file again, or delete that line."
                )
        if last[-1:].isdigit():
            problem(self.path, f"line {line} has no ending. Check that it is not cut off.")


def _head(path: Path, encoding: str, data: DataSettings) -> str:
    head, least = b"", 50 + max(data.header_line or 0, data.first_line or 0)
    for block in blocks.read_blocks(path, encoding, HEAD_BYTES):
        head += block
        is_enough = len(head) > HEAD_BYTES // 2 and head.count(b"\n") > least
        if is_enough or len(head) > blocks.MAX_LINE_BYTES * 4:
            break
    if not (text := head.decode()).strip():
        raise RollcastError(f"{path} is empty. Copy or save it again.")
    return text


def _header_cells(
    path: Path, layout: Layout, head: str, separator: str, data: DataSettings
) -> list[str]:
    if layout.header is None:
        return [""] * layout.width
    cells, first = list(layout.header.cells), layout.body[0].cells
    if cells[0] not in data.named_columns:
        cells[0] = cells[0].removeprefix("# ")
    if separator == " " and len(cells) != layout.width:
        line = head.split("\n")[layout.header.line - 1].strip().lstrip("#%").strip()
        if len(cells) > layout.width:  # names hold spaces, so wider ones must part them
            cells = re.split(r"\s{2,}|\t", line)
        for index in range(min(len(cells), len(first) - 1)):
            is_stamp = re.fullmatch(f"{DATE} {CLOCK}.*", " ".join(first[index : index + 2]))
            if is_stamp and len(cells) < layout.width:
                cells.insert(index, f"{cells[index]} date")
        if len(cells) < layout.width <= len(layout.header.cells):
            raise RollcastError(
                f"{path}: the header has {len(layout.header.cells)} words for {layout.width} "
                "columns. Quote names that hold spaces, or set data.header_line to 0 and give "
                "data.names."
            )
    return cells


def _frame(rows: Sequence[Row], width: int) -> pl.DataFrame:
    padded = [[cell or None for cell in (row.cells + [""] * width)[:width]] for row in rows]
    frame = pl.DataFrame(padded, {key(i): pl.String for i in range(width)}, orient="row")
    return frame.with_columns(pl.Series(LINE, [row.line for row in rows], pl.UInt32))
