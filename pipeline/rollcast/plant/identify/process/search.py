"""Finds one state's inputs, their dead times, and the forms of the plant and its disturbance."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.plant.identify.process.likelihood import BALANCE, PARAMETERS, Fit, Term, inverse_gram
from rollcast.plant.identify.process.noise import Arma, max_root
from rollcast.plant.identify.process.transfer import (
    DELAY,
    INERTIA,
    LEAD,
    LEAK,
    MAX_LEAK,
    RATE,
    SLOW_LEAK,
    time_scale,
)

MAX_DELAY, MAX_DELAY_SHARE = 1000, 0.3  # in rows, and of a run
LAGS = 1.5 * 3.0 ** np.arange(6)  # in rows; time constants that the scan tries
STARTS, BRIEF_TRIALS = 3, 12
MAX_NOISE_ORDER = 4
MIN_DAYS, HARMONICS = 4, 4  # of a daily cycle
# In the deviance. A new input was the best of many, at the best of many dead times. A lead can
# add a slow tail, which drift imitates, so it costs the more, the slower it is.
INPUT_COST, PARAMETER_COST, LEAD_COST = 22.0, 5.0, 7.0
DELAY_COST, USUAL_DELAY = 4.0, 50  # the longer a dead time, the more there are like it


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
    cost += PARAMETER_COST * (len(fit.likelihood.hints) - 1)
    for term in fit.terms:
        rate, _, delay, inertia, lead = np.abs(term.values[: LEAD + 1])
        tail = max(lead / (rate + 1e-12) / (4 * (delay + inertia + 1)), 1)
        cost += INPUT_COST + PARAMETER_COST * (term.is_free.sum() - 3)
        cost += DELAY_COST * np.log1p(delay / USUAL_DELAY)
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
    sums = sums[:, rows - 1 : rows + int(min(MAX_DELAY_SHARE * rows, _longest_delay(fit, column)))]
    least = min(int(own.bounds[0, DELAY]), sums.shape[1] - 1)
    return [
        Match(each[delay] ** 2 / size / fit.variance, column, lag, int(delay), each[delay] / size)
        for each, size, lag in zip(sums, sizes, lags, strict=True)
        for delay in (least + each[least:].argmax(), least + each[least:].argmin())
    ]


def _longest_delay(fit: Fit, column: int) -> float:
    """Far beyond the state's first response, a match is more likely a daily cycle than a cause."""
    if not fit.terms or fit.terms[0].column == column:
        return MAX_DELAY
    first = fit.terms[0].values
    return min(max(2 * (first[DELAY] + time_scale(first)), 1.5 * USUAL_DELAY), MAX_DELAY)


def misfit(fit: Fit, columns: Sequence[int]) -> float:
    """The share of the errors' variance that one more term would explain, beyond chance."""
    own = fit.likelihood
    worths = (match.worth for c in columns for match in scan(fit, fit.errors, own.inputs[c], c))
    return max(max(worths, default=0) - INPUT_COST, 0) / own.count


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
    zero = min(0.95, max_root(residuals.shape[1]) ** 2)
    for order in range(1, MAX_NOISE_ORDER + 1):
        # Slow drift under sensor noise is a pole and a zero near 1, which the guess would miss.
        starts = Arma.guess(residuals, own.weights > 0, order), last.widened(0.98, zero)
        found = [replace(fit, noise=start).minimised(BRIEF_TRIALS) for start in starts]
        tried.append(min(found + [fit] * (order == len(fit.noise.ma)), key=penalised))
        if order > len(fit.noise.ma) and min(tried, key=penalised) is not tried[-1]:
            break
        last = tried[-1].noise
    return min(tried, key=penalised).minimised()


def with_daily_cycle(fit: Fit, days: np.ndarray) -> Fit:
    """With a disturbance that repeats each day, if the log shows one. `days` is each row's time.

    Otherwise any input with a daily rhythm would be credited with it, at some dead time.
    """
    own = fit.likelihood
    turns = own.read(days[own.places][None])
    if not MIN_DAYS <= np.ptp(days[own.places]) <= own.count / (4 * HARMONICS):
        return fit
    waves = np.exp(2j * np.pi * np.arange(1, HARMONICS + 1)[:, None, None] * turns)
    cycling = fit.on(hints=np.vstack([own.hints, waves.real, waves.imag])).minimised()
    return min(fit, cycling, key=penalised)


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


def balanced(fit: Fit) -> Fit:
    """With the input at which an integrator rests, unless a wandering load hides it."""
    for index, term in enumerate(fit.terms):
        if term.values[LEAK] < SLOW_LEAK and not term.has_changed:
            white = replace(fit, noise=Arma(np.zeros(1), np.zeros(1)))
            tried = with_noise(white.with_term(index, term.freed({BALANCE: 0})))
            return min(fit, tried, key=penalised)
    return fit


def shaped(fit: Fit, index: int) -> Fit:
    """With a second lag and a lead in that term, as far as the log asks for them."""
    term = fit.terms[index]
    rate, leak, delay, inertia, _ = term.values[: LEAD + 1]
    lag = min(time_scale(term.values), 4 * (delay + inertia + 5))
    if term.is_free[LEAD]:
        # A slow lead may merely cancel the slower lag.
        second = max(inertia, 1)
        quick = term.without(LEAD, INERTIA).freed(
            {RATE: term.values[LEAD] / second, LEAK: 1 / second}
        )
        starts = [term.without(LEAD), quick]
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


def without_instant_lags(fit: Fit) -> Fit:
    """Such a second lag is the same as dead time, so neither would have a finite error."""
    for index, term in enumerate(fit.terms):
        _, _, delay, inertia, _ = term.values[: LEAD + 1]
        if term.is_free[INERTIA] and not term.is_free[LEAD] and inertia < 1 / MAX_LEAK:
            fit = fit.with_term(index, term.without(INERTIA).freed({DELAY: delay + inertia}))
    return fit


def _has_room(fit: Fit, index: int) -> bool:
    """Whether that term's effect is known well enough for a finer form to show."""
    column = fit.parameters.index((index, RATE))
    variance = fit.variance * inverse_gram(fit.jacobian.T @ fit.jacobian)[column, column]
    return bool(fit.terms[index].values[RATE] ** 2 > 16 * variance)
