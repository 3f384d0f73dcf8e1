"""How well a log pins down each action's effect, whether or not a controller ran."""

import numpy as np

from rollcast.plant.identify.arx import ArxFamily, residual_squares, ridge_fit
from rollcast.plant.log import Record
from rollcast.plant.system import observer_form

DRAWS, RIDGE = 30, 1e-12
MIN_ORDER = 4  # which holds a PID's own law, so that its lack of information shows
RESPONSE_STEPS = 20  # beyond the model's order, which covers the dead time
OUTLIER = 9.0  # times the median size of an action's surprises


def relative_errors(arx: ArxFamily) -> np.ndarray:
    """For each encoded action, the standard error of its step response, over that response.

    It comes from the covariance of an ARX fit. Under feedback alone the columns are collinear, and
    the error is huge, however well the model forecasts. Setpoint changes and manual moves lower it.
    """
    record, order, rng = arx.record, _order(arx), np.random.default_rng(0)
    first = arx.regression.width - 1 - order * record.columns
    gram = arx.regression.grams.sum(axis=0)[first:, first:]
    weights = ridge_fit(gram, record.states, RIDGE)
    rows = max(gram[len(weights) - 1, len(weights) - 1] - len(weights), 1)
    noise = np.sqrt(residual_squares(gram, weights) / rows)
    sizes, directions = np.linalg.eigh(gram[: len(weights), : len(weights)])
    spread = directions / np.sqrt(sizes.clip(RIDGE * sizes.max()))
    draws = weights + spread @ rng.standard_normal((DRAWS, *weights.shape)) * noise
    steps = min(order + RESPONSE_STEPS, max(arx.steps, 5))
    with np.errstate(all="ignore"):
        centre = _step_responses(weights, record, steps)
        misses = [
            np.linalg.norm(_step_responses(w, record, steps) - centre, axis=(0, 2)) for w in draws
        ]
        errors = np.nan_to_num(misses / np.linalg.norm(centre, axis=(0, 2)), nan=np.inf)
        return np.median(errors, axis=0)


def outliers(arx: ArxFamily) -> np.ndarray:
    """For each encoded action, how often it leaves by far the linear law that it usually follows.

    A steady trickle of small surprises does not count. It may be the controller's answer to
    something that the log lacks or rounds, which would bias the fit.
    """
    record = arx.record
    rows = record.rows(record.positions)[-_order(arx) :].swapaxes(0, 1).reshape(len(record), -1)
    known, actions = np.hsplit(rows, [-record.actions])
    known = np.column_stack([known, np.ones(len(known))])
    surprises = np.abs(actions - known @ np.linalg.lstsq(known, actions)[0])
    is_outlier = surprises > OUTLIER * np.maximum(np.median(surprises, axis=0), 1e-3)
    return (is_outlier[1:] & ~is_outlier[:-1]).sum(axis=0)


def _order(arx: ArxFamily) -> int:
    return min(max(arx.best_order, MIN_ORDER), arx.orders[-1])


def _step_responses(weights: np.ndarray, record: Record, steps: int) -> np.ndarray:
    """[steps, A, S]."""
    system = observer_form(weights[:-1].reshape(-1, record.columns, record.states))
    return system.step_response(steps)[:, -record.actions :]
