"""Imports the files that `data.files` lists."""

import glob
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.errors import RollcastError
from rollcast.importers.datasets.reader import import_set, is_set
from rollcast.importers.episodes import Imported
from rollcast.importers.formats import files_in
from rollcast.importers.logs.reader import import_logs, open_table
from rollcast.importers.logs.signals import open_source
from rollcast.importers.notes import counted, problem, taking_notes
from rollcast.importers.splitting import split_parts
from rollcast.importers.tables.table import Table
from rollcast.settings.collect import CollectSettings
from rollcast.settings.data import DataSettings

MAX_TRIED = 1000


def import_files(data: DataSettings, collect: CollectSettings) -> Rollouts:
    return split_parts(read_files(data), data, collect)


def read_files(data: DataSettings) -> list[Imported]:
    """Test parts last, and dated logs in the order of time."""
    tests = find_files(data.test_files, "test_files")
    paths = [path for path in find_files(data.files, "files") if path not in tests]
    if not paths:
        raise RollcastError("data.test_files takes all of data.files. Leave some to train on.")
    with taking_notes():
        sets = [path for path in paths + tests if is_set(path, data)]
        parts = [import_set(path, path in tests, data) for path in sets]
        tables = [open_table(path, data) for path in paths + tests if path not in sets]
        require_states(tables, data)
        parts += import_logs(tables, tests, data)
        is_dated = all(part.span for part in parts)
        parts.sort(key=lambda part: (part.is_test, part.span if is_dated else 0))
        return without_overlaps(parts) if is_dated and not data.test_columns else parts


def logged_among(names: Iterable[str], data: DataSettings) -> list[str]:
    """Those of `names` that are a column or a tag in some table of `data.files`."""
    with taking_notes(is_logged=False):
        paths = [path for path in find_files(data.files, "files") if not is_set(path, data)]
        sources = [open_source(open_table(path, data), data) for path in paths]
    return [name for name in names if any(source.select(name) for source in sources)]


def require_states(tables: list[Table], data: DataSettings) -> None:
    if tables and not data.states:
        table = open_source(tables[0], data).table
        names = ", ".join([repr(name) for name in table.names if name][:30])
        raise RollcastError(
            f"{table.path} is a table, and no column is named as a state. Give --state or "
            f"data.states from {names}."
        )


def find_files(patterns: tuple[str, ...], setting: str) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        found = [pattern] if Path(pattern).exists() else glob.glob(pattern)  # noqa: PTH207
        if not found:
            raise RollcastError(
                f"data.{setting}: there is no {pattern}. Copy it into data/ and list it as "
                f"data/{Path(pattern).name}, or fetch just that file with `dvc pull FILE`."
            )
        inside = [files_in(path) if path.is_dir() else [path] for path in map(Path, found)]
        paths += sorted((path for files in inside for path in files), key=_natural_order)
    return list(dict.fromkeys(paths))


def _natural_order(path: Path) -> str:
    """Puts log_2 before log_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()) + path.as_posix()


def without_overlaps(parts: list[Imported]) -> list[Imported]:
    """Drop what a dated file repeats of an earlier one. Other readings at the same times stay.

    Exports of one log often overlap, which would put test rows into training too.
    """
    kept: list[Imported] = []
    for part in parts:
        rollouts = part.rollouts
        for earlier in kept:
            assert earlier.span and part.span
            overlaps = part.span[0] < earlier.span[1] and earlier.span[0] < part.span[1]
            if not (overlaps and len(rollouts)):
                continue
            count = _repeated(earlier.rollouts, rollouts)
            if part.is_test > earlier.is_test and (count or _repeated(rollouts, earlier.rollouts)):
                raise RollcastError(
                    f"{part.path} shares rows with {earlier.path}, so it cannot test what that "
                    "trains. Remove them from one, or list both in data.files alone."
                )
            if count:
                rollouts = _after(rollouts, count)
                problem(part.path, f"left out {counted(count, 'row')} that {earlier.path} has too.")
            else:
                problem(part.path, f"it overlaps {earlier.path} in time, with other readings.")
        if len(rollouts):
            kept.append(replace(part, rollouts=rollouts))
    return kept


def _repeated(earlier: Rollouts, later: Rollouts) -> int:
    """How many of the first transitions of `later` are the last of `earlier`, or lie within it."""
    old, new = (np.hstack([r.observation, r.action, r.next_observation]) for r in (earlier, later))
    if old.shape[1] != new.shape[1]:
        return 0
    for first in np.flatnonzero((old == new[0]).all(axis=1))[:MAX_TRIED]:
        count = min(len(old) - first, len(new))
        if np.array_equal(old[first : first + count], new[:count]):
            return int(count)
    return 0


def _after(rollouts: Rollouts, count: int) -> Rollouts:
    arrays = {name: array[count:].copy() for name, array in rollouts.arrays.items()}
    numbers, arrays["episode"] = np.unique(arrays["episode"], return_inverse=True)
    arrays["step"][arrays["episode"] == 0] -= arrays["step"][:1].copy()
    source = {**rollouts.source, "rows": rollouts.source["rows"] - count, "episodes": len(numbers)}
    if rollouts.spec.has_reward:
        source["mean_return"] = float(arrays["reward"].sum(dtype=float)) / max(len(numbers), 1)
    setpoints = {name: values[count:] for name, values in rollouts.setpoints.items()}
    rest = {"source": source, "setpoints": setpoints, "removed": rollouts.removed}
    seconds = None if rollouts.seconds is None else rollouts.seconds[count:]
    return Rollouts.of(rollouts.spec, arrays, seconds=seconds, **rest)
