"""Readings that the source itself calls bad, by a quality flag or by a word in their place."""

import re
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.codes import bad_codes, integer
from rollcast.importers.notes import counted, guessed, problem
from rollcast.importers.tables.cells import NUMBER, SWITCHES, guess_decimal, to_numbers, to_texts
from rollcast.importers.tables.table import LINE, Table, key, loose
from rollcast.settings.data import DataSettings

# A column with one of the first names is nearly always a flag, and with the others often a signal.
SURE = (
    r"quality?(?:code|flag)?|qualit(?:é|ät|à)|calidad|güte|statuscode|(?:is)?(?:(?:in)?valid|good|bad)"
    r"|validity|questionable|integrity|confidence|q[cf]"
)
FLAG_WORD = rf"(?:data|opc)?(?:(?P<sure>{SURE})|status|flag|q|sts)"
FLAG_NAME = re.compile(rf"(?P<of>.*?)\W*{FLAG_WORD}\W*\d*")
FLAG_FIRST = re.compile(rf"{FLAG_WORD}\W*(?P<of>.+?)\W*")
VALUE_SUFFIX = re.compile(r"\W*(value|val|pv|valuey)?\W*([\[(].*[\])])?")
TELLING_WORD = re.compile(r".*good.*|bad.*|uncertain.*|\{ok\}")
AVEVA_COLUMNS = ("QualityDetail", "OPCQuality", "vValue")
MAX_CODES = 24
STATUS_WORDS = {"unavailable", "unknown", "undef", "bad", "bad input", "i/o timeout", "no data"}
STATUS_WORDS |= {"pt created", "shutdown", "intf shut", "scan off", "comm fail", "calc failed"}


def is_named_as_flag(name: str) -> bool:
    """In a long table."""
    found = FLAG_NAME.fullmatch(name := loose(name))
    return bool(found and (not found["of"] or len(name) - len(found["of"]) > 2))  # not freq


class Flags:
    """A table's columns of quality codes. Each is judged by all of the file's codes together."""

    def __init__(self, table: Table, codes: Mapping[int, set[str]], data: DataSettings) -> None:
        self.table, self.codes, self.data = table, codes, data

    @classmethod
    def of_wide(cls, table: Table, data: DataSettings) -> "Flags":
        signals = {index for name in data.signals for index in table.matches(name)}
        free = [index for index in range(len(table.names)) if index not in signals]
        named = {index: found for index in free if (found := _naming(table, index))}
        given = {index for name in data.missing_in for index in table.matches(name)}
        codes = {i: set(_words(cells)) for i, cells in table.distinct(tuple(named)).items()}

        def is_flag(index: int) -> bool:
            is_sure = named[index]["sure"] and _are_codes(codes[index])
            is_factorytalk = table.names[index].startswith("Sts_")
            return bool(is_sure) or is_factorytalk or index in given or _are_telling(codes[index])

        return cls(table, {index: codes[index] for index in named if is_flag(index)}, data)

    @classmethod
    def of_long(
        cls, table: Table, rows: pl.DataFrame, columns: Collection[int], data: DataSettings
    ) -> "Flags":
        return cls(table, {i: set(_words(rows[key(i)].unique())) for i in columns}, data)

    @property
    def names(self) -> list[str]:
        return [self.table.names[index] for index in self.codes]

    def of_column(self, column: int) -> list[int]:
        """The flags that are named for it, or else the next that are named for no column."""
        if column in self.codes:
            return []
        name = loose(self.table.names[column])
        stems = {i: found["of"] for i in self.codes if (found := _naming(self.table, i))}
        if own := [index for index, stem in stems.items() if stem and _is_for(stem, name)]:
            return own
        bare = [index for index, stem in stems.items() if not stem]
        nearest = sorted(bare, key=lambda index: index < column)[:1]
        while nearest and nearest[-1] + 1 in bare:
            nearest.append(nearest[-1] + 1)
        return nearest

    def mark(self, rows: pl.DataFrame, flags: Sequence[int]) -> pl.Series:
        """Whether any of these flags calls each row bad."""
        is_bad = pl.repeat(False, len(rows), eager=True)
        for index in flags:
            cells = rows[key(index)]
            words = _words(found := cells.unique())
            if (is_listed := words.is_in(list(self._bad(index)))).any():
                marks = cells.is_in(found.filter(is_listed).implode()).fill_null(False)
                codes = ", ".join(words.filter(is_listed).sort().head(9))
                where, name = _where(self.table, rows.filter(marks)), self.table.names[index]
                guessed(
                    self.table.path, f"a {name!r} of {codes} marks {where} as bad", "missing_in"
                )
                is_bad |= marks
        return is_bad

    def _bad(self, index: int) -> set[str]:
        table, name = self.table, self.table.names[index]
        for given in (given for given in self.data.missing_in if index in table.matches(given)):
            return {code.lower() for code in self.data.missing_in[given]}
        # Flags that are named alike have one source, so one's 0 is bad if another has 192.
        alike = (i for i in self.codes if _kind(table, i) == _kind(table, index))
        codes = set[str]().union(*(self.codes[i] for i in alike))
        is_aveva = loose(name) == "quality" and any(map(table.matches, AVEVA_COLUMNS))
        if (bad := bad_codes(_kind(table, index), codes, is_aveva)) is None:
            found = sorted(self.codes[index] - {""})
            raise RollcastError(
                f"{table.path}: the flag {name!r} holds {', '.join(found[:9])}, and it is not "
                "clear which, if any, mean good. List the bad ones in data.missing_in, as in "
                f"{{{name}: [{''.join(found[-1:])}]}}, or list none to ignore the flag."
            )
        return bad


