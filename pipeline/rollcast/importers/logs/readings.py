"""Reads the columns that have a role, keeping no more of the file than them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.roles import Roles
from rollcast.importers.notes import guessed, problem
from rollcast.importers.tables.cells import MISSING, NUMBER, SWITCHES, to_numbers
from rollcast.importers.tables.table import LINE, Table, key
from rollcast.settings.data import DataSettings

MAX_LEVELS = 256
LARGEST_READING = 1e30  # instruments write 9.9e37 for an overload
# A column should have this many float32 values between its least and its greatest reading.
FEWEST_STEPS = 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class Readings:
    """N rows in the file's order."""

    table: Table
    roles: Roles
    values: np.ndarray  # float32 [N, len(roles.readings)], NaN where a reading is missing
    labels: pl.DataFrame  # LINE, and the cells of the time, date and episode columns
    words: dict[int, pl.Series] = field(default_factory=dict)  # columns of `values` to number


def read_readings(table: Table, roles: Roles, data: DataSettings) -> Readings:
    worded = {
        position: list[pl.Series]()
        for position, (name, index) in enumerate(zip(roles.names, roles.readings, strict=True))
        if name in data.levels or (name in data.discrete and _holds_words(table, index, name, data))
    }
    numeric = {i for i in (*roles.readings, roles.time) if i is not None and is_plain(table, i)}
    numeric -= {roles.readings[position] for position in worded}
    blocks, labels = [], []
    extremes: dict[str, list[float]] = {name: [] for name in roles.names}
    for frame in table.chunks({*roles.readings, *roles.labels}, numeric):
        columns = []
        for position, (name, index) in enumerate(zip(roles.names, roles.readings, strict=True)):
            if position in worded:
                worded[position].append(_words(frame[key(index)], codes_of(name, data)))
                numbers = pl.zeros(len(frame), eager=True)
            else:
                numbers = _numbers(table, frame, index, name, data)
                extremes[name] += [
                    e for e in (numbers.min(), numbers.max()) if isinstance(e, float)
                ]
            columns.append(numbers.alias(key(position)))
        blocks.append(_matrix(table, roles, frame, columns))
        labels.append(frame.select(LINE, *{key(index): 0 for index in roles.labels}))
    if not sum(map(len, blocks)):
        raise RollcastError(f"{table.path} holds no rows of readings. Check that it is whole.")
    for name, found in extremes.items():
        _note_lost_digits(table, name, found)
    return Readings(
        table=table,
        roles=roles,
        values=_stack(blocks),
        labels=pl.concat(_alike(labels, table.decimal)),
        words={position: pl.concat(parts) for position, parts in worded.items()},
    )


def number_words(logs: Sequence[Readings], data: DataSettings) -> None:
    """Fill in the columns of words, giving a word one number in all files."""
    for name in {log.roles.names[position]: 0 for log in logs for position in log.words}:
        holders = [(log, p) for log in logs for p in log.words if log.roles.names[p] == name]
        found = sorted({w for log, p in holders for w in log.words[p].drop_nulls().unique()})
        levels = _tidy(pl.Series(data.levels.get(name, found))).to_list()
        path = holders[0][0].table.path
        if len(levels) > MAX_LEVELS:
            raise too_many_levels(path, name, len(levels))
        if name not in data.levels:
            if len(holders) < len(logs):
                raise RollcastError(
                    f"{path}: {name!r} holds other words here than in other files. List them all "
                    "in data.levels."
                )
            listed = ", ".join(f"{word!r} is {number}" for number, word in enumerate(levels))
            guessed(path, f"in {name!r}, {listed}", "levels")
        numbers = {word: number for number, word in enumerate(levels)}
        for log, position in holders:
            words = log.words[position]
            values = words.replace_strict(numbers, default=None, return_dtype=pl.Float32)
            for row in (values.is_null() & words.is_not_null()).arg_true().head(1):
                place = log.table.place(log.labels[LINE][row], log.roles.readings[position])
                raise RollcastError(
                    f"{place}: {words[row][:40]!r} is not among data.levels. Add it there, or to "
                    "data.missing."
                )
            log.values[:, position] = values.to_numpy()


