"""Process models as a family of candidates. It is the simplest, and so wins every tie."""

from dataclasses import asdict

import numpy as np

from rollcast.models.bands import band_factors, forecast_errors
from rollcast.models.base import WorldModel
from rollcast.models.runs import mean_run
from rollcast.plant.identify.choice import TIE, Candidate
from rollcast.plant.identify.family import Budget, Family, Finalist
from rollcast.plant.identify.jobs import Work
from rollcast.plant.identify.process.findings import Findings
from rollcast.plant.identify.process.identify import ProcessFit
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.identify.process.transfer import DELAY, time_scale
from rollcast.plant.identify.validation import CrossValidation
from rollcast.plant.log import PlantLog, Record, score_of

MAX_SETTLING_ROWS = 48  # of a window, beyond the dead time
MAX_WINDOW_LOSS = 1.5  # in a state's error, by knowing only a window of the past
BAND_STARTS, BAND_STEPS = 300, 50


class ProcessModels(Family):
    name = "process"

    def search(self, validation: CrossValidation, budget: Budget) -> Work:
        size = self.trainer.settings.statespace
        if size.order or size.units or not self.trainer.spec.input_columns:
            return None
        found, forecasts = yield from self._fitted(validation, budget)
        if not found:
            return None
        candidate, model = Candidate(self.name), self._model(Findings(**found), validation.record)
        # No other family can be fitted soundly to rare readings or to angles.
        is_sparse = model.findings.spacing[model.findings.pairs[:, 0]].max() > 1
        is_only_one = is_sparse or model.findings.periods.any()
        if not is_only_one:
            forecasts = _as_delivered(model, validation, forecasts)
        for fold, forecast in zip(validation.folds, forecasts, strict=True):
            validation.enter(candidate, fold, forecast)
        # A long ARX model comes near any linear one, so none could then win clearly.
        is_enough = np.log(validation.errors_over_arx()[candidate]) <= TIE and not size.signs
        is_decisive = is_only_one or (is_enough and not validation.may_be_nonlinear)
        return Finalist(candidate, model, is_decisive=bool(is_decisive))

    def fit(self, validation: CrossValidation, chosen: Candidate, budget: Budget) -> Work:
        found = (yield from self._fitted(validation, budget))[0]
        return self._calibrated(
            self._model(Findings(**found), validation.record), validation.record
        )

    def refit(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        record = log.record(self.trainer.history)
        (found,) = yield from budget.jobs.once(
            "process", lambda: [_stored(ProcessFit(log, record))]
        )
        return self._calibrated(self._model(Findings(**found), record), record) if found else model

    def fit_judge(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        """Other draws than the controller was tuned on."""
        yield from ()
        return ProcessModel(model.spec, model.history, findings=model.config["findings"], seed=1)

    def _fitted(self, validation: CrossValidation, budget: Budget) -> Work:
        def work() -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
            fit, steps = ProcessFit(validation.log, validation.record), validation.steps
            folds = validation.folds if (found := _stored(fit)) else ()
            return found, [fit.held_out_forecast(f, validation.starts(f), steps) for f in folds]

        budget.jobs.begin("process models", 1)
        return (yield from budget.jobs.once("process", work))

    def _model(self, found: Findings, record: Record) -> ProcessModel:
        """Its window holds the longest dead time, however short `history` is."""
        delay = int(found.parameters[:, DELAY].max()) + 2
        settling = min(3 * time_scale(found.parameters).max(), MAX_SETTLING_ROWS)
        history = max(record.history, min(delay + int(settling), record.timeline.before.max() // 2))
        return ProcessModel(self.trainer.spec, int(history), findings=asdict(found), seed=0)

    def _calibrated(self, model: ProcessModel, record: Record) -> ProcessModel:
        """On its own rows, which a model of so few parameters fits hardly better than new ones."""
        timeline = record.timeline
        starts = timeline.positions(model.history)
        starts = starts[timeline.rows[starts] >= model.findings.first_row]
        starts = starts[:: 1 + len(starts) // BAND_STARTS]
        if len(starts):
            errors, std = forecast_errors(model, timeline, starts, BAND_STEPS, particles=0)
            is_known = np.arange(BAND_STEPS)[:, None] <= timeline.after[starts]
            model.band_factors = band_factors(errors, std, is_known)
        return model


def _as_delivered(
    model: ProcessModel, validation: CrossValidation, forecasts: list[np.ndarray]
) -> list[np.ndarray]:
    """The fit's forecasts know the whole past. The model's own replace them if far worse."""
    record, own, losses = validation.record, [], []
    for fold, forecast in zip(validation.folds, forecasts, strict=True):
        starts = validation.starts(fold)
        run = mean_run(model, record.timeline.plan(starts, model.history, validation.steps))
        is_present = record.timeline.rows[starts] >= model.findings.change.max()
        own.append(np.where(is_present[:, None], record.scales.standard(run), forecast))
        scores = [score_of(record.errors_of(one, starts)) for one in (own[-1], forecast)]
        losses.append(scores[0] - scores[1])
    return own if np.mean(losses, axis=0).max() > np.log(MAX_WINDOW_LOSS) else forecasts


def _stored(fit: ProcessFit) -> dict[str, np.ndarray]:
    """Empty if no input shows any effect."""
    return asdict(fit.findings()) if any(own.terms for own in fit.fits) else {}
