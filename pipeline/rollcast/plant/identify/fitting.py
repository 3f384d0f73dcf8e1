"""Fits a state-space model to many short segments of the record at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rollcast.plant.identify.levenberg import HUBER, ErrorTerm, LevenbergMarquardt, Segments
from rollcast.plant.identify.parameters import Parameters, delayed_inputs, longest_delay
from rollcast.plant.identify.subspace import fit_encoder
from rollcast.plant.log import Record
from rollcast.plant.system import InputDelay, Readings, Simulation

STEPS = 100  # of a segment, after its window
MAX_OVERLAP = 3  # free runs over each row of a short record
ERRORS_PER_PARAMETER = 14  # in an iteration
MIN_ERRORS = 2500
SAMPLED_ROWS = 10_000  # on which finished fits are compared
OBSERVED_EVERY = 5  # among free runs, every fifth segment trains the observer
# The precision of a prior around the starting parameters. The errors are in their own standard
# deviations, so it holds a short, noisy record and fades on a long or clean one.
NEURAL_PRECISION, LINEAR_PRECISION = 20.0, 0.01
AVERAGED_SHARE = 0.2  # of the iterations, when each draws other segments
CONVERGED = 1e-4


@dataclass(frozen=True, eq=False)
class Fitting:
    """It minimises mostly the simulation error, or else the one-step prediction error.

    Only the second is unbiased under feedback, and finite for an unstable plant.
    """

    record: Record
    blocks: np.ndarray  # a mask of those to train on
    delays: Sequence[InputDelay]
    limits: np.ndarray  # see `Readings.of`
    uses_simulation_error: bool
    penalties: Sequence[ErrorTerm] = ()

    def fit(
        self, plant: Parameters, iterations: int, seed: int, is_warm: bool = False
    ) -> Parameters:
        """`is_warm` says that the plant is nearly right already, so that it needs less damping."""
        rng = np.random.default_rng(seed)
        wanted = max(MIN_ERRORS, ERRORS_PER_PARAMETER * plant.vector.size)
        count = max(wanted // (self.steps * self.record.states), 2 * OBSERVED_EVERY)
        overlap = np.clip(count * self.steps / len(self.trained), 1, MAX_OVERLAP)
        tiles = self._tiles(
            round(self.steps / overlap) if self.uses_simulation_error else self.steps
        )
        is_sampled = len(tiles) > (2 if plant.hidden.size else 4) * count
        drawn = self.steps * count if is_sampled else self._counts(tiles).sum()
        prior_precision = (
            (NEURAL_PRECISION if plant.hidden.size else LINEAR_PRECISION)
            * drawn
            / self.is_trained.sum()
        )
        solver, path = LevenbergMarquardt(plant, prior_precision, 1e-6 if is_warm else 1e-3), []
        with np.errstate(all="ignore"):  # a step that diverges is simply refused
            for _ in range(iterations):
                starts = rng.choice(self.trained, count) if is_sampled else tiles
                segments = self._segments(solver.plant, starts)
                run = segments.run(solver.plant)
                segments.weights[:] /= self._deviations(segments, run)
                runs = [run, *(term.run(solver.plant) for term in self.penalties)]
                gain = solver.step([segments, *self.penalties], runs)
                path.append(solver.plant.vector)
                is_flat = gain < CONVERGED and solver.damping < 1e-5
                if (is_flat or not gain) and not is_sampled:
                    break
        last = path[-max(int(AVERAGED_SHARE * iterations), 1) :]
        ends = [solver.plant, plant.with_vector(np.mean(last, axis=0))][: 1 + is_sampled]
        return min(ends, key=self.misfit)

    def misfit(self, plant: Parameters) -> float:
        """The mean logarithm of the errors' robust deviations, always on the same segments."""
        with np.errstate(all="ignore"):
            segments = self._segments(plant, self.sample)
            deviations = self._deviations(segments, segments.run(plant))
            return float(np.nan_to_num(np.log(deviations).mean(), nan=np.inf))

    def reencoded(self, plant: Parameters) -> Parameters:
        """With an encoder that foretells what its observer would know after a long past."""
        record, starts = self.record, self.sample
        segments = self._segments(plant, starts, is_free=False)
        with np.errstate(all="ignore"):
            states = np.concatenate([segments.start[None], segments.run(plant).state])[: self.steps]
        places, usable = record.places(starts, self.steps), self._counts(starts)
        usable[: self.steps // 2] = False
        if usable.sum() < len(plant.encoder) or not np.abs(states).max() < 1e6:
            return plant
        windows = record.rows(places[record.history - 1 :][usable])
        other = plant._replace(encoder=fit_encoder(record, windows, states[usable]))
        return min(plant, other, key=self.misfit)

    @cached_property
    def is_trained(self) -> np.ndarray:
        return np.append(self.blocks, False)[self.record.block]

    @cached_property
    def trained(self) -> np.ndarray:
        return np.flatnonzero(self.is_trained)

    @cached_property
    def steps(self) -> int:
        return min(STEPS, int(self.record.timeline.after[self.trained].max()) + 1)

    def _tiles(self, stride: int) -> np.ndarray:
        """Evenly spaced starts, from the first position of each stretch of training rows."""
        numbers = np.arange(len(self.is_trained))
        opens = ~np.append(False, self.is_trained[:-1]) | (self.record.timeline.before == 0)
        since = numbers - np.maximum.accumulate(np.where(opens, numbers, 0))
        return np.flatnonzero(self.is_trained & (since % max(stride, 1) == 0))

    @cached_property
    def sample(self) -> np.ndarray:
        tiles = self._tiles(self.steps // MAX_OVERLAP)
        return tiles[:: 1 + len(tiles) * self.steps // SAMPLED_ROWS]

    def _counts(self, starts: np.ndarray) -> np.ndarray:
        """[steps, N]: where a segment is still in its episode, and on a training row."""
        ahead = self.record.timeline.ahead(starts, self.steps)
        return self.is_trained[ahead] & (ahead - starts == np.arange(self.steps)[:, None])

    def _is_free(self, count: int) -> np.ndarray:
        return (
            np.arange(count) % OBSERVED_EVERY != OBSERVED_EVERY // 2
        ) & self.uses_simulation_error

    def _segments(self, plant: Parameters, starts: np.ndarray, is_free: bool = True) -> Segments:
        record, steps = self.record, self.steps
        places = record.places(starts, steps)
        rows, free = record.values[places], self._is_free(len(starts)) & is_free
        readings = Readings.of(record.target[places[longest_delay(self.delays) :]], self.limits)
        wanted = Readings(*(part[-steps:].copy() for part in readings))
        readings.lower[-steps:, free] = readings.upper[-steps:, free] = 0
        weights = self._counts(starts)[..., None] * np.ones(record.states)
        start = plant.encode(rows[: record.history])
        return Segments(start, delayed_inputs(rows, self.delays), readings, wanted, weights)

    def _deviations(self, segments: Segments, run: Simulation) -> np.ndarray:
        """[N, S]: of the errors in free runs or in observed ones, with outliers cut down."""
        squares, is_free = segments.errors(run) ** 2, self._is_free(len(segments.start))
        variances = np.full(squares.shape[1:], np.inf)
        for group in (is_free, ~is_free):
            count = max(segments.weights[:, group, 0].sum(), 1)
            for _ in range(3):
                cut = np.minimum(squares[:, group], HUBER**2 * variances[group])
                variances[group] = cut.sum(axis=(0, 1)) / count
        return np.sqrt(variances + 1e-12)
