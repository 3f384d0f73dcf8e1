"""Columns of words, such as a mode, whose levels are numbered alike in all files."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.roles import Column, Roles
from rollcast.importers.logs.series import Series
from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import MISSING, SWITCHES, to_numbers
from rollcast.importers.tables.table import LINE, Table, key
from rollcast.settings.data import DataSettings

MAX_LEVELS = 256
MIN_SWITCHINGS = 4  # between 0 and 1. Fewer are a step test.
SWITCH = f"(?i){'|'.join(SWITCHES)}"
Levels = Mapping[str, Sequence[str]]  # for a column of words, those for 0, 1, 2, ...


def find_levels(logs: Sequence[tuple[Table, Roles]], data: DataSettings) -> Levels:
    levels = {name: _tidy(pl.Series(words)).to_list() for name, words in data.levels.items()}
    for name in (name for name in data.discrete if name not in levels):
        found = [
            _words_in(t, c, data) for t, roles in logs for c in roles.columns if c.name == name
        ]
        if any(found):
            path = next(table.path for (table, _), words in zip(logs, found, strict=True) if words)
            levels[name] = sorted(set().union(*found))
            require_few_levels(path, name, len(levels[name]))
            if not all(found):
                raise RollcastError(
                    f"{path}: {name!r} holds other words here than in other files. List them all "
                    "in data.levels."
                )
            listed = ", ".join(f"{word!r} is {number}" for number, word in enumerate(levels[name]))
            guessed(path, f"in {name!r}, {listed}", "levels")
    return levels


def find_switches(logs: Sequence[Series], data: DataSettings) -> tuple[str, ...]:
    """The actions that are only ever on or off."""
    found = []
    for name in (name for name in data.actions if name not in data.discrete + data.continuous):
        is_worded, switchings, is_binary = False, 0, True
        for log in logs:
            position = [column[:2] for column in log.roles.columns].index((name, "action"))
            values = log.values[:, position]
            values = values[~np.isnan(values)]
            is_binary &= bool(np.isin(values, (0, 1)).all())
            switchings += int(np.count_nonzero(np.diff(values)))
            is_worded |= bool(log.table.share(log.roles.columns[position].source, SWITCH))
        if is_binary and (is_worded or switchings >= MIN_SWITCHINGS):
            guessed(logs[0].table.path, f"{name!r} is either on or off", "continuous")
            found.append(name)
    return tuple(found)


def number_words(
    table: Table, frame: pl.DataFrame, column: Column, levels: Sequence[str], data: DataSettings
) -> pl.Series:
    words = _words(frame[key(column.source)], data.missing_codes(column.name))
    numbers = {word: number for number, word in enumerate(levels)}
    values = words.replace_strict(numbers, default=None, return_dtype=pl.Float32)
    for row in (values.is_null() & words.is_not_null()).arg_true().head(1):
        raise RollcastError(
            f"{table.place(frame[LINE][row], column.source)}: {words[row][:40]!r} is not among "
            "data.levels. Add it there, or to data.missing."
        )
    return values


def require_few_levels(path: object, name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise RollcastError(
            f"{path}: {name!r} takes {count:,} values, and a discrete action may take "
            f"{MAX_LEVELS}. Move it from data.discrete to data.actions."
        )


def _words_in(table: Table, column: Column, data: DataSettings) -> set[str]:
    """Empty unless the column has words other than on and off, anywhere in the file."""
    index, codes = column.source, data.missing_codes(column.name)
    if table.is_plain(index) and table.sample[key(index)].head(20).count():
        return set()
    cells = pl.concat([frame[key(index)].unique() for frame in table.chunks({index}, ())])
    has_words = len(to_numbers(cells, table.decimal, codes)[1])
    return set(_words(cells, codes).drop_nulls()) if has_words else set()


def _tidy(cells: pl.Series) -> pl.Series:
    """One spelling for a word, whatever its case, padding or Unicode form."""
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()


def _words(cells: pl.Series, codes: Sequence[str]) -> pl.Series:
    words = _tidy(cells)
    dead = {*MISSING, *(code.lower() for code in codes)} - {"none"}  # which may well be a level
    return words.set(words.is_in(list(dead)).fill_null(False), None)