def _naming(table: Table, index: int) -> re.Match[str] | None:
    """How a column is named as a flag: alone, or with the name of another column."""
    name = loose(table.names[index])
    for found in filter(None, (FLAG_NAME.fullmatch(name), FLAG_FIRST.fullmatch(name))):
        others = (loose(other) for other in table.names if loose(other) != name)
        if not found["of"] or any(_is_for(found["of"], other) for other in others):
            return found
    return None


def _kind(table: Table, index: int) -> str:
    """A flag's name without that of its column."""
    name = loose(table.names[index])
    if not (found := _naming(table, index)):
        return name
    return re.sub(r"[\W\d]", "", name[: found.start("of")] + name[found.end("of") :])


def _is_for(stem: str, name: str) -> bool:
    return name.startswith(stem) and bool(VALUE_SUFFIX.fullmatch(name, len(stem)))


def _words(cells: pl.Series) -> pl.Series:
    words = to_texts(cells).str.normalize("NFKC").str.to_lowercase().fill_null("")
    return words.str.replace(r"^(-?\d+)[.,]0*$", "$1")


def _are_codes(words: set[str]) -> bool:
    """Unlike the readings of a product's quality."""
    is_measured = any(NUMBER.fullmatch(word) and integer(word) is None for word in words)
    return len(words) <= MAX_CODES and not is_measured


def _are_telling(words: set[str]) -> bool:
    """Whether they hold the usual good code of OPC DA or Siemens, or a bad one of OPC UA or PI."""
    codes = {code for code in map(integer, words) if code is not None}
    has_landmark = any(code in (128, 192) or code >= 2**30 or code < -192 for code in codes)
    is_decoded = has_landmark and bad_codes("", words) is not None
    return _are_codes(words) and (is_decoded or any(map(TELLING_WORD.fullmatch, words)))


def good_readings(table: Table, rows: pl.DataFrame, name: str, data: DataSettings) -> pl.DataFrame:
    """Nulls where "is_bad" is set, and for each word in a signal of numbers, such as Bad."""
    cells, levels = rows["cell"], {word.lower() for word in data.levels.get(name, ())}
    readings, is_bad = cells, rows["is_bad"].clone()
    if not cells.dtype.is_numeric():
        cells = cells.cast(pl.String)
        # Tags may come one after another, and the first need not have shown a decimal mark.
        decimal = table.decimal or guess_decimal(table.path, [cells.drop_nulls()[:1000]], "")
        readings, texts = to_numbers(cells, decimal, data.missing_codes(name))
        is_status = cells[texts].str.to_lowercase().is_in(list(STATUS_WORDS - levels))
        is_bad.scatter(texts.filter(is_status), True)
        is_worded = name in data.discrete or (~is_status).sum() > readings.count()
        is_misspelt = any(map(NUMBER.fullmatch, cells[texts].unique()))
        is_switch = (
            cells.head(20).str.to_lowercase().is_in(list(SWITCHES)).any() and is_status.all()
        )
        if levels or is_switch or (is_worded and not is_status.all()) or is_misspelt:
            readings, texts = cells, texts.filter(is_status)
        if len(texts):
            where, word = _where(table, rows[texts]), cells[texts[0]][:40]
            problem(table.path, f"{name!r} has a status such as {word!r} in place of {where}.")
    rows = rows.select(LINE, "run", "time", cell=readings, is_bad=is_bad)
    if readings.has_nulls():  # an annotation shares the time of the reading that it is about
        is_alone = pl.col("cell").count().over("run", "time") == 0
        rows = rows.filter(pl.col("cell").is_not_null() | pl.col("is_bad") | is_alone)
    return rows.select(LINE, "run", "time", pl.when(~pl.col("is_bad")).then("cell"))


def _where(table: Table, rows: pl.DataFrame) -> str:
    return f"{counted(len(rows), 'reading')} (first on {table.line_word} {rows[LINE][0]})"
