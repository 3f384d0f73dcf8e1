"""Tries state-space models of growing size, and scores each on rows that it has not seen.

`models.ensemble.selection` also holds out folds, but to read a loss and a stopping point from
learning curves. It serves without the plant half, and its result competes with this one's.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from rollcast.data.splits import blocks_without
from rollcast.plant.identify.choice import Candidate, choose
from rollcast.plant.identify.family import Budget
from rollcast.plant.identify.jobs import Work
from rollcast.plant.identify.parameters import Parameters, parameter_count
from rollcast.plant.identify.problem import Problem
from rollcast.plant.identify.structure import find_delays
from rollcast.plant.identify.validation import LONG_LOG, CrossValidation
from rollcast.seeds import derive
from rollcast.settings.model import StateSpaceSettings

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16)
MAX_ORDER_PER_STATE = 8
UNITS = (8, 16, 24, 32)
# An iteration's time grows with the cube of the parameters' number.
MAX_LINEAR_PARAMETERS, MAX_NEURAL_PARAMETERS = 600, 1000
MAX_COPIED_PARAMETERS = 300  # on a short log, where each network is fitted ten times or more
READINGS_PER_PARAMETER = 8
PATIENCE = 2  # orders in a row that bring no gain
SHORT_LOG = 2000  # rows
UPDATES_PER_ITERATION = 16
# Networks that are fitted to few rows differ widely, and their mean is far better. On a short log,
# each fold therefore gets several: a few to compare sizes by, and more for the best size.
FIRST_COPIES, FINAL_COPIES = 2, 5


class SizeSearch:
    def __init__(
        self,
        validation: CrossValidation,
        problem: Problem,
        size: StateSpaceSettings,
        budget: Budget,
    ) -> None:
        self.validation, self.problem, self.size = validation, problem, size
        self.jobs, self.seed, rows = budget.jobs, budget.seed, len(problem.record)
        self.is_short, self.is_long = rows < SHORT_LOG, rows >= LONG_LOG
        self.iterations = math.ceil(budget.updates / UPDATES_PER_ITERATION)
        self.effort = _effort(rows)
        self.fitting = cache(lambda fold: problem.fitting(blocks_without(fold)))
        self.subspaces = cache(lambda fold: problem.subspaces(blocks_without(fold)))

    @classmethod
    def begin(cls, validation: CrossValidation, size: StateSpaceSettings, budget: Budget) -> Work:
        """Finds the dead times. Returns None if even the smallest model would take too long."""
        record, arx = validation.record, validation.arx
        smallest = parameter_count(record.states, record.columns - record.states, record.states)
        if smallest > MAX_LINEAR_PARAMETERS and not (size.order or size.units):
            return None
        problem = Problem(arx, [], validation.log.ranges, size.signs)
        budget.jobs.begin("dead times", 1)
        delays = yield from budget.jobs.once(
            "dead times",
            lambda: replace(problem, delays=find_delays(arx.regression)).shortened_delays(),
        )
        problem = replace(problem, delays=[(column, delay) for column, delay in delays])
        return cls(validation, problem, size, budget)

    def best_linear(self) -> Work:
        """None, like the next, if no size is small enough."""
        ladder = [Candidate("linear", order) for order in self._orders()]
        return (yield from self._climb("linear models", ladder, PATIENCE))

    def best_neural(self) -> Work:
        """The order is chosen with few hidden units, and then more are added."""
        first, *wider = [self.size.units] if self.size.units else UNITS
        ladder = [Candidate("neural", order, first) for order in self._orders()]
        ladder = ladder[:1] + list(filter(self._is_supported, ladder[1:]))
        if not (best := (yield from self._climb("neural models", ladder, PATIENCE))):
            return None
        ladder = list(filter(self._is_supported, (best._replace(units=n) for n in wider)))
        return (yield from self._climb("wider neural models", [best, *ladder], patience=1))

    def finish(self, candidate: Candidate) -> Work:
        """Scores it on every fold, and returns each fold's fits."""
        folds, copies = self.validation.folds, self._copies(candidate, FINAL_COPIES)
        self.jobs.begin(f"{candidate}, on all folds", len(folds) * copies)
        return (yield from self._score(candidate, folds, copies))

    def _orders(self) -> list[int]:
        states = self.problem.record.states
        usual = [n for n in ORDERS if states < n <= MAX_ORDER_PER_STATE * states]
        return [self.size.order] if self.size.order else [states, *usual]

    def _parameters(self, candidate: Candidate) -> int:
        sizes = candidate.order, len(self.problem.delays), self.problem.record.states
        return parameter_count(*sizes, candidate.units)

    def _is_affordable(self, candidate: Candidate) -> bool:
        neural = MAX_COPIED_PARAMETERS if self.is_short else MAX_NEURAL_PARAMETERS
        return self._parameters(candidate) <= (neural if candidate.units else MAX_LINEAR_PARAMETERS)

    def _is_supported(self, candidate: Candidate) -> bool:
        readings = len(self.problem.record) * self.problem.record.states
        return READINGS_PER_PARAMETER * self._parameters(candidate) <= readings

    def _copies(self, candidate: Candidate, on_short_log: int) -> int:
        return on_short_log if self.is_short and candidate.units else 1

    def _climb(self, label: str, ladder: Sequence[Candidate], patience: int) -> Work:
        """A size that the user has set is tried whatever it costs."""
        is_set = bool(self.size.order or self.size.units)
        ladder = [c for i, c in enumerate(ladder) if self._is_affordable(c) or (is_set and not i)]
        folds, best = self.validation.sizing_folds, None
        self.jobs.begin(label, len(folds) * sum(self._copies(c, FIRST_COPIES) for c in ladder))
        for rung, candidate in enumerate(ladder):
            yield from self._score(candidate, folds, self._copies(candidate, FIRST_COPIES))
            best = choose({c: self.validation.scores[c] for c in ladder[: rung + 1]})
            if rung - ladder.index(best) >= patience:
                break
        return best

    def _score(self, candidate: Candidate, folds: Iterable[int], copies: int) -> Work:
        found = dict[int, list[Parameters]]()
        for fold in folds:
            found[fold] = []
            for copy in range(copies):
                found[fold].append((yield from self._fit(candidate, fold, copy)))
            forecast = self.problem.forecaster(found[fold])(self.validation.rows(fold))
            self.validation.enter(candidate, fold, forecast)
        return found

    def _fit(self, candidate: Candidate, fold: int, copy: int) -> Work:
        """Each size starts from the one before it, and the first from the linear model."""
        fitting, (_, order, units) = self.fitting(fold), candidate
        name = f"{candidate}, fold {fold}, copy {copy}"
        seed = derive(self.seed, name)

        def linear() -> Parameters:
            start = min((space.plant(order) for space in self.subspaces(fold)), key=fitting.misfit)
            half = math.ceil(self.iterations / 4)
            return fitting.fit(fitting.reencoded(fitting.fit(start, half, seed)), half, seed + 1)

        if not units:
            return Parameters._make((yield from self.jobs.once(name, linear)))
        fewer = 0 if self.size.units else max(u for u in (0, *UNITS) if u < units)
        parent = candidate._replace(units=fewer) if fewer else Candidate("linear", order)
        start = yield from self._fit(parent, fold, copy if fewer else 0)
        start = start.widened(units, np.random.default_rng(seed))
        is_refined = self.is_long and (fewer or self.size.units)
        iterations = round(self.iterations * self.effort * (1.5 if is_refined else 1))
        found = yield from self.jobs.once(name, lambda: fitting.fit(start, iterations, seed))
        return Parameters._make(found)


def later_iterations(updates: int, rows: int) -> int:
    """For a model that is fitted already. The longer the log, the less other blocks move it."""
    return math.ceil(updates / UPDATES_PER_ITERATION / _effort(rows))


def _effort(rows: int) -> float:
    """A long log supports a finer fit."""
    return min(max(rows / LONG_LOG, 1), 3)
