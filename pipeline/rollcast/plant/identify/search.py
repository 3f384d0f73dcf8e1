"""Tries state-space models of growing size, and scores each on rows that it has not seen."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from rollcast.data.splits import FOLDS, blocks_without
from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.identify.problem import Candidate, Problem
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.model import StateSpaceSettings

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16)
MOST_ORDER_PER_STATE = 8
UNITS = (8, 16, 24, 32)
MOST_PARAMETERS = 1000
READINGS_PER_PARAMETER = 8
PATIENCE = 2  # orders in a row that bring no gain
TIE = 0.02  # in the logarithm of the error
SCREENED_ROWS = 1000  # sizes are compared on as many folds as hold these
SHORT_LOG, LONG_LOG = 2000, 20_000  # rows
UPDATES_PER_ITERATION = 16
# Networks that are fitted to few rows differ widely, and their mean is far better. On a short log,
# each fold therefore gets several: a few to compare sizes by, and more for the best size.
FIRST_COPIES, FINAL_COPIES = 2, 5

Scores = dict[int, np.ndarray]  # by fold, the logarithm of each state's error
Work = Generator[Progress, None, Any]


class Jobs:
    """Does each piece of work once. A resumed fit finds in `done` what it had finished."""

    def __init__(self, done: dict[str, Any]) -> None:
        self.done = done

    def once(self, name: str, work: Callable[[], Iterable[Any]]) -> Work:
        if name not in self.done:
            self.done[name] = list(work())
            yield Progress("state-space fits", len(self.done), len(self.done) + 1)
        return self.done[name]

    def plant(self, name: str, work: Callable[[], Parameters]) -> Work:
        return Parameters._make((yield from self.once(name, work)))


class Search:
    def __init__(
        self, problem: Problem, size: StateSpaceSettings, updates: int, seed: int, jobs: Jobs
    ) -> None:
        self.problem, self.size, self.seed, self.jobs = problem, size, seed, jobs
        rows = len(problem.record)
        self.is_short, self.is_long = rows < SHORT_LOG, rows >= LONG_LOG
        self.iterations, self.effort = math.ceil(updates / UPDATES_PER_ITERATION), _effort(rows)
        self.screened = range(min(math.ceil(SCREENED_ROWS * FOLDS / rows), FOLDS))
        self.folds = self.screened if self.is_long else range(FOLDS)
        self.scores: dict[Candidate, Scores] = {}
        self.fitting = cache(lambda fold: problem.fitting(blocks_without(fold)))
        self.subspaces = cache(lambda fold: problem.subspaces(blocks_without(fold)))

    def best_linear(self) -> Work:
        return (yield from self._climb([Candidate("linear", n) for n in self._orders()], PATIENCE))

    def best_neural(self) -> Work:
        """The order is chosen with few hidden units, and then more are added."""
        first, *wider = [self.size.units] if self.size.units else UNITS
        ladder = [Candidate("neural", order, first) for order in self._orders()]
        best = yield from self._climb(ladder[:1] + list(filter(self._fits, ladder[1:])), PATIENCE)
        ladder = list(filter(self._fits, (best._replace(units=units) for units in wider)))
        return (yield from self._climb([best, *ladder], patience=1))

    def finish(self, candidate: Candidate, only_screened: bool = False) -> Work:
        """Scores it on every fold, and returns each fold's plants."""
        if candidate.family == "arx":
            refit = partial(self.problem.refit, candidate, None, iterations=0, seed=0)
            return {fold: [refit(blocks_without(fold))] for fold in range(FOLDS)}
        if only_screened:
            return (yield from self._score(candidate, self.screened))
        return (yield from self._score(candidate, self.folds, FINAL_COPIES))

    def _orders(self) -> list[int]:
        states = self.problem.record.states
        usual = [n for n in ORDERS if states <= n <= MOST_ORDER_PER_STATE * states]
        return [self.size.order] if self.size.order else usual or [states]

    def _fits(self, candidate: Candidate) -> bool:
        record, (_, order, units) = self.problem.record, candidate
        width = order + len(self.problem.delays) + 1
        count = width * units + (order + record.states) * (width + units)
        return count <= min(MOST_PARAMETERS, len(record) * record.states / READINGS_PER_PARAMETER)

    def _climb(self, ladder: Sequence[Candidate], patience: int) -> Work:
        best, failures = ladder[0], 0
        for candidate in ladder:
            yield from self._score(candidate, self.screened)
            gain = gains(self.scores[candidate], self.scores[best])
            luck = standard_error(gain) if self.is_short and candidate.units else 0
            if gain.mean() > TIE + luck:
                best, failures = candidate, 0
            elif candidate != best and (failures := failures + 1) == patience:
                break
        return best

    def _score(
        self, candidate: Candidate, folds: Iterable[int], copies: int = FIRST_COPIES
    ) -> Work:
        problem, found = self.problem, dict[int, list[Parameters]]()
        for fold in folds:
            found[fold] = []
            for copy in range(copies if self.is_short and candidate.units else 1):
                found[fold].append((yield from self._plant(candidate, fold, copy)))
            score = problem.record.score(problem.forecaster(found[fold]), fold, problem.arx.steps)
            self.scores.setdefault(candidate, {})[fold] = score
        return found

    def _plant(self, candidate: Candidate, fold: int, copy: int) -> Work:
        """Each size starts from the one before it, and the first from the linear model."""
        fitting, (_, order, units) = self.fitting(fold), candidate
        name = f"{candidate}, fold {fold}, copy {copy}"
        seed = derive(self.seed, "model", name)

        def linear() -> Parameters:
            start = min((space.plant(order) for space in self.subspaces(fold)), key=fitting.misfit)
            half = math.ceil(self.iterations / 4)
            return fitting.fit(fitting.reencoded(fitting.fit(start, half, seed)), half, seed + 1)

        if not units:
            return (yield from self.jobs.plant(name, linear))
        fewer = 0 if self.size.units else max(u for u in (0, *UNITS) if u < units)
        parent = candidate._replace(units=fewer) if fewer else Candidate("linear", order)
        start = yield from self._plant(parent, fold, copy if fewer else 0)
        start = start.widened(units, np.random.default_rng(seed))
        is_refined = self.is_long and (fewer or self.size.units)
        iterations = round(self.iterations * self.effort * (1.5 if is_refined else 1))
        return (yield from self.jobs.plant(name, lambda: fitting.fit(start, iterations, seed)))


def later_iterations(updates: int, rows: int) -> int:
    """For a model that is fitted already. The longer the log, the less other blocks move it."""
    return math.ceil(updates / UPDATES_PER_ITERATION / _effort(rows))


def _effort(rows: int) -> float:
    """A long log supports a finer fit."""
    return min(max(rows / LONG_LOG, 1), 3)


def gains(challenger: Scores, holder: Scores) -> np.ndarray:
    """[folds, states]: by how much the challenger is better, on the folds that both have."""
    return np.array([holder[fold] - challenger[fold] for fold in challenger if fold in holder])


def standard_error(gain: np.ndarray) -> float:
    """Of the mean of `gains`, over the folds."""
    return gain.mean(axis=1).std(ddof=1) / math.sqrt(len(gain)) if len(gain) > 1 else 0.0
