"""The prediction errors of one state under a Box-Jenkins model, and their minimisation.

    y = sum of G_j(u_j) + H(e)

Under feedback, only this error is unbiased, and only with a disturbance model H that fits.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from rollcast.plant.identify.process.noise import Arma
from rollcast.plant.identify.process.transfer import (
    DELAY,
    HIGHEST,
    LEAD,
    LEAK,
    LOWEST,
    RATE,
    SIZE,
    respond,
)

# After a transfer function's own parameters: how the plant differed before it changed, and the
# step in the input that the change brought with it. Last is the input at which an integrator rests.
FORMER_SHARE, FORMER_LEAK, FORMER_DELAY, SHIFT, BALANCE = range(SIZE, SIZE + 5)
PARAMETERS = BALANCE + 1
HUBER = 3.0
MAX_TRIALS, FIRST_DAMPING = 30, 1e-4
CONVERGED = 0.1  # in the deviance


class Term(NamedTuple):
    """The effect of one input."""

    column: int
    values: np.ndarray  # [PARAMETERS]
    is_free: np.ndarray

    @property
    def has_changed(self) -> bool:
        return bool(self.is_free[SHIFT])

    def freed(self, starts: dict[int, float]) -> "Term":
        values, is_free = self.values.copy(), self.is_free.copy()
        values[list(starts)], is_free[list(starts)] = list(starts.values()), True
        return Term(self.column, values, is_free)

    def without(self, *parameters: int) -> "Term":
        is_kept = ~np.isin(np.arange(PARAMETERS), parameters)
        return Term(self.column, self.values * is_kept, self.is_free & is_kept)


def former(values: np.ndarray) -> np.ndarray:
    """[..., PARAMETERS] -> the transfer function before the change."""
    earlier = values[..., :SIZE].copy()
    earlier[..., [RATE, LEAD]] *= 1 + values[..., FORMER_SHARE, None]
    earlier[..., LEAK : LEAK + 2] += values[..., FORMER_LEAK:SHIFT]
    return earlier


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Over R runs of T rows, each with up to K readings. A reading may be the mean of some rows."""

    inputs: np.ndarray  # [columns, R, T], in standard units
    state: np.ndarray  # [R, T], in the row after the inputs
    places: np.ndarray  # [R, T], in the record
    reader: "scipy.sparse.csr_array"  # [R * K, R * T]
    weights: np.ndarray  # [R, K]: 1 over each error's deviation, or 0 after a run's last reading
    presence: np.ndarray  # [R, T]: how much of its change the plant has made
    hints: np.ndarray  # [., R, K]: what else may foretell the disturbance, such as a constant
    period: int  # rows in a reading

    @cached_property
    def bounds(self) -> np.ndarray:
        """[2, PARAMETERS]. Within one reading, the action answers the disturbance. With a shorter
        dead time, the fit would take that for the plant."""
        bounds = np.hstack([[LOWEST, HIGHEST], np.outer([-1, 1], [np.inf] * (PARAMETERS - SIZE))])
        bounds[0, DELAY] = self.period - 1
        return bounds

    @cached_property
    def count(self) -> int:
        return max(int(np.count_nonzero(self.weights)) - 3 * len(self.weights), 1)

    @cached_property
    def times(self) -> np.ndarray:
        """[R, K]: each reading's place in the record."""
        return self.read(self.places[None].astype(float))[0]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """[N, R, T] -> [N, R, K]."""
        if self.reader.nnz == self.state.size == self.weights.size:
            return rows
        return (self.reader @ rows.reshape(len(rows), -1).T).T.reshape(-1, *self.weights.shape)

    def effects(self, term: Term, values: np.ndarray) -> np.ndarray:
        """For N settings of the term's parameters, [N, R, T]."""
        given = self.inputs[term.column]
        if term.is_free[BALANCE] and not term.has_changed:
            moved, held = respond(values[:, :SIZE], np.stack([given, given**0])).swapaxes(0, 1)
            return moved - values[:, BALANCE, None, None] * held
        if not term.has_changed:
            return respond(values[:, :SIZE], given)
        now = np.stack([self.presence * given, self.presence - 0.5])
        moved, shifted = respond(values[:, :SIZE], now).swapaxes(0, 1)
        earlier = respond(former(values), (1 - self.presence) * given)
        return moved + values[:, SHIFT, None, None] * shifted + earlier


