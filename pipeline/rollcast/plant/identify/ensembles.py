"""The ensemble of networks as a family of candidates."""

import math
from collections.abc import Iterator
from dataclasses import replace

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import FOLDS
from rollcast.data.transitions import Transitions
from rollcast.models.bands import Factors, fold_factors
from rollcast.models.base import WorldModel
from rollcast.models.ensemble.selection import Selection
from rollcast.models.ensemble.trainer import EnsembleTrainer
from rollcast.models.trainer import JudgeTrainer, ModelTrainer
from rollcast.plant.identify.choice import Candidate, excess
from rollcast.plant.identify.family import Budget, Family, Finalist
from rollcast.plant.identify.jobs import Work
from rollcast.plant.identify.validation import CrossValidation
from rollcast.plant.log import PlantLog
from rollcast.progress import Progress
from rollcast.storage.state import Stateful

ENSEMBLE = Candidate("ensemble")
# The ensemble is slow to train. It gets all its updates only if, after a share of them, its
# logarithmic error is not hopelessly far above the best. On clean readings, the rest of the updates
# can still lower the error fivefold.
BRIEF_SHARE, HOPELESS = 0.15, 1.5


class Ensembles(Stateful, Family):
    """The ensemble's own trial members hold out the same folds, so the scores compare."""

    name = ENSEMBLE.family
    is_network, can_be_decisive = True, False
    kept = ("brief_trial", "ensemble")

    def __init__(self, trainer: ModelTrainer) -> None:
        super().__init__(trainer)
        settings, history = trainer.settings, trainer.history
        size = replace(settings.ensemble, loss_steps=settings.ensemble.loss_steps or (1,))
        plain = replace(settings, kind="ensemble", ensemble=size)
        # Of the long window that ARX needs, it reads about as much as `model.kind: ensemble` would.
        order = min(max(history // 2, 2), history)
        given = plain, trainer.spec, order, trainer.seed, trainer.device
        self.ensemble = EnsembleTrainer(*given, given_rows=history)
        self.brief_trial = Selection(*given)

    def search(self, validation: CrossValidation, budget: Budget) -> Work:
        best = validation.best()
        if not (best.units or validation.is_nonlinear):
            return None
        yield from self._try(self.brief_trial, validation, math.ceil(BRIEF_SHARE * budget.updates))
        if excess(validation.scores[ENSEMBLE], validation.scores[best]) > HOPELESS:
            return None
        trial = yield from self._try(self.ensemble.selection, validation, budget.updates)
        return Finalist(ENSEMBLE, trial)

    def fit(self, validation: CrossValidation, chosen: Candidate, budget: Budget) -> Work:
        rollouts = validation.log.clean.rollouts
        yield from self.ensemble.fit(rollouts, budget.updates, 0)
        return self.model(fold_factors(self.ensemble.model(), self.ensemble.selection, rollouts))

    def refit(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        yield from self.ensemble.fit(log.clean.rollouts, budget.updates, budget.round)
        return self.model(model.band_factors)

    def extend(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        yield from self.ensemble.extend(log.clean.rollouts, budget.updates)
        return self.model(model.band_factors)

    def judge_trainer(self) -> JudgeTrainer:
        return ScreenedJudge(self.ensemble.judge_trainer())

    def model(self, band_factors: Factors) -> WorldModel:
        model = self.ensemble.model()
        model.band_factors = band_factors
        return model

    def _try(self, selection: Selection, validation: CrossValidation, updates: int) -> Work:
        history, record = self.trainer.history, validation.record
        # Under feedback, a longer loss would learn the controller.
        if not validation.arx.uses_simulation_error:
            longest = max(min(loss.steps for loss in selection.candidates), 1)
            selection.skipped = [loss.name for loss in selection.candidates if loss.steps > longest]
        data = Transitions.learnable(record.timeline.rollouts, history, self.trainer.device)
        for progress in selection.run(data, updates):
            yield replace(progress, metrics={})  # or else the two trials' curves would be one
        trial = selection.model(history)
        for fold in range(FOLDS):
            plan = record.timeline.plan(validation.starts(fold), history, validation.steps)
            forecast = trial.member_runs(*plan)[fold]
            validation.enter(ENSEMBLE, fold, record.scales.standard(forecast))
        return trial


class ScreenedJudge:
    """The ensemble's judge, which would not screen the readings itself."""

    def __init__(self, judge: EnsembleTrainer) -> None:
        self.judge, self.model = judge, judge.model
        self.state_dict, self.load_state_dict = judge.state_dict, judge.load_state_dict

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        return self.judge.fit(PlantLog(rollouts).clean.rollouts, updates, round)
