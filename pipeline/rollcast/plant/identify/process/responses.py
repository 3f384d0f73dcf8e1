"""A process model's responses, read from its parameters and their covariance."""

import numpy as np

from rollcast.data.spec import Spec
from rollcast.plant.identify.process.findings import MAX_WIDENING, Findings
from rollcast.plant.identify.process.transfer import (
    DELAY,
    INERTIA,
    LEAK,
    RATE,
    respond,
    time_scale,
)
from rollcast.plant.responses import CONFIDENCE, UNKNOWN, Estimate, Response, settling_time

DRAWS, CURVES = 400, 40
MAX_STEPS = 20_000
SLOWEST = 1e-4  # the leak that stands for none in a gain's interval
RAMP_SHARE = 0.15  # of its ramp, that a plant which passes for an integrator may lose in its lags


def responses_of(found: Findings, spec: Spec) -> list[Response]:
    """A discrete action steps from its first level to its last."""
    plants, states = found.drawn(DRAWS, seed=0), len(spec.states)
    levels = {action.name: action.levels for action in spec.actions if action.levels}
    terms, responses = {(s, c): p for p, (s, c) in enumerate(found.pairs.tolist())}, []
    for state, name in enumerate(spec.states):
        for cause, own in spec.input_columns.items():
            column, step = own.stop - 1 - states, np.ptp(levels.get(cause, [0, 1]))
            unit = found.scales[1, state] / found.scales[1, own.stop - 1] / step
            blank = Response(name, cause)
            if not found.is_known[own.start - states : own.stop - states].any():
                responses.append(blank._replace(gap="the log does not show its effect"))
            elif (term := terms.get((state, column))) is None:
                gain, error = found.unused[state, column] * unit
                margin = 2 * MAX_WIDENING * error
                ends = min(gain - margin, 0), max(gain + margin, 0)
                responses.append(blank._replace(gain=Estimate(0.0, *ends)))
            else:
                each = np.vstack([found.parameters[term], plants[:, term]])
                responses.append(_of_term(blank, each, found.errors[term, LEAK], unit))
    return responses


def _of_term(blank: Response, plants: np.ndarray, leak_error: float, unit: float) -> Response:
    """`plants` [1 + DRAWS, SIZE] begin with the fit."""
    rate, leak, delay, inertia = plants[:, [RATE, LEAK, DELAY, INERTIA]].T
    lags = delay[0] + inertia[0] + 1
    may_integrate = leak[0] < 3 * leak_error or leak[0] < SLOWEST
    integrates = (
        may_integrate and leak[0] * lags < RAMP_SHARE / 3 and leak_error * lags < RAMP_SHARE
    )
    length = 8 * lags if integrates else delay[0] + 12 * max(time_scale(plants[0]), 2 * inertia[0])
    steps = np.arange(int(min(length, MAX_STEPS)) + 5) > 0
    curves = unit * respond(plants[: 1 + CURVES], 1.0 * steps)
    value, low, high = _estimate(delay)  # a time is known to half a row at best
    response = blank._replace(
        dead_time=Estimate(value, max(low - 0.5, 0), high + 0.5),
        ramp_rate=_estimate(unit * rate) if may_integrate else UNKNOWN,
        sign=int(np.sign(rate[0])),
        curve=curves[0],
        margin=np.quantile(np.abs(curves[1:] - curves[0]), CONFIDENCE, axis=0),
    )
    if integrates:
        return response
    settling = _estimate(np.array([settling_time(curve) for curve in curves], float))
    return response._replace(
        gain=_estimate(unit * rate / leak.clip(SLOWEST)),
        time_constant=_estimate(1 / leak.clip(SLOWEST)),
        settling_time=Estimate(settling.value, settling.low - 0.5, settling.high + 0.5),
    )


def _estimate(values: np.ndarray) -> Estimate:
    ends = np.quantile(values[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(float(values[0]), *ends.tolist())
