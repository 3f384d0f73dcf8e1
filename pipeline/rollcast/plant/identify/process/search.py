"""Finds one state's inputs, their dead times, and the forms of the plant and its disturbance."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.plant.identify.process.likelihood import PARAMETERS, Fit, Term, inverse_gram
from rollcast.plant.identify.process.noise import Arma
from rollcast.plant.identify.process.transfer import DELAY, INERTIA, LEAD, LEAK, RATE, time_scale

MAX_DELAY, MAX_DELAY_SHARE = 1000, 0.3  # in rows, and of a run
LAGS = 1.5 * 3.0 ** np.arange(6)  # in rows; time constants that the scan tries
STARTS, BRIEF_TRIALS = 3, 12
MAX_NOISE_ORDER = 4
# In the deviance. A new input was the best of many, at the best of many dead times. A lead can
# add a slow tail, which drift imitates, so it costs the more, the slower it is.
INPUT_COST, PARAMETER_COST, LEAD_COST = 22.0, 5.0, 7.0


class Match(NamedTuple):
    """A first-order lag with a dead time, and how much of the deviance it seems to remove."""

    worth: float
    column: int
    lag: float
    delay: int
    rate: float

    @property
    def term(self) -> Term:
        blank = Term(self.column, np.zeros(PARAMETERS), np.zeros(PARAMETERS, bool))
        return blank.freed({RATE: self.rate, LEAK: 1 / self.lag, DELAY: self.delay + 0.3})

    def resembles(self, term: Term) -> bool:
        rate, _, delay, inertia, _ = term.values[: LEAD + 1]
        is_near = abs(self.delay - delay) <= 2 + delay / 4 + min(inertia, delay)
        return bool(self.column == term.column and self.rate * rate > 0 and is_near)


def penalised(fit: Fit) -> float:
    """The deviance, with a cost for each parameter, among them those of each run's start."""
    cost = PARAMETER_COST * len(fit.noise.ma) * (2 + (len(fit.likelihood.weights) - 1) / 2)
    for term in fit.terms:
        rate, _, delay, inertia, lead = np.abs(term.values[: LEAD + 1])
        tail = max(lead / (rate + 1e-12) / (4 * (delay + inertia + 1)), 1)
        cost += INPUT_COST + PARAMETER_COST * (term.is_free.sum() - 3)
        cost += LEAD_COST * term.is_free[LEAD] * (1 + 4 * np.log(tail))
    return fit.deviance + cost


def scan(
    fit: Fit, errors: np.ndarray, given: np.ndarray, column: int, lags: Iterable[float] = LAGS
) -> list[Match]:
    """For each lag and sign, the dead time at which the input [R, T] best matches the `errors`."""
    own, rows = fit.likelihood, given.shape[-1]
    lags, given = [lag for lag in lags if lag < rows], given - given[:, :1]
    slowed = np.stack([scipy.signal.lfilter([1], [1, -np.exp(-1 / lag)], given) for lag in lags])
    sizes = np.square(fit.whitened(slowed)).sum(axis=0) + 1e-30
    # The errors go backwards through the whitening, so that one FFT gives every dead time.
    back = fit.noise.whiten((errors.reshape(own.weights.shape) * own.weights)[:, ::-1])[:, ::-1]
    spread = (own.reader.T @ back.ravel()).reshape(given.shape)
    sums = scipy.signal.fftconvolve(spread[None], slowed[..., ::-1], axes=2).sum(axis=1)
    sums = sums[:, rows - 1 : rows + min(MAX_DELAY, int(MAX_DELAY_SHARE * rows))]
    return [
        Match(own[delay] ** 2 / size / fit.variance, column, lag, int(delay), own[delay] / size)
        for own, size, lag in zip(sums, sizes, lags, strict=True)
        for delay in (own.argmax(), own.argmin())
    ]


def errors_without(fit: Fit, index: int) -> np.ndarray:
    term = fit.terms[index]
    return fit.errors + fit.whitened(fit.likelihood.effects(term, term.values[None]))[:, 0]


def with_best_match(fit: Fit, others: list[Term], matches: Sequence[Match]) -> Fit:
    """Fits briefly from the best few that differ, since dead times have many local minima.

    Under feedback, the best match of all may be the controller's own inverse.
    """
    starts: list[Match] = []
    for match in sorted(matches, reverse=True):
        is_new = not any(match.resembles(start.term) for start in starts)
        if len(starts) < STARTS and is_new and match.worth > INPUT_COST / 3:
            starts.append(match)
    tried = [fit.with_terms([*others, start.term], BRIEF_TRIALS) for start in starts]
    if not others:  # the disturbance model has so far described the whole loop
        tried = [shaped(each, 0) for each in tried]
    return min(tried, key=penalised, default=fit).minimised()