def too_many_levels(path: object, name: str, count: int) -> RollcastError:
    return RollcastError(
        f"{path}: {name!r} takes {count:,} values, and a discrete action may take {MAX_LEVELS}. "
        "Move it from data.discrete to data.actions."
    )


def codes_of(name: str, data: DataSettings) -> tuple[str, ...]:
    return data.missing + data.missing_in.get(name, ())


def is_plain(table: Table, index: int) -> bool:
    """Whether polars alone is likely to read this column's numbers."""
    cells = table.sample[key(index)].head(20).cast(pl.String).drop_nulls()
    return all(NUMBER.fullmatch(cell) for cell in cells)


def _holds_words(table: Table, index: int, name: str, data: DataSettings) -> bool:
    """Whether a discrete column has words other than on and off, anywhere in the file."""
    if is_plain(table, index) and table.sample[key(index)].head(20).count():
        return False
    cells = (frame[key(index)] for frame in table.chunks({index}, ()))
    return any(len(to_numbers(part, table.decimal, codes_of(name, data))[1]) for part in cells)


def _tidy(cells: pl.Series) -> pl.Series:
    """One spelling for a word, whatever its case, padding or Unicode form."""
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()


def _words(cells: pl.Series, codes: Sequence[str]) -> pl.Series:
    words = _tidy(cells)
    dead = {*MISSING, *(code.lower() for code in codes)} - {"none"}  # which may well be a level
    return words.set(words.is_in(list(dead)).fill_null(False), None)


def _numbers(
    table: Table, frame: pl.DataFrame, index: int, name: str, data: DataSettings
) -> pl.Series:
    cells = frame[key(index)]
    numbers, texts = to_numbers(cells, table.decimal, codes_of(name, data))
    if len(texts):
        text = str(cells[texts[0]])
        remedy = "Correct it, or list it in data.missing if it marks a missing reading"
        if NUMBER.fullmatch(text):
            remedy = (
                "Its decimal mark is not that of the lines above. Correct it, or set data.decimal"
            )
        elif len(texts) == cells.count() or cells.cast(pl.String).is_in(list(SWITCHES)).any():
            remedy += ". For a column of words, use data.discrete or data.levels"
        place = table.place(frame[LINE][texts[0]], index)
        raise RollcastError(f"{place}: {text[:40]!r} is not a number. {remedy}.")
    return numbers


def _matrix(
    table: Table, roles: Roles, frame: pl.DataFrame, columns: list[pl.Series]
) -> np.ndarray:
    if not columns:
        return np.empty((len(frame), 0), np.float32)
    matrix = pl.DataFrame(columns).cast(pl.Float32).to_numpy(order="c", writable=True)
    if (infinite := np.abs(matrix) > LARGEST_READING).any():
        row, position = np.argwhere(infinite)[0].tolist()
        raise RollcastError(
            f"{table.place(frame[LINE][row], roles.readings[position])}: {columns[position][row]} "
            "is infinite or an overload. Correct it, or list it in data.missing."
        )
    return matrix


def _note_lost_digits(table: Table, name: str, extremes: list[float]) -> None:
    low, high = min(extremes, default=0.0), max(extremes, default=0.0)
    step = float(np.spacing(np.float32(max(-low, high))))
    if 0 < high - low < FEWEST_STEPS * step:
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


def _alike(frames: list[pl.DataFrame], decimal: str | None) -> list[pl.DataFrame]:
    """A column may have come as numbers in one chunk and as text in another."""
    if all(frame.schema == frames[0].schema for frame in frames):
        return frames
    text = pl.col(pl.Float64).cast(pl.String).str.strip_suffix(".0")
    text = text.str.replace(".", ",", literal=True) if decimal == "comma" else text
    return [frame.with_columns(text) for frame in frames]
