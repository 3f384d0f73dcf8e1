"""What a cell holds: a number, a time, a missing reading or text."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.notes import guessed

SHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?", "#nv")
BLANKS = ("", "-", "--", "---", "?")
MISSING = (*BLANKS, "nan", "-nan", "na", "n/a", "n.a.", "null", "none", *SHEET_ERRORS)
SWITCHES = {"off": 0, "false": 0, "no": 0, "closed": 0, "on": 1, "true": 1, "yes": 1, "open": 1}
SWITCHES |= {"stopped": 0, "running": 1, "inactive": 0, "active": 1, "aus": 0, "ein": 1}

NUMBER = re.compile(
    r"[-+\u2212]?(\d{1,3}([.,'\s]\d{3})+([.,]\d*)?|\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
)
DATE = r"(\d{1,4})[-/. ] ?(\d{1,2}|[A-Za-z]{3,9})[-/. ] ?(\d{1,4})"
MONTH_FIRST = r"([A-Za-z]{3,9})\.? (\d{1,2}),? (\d{4})"
CLOCK = r"(\d{1,4}):(\d\d)(?::(\d\d(?:[.,]\d+|[;:]\d{3})?))? ?([AaPp][Mm])?"
ZONE = r"(Z|[A-Z]{3,4}|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)"
YEARLESS = r"(\d\d?)([-/.])(\d\d?|[A-Za-z]{3})\.? +(\d\d?:)"
SYSLOG = r"([A-Za-z]{3}) +(\d\d?) +(\d\d?:)"
STAMP = re.compile(
    rf"({YEARLESS}|{SYSLOG})[\d:.,;]+( ?[AaPp][Mm])?|"
    rf"({DATE}|{MONTH_FIRST})((T|,? +|_){CLOCK} ?{ZONE}?)?|{CLOCK}"
)
EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
TIME_UNIT = re.compile(
    r"(?P<ns>ns|nanos(econds)?)|(?P<us>[uµμ]s|micros(econds)?)|(?P<ms>ms(ec)?|millis(econds)?)"
    r"|(?P<s>s|sec(ond)?s?)|(?P<min>min(ute)?s?)|(?P<h>h|hrs?|hours?)|(?P<d>d|days?)"
)


def unit_in(name: str) -> str | None:
    """The unit of time that ends a name, as in `Time (sec)`, `t_ms` or `[h]`."""
    spaced = re.sub(r"(?<=ime)(?=[A-Z])", " ", name)  # ArduPilot's TimeUS
    words = re.findall(r"[^\W_]+", spaced.lower())
    return unit.lastgroup if words and (unit := TIME_UNIT.fullmatch(words[-1])) else None


def is_value(cell: str) -> bool:
    """A number with either decimal mark, a date or a time of day."""
    return len(cell) < 400 and bool(NUMBER.fullmatch(cell) or STAMP.fullmatch(cell))


def is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_value(cell)


def guess_decimal(path: Path, columns: Iterable[Collection[str]], separator: str) -> str | None:
    votes, doubtful, beside_hundreds = {",": 0, ".": 0}, {}, ""
    for column in columns:
        has_hundreds = any(HUNDREDS.fullmatch(cell) for cell in column)
        for cell in column:
            mark = "," if cell.rfind(",") > cell.rfind(".") else "."
            if mark not in cell or not NUMBER.fullmatch(cell):
                continue
            if EITHER_MARK.fullmatch(cell):
                doubtful[mark] = cell
                beside_hundreds = cell if has_hundreds else beside_hundreds
            elif cell.count(mark) == 1:
                votes[mark] += 1
    # Spreadsheets separate with semicolons just where the comma is the decimal mark.
    unsettled = beside_hundreds or (doubtful.get(",") if separator != ";" else None)
    if unsettled and not any(votes.values()):
        raise RollcastError(
            f"{path}: the mark in {unsettled!r} may stand for decimals or thousands. Set "
            "data.decimal to the file's decimal mark, comma or point."
        )
    is_comma = votes[","] > votes["."] or ("," in doubtful and not votes["."])
    if is_comma:
        guessed(path, "numbers have a decimal comma", "decimal")
    if grouped := doubtful.get("." if is_comma else ","):
        guessed(path, f"the mark in {grouped!r} stands for thousands", "decimal")
    return "comma" if is_comma else "point" if votes["."] else None


def to_numbers(
    cells: pl.Series, decimal: str | None, codes: Collection[str] = ()
) -> tuple[pl.Series, pl.Series]:
    """Numbers, with null for missing readings, and the positions of cells that hold text."""
    texts = pl.Series(dtype=pl.UInt32)
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        numbers = cells if cells.dtype.is_float() else cells.cast(pl.Float64)
    else:
        cells = cells.cast(pl.String).str.strip_chars()
        numbers = _parse(cells, decimal)
        if numbers.null_count() > cells.null_count():
            words = cells.str.to_lowercase()
            is_dead = words.is_in([*MISSING, *(code.lower() for code in codes)])
            switches = words.replace_strict(SWITCHES, default=None, return_dtype=pl.Float64)
            numbers = numbers.fill_null(switches).set(is_dead.fill_null(False), None)
            texts = (numbers.is_null() & ~is_dead).arg_true()
    if codes:
        dead = pl.Series(list(codes)).cast(numbers.dtype, strict=False).drop_nulls()
        numbers = numbers.set(numbers.is_in(dead.implode()).fill_null(False), None)
    return numbers, texts


def to_texts(numbers: pl.Series, decimal: str | None = None) -> pl.Series:
    """Numbers in full, as a file with this decimal mark spells them."""
    texts = numbers.cast(pl.String).str.strip_suffix(".0")
    return texts.str.replace(".", ",", literal=True) if decimal == "comma" else texts


def _parse(cells: pl.Series, decimal: str | None) -> pl.Series:
    if decimal != "comma":
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    mark, groups = {"comma": (",", ".' "), "point": (r"\.", ",' "), None: (r"\.", "' ")}[decimal]
    text = pl.col("cells")
    if cells.str.contains("[^ -~]").any():
        cells = cells.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
    is_grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{groups}]\d{{3}})+({mark}\d*)?$")
    plain = pl.when(is_grouped).then(text.str.replace_all(f"[{groups}]", ""))
    if decimal == "comma":
        # Any other point contradicts the file's decimal mark, so its cell counts as text.
        digits = plain.when(~text.str.contains(".", literal=True)).then(text)
        number = digits.str.replace(",", ".", literal=True)
    else:
        number = plain.otherwise(text)
    return cells.to_frame("cells").select(number.cast(pl.Float64, strict=False)).to_series()
