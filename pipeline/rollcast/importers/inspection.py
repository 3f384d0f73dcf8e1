"""How a file or a store is read: its counts, its columns, the guesses and the problems."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rollcast.data.outliers import DEAD_CODES
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.importers.datasets.reader import is_set
from rollcast.importers.episodes import Imported
from rollcast.importers.files import find_files, read_files
from rollcast.importers.logs.quality import Flags
from rollcast.importers.logs.reader import import_logs, open_table
from rollcast.importers.logs.roles import Roles, find_roles
from rollcast.importers.logs.sources import as_wide
from rollcast.importers.notes import counted, problem, taking_notes
from rollcast.importers.splitting import split_parts
from rollcast.importers.tables.cells import to_numbers
from rollcast.importers.tables.table import LINE, Table, key
from rollcast.settings.collect import CollectSettings
from rollcast.settings.data import DataSettings

Facts = dict[str, Any]


@dataclass
class Tally:
    """The figures of one column, gathered a chunk at a time."""

    name: str
    role: str | None
    numbers: int = 0
    missing: int = 0
    texts: int = 0
    first_text: str = ""
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0

    def add(self, values: np.ndarray, texts: int = 0) -> "Tally":
        """`values` has NaN for each missing reading, and for each of the `texts`."""
        finite = values[np.isfinite(values)]
        self.missing += len(values) - len(finite) - texts
        self.texts += texts
        if len(finite):
            self.numbers += len(finite)
            self.low = min(self.low, float(finite.min()))
            self.high = max(self.high, float(finite.max()))
            share = len(finite) / self.numbers
            mean = float(np.sum(finite / np.float64(len(finite))))  # a plain sum may overflow
            self.mean = self.mean * (1 - share) + mean * share
        return self

    def note_problems(self, path: Path) -> None:
        if self.numbers > self.texts > 0:
            cells = counted(self.texts, "cell")
            problem(path, f"{self.name!r} has text in {cells}, first {self.first_text}.")
        if self.missing and not self.role:
            problem(path, f"{self.name!r} lacks {counted(self.missing, 'reading')}.")
        if self.low == self.high and self.role in ("state", "action", "discrete"):
            problem(path, f"{self.name!r} never changes, so nothing can be learned of it.")
        if not self.role and self.numbers > self.texts:
            for code in (end for end in (self.low, self.high) if end in DEAD_CODES):
                # A counter that ends at 9999 has its mean halfway; a dead sensor stands far out.
                other = self.low if code == self.high else self.high
                if 999 <= abs(code) < 1e6 and abs(code - self.mean) > 2 * abs(other - self.mean):
                    problem(path, f"{code:g} in {self.name!r} may mark a dead sensor.")

    def facts(self) -> dict[str, Any]:
        figures = {"min": self.low, "max": self.high, "mean": self.mean}
        shown = figures if self.numbers > self.texts else dict.fromkeys(figures)
        return {"name": self.name, "role": self.role, **shown, "missing": self.missing}


def inspect_files(data: DataSettings) -> Facts:
    """A table needs no roles. Without states, only its times and flags divide it."""
    with taking_notes(is_logged=False) as notes:
        paths = find_files(data.files, "files")
        tables = [open_table(path, data) for path in paths if not is_set(path, data)]
        if data.states or not tables:
            parts = read_files(data)
            facts = inspect_rollouts(split_parts(parts, data, CollectSettings()))
        else:
            parts = import_logs(tables, (), replace(data, test_columns={}))
            facts = _count_without_states([part.rollouts for part in parts])
        if tables:
            facts["columns"] = _table_columns(*as_wide(tables, data), parts)
    return facts | {"guesses": notes.guesses, "problems": notes.problems}


def inspect_rollouts(rollouts: Rollouts) -> Facts:
    spec = rollouts.spec
    tallies = [Tally(name, "state" if name in spec.states else "outside") for name in spec.observed]
    tallies += [Tally(a.name, "discrete" if a.levels else "action") for a in spec.actions]
    tallies += [Tally("reward", "reward")] if spec.has_reward else []
    readings = [*rollouts.observation.T, *rollouts.action.T, rollouts.reward]
    columns = [tally.add(values).facts() for tally, values in zip(tallies, readings, strict=False)]
    columns += [Tally(name, "setpoint").add(v).facts() for name, v in rollouts.setpoints.items()]
    counts = np.bincount(rollouts.split, minlength=len(Split)).tolist()
    return rollouts.summary() | {
        "period_s": spec.period_s,
        "split": {part.name.lower(): counts[part] for part in Split},
        "columns": columns,
        "guesses": [],
        "problems": [],
    }


def _count_without_states(parts: list[Rollouts]) -> Facts:
    summaries = [part.summary() for part in parts]
    facts = {name: sum(summary[name] or 0 for summary in summaries) for name in summaries[0]}
    total = sum((summary["mean_return"] or 0) * summary["episodes"] for summary in summaries)
    mean_return = total / facts["episodes"] if parts[0].spec.has_reward else None
    return facts | {"mean_return": mean_return, "period_s": parts[0].spec.period_s}


def _table_columns(tables: list[Table], data: DataSettings, parts: list[Imported]) -> list[Facts]:
    tallies: dict[str, Tally] = {}
    discrete = {action.name for action in parts[0].rollouts.spec.actions if action.levels}
    for table in tables:
        found = find_roles(table, data, {})
        roles = {found.time: "time", found.date: "date", found.episode: "episode"}
        roles |= {i: "discrete" if n in discrete else role for n, role, i in found.columns}
        part = next((part for part in parts if part.path == table.path), None)
        for frame in _believed(table, found, part, data):
            for index, name in ((i, name) for i, name in enumerate(table.names) if name):
                tally = tallies.setdefault(name, Tally(name, roles.get(index)))
                cells = frame[key(index)]
                numbers, texts = to_numbers(cells, table.decimal, data.missing_codes(name))
                if len(texts) and not tally.texts:
                    cell, line = str(cells[texts[0]])[:40], frame[LINE][texts[0]]
                    tally.first_text = f"{cell!r} on {table.line_word} {line}"
                tally.add(numbers.to_numpy(), len(texts))
    for tally in tallies.values():
        tally.note_problems(tables[0].path if len(tables) == 1 else tables[0].path.parent)
    return [tally.facts() for tally in tallies.values()]


def _believed(
    table: Table, roles: Roles, part: Imported | None, data: DataSettings
) -> Iterator[pl.DataFrame]:
    """The table's chunks, without the rows and the readings that the import leaves out."""
    flags, named = Flags.of_wide(table, data), [i for i, name in enumerate(table.names) if name]
    lost: dict[str, list[int]] = {column.name: [] for column in roles.columns}
    for removal in (part and part.rollouts.removed) or ():
        lost[removal.column] += range(removal.line, removal.line + removal.rows)
    extra = part.extra_lines.tolist() if part and part.extra_lines is not None else []
    for frame in table.chunks(named, set(filter(table.is_plain, named)) - flags.codes.keys()):
        for name, _, index in roles.columns:
            is_bad = flags.mark(frame, flags.of_column(index)) | frame[LINE].is_in(lost[name])
            frame = frame.with_columns(pl.when(~is_bad).then(key(index)))
        yield frame.filter(~frame[LINE].is_in(extra))
