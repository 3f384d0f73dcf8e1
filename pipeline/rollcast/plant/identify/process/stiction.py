"""Tests whether the valve of a state's main action sticks."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product, starmap

import numpy as np

from rollcast.plant.identify.process.likelihood import Fit
from rollcast.plant.identify.process.search import (
    BRIEF_TRIALS,
    errors_without,
    penalised,
    scan,
    shaped,
)
from rollcast.plant.identify.process.transfer import time_scale
from rollcast.plant.valve import Stiction

BANDS = np.geomspace(0.08, 2, 16)  # in the action's standard deviations
SHARES = (0.0, 0.5, 1.0)
STICTION_COST = 40.0  # in the deviance; its likelihood is rough, so chance finds much in it
# A valve that jumps is found only within a few percent of its band. Each round has a factor on
# the band, a reach of the share, and how many of each it tries.
REFINEMENTS = ((2.3, 1.0, 45, 13), (1.05, 0.1, 11, 7), (1.012, 0.03, 9, 5))


def find_stiction(fit: Fit, index: int) -> tuple[Stiction, Fit]:
    """For that term. The fit comes back as it is if the valve is sound."""
    term, own = fit.terms[index], fit.likelihood
    others, action = fit.terms[:index] + fit.terms[index + 1 :], own.inputs[term.column]

    def through(valve: Stiction, base: Fit) -> Fit:
        (inputs := own.inputs.copy())[term.column] = valve.stems(action)
        return base.on(inputs=inputs)

    def best_of(valves: Iterable[Stiction], base: Fit, *factors: float) -> tuple[Stiction, Fit]:
        """Stiction passes for dead time and lag, so each valve gets a new search for those."""
        errors, last = errors_without(base, -1), base.terms[-1]
        lags = np.minimum(time_scale(last.values) * np.array(factors), action.shape[1] / 4)
        matches = {v: max(scan(base, errors, v.stems(action), term.column, lags)) for v in valves}
        tried = [
            (valve, through(valve, base).with_term(len(others), start, BRIEF_TRIALS))
            for valve in sorted(matches, key=matches.__getitem__)[-len(factors) :]
            for start in (last, matches[valve].term)
        ]
        valve, best = min(tried, key=lambda pair: penalised(pair[1]))
        return valve, shaped(best, len(others))

    coarse, reordered = (
        starmap(Stiction, product(BANDS, SHARES)),
        replace(fit, terms=[*others, term]),
    )
    valve, found = best_of(coarse, reordered, 0.3, 1, 3)
    for reach, of_share, bands, shares in REFINEMENTS:
        if penalised(found) > penalised(fit) - STICTION_COST / 4:
            break
        nearby = product(
            valve.band * np.geomspace(1 / reach, reach, bands),
            np.unique((valve.share + of_share * np.linspace(-1, 1, shares)).clip(0, 1)),
        )
        other, better = best_of(starmap(Stiction, nearby), found, 1)
        if penalised(better) < penalised(found):
            valve, found = other, better
    is_sticky = penalised(found) + STICTION_COST < penalised(fit)
    return (valve, found) if is_sticky else (Stiction(), fit)