def with_inputs(fit: Fit, columns: Sequence[int], max_terms: int) -> Fit:
    """Adds the input that explains most, for as long as one earns its cost."""
    while len(fit.terms) < max_terms:
        unused = sorted({*columns} - {term.column for term in fit.terms})
        matches = [m for c in unused for m in scan(fit, fit.errors, fit.likelihood.inputs[c], c)]
        # The scan understates, since it leaves the other parameters as they are.
        if not matches or max(matches).worth < INPUT_COST / 3:
            break
        wider = with_best_match(fit, fit.terms, matches)
        if penalised(wider) >= penalised(fit):
            break
        fit = shaped(with_noise(wider) if not fit.terms else wider, len(fit.terms))
    return fit


def with_noise(fit: Fit) -> Fit:
    """With the order of the disturbance model that the log asks for."""
    own, tried = fit.likelihood, [fit]
    residuals, last = own.read(fit.residuals[None])[0], Arma(np.zeros(0), np.zeros(0))
    for order in range(1, MAX_NOISE_ORDER + 1):
        # Slow drift under sensor noise is a pole and a zero near 1, which the guess would miss.
        starts = Arma.guess(residuals, own.weights > 0, order), last.widened(0.98, 0.95)
        found = [replace(fit, noise=start).minimised(BRIEF_TRIALS) for start in starts]
        tried.append(min(found + [fit] * (order == len(fit.noise.ma)), key=penalised))
        if order > len(fit.noise.ma) and min(tried, key=penalised) is not tried[-1]:
            break
        last = tried[-1].noise
    return min(tried, key=penalised).minimised()


def revised(fit: Fit) -> Fit:
    """Tries each term again at other dead times, in other forms and left out."""
    for column in [term.column for term in fit.terms]:
        index = [term.column for term in fit.terms].index(column)
        term, others = fit.terms[index], fit.terms[:index] + fit.terms[index + 1 :]
        tried = [shaped(fit, index), fit.with_terms(others, BRIEF_TRIALS)]
        matches = scan(fit, errors_without(fit, index), fit.likelihood.inputs[column], column)
        best = max(matches).worth
        rivals = [
            match for match in matches if match.worth > best / 3 and not match.resembles(term)
        ]
        if rivals and best > INPUT_COST and not term.has_changed:
            tried.append(with_best_match(fit, others, [max(rivals)]))
        fit = min(tried, key=penalised)
    return fit


def shaped(fit: Fit, index: int) -> Fit:
    """With a second lag and a lead in that term, as far as the log asks for them."""
    term = fit.terms[index]
    rate, leak, delay, inertia, _ = term.values[: LEAD + 1]
    lag = min(time_scale(term.values), 4 * (delay + inertia + 5))
    if term.is_free[LEAD]:
        gain = rate + term.values[LEAD] * leak
        starts = [term.without(LEAD), term.without(LEAD, INERTIA).freed({RATE: gain})]
        return min(fit, *(fit.with_term(index, start) for start in starts), key=penalised)
    # A first-order fit takes half of a second lag for dead time.
    second = max(min(delay, lag / 4), 0.5)
    slower = term.freed({INERTIA: second, DELAY: max(delay - second / 2, 0.1)})
    other = fit.with_term(index, term.without(INERTIA) if term.is_free[INERTIA] else slower)
    fit, second = (
        min(fit, other, key=penalised),
        max(inertia, other.terms[index].values[INERTIA], 1),
    )
    if not _has_room(fit, index):
        return fit
    # An inverse response passes for dead time, and a lead for a quicker lag.
    inverse = {LEAD: -rate * max(delay / 3, 1), DELAY: delay / 3, INERTIA: max(second, delay / 3)}
    lead = {RATE: rate / 4, LEAK: leak / 4, LEAD: rate * lag / 2, INERTIA: 0.75 * lag}
    earlier = {LEAD: -rate * second, DELAY: max(delay - 2 * second, 0.1), INERTIA: second}
    tried = (fit.with_term(index, term.freed(s), BRIEF_TRIALS) for s in (inverse, lead, earlier))
    return min(fit, min(tried, key=penalised).minimised(), key=penalised)


def _has_room(fit: Fit, index: int) -> bool:
    """Whether that term's effect is known well enough for a finer form to show."""
    column = fit.parameters.index((index, RATE))
    variance = fit.variance * inverse_gram(fit.jacobian.T @ fit.jacobian)[column, column]
    return bool(fit.terms[index].values[RATE] ** 2 > 16 * variance)
