"""What an engineer asks of a model of a log: its free run, its responses, and the log's faults."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollcast.data.faults import Fault
from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.models.runs import mean_run
from rollcast.plant.diagnostics.baselines import Arx
from rollcast.plant.diagnostics.residuals import ResidualTest, residual_tests
from rollcast.plant.diagnostics.traits import Trait, find_traits
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.log import PlantLog
from rollcast.plant.responses import Estimate, KnowsResponses, Response, measure_responses

SEEN_ROWS = 50  # of a free run, as in the field's benchmarks
MAX_FREE_ROWS = 2_000_000
MAX_PAIRS = 64
# Bands are scaled on held-out errors, and these are too few of those to go by.
MIN_ROWS, MIN_MOVES = 750, 10
# Each with the power of time in its unit.
FEATURES = {"gain": 0, "dead_time": 1, "settling_time": 1, "time_constant": 1, "ramp_rate": -1}


@dataclass(frozen=True, eq=False)
class Identification:
    model: WorldModel
    free_run: dict[str, dict[str, float]]  # state -> predictor -> RMSE
    responses: list[Response]
    residuals: list[ResidualTest]
    faults: list[Fault]
    thinness: str  # why the log is too thin for bands, if it is
    arx_order: int | None
    traits: Sequence[Trait] = ()

    @property
    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"too_thin_for_bands": bool(self.thinness)}
        found["chosen_model"] = self.model.selection.get("chosen")
        found["arx_best_order"], found["free_run"] = self.arx_order, self.free_run or None
        found["unknown_inputs"] = self.unknown_inputs or None
        for trait in self.traits:
            found.setdefault(trait.kind, {})[trait.column] = trait.figures
        for response in self.responses:
            pair = found.setdefault("responses", {}).setdefault(response.state, {})
            pair[response.input] = {
                name + end: value
                for name, estimate in self.in_units(response).items()
                for end, value in zip(("", "_low", "_high"), estimate, strict=True)
                if math.isfinite(value)
            }
        return {name: value for name, value in found.items() if value is not None}

    def in_units(self, response: Response) -> dict[str, Estimate]:
        """Its estimates, with times in seconds if the log has a period."""
        period = self.model.spec.period_s or 1.0
        return {
            name: Estimate(*(float(end * period**power) for end in getattr(response, name)))
            for name, power in FEATURES.items()
        }

    @property
    def unknown_inputs(self) -> dict[str, str]:
        return {response.input: response.gap for response in self.responses if response.gap}


def identify(model: WorldModel, log: PlantLog, test: Timeline, arx: Arx | None) -> Identification:
    spec, rollouts = model.spec, log.rollouts
    record = log.record(model.history)
    is_small = len(spec.states) * len(spec.input_columns) <= MAX_PAIRS
    has_responses = is_small or isinstance(model, KnowsResponses)
    return Identification(
        model,
        free_run(model.tested, test, arx),
        measure_responses(model, record) if has_responses and len(record) else [],
        residual_tests(model.tested, test) if is_small else [],
        PlantLog.whole(rollouts).faults,
        _thinness(log.raw),
        arx.order if arx else None,
        find_traits(model, log) if isinstance(model, ProcessModel) else (),
    )


def free_run(model: WorldModel, test: Timeline, arx: Arx | None) -> dict[str, dict[str, float]]:
    """The RMSE over each test episode, given its first rows and after those only its inputs."""
    seen = max(SEEN_ROWS, model.history)
    starts = np.flatnonzero(test.before == seen - 1)
    if not len(starts):
        return {}
    steps = int(test.after[starts].max()) + 1
    starts = starts[np.argsort(-test.after[starts], kind="stable")][: MAX_FREE_ROWS // steps + 1]
    read = max(min(seen, model.longest_past), model.history)
    runs = {"model": mean_run(model, test.plan(starts, read, steps))}
    runs |= {"arx_best": arx.open_loop(test, starts, steps)} if arx else {}
    states, known = model.spec.states, np.arange(steps)[:, None] <= test.after[starts]
    truth = test.truth(starts, steps)
    with np.errstate(all="ignore"):
        errors = {k: np.sqrt(np.square(run - truth)[known].mean(axis=0)) for k, run in runs.items()}
    return {
        state: {name: float(rmse[i]) for name, rmse in errors.items() if np.isfinite(rmse[i])}
        for i, state in enumerate(states)
    }


def _thinness(trained: Timeline) -> str:
    rollouts, rows = trained.rollouts, trained.rows
    if len(rows) < MIN_ROWS:
        return f"it has {len(rows):,} training rows, and bands need {MIN_ROWS}"
    moves = (np.diff(rollouts.action[rows], axis=0) != 0).sum(axis=0)
    for name, count in zip(rollouts.spec.action_names, moves, strict=True):
        if 0 < count < MIN_MOVES:
            return f"{name} moves {count} time(s) in the training rows, and bands need {MIN_MOVES}"
    return ""