@dataclass(frozen=True, eq=False)
class Fit:
    likelihood: Likelihood
    terms: list[Term]
    noise: Arma

    def on(self, **changes: Any) -> "Fit":
        return replace(self, likelihood=replace(self.likelihood, **changes))

    def with_terms(self, terms: list[Term], max_trials: int = MAX_TRIALS) -> "Fit":
        """From within the bounds, since no step would leave a better start beyond them."""
        starts = [term._replace(values=term.values.clip(*self.likelihood.bounds)) for term in terms]
        return replace(self, terms=starts).minimised(max_trials)

    def with_term(self, index: int, term: Term, max_trials: int = MAX_TRIALS) -> "Fit":
        return self.with_terms([*self.terms[:index], term, *self.terms[index + 1 :]], max_trials)

    @cached_property
    def parameters(self) -> list[tuple[int, int]]:
        """The term and the place in it, for the Jacobian's columns before the disturbance's."""
        return [(i, int(p)) for i, term in enumerate(self.terms) for p in term.is_free.nonzero()[0]]

    @cached_property
    def residuals(self) -> np.ndarray:
        """[R, T]: the disturbance, with the sensor's noise."""
        own = self.likelihood
        return own.state - sum(own.effects(term, term.values[None])[0] for term in self.terms)

    @cached_property
    def errors(self) -> np.ndarray:
        """[R * K], weighted."""
        return self.whitened(self.residuals[None])[:, 0]

    @cached_property
    def variance(self) -> float:
        return float(self.errors @ self.errors) / self.likelihood.count + 1e-12

    @property
    def deviance(self) -> float:
        """Twice the negative log-likelihood, but for a constant."""
        return self.likelihood.count * float(np.log(self.variance))

    def whitened(self, effects: np.ndarray) -> np.ndarray:
        """[N, R, T] -> [R * K, N]: what each would take off the errors."""
        return self.cleared(self.noise.whiten(self.likelihood.read(effects)))

    def cleared(self, innovations: np.ndarray) -> np.ndarray:
        """[N, R, K] -> [R * K, N], weighted, and without what the runs' starts or hints explain."""
        columns = self._after_starts(innovations)
        return columns - self._hints @ self._on_hints(columns)

    def hinted(self, innovations: np.ndarray) -> np.ndarray:
        """[R, K]: the part of them that the hints explain, as opposed to the runs' starts."""
        weights = self._on_hints(self._after_starts(innovations[None]))[:, 0]
        return np.tensordot(weights, self.likelihood.hints, 1)

    @cached_property
    def jacobian(self) -> np.ndarray:
        """Of the predictions, by the terms' free parameters and then by the disturbance's."""
        own, slopes = self.likelihood, []
        for term in self.terms:
            sizes = np.maximum(np.abs(term.values), 1.0)
            sizes[[LEAK, FORMER_LEAK]] = term.values[LEAK] + 1e-4
            sizes[term.values + 1e-4 * sizes > own.bounds[1]] *= -1
            nudges = np.diag(1e-4 * sizes)[term.is_free]
            effects = own.effects(term, term.values + np.vstack([0 * sizes, nudges]))
            slopes.append(self.noise.whiten(own.read(effects[1:] - effects[0])))
            slopes[-1] /= nudges.sum(axis=1)[:, None, None]
        residuals = own.read(self.residuals[None])[0]
        slopes += [-self.noise.unaveraged(residuals), self.noise.unaveraged(self.innovations)]
        return self.cleared(np.concatenate(slopes))

    @property
    def innovations(self) -> np.ndarray:
        """[R, K]: the errors without their weights."""
        weights = self.likelihood.weights
        return self.errors.reshape(weights.shape) / np.where(weights > 0, weights, 1)

    def minimised(self, max_trials: int = MAX_TRIALS) -> "Fit":
        """By Levenberg-Marquardt."""
        fit, damping = self, FIRST_DAMPING
        with np.errstate(all="ignore"):
            for _ in range(max_trials):
                trial, promised = fit._stepped(damping)
                if (gain := fit.deviance - trial.deviance) > 0:
                    fit, damping = trial, damping / (10 if gain > promised / 2 else 1)
                else:
                    damping = max(8 * damping, FIRST_DAMPING)
                if not promised > CONVERGED and not gain > CONVERGED:
                    break
        return fit

    def _stepped(self, damping: float) -> tuple["Fit", float]:
        """And the fall in the deviance that the step promises. It holds whatever is at a bound."""
        values = np.reshape([term.values for term in self.terms], (-1, PARAMETERS))
        is_free = np.reshape([term.is_free for term in self.terms], values.shape) > 0
        low, high = (np.resize(ends, values.shape)[is_free] for ends in self.likelihood.bounds)
        (curvature, slope), own, count = self._normal_equations, values[is_free], len(low)
        is_moved = np.ones(len(slope), bool)
        for _ in range(3):
            part, step = curvature[np.ix_(is_moved, is_moved)], np.zeros(len(slope))
            step[is_moved] = (
                inverse_gram(part + damping * np.diag(part.diagonal())) @ slope[is_moved]
            )
            noise = Arma(*np.add(self.noise, step[count:].reshape(2, -1)))
            is_held = np.zeros(len(slope), bool)
            is_held[:count] = np.where(step[:count] < 0, own <= low, own >= high) & is_moved[:count]
            if not (
                np.isfinite(step).all() and noise.forgets_within(self.likelihood.weights.shape[1])
            ):
                noise = self.noise
                is_held[len(slope) - len(noise.ma) :] = True
            if not is_held.any():
                break
            is_moved &= ~is_held
        values[is_free] = (own + np.nan_to_num(step[:count])).clip(low, high)
        terms = [term._replace(values=row) for term, row in zip(self.terms, values, strict=True)]
        promised = step @ (2 * slope - curvature @ step) / self.variance
        return Fit(self.likelihood, terms, noise), float(promised)

    @cached_property
    def _normal_equations(self) -> tuple[np.ndarray, np.ndarray]:
        return self.jacobian.T @ self.jacobian, self.jacobian.T @ self.errors

    def reweighted(self) -> "Fit":
        """Errors after a longer gap count less, and outliers only linearly, as in Huber's loss."""
        own = self.likelihood
        is_read, gaps = own.weights > 0, np.diff(own.times, prepend=own.times[:, :1])
        squares = np.square(self.innovations[is_read])
        table = np.column_stack([np.ones(len(squares)), gaps[is_read]])
        level, growth = scipy.optimize.nnls(table, squares)[0]
        variances = table @ [max(level, squares.mean() / 10) + 1e-12, growth]
        weights = np.zeros(gaps.shape)
        weights[is_read] = (variances * np.maximum(np.sqrt(squares / variances) / HUBER, 1)) ** -0.5
        return self.on(weights=weights).minimised()

    def _after_starts(self, innovations: np.ndarray) -> np.ndarray:
        shapes, inverse = self._starts
        weighted = (innovations * self.likelihood.weights).transpose(1, 2, 0)
        return (weighted - shapes @ (inverse @ (shapes.mT @ weighted))).reshape(
            -1, len(innovations)
        )

    def _on_hints(self, columns: np.ndarray) -> np.ndarray:
        return inverse_gram(self._hints.T @ self._hints) @ (self._hints.T @ columns)

    @cached_property
    def _hints(self) -> np.ndarray:
        return self._after_starts(self.likelihood.hints)

    @cached_property
    def _starts(self) -> tuple[np.ndarray, np.ndarray]:
        """[R, K, .]: what a run's unknown past leaves in its errors, and their inverse Gram matrix.

        Free regressors that decay slowly would bias the slow dynamics, as they do in a test for a
        unit root. The plant's initial state therefore has a prior, of one standard deviation.
        """
        own = self.likelihood
        leaks = np.sort([term.values[LEAK] for term in self.terms])[:2]
        leaks *= leaks * own.state.shape[1] > 1  # or else the decay would stand in for a ramp
        decays = np.exp(-np.multiply.outer(leaks, (own.times - own.places[:, :1]).clip(0)))
        impulse = np.eye(1, own.weights.shape[1] + 1).repeat(len(own.weights), axis=0)
        shapes = np.vstack([self.noise.unaveraged(impulse)[..., 1:], self.noise.whiten(decays)])
        shapes = (shapes * own.weights).transpose(1, 2, 0)
        prior = np.diag(np.arange(shapes.shape[2]) >= len(self.noise.ma))
        return shapes, inverse_gram(shapes.mT @ shapes + prior)


def inverse_gram(gram: np.ndarray) -> np.ndarray:
    """With only as much ridge as rounding needs, so that collinear columns keep a huge variance."""
    sizes = np.sqrt(gram.diagonal(axis1=-2, axis2=-1).clip(1e-30))
    scales = sizes[..., None] * sizes[..., None, :]
    return np.linalg.inv(gram / scales + 1e-11 * np.eye(gram.shape[-1])) / scales
