"""What `rollcast score` reads, finds and prints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import rollcast
from rollcast.data.faults import SHORTEST_FROZEN
from rollcast.data.rollouts import Removal, Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.evaluation.results import rounded
from rollcast.importers.episodes import Imported
from rollcast.importers.files import find_files, logged_among, read_files
from rollcast.importers.logs.reader import import_logs, open_table
from rollcast.models.base import WorldModel
from rollcast.plant.diagnostics.drift import HORIZONS, MIN_ROWS, Baseline, Evidence, find_changes
from rollcast.plant.log import PlantLog
from rollcast.plant.readings import StateReadings, find_readings
from rollcast.settings.data import DataSettings

CHANGED = 3  # the exit status. 1 is an error, and 2 a wrong command line.
MAX_PRINTED = 10
SPARSER = 2  # times the rows from one reading to the next
LONG_HOLD = 3  # times the longest usual one

Facts = dict[str, Any]


def score_file(path: Path) -> Facts:
    """Against the model of the project in the current folder."""
    if not path.exists():
        raise RollcastError(f"{path}: there is no such file. Check the path.")
    model, known = rollcast.load_model("."), rollcast.open_rollouts(".")
    if model.spec.images:
        raise RollcastError("a model that sees images cannot be scored on a file.")
    return Monitor(model, known).score(_read(path, rollcast.load_settings().data, model.spec))


class StoredLog(PlantLog):
    """Without the readings that compression dropped, even if they could be recovered."""

    @cached_property
    def readings(self) -> list[StateReadings]:
        rollouts, rows = self._screened.rollouts, self._screened.rows
        states = rollouts.observation[rows, : len(rollouts.spec.states)].astype(float)
        return [find_readings(values, states[:, :0], states[:, :0]) for values in states.T]


class Monitor:
    """Scores logs against a model and `known`, the rollouts that it was made from."""

    def __init__(self, model: WorldModel, known: Rollouts, view: type[PlantLog] = PlantLog) -> None:
        self.model, self.view = model, view
        fitted = _fitted_rows(model, known.for_delivery(), view)
        self.fitted, self.scales = fitted, fitted.record(1).scales
        self.baseline = Baseline(model, fitted, self.scales)
        # A laboratory or a historian holds its values by design.
        stored = StoredLog(fitted.rollouts).readings
        self.longest_holds = {
            state: LONG_HOLD * np.quantile(np.diff(np.flatnonzero(own.is_read)), 0.99)
            for state, own in zip(model.spec.states, stored, strict=True)
            if own.kind
        }

    def score(self, log: Imported) -> Facts:
        model, screened = self.model, self.view.whole(log.rollouts)
        if self.view is PlantLog and self._is_sparser(screened):
            # Too little of it could be recovered, so both are compared as they were stored.
            return self._as_stored.score(log)
        if (count := len(screened.clean.positions(model.history))) < MIN_ROWS:
            raise RollcastError(
                f"{log.path} has {count} sound rows with a history of {model.history}, and a score "
                f"needs {MIN_ROWS}. Give a longer log."
            )
        now, bad = Evidence(model, screened, self.scales), self._bad_readings(log, screened)
        changes = [
            {"column": c.state, "kind": "gain" if c.input else "error"}
            | {"input": c.input, "factor": c.factor}
            | log.place(0 if c.is_from_start else int(screened.clean.rows[c.position]) + 1)
            for c in find_changes(model, self.baseline, now)
        ]
        changes += [fault for fault in bad if fault["kind"] == "frozen"]
        deviation = self.scales.deviation
        errors = {
            state: {
                name: {str(h): deviation[i] * np.sqrt(own.mean_squares(h)[i]) for h in HORIZONS}
                for name, own in (("now", now), ("before", self.baseline))
            }
            for i, state in enumerate(model.spec.states)
        }
        changes, bad, errors = list(map(rounded, changes)), list(map(rounded, bad)), rounded(errors)
        return {"holds": not changes, "changes": changes, "rmse": errors, "bad_readings": bad}

    def _is_sparser(self, log: PlantLog) -> bool:
        pairs = zip(self.fitted.readings, log.readings, strict=True)
        return any(old.kind and new.spacing > SPARSER * old.spacing for old, new in pairs)

    @cached_property
    def _as_stored(self) -> "Monitor":
        return Monitor(self.model, self.fitted.rollouts, StoredLog)

    def _bad_readings(self, log: Imported, screened: PlantLog) -> list[Facts]:
        firsts = np.searchsorted(log.rollouts.episode, [f.episode for f in screened.faults])
        bad = [
            {"column": f.column, "kind": f.kind, "rows": f.last - f.first + 1, "value": f.value}
            | log.place(int(first), f.first)
            for f, first in zip(screened.faults, firsts, strict=True)
            if f.kind != "frozen" or f.last - f.first >= self.longest_holds.get(f.column, 0)
        ]
        return bad + [_removed(removal, self.model.spec) for removal in log.rollouts.removed or ()]


def in_words(facts: Facts) -> Iterator[str]:
    yield "The model still holds." if facts["holds"] else "The model no longer holds."
    for change in facts["changes"][:MAX_PRINTED]:
        if change["kind"] == "gain":
            what = f"its gain from {change['input']!r} is {change['factor']:.2f} times the model's"
        elif change["kind"] == "error":
            what = f"its errors are {change['factor']:.3g} times as large as before"
        else:
            what = f"its sensor is frozen at {change['value']:g} for {change['rows']:,} rows"
        yield f"  {change['column']!r}, from {_where(change)}: {what}."
    for state, errors in facts["rmse"].items():
        now, before = (
            " and ".join(f"{e:.3g}" for e in errors[k].values()) for k in ("now", "before")
        )
        steps = " and ".join(map(str, HORIZONS))
        yield f"{state!r}: the RMSE at {steps} steps is {now}, and was {before}."
    left_out = [f for f in facts["bad_readings"] if f["kind"] in ("spike", "dead code")]
    for f in left_out[:MAX_PRINTED]:
        yield f"{f['column']!r}: a {f['kind']} of {f['value']:g} on {_where(f)} is left out."


def _removed(removal: Removal, spec: Spec) -> Facts:
    facts = {k: v for k, v in removal._asdict().items() if k != "file" and v is not None}
    is_frozen = removal.column in spec.states and removal.rows >= SHORTEST_FROZEN
    return facts | {"kind": "frozen"} if is_frozen else facts


def _where(place: Facts) -> str:
    time = f" ({place['seconds']:,.10g} s after the first row)" if "seconds" in place else ""
    return f"line {place['line']:,}{time}" if "line" in place else f"row {place['row']:,}"


def _fitted_rows(model: WorldModel, known: Rollouts, view: type[PlantLog]) -> PlantLog:
    """Those since the last change of the plant that the model knows of, if they are enough."""
    for first in (model.review(known).first_row, 0):
        log = view(known, known.learnable & (np.arange(len(known)) >= first))
        if len(log.raw.rows) and len(log.clean.positions(model.history)) >= MIN_ROWS:
            return log
    raise RollcastError(
        f"the project has fewer than {MIN_ROWS} rows to compare with. Train on a longer log."
    )


def _read(path: Path, data: DataSettings, spec: Spec) -> Imported:
    alone = replace(data, files=(str(path),), test_files=(), test_columns={}, setpoints=())
    # Setpoints help to recover the readings that a historian has dropped.
    alone = replace(alone, setpoints=tuple(logged_among(data.setpoints, alone)))
    kept = tuple(name for name in data.unscreened if name in alone.signals)
    alone = replace(alone, unscreened=kept)
    if path.is_dir() and (count := len(read_files(alone))) > 1:
        raise RollcastError(f"{path} holds {count} logs. Score them one at a time.")
    if set(data.discrete) <= set(data.levels):
        parts = read_files(alone)
    else:  # words are numbered by all the files together
        paths = find_files(data.files + data.test_files, "files") + find_files(alone.files, "files")
        parts = import_logs([open_table(each, alone) for each in paths], [], alone)
    found = parts[-1].rollouts.spec
    if (found.observed, found.action_names) != (spec.observed, spec.action_names):
        raise RollcastError(
            f"{path} is read with other columns than the model has. Run `rollcast run` first."
        )
    if spec.period_s and found.period_s and abs(found.period_s / spec.period_s - 1) > 0.1:
        raise RollcastError(
            f"{path} has a period of {found.period_s:g} s, and the model one of "
            f"{spec.period_s:g} s. Give a log with that period, or set data.resample_s and train."
        )
    for index, action in enumerate(spec.actions):
        levels = {level for part in parts for level in part.rollouts.spec.actions[index].levels}
        if action.levels and not levels <= set(action.levels):
            raise RollcastError(
                f"{path}: {action.name!r} takes a level that the model has not seen. Add the file "
                "to data.files, and train again."
            )
    return replace(parts[-1], rollouts=replace(parts[-1].rollouts, spec=spec))
