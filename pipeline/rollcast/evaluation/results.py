"""What the evaluate step found, and the files that it becomes."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.data.times import LogClock
from rollcast.evaluation import figures, plant_figures
from rollcast.evaluation.bode import CONTROLLERS, bode_figure, margin_metrics
from rollcast.evaluation.charts import MAX_PANELS, render_page
from rollcast.evaluation.events import bad_readings
from rollcast.evaluation.forecasts import ForecastScores
from rollcast.evaluation.matrix import response_matrix
from rollcast.evaluation.pid_sheet import PidSheet, installed_metrics
from rollcast.evaluation.retraining import Retraining
from rollcast.evaluation.rows import count_rows, rows_by_file
from rollcast.evaluation.study import Study
from rollcast.evaluation.summary import describe_returns
from rollcast.evaluation.trend import trend_figures
from rollcast.evaluation.visits import Coverage
from rollcast.evaluation.wording import Units
from rollcast.models.base import WorldModel
from rollcast.off_policy.performance import Performance
from rollcast.off_policy.verdict import Verdict
from rollcast.plant.diagnostics.identification import Identification
from rollcast.plant.log import Record
from rollcast.plant.responses import Response, measure_responses
from rollcast.plant.robustness.analysis import Robustness
from rollcast.storage.files import write_json
from rollcast.storage.project import EPISODE_FILE
from rollcast.storage.tables import Curves, write_csv

MAX_SIGNALS = 4  # states and inputs in the step responses, unless they are a plant's
ROUND_RETURNS = {
    "collecting": "online/return",
    "evaluation": "online/evaluation_return",
    "predicted": "online/model_return",
}


@dataclass(eq=False)
class Evaluation:
    rollouts: Rollouts
    model: WorldModel | None
    test: Timeline  # the rows on which forecasts are scored
    curves: Mapping[str, Curves]  # of the stages before
    units: Units
    # The figures run the model again, so they need the step's threads and seeds.
    reproducible: Callable[[], AbstractContextManager[object]]
    returns: np.ndarray | None = None  # per episode, in the environment's own reward
    random_returns: np.ndarray | None = None  # of random actions, from the first of those starts
    beats_random: bool = False
    success_rate: float | None = None
    filmed_actions: np.ndarray | None = None  # of the first episode, if it can be rendered
    given_returns: np.ndarray | None = None  # of the same episodes, in the user's reward
    model_returns: np.ndarray | None = None  # from the same starts
    verdict: Verdict | None = None
    performance: Performance | None = None  # for a goal with setpoints or limits
    ranking: Sequence[Mapping[str, Any]] = ()  # of the candidates that the policy was chosen from
    forecasts: ForecastScores | None = None
    plant: Identification | None = None  # for a model of imported files
    coverage: Coverage | None = None  # after online rounds
    retraining: Retraining | None = None  # if there are several logs
    study: Study | None = None  # of a plant's log
    pid_sheets: Sequence[PidSheet] = ()
    robustness: Robustness | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        found: dict[str, Any] = {}
        if self.returns is not None:
            found["return_mean"], found["return_std"] = self.returns.mean(), self.returns.std()
            found["episodes"] = len(self.returns)
        if self.random_returns is not None:
            found["random_return_mean"] = self.random_returns.mean()
            found["beats_random"] = self.beats_random
        if self.success_rate is not None:
            found["success_rate"] = self.success_rate
        for _, round in self.curves.get("online", Curves()).series("online/delivered_round"):
            found["delivered_round"] = int(round)
        if self.given_returns is not None:
            found["given_return_mean"] = self.given_returns.mean()
        found["env_steps"] = self.rollouts.for_delivery().env_steps
        if self.rollouts.files:
            found["rows"] = count_rows(self.rollouts)
        if self.coverage:
            found["states_visited"] = len(self.coverage.first_visits)
        if self.model_returns is not None and np.isfinite(self.model_returns).all():
            found["model_return_mean"] = self.model_returns.mean()
        if self.verdict:
            found |= self.verdict.metrics
        if self.ranking:
            found["chosen_policy"] = next(row["name"] for row in self.ranking if row["is_chosen"])
        if self.performance:
            found |= self.performance.metrics | installed_metrics(self.pid_sheets)
        if self.robustness:
            found |= margin_metrics(self.robustness, self.units.period)
        if self.forecasts:
            found["coverage_90"] = self.forecasts.coverage()
            found["forecast"] = self.forecasts.table()
        if self.plant:
            found |= self.plant.metrics
        if self.retraining:
            found |= self.retraining.metrics
        return {name: rounded(value) for name, value in found.items()}

    def return_pairs(self) -> list[tuple[float, float]]:
        """The real and the predicted return of each episode, in the same reward."""
        real = self.returns if self.given_returns is None else self.given_returns
        if real is None or self.model_returns is None:
            return []
        pairs = zip(real.tolist(), self.model_returns.tolist(), strict=True)
        return [(actual, predicted) for actual, predicted in pairs if math.isfinite(predicted)]

    def round_returns(self) -> list[tuple[int, int, str, float]]:
        """Round, environment steps, which return, and its value. The final score comes last."""
        online = self.curves.get("online", Curves())
        rounds = dict(online.series("online/round"))
        rows = [
            (int(rounds.get(steps, 0)), steps, kind, value)
            for kind, name in ROUND_RETURNS.items()
            for steps, value in online.series(name)
        ]
        if self.returns is not None:
            last = int(self.rollouts.round.max())
            rows.append((last, self.metrics["env_steps"], "final", self.metrics["return_mean"]))
        return rows

    def save(self, folder: str | Path) -> None:
        """Write `metrics.json`, `plots/` and `report.html`."""
        folder = Path(folder)
        (folder / "plots").mkdir(parents=True, exist_ok=True)
        write_json(folder / "metrics.json", self.metrics)
        for name, (header, rows) in self._plots().items():
            # DVC cannot draw a table without rows, but it leaves out an empty cell.
            write_csv(folder / "plots" / f"{name}.csv", header, rows or [[""] * len(header)])
        if self.filmed_actions is not None:
            write_csv(folder / EPISODE_FILE, self.rollouts.spec.action_names, self.filmed_actions)
        with self.reproducible():
            (folder / "report.html").write_text(self._report(), encoding="utf-8")

    def _responses(self) -> list[Response]:
        """The very curves that the table of gains is read from, if there is one."""
        model, spec = self.model, self.rollouts.spec
        responses = self.plant.responses if self.plant else []
        if responses and self.study:
            return responses
        if not responses and model and self.forecasts:
            record, horizon = Record(self.test, model.history), self.forecasts.horizons[-1]
            responses = measure_responses(model, record, [horizon]) if len(record) else []
        shown = {*spec.states[:MAX_SIGNALS], *list(spec.input_columns)[:MAX_SIGNALS]}
        return [response for response in responses if {response.state, response.input} <= shown]

    def _pictures(self, clock: LogClock) -> dict[str, Any]:
        rollouts, forecasts, units = self.rollouts, self.forecasts, self.units
        model, test, verdict, study = self.model, self.test, self.verdict, self.study
        pictures: dict[str, Any] = {
            "returns": figures.returns_figure(self.returns, self.return_pairs()),
            "rounds": figures.rounds_figure(self.round_returns()),
            "training": figures.training_figure(self.curves),
            "coverage": plant_figures.coverage_figure(rollouts, units),
        }
        if self.coverage:
            pictures["visits"] = figures.visits_figure(self.coverage, rollouts.env_steps)
        if model and forecasts:
            pictures |= {
                "error": figures.error_figure(forecasts, units),
                "forecasts": plant_figures.forecasts_figure(
                    model.tested, test, forecasts.horizons[-1], units
                ),
                "calibration": plant_figures.calibration_figure(forecasts, units),
            }
        if model:
            pictures["film"] = figures.film_figure(model.tested, test)
        if self.robustness:
            pictures["bode"] = bode_figure(self.robustness, units.period)
        if study:
            pictures["trend"] = trend_figures(rollouts, clock, study.events, study.goal, units)
            if (expected := study.performance) and not expected.keeps_installed:
                pictures["tracking"] = plant_figures.tracking_figure(expected, clock, units)
        elif verdict and (compared := verdict.counterfactual):
            pictures["actions"] = plant_figures.actions_figure(compared, rollouts.spec)
        return pictures

    def _report(self) -> str:
        rollouts, forecasts, study, units = self.rollouts, self.forecasts, self.study, self.units
        clock = study.clock if study else LogClock(rollouts)
        faults = bad_readings(rollouts, clock, self.plant) if self.plant and not study else []
        return render_page(
            "rollcast.evaluation",
            pictures=self._pictures(clock),
            study=study,
            clock=clock,
            events=study.events if study else faults,
            units=units,
            matrix=response_matrix(self._responses(), units.period),
            outside=rollouts.spec.outside,
            verdict=self.verdict,
            ranking=self.ranking,
            performance=self.performance,
            pid_sheets=self.pid_sheets,
            robustness=self.robustness,
            controllers=CONTROLLERS,
            plant=self.plant,
            metrics=self.metrics,
            summary=describe_returns(self.metrics),
            data=rollouts.summary(),
            retraining=self.retraining,
            rows=count_rows(rollouts),
            files=rows_by_file(rollouts),
            horizons=forecasts.horizons if forecasts else [],
            most_panels=MAX_PANELS,
        )

    def _plots(self) -> dict[str, tuple[tuple[str, ...], list[Any]]]:
        forecast = [
            (state, predictor, int(horizon), rmse)
            for state, predictors in self.metrics.get("forecast", {}).items()
            for predictor, errors in predictors.items()
            for horizon, rmse in errors.items()
        ]
        pairs = [tuple(map(rounded, pair)) for pair in self.return_pairs()]
        return {
            "forecast": (("state", "predictor", "horizon", "rmse"), forecast),
            "episodes": (("real_return", "predicted_return"), pairs),
            "rounds": (("round", "env_steps", "kind", "return"), self.round_returns()),
        }


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(inner) for key, inner in value.items()}
    return float(f"{value:.6g}") if isinstance(value, float | np.floating) else value
