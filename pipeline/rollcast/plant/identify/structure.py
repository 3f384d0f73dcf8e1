"""What a long ARX fit tells of a plant before any other model is tried: its dead times."""

from collections.abc import Sequence

import numpy as np

from rollcast.plant.identify.arx import Regression, log_misfit, residual_squares, ridge_fit
from rollcast.plant.system import InputDelay

RIDGE = 1e-10
SHRINKAGE = 3.0
# The share of its variance that an input's own past must leave open, for a dead time to show.
MIN_SURPRISE = 3e-4
# What each further row of dead time may cost, in twice the log-likelihood. Akaike's figure is 2.
COST_OF_A_LAG = 2.5
MIN_DELAY_GAP = 3  # rows; the states bridge a smaller difference between two dead times
LONGEST_SHARE = 0.75  # of the window, whose rest the observer needs


def find_delays(regression: Regression) -> list[InputDelay]:
    """Each input at its dead time, and again at that of any state which feels it much later."""
    record, delays = regression.record, []
    for column in range(record.states, record.columns):
        found = (_dead_time(regression, state, column) for state in range(record.states))
        own = sorted(delay for delay in found if delay is not None) or [0]
        delays.append((column, own[0]))
        for delay in own:
            if delay >= delays[-1][1] + MIN_DELAY_GAP:
                delays.append((column, delay))
    return delays


def _dead_time(regression: Regression, state: int, column: int) -> int | None:
    """How many of the input's newest rows the state does without. None if it needs none."""
    record, gram = regression.record, regression.grams.sum(axis=0)
    lags, columns = regression.lags_and_columns()
    # The other states are left out, since they may carry the input's effect.
    others = np.flatnonzero((columns != column) & ((columns >= record.states) | (columns == state)))
    own = np.flatnonzero(columns == column)
    surprise = log_misfit(gram, [*own[:-1], len(lags)], own[-1]) - log_misfit(
        gram, [len(lags)], own[-1]
    )
    if surprise < np.log(MIN_SURPRISE):
        return 0  # the states can model the delay of so smooth an input
    kept = [[*others, *own[lags[own] >= d], len(lags)] for d in range(regression.order + 1)]
    # Or else a smooth input's older rows, with huge weights, would stand in for its newer ones.
    gram[own, own] += SHRINKAGE * np.exp(log_misfit(gram, kept[0], regression.width + state))
    misfit = np.array([log_misfit(gram, inputs, regression.width + state) for inputs in kept])
    costs = gram[len(lags), len(lags)] * misfit - COST_OF_A_LAG * np.arange(len(misfit))
    delay = int(costs.argmin())
    return delay if delay <= LONGEST_SHARE * (regression.order - 1) else None


def fit_at_delays(
    regression: Regression,
    delays: Sequence[InputDelay],
    order: int,
    blocks: np.ndarray,
    shrinkage: float,
) -> np.ndarray:
    """ARX weights on `order` rows of the states, and of each input from its dead times on.

    A smooth input's rows are collinear, and get huge weights that cancel. A ridge of `shrinkage`
    times the errors' variance keeps those out.
    """
    states, gram = regression.record.states, regression.grams[blocks].sum(axis=0)
    lags, columns = regression.lags_and_columns()
    is_used = (columns < states) & (lags < order)
    for column, delay in delays:
        is_used |= (columns == column) & (lags >= delay) & (lags < delay + order)
    used = [*np.flatnonzero(is_used), len(lags)]
    both = [*used, *range(regression.width, len(gram))]
    part, inputs = gram[np.ix_(both, both)], np.flatnonzero(columns[is_used] >= states)
    part[inputs, inputs] += shrinkage * residual_squares(part, ridge_fit(part, states, RIDGE)).min()
    weights = np.zeros((regression.width, states))
    weights[used] = ridge_fit(part, states, RIDGE)
    return weights
