"""ARX, linear and neural state-space models as families. All are stored as a `StateSpaceModel`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
import torch

from rollcast.data.splits import BLOCKS, FOLDS, blocks_without
from rollcast.models.bands import band_factors, blended_factors, forecast_errors
from rollcast.models.base import WorldModel
from rollcast.models.trainer import ModelTrainer
from rollcast.plant.identify.arx import ArxFamily
from rollcast.plant.identify.choice import Candidate
from rollcast.plant.identify.family import Budget, Family, Finalist
from rollcast.plant.identify.jobs import Work
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.identify.problem import ArxProblem, Problem
from rollcast.plant.identify.search import FIRST_COPIES, SizeSearch, later_iterations
from rollcast.plant.identify.validation import CrossValidation
from rollcast.plant.log import PlantLog
from rollcast.seeds import derive

PARTICLES = 3
ASTRAY = 0.5  # in the logarithm of the error on all rows
MAX_FOLD_ERROR = 4.0  # times that of the median fold, for the bands of networks

ByFold = Mapping[int, Sequence[Parameters]]


class StateSpaceFamily(Family):
    """Turns the fits of the folds into an ensemble with calibrated bands, and that into a judge."""

    can_be_decisive = False

    def fold_fits(self, validation: CrossValidation, chosen: Candidate, budget: Budget) -> Work:
        """Returns the `Problem`, and the fits by fold."""
        search = yield from self._size_search(validation, budget)
        return search.problem, (yield from search.finish(chosen))

    def problem_of(self, model: StateSpaceModel, log: PlantLog) -> Problem:
        """To train that model on, in its own units."""
        arx = ArxFamily(log.record(model.history, model.standard))
        return Problem(arx, model.delays, log.ranges, self.trainer.settings.statespace.signs)

    def fit(self, validation: CrossValidation, chosen: Candidate, budget: Budget) -> Work:
        problem, tried = yield from self.fold_fits(validation, chosen, budget)
        starts = [fit for some in tried.values() for fit in some[:FIRST_COPIES]]
        model = yield from _fit_members(problem, starts, budget)
        _calibrate(model, problem, tried)
        return model

    def refit(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        assert isinstance(model, StateSpaceModel)
        new = yield from _fit_members(self.problem_of(model, log), model.fitted.members, budget)
        new.noise, new.band_factors = model.noise, model.band_factors
        return new

    def fit_judge(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        """Fits to random halves of a record differ about as much as the whole one's fit errs."""
        assert isinstance(model, StateSpaceModel)
        problem, rng = self.problem_of(model, log), np.random.default_rng(budget.seed)
        members = model.fitted.members[:: model.members // FOLDS][:FOLDS]
        starts = [(member, rng.permutation(BLOCKS) % 2 == 0) for member in members]
        judge = problem.model((yield from _refit(problem, starts, budget, share=1 / 3)))
        judge.noise, judge.band_factors = model.noise, model.band_factors
        return judge

    def _size_search(self, validation: CrossValidation, budget: Budget) -> Work:
        return SizeSearch.begin(validation, self.trainer.settings.statespace, budget)

    def _finalist(self, search: SizeSearch, best: Candidate | None) -> Work:
        if best is None:
            return None
        tried = yield from search.finish(best)
        return Finalist(best, search.problem.model([fits[0] for fits in tried.values()]))


class ArxModels(StateSpaceFamily):
    """A stand-in is only for a log so wide that no other model could be fitted in good time."""

    name = "arx"

    def __init__(self, trainer: ModelTrainer, is_stand_in: bool = False) -> None:
        super().__init__(trainer)
        self.is_stand_in = is_stand_in

    def search(self, validation: CrossValidation, budget: Budget) -> Work:
        if self.is_stand_in and validation.scores:
            return None
        arx = validation.arx
        for order, fold in product(arx.orders, range(FOLDS)):
            forecast = arx.forecast(order, fold, validation.steps)
            validation.enter(Candidate(self.name, order), fold, forecast)
        best = Candidate(self.name, arx.best_order)
        problem, tried = yield from self.fold_fits(validation, best, budget)
        return Finalist(best, problem.model([fits[0] for fits in tried.values()]))

    def fold_fits(self, validation: CrossValidation, chosen: Candidate, budget: Budget) -> Work:
        problem, tried = ArxProblem.of(validation.arx, chosen.order), {}
        budget.jobs.begin("ARX models", FOLDS)
        for fold in range(FOLDS):
            work = partial(problem.least_squares, blocks_without(fold))
            tried[fold] = [Parameters._make((yield from budget.jobs.once(f"ARX {fold}", work)))]
        return problem, tried

    def problem_of(self, model: StateSpaceModel, log: PlantLog) -> Problem:
        arx = ArxFamily(log.record(model.history, model.standard))
        return ArxProblem.of(arx, model.order // len(model.spec.states))


class LinearModels(StateSpaceFamily):
    name = "linear"

    def search(self, validation: CrossValidation, budget: Budget) -> Work:
        if self.trainer.settings.statespace.units:
            return None
        search = yield from self._size_search(validation, budget)
        return search and (yield from self._finalist(search, (yield from search.best_linear())))


class NeuralModels(StateSpaceFamily):
    name = "neural"
    is_network = True

    def search(self, validation: CrossValidation, budget: Budget) -> Work:
        units = self.trainer.settings.statespace.units
        search = None if units == 0 else (yield from self._size_search(validation, budget))
        if not search or not (units or validation.may_be_nonlinear):
            return None
        return (yield from self._finalist(search, (yield from search.best_neural())))


def _fit_members(problem: Problem, fits: Sequence[Parameters], budget: Budget) -> Work:
    """Networks go on from `fits` on all rows. A linear model does, and then without each fold."""
    everything = blocks_without(None)
    misfits = np.array([problem.fitting(everything).misfit(fit) for fit in fits])
    if fits[0].hidden.size:
        # A fit that went astray would spoil the mean, so a sound one takes its place.
        sound = [fits[i] for i in np.flatnonzero(misfits <= np.median(misfits) + ASTRAY).tolist()]
        starts = [(sound[i % len(sound)], everything) for i in range(max(len(fits), FOLDS))]
        return problem.model((yield from _refit(problem, starts, budget, share=1 / 2)))
    start = fits[int(misfits.argmin())], everything
    (nominal,) = yield from _refit(problem, [start], budget, share=1, label="final model")
    starts = [(nominal, blocks_without(fold)) for fold in range(FOLDS)]
    others = yield from _refit(problem, starts, budget, share=1 / 2)
    return problem.model([nominal, *others], has_nominal=True)


def _refit(
    problem: Problem,
    starts: Sequence[tuple[Parameters, np.ndarray]],
    budget: Budget,
    share: float,
    label: str = "members",
) -> Work:
    """Each of `starts` on its own blocks, with that `share` of the iterations."""
    iterations = max(int(share * later_iterations(budget.updates, len(problem.record))), 1)
    budget.jobs.begin(label, len(starts))
    fits = []
    for number, (start, blocks) in enumerate(starts):
        work = partial(problem.refit, start, blocks, iterations, derive(budget.seed, number))
        fits.append(Parameters._make((yield from budget.jobs.once(f"{label} {number}", work))))
    return fits


def _calibrate(model: StateSpaceModel, problem: Problem, tried: ByFold) -> None:
    """Sets its noise and its bands from the errors of each fold's fits on its held-out rows.

    `models.bands` turns errors into factors. Only the way to held-out errors differs by trainer.
    """
    record, steps = problem.record, problem.arx.steps
    by_fold = {f: record.errors(problem.forecaster(some), f, steps) for f, some in tried.items()}
    sizes = {fold: np.sqrt(np.nanmean(errors**2)) for fold, errors in by_fold.items()}
    most = np.inf if model.has_nominal else MAX_FOLD_ERROR * np.median([*sizes.values()])
    folds = [fold for fold in tried if sizes[fold] <= most]
    errors = np.concatenate([by_fold[fold] for fold in folds], axis=1)
    starts = np.concatenate([record.held_out(fold) for fold in folds])
    covariance = errors[0].T @ errors[0] / len(starts) + 1e-12 * np.eye(record.states)
    model.noise.copy_(torch.from_numpy(np.linalg.cholesky(covariance)))
    own, std = forecast_errors(model, record.timeline, starts, steps, PARTICLES)
    errors *= record.scales.deviation[: record.states]
    known = np.isfinite(errors[..., 0])
    if model.has_nominal:
        model.band_factors = band_factors(errors, std, known)
    else:
        model.band_factors = blended_factors(errors, own, std, known)
