"""Reads the columns that have a role, keeping no more of the file than them."""

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.levels import Levels, number_words
from rollcast.importers.logs.quality import Flags
from rollcast.importers.logs.roles import Column, Roles
from rollcast.importers.notes import problem
from rollcast.importers.tables.cells import NUMBER, SWITCHES, to_numbers, to_texts
from rollcast.importers.tables.table import LINE, Table, as_matrix, key
from rollcast.settings.data import DataSettings

MAX_READING = 1e30  # instruments write 9.9e37 for an overload
# A column should have this many float32 values between its least and its greatest reading.
MIN_STEPS = 1000


def read_readings(
    table: Table, roles: Roles, levels: Levels, data: DataSettings
) -> tuple[np.ndarray, pl.DataFrame]:
    """The matrix of `roles.columns`, and the lines and cells of the time, date and episode."""
    numeric = {column.source for column in roles.columns if column.name not in levels}
    numeric |= roles.labels & {roles.time}
    wanted = roles.labels | {column.source for column in roles.columns}
    every_flag = Flags.of_wide(table, data)
    flags = {column: every_flag.of_column(column.source) for column in roles.columns}
    blocks, labels = [], []
    extremes: dict[str, list[float]] = {column.name: [] for column in roles.columns}
    for frame in table.chunks(wanted.union(*flags.values()), set(filter(table.is_plain, numeric))):
        columns = {}
        for position, column in enumerate(roles.columns):
            good = frame
            if flags[column]:
                is_bad = every_flag.mark(frame, flags[column])
                good = frame.with_columns(pl.when(~is_bad).then(key(column.source)))
            if column.name in levels:
                numbers = number_words(table, good, column, levels[column.name], data)
            else:
                numbers = _numbers(table, good, column, data)
            columns[key(position)] = numbers
            ends = (numbers.min(), numbers.max())
            extremes[column.name] += [end for end in ends if isinstance(end, float)]
        blocks.append(as_matrix(pl.DataFrame(columns), len(frame)))
        labels.append(frame.select(LINE, *map(key, roles.labels)))
    if not sum(map(len, blocks)):
        raise RollcastError(f"{table.path} holds no rows of readings. Check that it is whole.")
    for name, found in extremes.items():
        _note_lost_digits(table, name, found)
    if any(part.schema != labels[0].schema for part in labels):  # times came as text in some chunks
        labels = [
            part.with_columns(to_texts(c, table.decimal) for c in part if c.dtype.is_float())
            for part in labels
        ]
    return _stack(blocks), pl.concat(labels)


def _numbers(table: Table, frame: pl.DataFrame, column: Column, data: DataSettings) -> pl.Series:
    cells = frame[key(column.source)]
    numbers, texts = to_numbers(cells, table.decimal, data.missing_codes(column.name))
    if len(texts):
        text = str(cells[texts[0]])
        remedy = "Correct it, or list it in data.missing if it marks a missing reading"
        if NUMBER.fullmatch(text):
            remedy = (
                "Its decimal mark is not that of the lines above. Correct it, or set data.decimal"
            )
        elif len(texts) == cells.count() or cells.cast(pl.String).is_in(list(SWITCHES)).any():
            remedy += ". For a column of words, use data.discrete or data.levels"
        place = table.place(frame[LINE][texts[0]], column.source)
        raise RollcastError(f"{place}: {text[:40]!r} is not a number. {remedy}.")
    for row in ((numbers.abs() > MAX_READING) & numbers.is_not_nan()).arg_true().head(1):
        raise RollcastError(
            f"{table.place(frame[LINE][row], column.source)}: {numbers[row]} is infinite or an "
            "overload. Correct it, or list it in data.missing."
        )
    return numbers


def _note_lost_digits(table: Table, name: str, extremes: list[float]) -> None:
    low, high = min(extremes, default=0.0), max(extremes, default=0.0)
    step = float(np.spacing(np.float32(max(-low, high))))
    if 0 < high - low < MIN_STEPS * step:
        problem(
            table.path,
            f"{name!r} varies by {high - low:.3g} near {high:.3g}, where readings are kept in "
            f"steps of {step:.3g}. Subtract a constant from it.",
        )


def _stack(blocks: list[np.ndarray]) -> np.ndarray:
    """Like concatenating, but each block is freed as it goes in."""
    end = sum(map(len, blocks))
    stacked = np.empty((end, blocks[0].shape[1]), np.float32)
    while blocks:
        block = blocks.pop()
        stacked[end - len(block) : end] = block
        end -= len(block)
    return stacked
