"""The folds on which all candidates are scored, and their scores so far."""

import math
from functools import cached_property

import numpy as np

from rollcast.data.splits import FOLDS
from rollcast.models.base import WorldModel
from rollcast.plant.identify.arx import ArxFamily
from rollcast.plant.identify.choice import Candidate, Scores, choose, excess
from rollcast.plant.identify.nonlinearity import is_nonlinear
from rollcast.plant.log import PlantLog, score_of

LONG_LOG = 20_000  # rows, from which one fold is precise enough
MIN_TESTED_RUNS = 40  # forecasts that do not overlap. Fewer cannot show that a plant is linear.
NEGLIGIBLE = 0.002  # a one-step error, in the state's standard deviations
SIZING_ROWS = 1000  # a family compares its sizes on as many folds as hold these


class CrossValidation:
    """A family fits to `blocks_without(fold)`, forecasts `steps` ahead from `starts(fold)`, and
    hands that to `enter`. Its finalist must have been entered on all `folds`."""

    def __init__(self, log: PlantLog, history: int) -> None:
        self.log, self.record = log, log.record(history)
        self.arx = ArxFamily(self.record)
        self.scores_far_ahead = self._is_beyond_one_step()
        self.steps = self.arx.steps if self.scores_far_ahead else self.arx.scored_steps
        rows = len(self.record)
        self.sizing_folds = range(min(math.ceil(SIZING_ROWS * FOLDS / rows), FOLDS))
        self.folds = self.sizing_folds if rows >= LONG_LOG else range(FOLDS)
        self.scores: dict[Candidate, Scores] = {}
        self._forecasts: dict[Candidate, dict[int, np.ndarray]] = {}

    def starts(self, fold: int) -> np.ndarray:
        """Positions of the record."""
        return self.record.scored_starts(fold, self.steps)

    def rows(self, fold: int) -> np.ndarray:
        """What a `Forecaster` needs for those starts."""
        return self.record.rows(self.starts(fold), self.steps)

    def enter(self, candidate: Candidate, fold: int, forecast: np.ndarray) -> None:
        """`forecast` is [steps, starts, S], in the record's standard units."""
        self.scores.setdefault(candidate, {})[fold] = self._score(fold, forecast)
        self._forecasts.setdefault(candidate, {})[fold] = forecast.astype(np.float32)

    def best(self) -> Candidate:
        """The one with the lowest score, among those that have all folds."""
        whole = [c for c, own in self._forecasts.items() if own.keys() >= set(self.folds)]
        return min(whole, key=lambda c: np.mean([self.scores[c][fold] for fold in self.folds]))

    @cached_property
    def is_nonlinear(self) -> bool:
        """Whether the best model's errors show it. Ask once the linear families are entered."""
        if self.scores_far_ahead:
            return True
        folds, forecasts = zip(*self._forecasts[self.best()].items(), strict=True)
        starts = np.concatenate([self.starts(fold) for fold in folds])
        return is_nonlinear(self.record, starts, np.hstack(forecasts))

    @property
    def may_be_nonlinear(self) -> bool:
        is_untested = not self.scores or len(self.record) < MIN_TESTED_RUNS * self.steps
        return is_untested or self.is_nonlinear

    def wins_far_ahead(self, network: WorldModel) -> bool:
        """Whether it also beats ARX beyond the scored steps. Its member i has held out fold i.

        A network can win one step ahead by learning a sensor's quirks, with poor dynamics. Under
        feedback a long forecast cannot prove a model right, but it can expose that.
        """
        record, arx, steps = self.record, self.arx, self.arx.steps
        if self.steps == steps:
            return True
        scores: dict[str, Scores] = {"arx": {}, "network": {}}
        for fold in self.folds:
            starts = record.scored_starts(fold, steps)
            own = network.member_runs(*record.timeline.plan(starts, record.history, steps))[fold]
            forecasts = arx.forecast(arx.best_order, fold, steps), record.scales.standard(own)
            for found, forecast in zip(scores.values(), forecasts, strict=True):
                found[fold] = score_of(record.errors_of(forecast, starts))
        return choose(scores) == "network"

    def errors_over_arx(self) -> dict[Candidate, float]:
        order, folds = self.arx.best_order, range(FOLDS)
        baseline = {f: self._score(f, self.arx.forecast(order, f, self.steps)) for f in folds}
        return {c: math.exp(excess(scores, baseline)) for c, scores in self.scores.items()}

    def _score(self, fold: int, forecast: np.ndarray) -> np.ndarray:
        starts = self.starts(fold)
        errors = self.record.errors_of(forecast, starts)
        is_read = self._is_read[self.record.timeline.ahead(starts, len(errors))]
        is_read |= ~(is_read & np.isfinite(errors)).any(axis=1, keepdims=True)
        return score_of(np.where(is_read, errors, np.nan), only_last=self.scores_far_ahead)

    @cached_property
    def _is_read(self) -> np.ndarray:
        """[N, S]: whether a target was measured. To foretell a held value is no merit."""
        is_read = np.column_stack([readings.is_read for readings in self.log.readings])
        return np.roll(is_read, -1, axis=0) | (self.record.timeline.after == 0)[:, None]

    def _is_beyond_one_step(self) -> bool:
        """Whether one-step errors would not tell what matters, although the log is under feedback.

        On a finely sampled log with next to no noise, such as a drive's, any model can extend the
        last rows. If what little they miss is nonlinear, the feedback answers that and not noise,
        and a long forecast shows which model has learned it.
        """
        arx, record, folds = self.arx, self.record, range(FOLDS)
        if arx.uses_simulation_error or arx.regression.deviations().max() > NEGLIGIBLE:
            return False
        starts = np.concatenate([record.scored_starts(fold, 1) for fold in folds])
        forecast = np.hstack([arx.forecast(arx.best_order, fold, 1) for fold in folds])
        return arx.is_stable and is_nonlinear(record, starts, forecast)
