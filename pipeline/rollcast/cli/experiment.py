"""What `rollcast experiment` writes and says."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import rollcast
from rollcast.data.rollouts import Rollouts
from rollcast.data.targets import aimed_targets
from rollcast.data.timeline import Timeline
from rollcast.errors import RollcastError
from rollcast.off_policy.excitation import unknown_effects
from rollcast.plant.control.design import Design
from rollcast.plant.control.experiment import Experiment, design_experiment
from rollcast.plant.control.tracking import Tracking
from rollcast.seeds import derive
from rollcast.settings.kinds import WINDOW
from rollcast.settings.pairings import check_tracked_columns
from rollcast.storage.files import publishing_file
from rollcast.storage.tables import write_csv

SECONDS = {"h": 3600, "min": 60, "s": 1}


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
    model, policy = rollcast.load_model("."), settings.policy
    tracking = Tracking.of(settings.reward, rollouts)
    limited = tracking.plant.with_limits(policy.action_low, policy.action_high)
    design = Design(tracking, rollouts, model, limited, ())
    trained = Timeline(rollouts, rollouts.learnable)
    unknown = list(unknown_effects(model, trained, aimed_targets(trained)))
    test = design_experiment(design, unknown, np.random.default_rng(derive(settings.seed, "test")))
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
    if not period:
        return f"{rows:,} rows"
    unit = next((unit for unit in SECONDS if rows * period >= SECONDS[unit]), "s")
    return f"{rows:,} rows ({rows * period / SECONDS[unit]:.3g} {unit})"
