"""One Levenberg-Marquardt step on Huber's loss, with a prior around the starting parameters."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.identify.sensitivity import jacobians
from rollcast.plant.system import Readings, Simulation

HUBER = 4.0  # standard deviations, beyond which an error counts only linearly
TRIES = 8
MIN_DAMPING = 1e-10


class ErrorTerm(Protocol):
    """Errors to make small."""

    def run(self, plant: Parameters) -> Simulation: ...

    def errors(self, run: Simulation) -> np.ndarray: ...

    def linearised(
        self, plant: Parameters, run: Simulation
    ) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """In pieces: by how much each parameter lowers each error, and the errors."""


class Segments(NamedTuple):
    """Runs from recorded windows, and what their last steps should predict."""

    start: np.ndarray  # [N, n]
    inputs: np.ndarray
    readings: Readings
    wanted: Readings
    weights: np.ndarray  # [steps, N, S]

    def run(self, plant: Parameters) -> Simulation:
        return plant.system.run(self.start, self.inputs, self.readings)

    def errors(self, run: Simulation) -> np.ndarray:
        errors = self.wanted.measured - run.predicted[-len(self.weights) :]
        return errors.clip(self.wanted.lower, self.wanted.upper) * self.weights

    def linearised(
        self, plant: Parameters, run: Simulation
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        errors, first = self.errors(run), len(self.inputs) - len(self.weights)
        is_censored = (errors == 0) & (self.wanted.measured != run.predicted[first:])
        factors = (self.weights * ~is_censored).astype(np.float32)
        for some, jacobian in jacobians(plant, run, self.inputs, self.readings, first):
            jacobian *= factors[:, some, :, None]
            yield jacobian, errors[:, some]


def huber(errors: np.ndarray) -> float:
    sizes = np.abs(errors)
    within = np.minimum(sizes, HUBER)
    return float((within * (2 * sizes - within)).sum())


class LevenbergMarquardt:
    """Minimises Huber's losses plus `prior_precision` times the squared move from the start."""

    def __init__(self, plant: Parameters, prior_precision: float, damping: float) -> None:
        self.plant, self.anchor, self.prior_precision, self.damping = (
            plant,
            plant.vector,
            prior_precision,
            damping,
        )

    def step(self, terms: Sequence[ErrorTerm], runs: Sequence[Simulation]) -> float:
        """`runs` are the present plant's. Returns the share by which the cost fell."""
        plant, start = self.plant, self.plant.vector
        curvature, slope = (
            np.zeros((len(start), len(start))),
            self.prior_precision * (self.anchor - start),
        )
        for term, run in zip(terms, runs, strict=True):
            for jacobian, errors in term.linearised(plant, run):
                rows, errors = jacobian.reshape(-1, len(start)), errors.ravel()
                slope += errors.clip(-HUBER, HUBER).astype(rows.dtype) @ rows
                is_far = np.abs(errors) > HUBER
                rows[is_far] *= np.sqrt(HUBER / np.abs(errors[is_far]))[:, None]
                curvature += rows.T @ rows
        if not np.isfinite(curvature.sum() + slope.sum()):
            return 0.0
        cost, unit = self._cost(plant, terms, runs), np.trace(curvature) / len(start)
        for _ in range(TRIES):
            damped = curvature + (self.prior_precision + self.damping * unit) * np.eye(len(start))
            try:
                move = cho_solve(cho_factor(damped, check_finite=False), slope, check_finite=False)
            except np.linalg.LinAlgError:  # the products are float32, and their rounding shows
                self.damping *= 10
                continue
            trial = plant.with_vector(start + move)
            if (after := self._cost(trial, terms, [term.run(trial) for term in terms])) < cost:
                self.plant, self.damping = trial, max(self.damping / 3, MIN_DAMPING)
                return 1 - after / cost
            self.damping *= 4
        self.damping = min(self.damping, 1.0)
        return 0.0

    def _cost(
        self, plant: Parameters, terms: Sequence[ErrorTerm], runs: Sequence[Simulation]
    ) -> float:
        misfit = sum(huber(term.errors(run)) for term, run in zip(terms, runs, strict=True))
        return misfit + self.prior_precision * float(np.sum((plant.vector - self.anchor) ** 2))
