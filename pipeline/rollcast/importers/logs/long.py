"""Long tables, in which each row holds one reading: a time, a tag and a value."""

import re
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.logs.quality import is_named_as_flag
from rollcast.importers.logs.roles import Roles
from rollcast.importers.notes import guessed, problem
from rollcast.importers.tables.cells import STAMP, SWITCHES, is_text, to_texts
from rollcast.importers.tables.table import Table, key, loose
from rollcast.settings.data import DataSettings

TAG_NAME = re.compile(
    r"(tag|var(iable)?|entity|signal|channel|sensor|point|metric|param(eter)?|item|attribute)"
    r"(name|id|path)?|name|path|field|key|topic"
)
OWNER_NAME = re.compile(
    rf"{TAG_NAME.pattern}|(device|host|node|asset|site|station|instance|measurement)(name|id)?"
)
VALUE_NAME = re.compile(r".*value.*|(tag)?val|state|reading|result|(mess)?wert|valeur|valore?")
NOTE_NAME = re.compile(r"(annotation|comment|note|remark|message)s?")
UNIT_NAME = re.compile(r"(eng(ineering)?)?units?(ofmeasure(ment)?)?|uom|einheit")
MAX_TRIED = 20
MAX_LABELS = 10  # distinct cells in a column of codes


class LongLayout(NamedTuple):
    tags: list[int]
    values: list[int]  # a database may keep a column for each type of value
    flags: list[int]
    notes: list[int]
    labels: list[int]  # other words and codes, which may be flags too, or tell signals apart


def find_long_layout(table: Table, clock: Roles, data: DataSettings) -> LongLayout | None:
    """None for a wide table."""
    if data.tag == ():
        return None
    free = [i for i, name in enumerate(table.names) if name and i not in clock.labels]
    taken = [index for name in data.signals for index in table.matches(name)]
    if not data.tag and len(taken) > 1:
        _note_turns(table, [index for index in free if index not in taken])
        return None
    values = [table.find(data.value, "value")] if data.value else _named(table, free, VALUE_NAME)
    values = _named(table, values, re.compile("value"))[:1] or values
    flags = [index for index in free if is_named_as_flag(table.names[index])]
    flags += [index for name in data.missing_in for index in table.matches(name)]
    flags += [index for index in free if table.share(index, "(?i)good.*|ok") > 0.5]
    flags = [index for index in free if index in flags and index not in values]
    notes = _named(table, free, NOTE_NAME)
    free = [i for i in free if i not in (*values, *flags, *notes) and not table.share(i, STAMP)]
    words = {index: _share_of_words(table, index) for index in free}
    named, worded = _named(table, free, TAG_NAME), [index for index in free if words[index] > 0.5]
    others = [index for index in free if index not in (*worded, *named)]
    tags = [table.find(name, "tag") for name in data.tag or ()]
    if not tags and taken:
        if taken == (values or others):
            _rule_out_tags(table, named[:1] if values else [], worded, table.names[taken[0]])
        else:
            _note_turns(table, [index for index in free if index not in taken])
        return None
    likely = named[:1] if values and clock.time is not None else []
    tried = named + [index for index in free if words[index]]
    if not (tags := tags or _column_with(table, tried, data.signals) or likely):
        return None
    values = values or [index for index in others if index not in tags] or flags
    filled = sum(table.sample[key(index)].is_not_null().to_numpy() for index in values)
    if clock.time is None or not values or np.max(filled) > 1:
        setting = "time" if clock.time is None else "value"
        raise RollcastError(
            f"{table.path} is a long table with tags in {table.names[tags[0]]!r}, and it is not "
            f"clear which column holds each {setting}. Name it in data.{setting}."
        )
    for setting, found in (("tag", tags), ("value", values)):
        if not getattr(data, setting):
            names = " and ".join(repr(table.names[index]) for index in found)
            guessed(table.path, f"each row is one reading, with its {setting} in {names}", setting)
    labels = [i for i in free if i in worded or table.sample[key(i)].n_unique() <= MAX_LABELS]
    flags, labels = ([i for i in each if i not in values + tags] for each in (flags, labels))
    return LongLayout(tags, values, flags, notes, [] if data.tag else labels)


def require_one_signal(table: Table, layout: LongLayout, rows: pl.DataFrame, tag: str) -> None:
    for index in layout.labels:
        label, tags, cells = table.names[index], table.names[layout.tags[0]], rows[key(index)]
        doubt = (
            f"the tag {tag!r} comes with several {label!r}. If they are different signals, set "
            f"data.tag to [{label}, {tags}] and name them like '{cells[0]}.{tag}'. If they are "
            f"flags, list the bad ones in data.missing_in. If neither, set data.tag to [{tags}]."
        )
        if cells.n_unique() > 1 and OWNER_NAME.fullmatch(loose(label)):
            raise RollcastError(f"{table.path}: {doubt}")
        if 1 < cells.n_unique() <= len(cells) / 2:
            problem(table.path, doubt)


def unit_of_tag(table: Table, layout: LongLayout, rows: pl.DataFrame) -> str:
    columns = _named(table, layout.labels, UNIT_NAME)
    return next((str(cell) for index in columns for cell in rows[key(index)].drop_nulls()), "")


def _named(table: Table, columns: list[int], pattern: re.Pattern[str]) -> list[int]:
    return [index for index in columns if pattern.fullmatch(loose(table.names[index]))]


def _share_of_words(table: Table, index: int) -> float:
    cells = table.sample[key(index)].head(50).drop_nulls().cast(pl.String)
    return sum(is_text(c) and c.lower() not in SWITCHES for c in cells) / max(len(cells), 1)


def _column_with(table: Table, columns: list[int], wanted: Collection[str]) -> list[int]:
    """The column whose cells hold the most of the wanted names, if any holds one."""
    names, frames = set(map(loose, wanted)), table.chunks(columns, ())
    for frame in chain([table.sample], frames) if names and columns else ():
        hits = [len(names & set(map(loose, _distinct(frame, index)))) for index in columns]
        if any(hits):
            return [columns[hits.index(max(hits))]]
    return []


def _rule_out_tags(table: Table, named: list[int], worded: list[int], name: str) -> None:
    """Read as a wide table, a long one would give the readings of all its tags in turn."""
    for index in named or worded:
        if len({tag for frame in table.chunks({index}, ()) for tag in _distinct(frame, index)}) > 1:
            doubt = (
                f"{name!r} may mix several signals, which {table.names[index]!r} tells apart. "
                "Give the roles to those tags, or set data.tag to [] if it is one."
            )
            if named:
                raise RollcastError(f"{table.path}: {doubt}")
            problem(table.path, doubt)


def _note_turns(table: Table, columns: list[int]) -> None:
    """Several devices may write whole rows into one table."""
    owners = _named(table, columns, OWNER_NAME)
    for index in (i for i in columns[:MAX_TRIED] if i in owners or _share_of_words(table, i) > 0.5):
        cells = table.sample[key(index)].cast(pl.String)
        if 2 * cells.n_unique() <= len(cells) < 2 * (cells != cells.shift()).sum():
            doubt = (
                f"rows take turns by {table.names[index]!r}. If it tells devices apart, name it in "
                "data.episode. If not, set data.tag to []."
            )
            if index in owners:
                raise RollcastError(f"{table.path}: {doubt}")
            problem(table.path, doubt)


def _distinct(frame: pl.DataFrame, index: int) -> list[str]:
    return to_texts(frame[key(index)].drop_nulls().unique()).to_list()
