"""The covariance of a process model's parameters, from which all its uncertainty flows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.plant.identify.process.likelihood import PARAMETERS, Fit, inverse_gram
from rollcast.plant.identify.process.transfer import INERTIA, LEAK, RATE, SIZE, SLOW_LEAK, respond

BLOCKS = 20
TAIL_LAGS = 3.0  # how much slower a tail is than the rest of the response


class Doubt(NamedTuple):
    """The prior of something that the model's form leaves out."""

    chance: float
    size: float  # usually, as a share of the gain

    def mean_square(self, share: float, variance: float) -> float:
        """Of its posterior, given an estimate and that estimate's variance."""
        trust = self.size**2 / (self.size**2 + variance)
        evidence = np.log(1 - trust + 1e-12) / 2 + trust * share**2 / variance / 2
        chance = scipy.special.expit(scipy.special.logit(self.chance) + evidence)
        return float(chance * (trust**2 * share**2 + trust * variance))


DRIFT, TAIL = Doubt(chance=0.1, size=0.3), Doubt(chance=0.02, size=0.4)


class Uncertainty(NamedTuple):
    covariance: np.ndarray  # [terms * SIZE, terms * SIZE], of the plant as it is now
    unused: np.ndarray  # [columns, 2]: the gain that each other input may have, and its error


def uncertainty(fit: Fit, columns: Sequence[int]) -> Uncertainty:
    """It allows for the inputs that were left out, and for a drift or tail too faint to model."""
    own, count = fit.likelihood, fit.jacobian.shape[1]
    unused = sorted({*columns} - {term.column for term in fit.terms})
    shape = np.array([1, 0.1, 0, 0, 0.0])
    if fit.terms:
        shape[1:4] = fit.terms[0].values[1:4]
    given = own.inputs[unused]
    others = fit.whitened(respond(shape[None], given)[0]) if unused else fit.jacobian[:, :0]
    slopes = np.hstack([fit.jacobian, others])
    shift, covariance = _regression(slopes, fit)
    rest = np.zeros((len(own.inputs), 2))
    rest[unused] = np.column_stack([shift, np.sqrt(covariance.diagonal())])[count:] / max(
        shape[LEAK], 1e-3
    )
    covariance = covariance[: len(fit.parameters), : len(fit.parameters)]
    for number, (index, parameter) in enumerate(fit.parameters):
        if parameter == RATE and not fit.terms[index].has_changed:
            covariance[number, number] += _unseen_drift(fit, index)
        if parameter == LEAK:
            covariance[number, number] += _unseen_tail(fit, index)
    places = [index * PARAMETERS + parameter for index, parameter in fit.parameters]
    whole = np.zeros((len(fit.terms) * PARAMETERS,) * 2)
    whole[np.ix_(places, places)] = covariance
    is_present = np.arange(len(whole)) % PARAMETERS < SIZE
    return Uncertainty(whole[np.ix_(is_present, is_present)], rest)


def _unseen_drift(fit: Fit, index: int) -> float:
    """The posterior mean square by which a term's present rate differs from its mean rate."""
    own, term = fit.likelihood, fit.terms[index]
    ramp = 2 * (own.places - own.places.mean()) / np.ptp(own.places)
    effect = respond(term.values[None, :SIZE], ramp * own.inputs[term.column])
    step, covariance = _regression(np.hstack([fit.jacobian, fit.whitened(effect)]), fit)
    return DRIFT.mean_square(step[-1], covariance[-1, -1]) * term.values[RATE] ** 2


def _unseen_tail(fit: Fit, index: int) -> float:
    """The same for its leak, if the response creeps on after it seems to have settled.

    A drifting load hides such a tail, so the fit is slow to admit one. It leaves the rate alone.
    """
    own, term = fit.likelihood, fit.terms[index]
    rate, leak, delay, inertia = term.values[: INERTIA + 1]
    if leak < SLOW_LEAK:
        return 0
    pole = np.exp(-1 / (TAIL_LAGS * (1 / leak + delay + inertia)))
    tail = scipy.signal.lfilter([1 - pole], [1, -pole], own.effects(term, term.values[None]))
    slopes = fit.whitened(tail)
    step, covariance = _regression(np.hstack([fit.jacobian, slopes]), fit)
    # The other parameters have taken up some of it, and would give that back.
    taken = inverse_gram(fit.jacobian.T @ fit.jacobian) @ (fit.jacobian.T @ slopes[:, 0])
    of_rate, of_leak = (taken[fit.parameters.index((index, p))] for p in (RATE, LEAK))
    left = 1 - of_rate / (rate + 1e-30) + of_leak / leak
    return TAIL.mean_square(step[-1], covariance[-1, -1]) * (left * leak) ** 2


def _regression(slopes: np.ndarray, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """A Gauss-Newton step and its covariance.

    Errors that are not quite white, as under a wrong form, scatter the jackknife over blocks more
    than the likelihood admits, and few blocks may scatter too little. So each gets a say.
    """
    gram = slopes.T @ slopes
    step = inverse_gram(gram) @ slopes.T @ fit.errors
    left, rows = fit.errors - slopes @ step, np.flatnonzero(fit.likelihood.weights)
    blocks = np.array_split(rows, BLOCKS)
    rest = inverse_gram(np.stack([gram - slopes[b].T @ slopes[b] for b in blocks]))
    moves = (rest @ np.stack([slopes[b].T @ left[b] for b in blocks])[..., None])[..., 0]
    return step, (fit.variance * inverse_gram(gram) + moves.T @ moves) / 2
