"""What `rollcast experiment` writes and says."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import rollcast
from rollcast.data.rollouts import Rollouts
from rollcast.data.times import duration
from rollcast.errors import RollcastError
from rollcast.evaluation.plant_test import doubted_actions, plan_test
from rollcast.plant.control.experiment import Experiment
from rollcast.settings.kinds import WINDOW
from rollcast.settings.pairings import check_tracked_columns
from rollcast.storage.files import publishing_file
from rollcast.storage.tables import write_csv


def write_experiment(path: Path, force: bool) -> list[str]:
    """For the project in the current folder. Returns the instructions."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise RollcastError(f"{path.name}: the test is written as a table. End the name in .csv.")
    if path.exists() and not force:
        raise RollcastError(f"{path} exists. Name another file, or add --force.")
    settings, rollouts = rollcast.load_settings(), rollcast.open_rollouts(".").for_delivery()
    if not rollouts.spec.actions or WINDOW not in settings.model.facts.has:
        raise RollcastError(
            "a plant test needs actions and a model of the plant. Name an --action, and set "
            "model.kind to statespace."
        )
    check_tracked_columns(settings.reward, rollouts.spec)
    model = rollcast.load_model(".")
    test = plan_test(settings, rollouts, model, list(doubted_actions(model, rollouts)))
    period = rollouts.spec.period_s
    times = np.arange(len(test.rows)) * (period or 1)
    header = ["seconds" if period else "row", *(move.name for move in test.moves)]
    with publishing_file(path) as draft:
        write_csv(draft, header, np.column_stack([times.round(9), test.rows]).tolist())
    return list(_instructions(test, rollouts, path))


def _instructions(test: Experiment, rollouts: Rollouts, path: Path) -> Iterator[str]:
    lasting = partial(_lasting, period=rollouts.spec.period_s)
    length = len(test.rows)
    yield f"Wrote a plant test of {lasting(length)} to {path}."
    if test.is_closed_loop:
        yield "Leave the controller in automatic, and move its setpoints as the file says:"
    else:
        yield "Put these inputs in manual, and move them as the file says:"
    for name, low, high in test.moves:
        yield f"  {name} between {low:g} and {high:g}, about every {lasting(test.hold)}"
    if not test.is_closed_loop:
        yield "Their effect is not known for sure, so watch the first steps against your limits."
    if not (test.is_closed_loop or test.settles):
        yield "The plant may not settle. If it drifts, add the steps to a controller's output."
    yield "Then add the test's log to data.files, and run again."


def _lasting(rows: int, period: float | None) -> str:
    return f"{rows:,} rows" + f" ({duration(rows, period)})" * bool(period)
