"""Chooses among ARX models, state-space models and the ensemble of networks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import FOLDS
from rollcast.data.transitions import Transitions
from rollcast.models.bands import Factors, fold_factors
from rollcast.models.base import WorldModel
from rollcast.models.ensemble.selection import Selection
from rollcast.models.ensemble.trainer import EnsembleTrainer
from rollcast.models.trainer import JudgeTrainer
from rollcast.plant.identify.problem import Candidate
from rollcast.plant.identify.search import TIE, Search, Work, gains
from rollcast.plant.identify.trainer import StateSpaceTrainer
from rollcast.plant.log import Record, flat
from rollcast.progress import Progress
from rollcast.settings.model import ModelSettings

ENSEMBLE = Candidate("ensemble")
# The ensemble is slow to train. It gets all its updates only if, after a share of them, it beats
# ARX and its logarithmic error is not hopelessly far above the best. On clean readings, the rest of
# the updates can still lower the error fivefold.
BRIEF_SHARE, HOPELESS = 0.15, 1.5


class AutoTrainer(StateSpaceTrainer):
    """The ensemble's own trial members hold out the same folds, so the scores compare."""

    kept = (*StateSpaceTrainer.kept, "brief_trial", "ensemble", "band_factors")

    def __init__(
        self, settings: ModelSettings, spec: Spec, history: int, seed: int, device: torch.device
    ) -> None:
        super().__init__(settings, spec, history, seed, device)
        size = replace(settings.ensemble, loss_steps=settings.ensemble.loss_steps or (1,))
        plain = replace(settings, kind="ensemble", ensemble=size)
        # Given the long window that ARX needs, a network too would merely extend the last rows.
        order = min(max(history // 3, 2), history)
        self.ensemble = EnsembleTrainer(plain, spec, order, seed, device, given_rows=history)
        self.brief_trial = Selection(plain, spec, order, seed, device)
        self.band_factors: Factors = []

    @property
    def is_ensemble(self) -> bool:
        return bool(self.selection) and self.winner == ENSEMBLE

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        if not self.is_ensemble:
            yield from super().fit(rollouts, updates, round)
        if self.is_ensemble:
            clean = self.screened(rollouts)[1].rollouts
            yield from self.ensemble.fit(clean, updates, round)
            if round == 0:
                model = self.ensemble.model()
                self.band_factors = fold_factors(model, self.ensemble.selection, clean)

    def model(self) -> WorldModel:
        if not self.is_ensemble:
            return super().model()
        model = self.ensemble.model()
        model.selection, model.band_factors = self.selection, self.band_factors
        return model

    def judge_trainer(self) -> JudgeTrainer:
        return ScreenedJudge(self) if self.is_ensemble else super().judge_trainer()

    def finalists(self, search: Search, rollouts: Rollouts, updates: int) -> Work:
        problem = search.problem
        search.scores |= {
            Candidate("arx", k): dict(enumerate(s)) for k, s in problem.arx.scores.items()
        }
        arx = Candidate("arx", problem.arx.best_order)
        tried = yield from search.finish(arx)
        found = {arx: problem.as_seen_by(arx).model([plants[0] for plants in tried.values()])}
        found |= yield from super().finalists(search, rollouts, updates)
        data = Transitions.learnable(rollouts, self.history, self.device)
        brief = math.ceil(BRIEF_SHARE * updates)
        yield from self._try_ensemble(self.brief_trial, search, data, brief)
        for rival in found:  # its lead may rest on one lucky fold
            if gains(search.scores[rival], search.scores[ENSEMBLE]).mean() > HOPELESS:
                yield from search.finish(rival)
        leads = [gains(search.scores[ENSEMBLE], search.scores[c]).mean() for c in found]
        if leads[0] > TIE and min(leads) > -HOPELESS:
            full = self.ensemble.selection
            found[ENSEMBLE] = yield from self._try_ensemble(full, search, data, updates)
        return found

    def _try_ensemble(
        self, selection: Selection, search: Search, data: Transitions, updates: int
    ) -> Work:
        record, steps = search.problem.record, search.problem.arx.steps
        if not search.problem.runs_free:  # a longer loss would learn the controller, and gain by it
            longest = max(min(candidate.steps for candidate in selection.candidates), 1)
            selection.skipped = [c.name for c in selection.candidates if c.steps > longest]
        for progress in selection.run(data, updates):
            yield replace(progress, metrics={})  # or else the two trials' curves would be one
        trial = selection.model(self.history)
        scores = (record.score(partial(_run, trial, record, f), f, steps) for f in range(FOLDS))
        search.scores[ENSEMBLE] = dict(enumerate(scores))
        return trial


class ScreenedJudge:
    """The ensemble's judge, which would not screen the readings itself."""

    def __init__(self, trainer: AutoTrainer) -> None:
        self.screened, self.ensemble = trainer.screened, trainer.ensemble.judge_trainer()
        self.model, self.state_dict = self.ensemble.model, self.ensemble.state_dict
        self.load_state_dict = self.ensemble.load_state_dict

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        return self.ensemble.fit(self.screened(rollouts)[1].rollouts, updates, round)


def _run(trial: WorldModel, record: Record, member: int, standard: np.ndarray) -> np.ndarray:
    """One member as a `Forecaster`."""
    spec, history = trial.spec, trial.history
    rows = record.scales.restore(np.concatenate([standard, standard[-1:]])).astype(np.float32)
    window = flat(rows[:history])[:, : spec.window_size(history)]
    actions = rows[history - 1 : -1, :, len(spec.observed) :]
    outside = rows[history:, :, len(spec.states) : len(spec.observed)]
    return record.scales.standard(trial.member_runs(window, actions, outside)[member])
