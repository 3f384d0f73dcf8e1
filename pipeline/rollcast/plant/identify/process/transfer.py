"""A transfer function of second order with a fractional dead time. Times are in rows.

                  rate + lead s
    G(s) = ---------------------------- exp(-delay s)
             inertia s^2 + s + leak

Its gain is rate / leak. With no inertia it is a first-order lag of 1 / leak, and with no leak it
integrates. The fit is well posed near either case, as it would not be in gains and time constants.
"""

from typing import NamedTuple

import numpy as np
import scipy

from rollcast.plant.system import StateSpace

RATE, LEAK, DELAY, INERTIA, LEAD = range(5)
SIZE = 5
SLOW_LEAK = 0.007  # below which a plant integrates, as far as a forecast's window can tell
MAX_LEAK = 5.0  # a quicker lag cannot be told from none
LOWEST = np.array([-np.inf, 0, 0, 0, -np.inf])
HIGHEST = np.array([np.inf, MAX_LEAK, np.inf, np.inf, np.inf])


class Sampled(NamedTuple):
    """x' = a x + b [u(t - delay), u(t - delay - 1)], and the next reading is c x'."""

    a: np.ndarray  # [..., 2, 2], on the input over the denominator, and the slope of that
    b: np.ndarray  # [..., 2, 2]
    c: np.ndarray  # [..., 2]
    delay: np.ndarray  # [...], whole rows


def sampled(parameters: np.ndarray) -> Sampled:
    """[..., SIZE] -> the exact model for an input that is held over each row."""
    rate, leak, delay, inertia, lead = np.moveaxis(parameters.clip(LOWEST, HIGHEST), -1, 0)
    inertia, times = np.maximum(inertia, 1e-6), np.stack([np.ones_like(delay), 1 - delay % 1])
    # The nudges part a double pole, and move an integrator's off zero.
    root = np.sqrt(1 - 4 * inertia * leak + 1e-12j)
    poles = np.stack([-2 * (leak + 1e-14) / (1 + root), -(1 + root) / (2 * inertia)])[:, None]
    modes = np.expm1(poles * times) / root
    step, impulse, slope = (
        (part[0] - part[1]).real for part in (modes / poles, modes, modes * poles)
    )
    rows = [1 - leak * step[0], inertia * impulse[0]], [-leak * impulse[0], 1 + inertia * slope[0]]
    taps = [step[1], step[0] - step[1]], [impulse[1], impulse[0] - impulse[1]]
    a, b = (np.moveaxis(np.array(part), (0, 1), (-2, -1)) for part in (rows, taps))
    return Sampled(a, b, np.stack([rate, lead], axis=-1), delay.astype(int))


def respond(parameters: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Each of N transfer functions' output from a state of zero: [..., T] -> [N, ..., T].

    The first input stands for those that are still on their way.
    """
    a, b, c, delays = sampled(parameters)
    trace, steps = a[:, 0, 0] + a[:, 1, 1], np.arange(inputs.shape[-1])
    numerators, denominators = np.zeros((len(a), 3)), np.ones((len(a), 3))
    numerators[:, :2] = (c[:, None] @ b)[:, 0]
    numerators[:, 1:] += (c[:, None] @ a @ b)[:, 0] - trace[:, None] * numerators[:, :2]
    denominators[:, 1], denominators[:, 2] = -trace, np.linalg.det(a)
    outputs = np.zeros((len(a), *inputs.shape))
    for output, *polynomials, delay in zip(outputs, numerators, denominators, delays, strict=True):
        output[:] = scipy.signal.lfilter(*polynomials, inputs[..., (steps - delay).clip(0)])
    return outputs


def frequency_responses(parameters: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """[frequencies, N] of N transfer functions, in radians a row."""
    (a, b, c, delays), z = sampled(parameters), np.exp(1j * frequencies)[:, None, None, None]
    states = np.linalg.solve(z * np.eye(2) - a, b[..., :1] + b[..., 1:] / z)[..., 0]
    return (c * states).sum(axis=-1) * np.exp(-1j * frequencies[:, None] * delays)


def time_scale(parameters: np.ndarray) -> np.ndarray:
    """The sum of the lags, which is infinite for an integrator."""
    with np.errstate(divide="ignore"):
        return 1 / parameters[..., LEAK].clip(0)


def realised(parameters: np.ndarray, pairs: np.ndarray, states: int, inputs: int) -> StateSpace:
    """P transfer functions as one system, each from input `pairs[p, 1]` to state `pairs[p, 0]`."""
    a, b, c, whole = sampled(parameters)
    reads = np.eye(states)[pairs[:, 0]].T.repeat(2, axis=1) * c.ravel()
    a, b = (scipy.linalg.block_diag(*part, np.zeros((0, 0))) for part in (a, b))
    # A first-order lag has no use for the slope.
    is_kept = np.column_stack([np.ones(len(c), bool), parameters[:, INERTIA:].any(axis=1)]).ravel()
    matrices = a[is_kept][:, is_kept], b[is_kept], (reads @ a)[:, is_kept], reads @ b
    system = StateSpace.from_matrices(*matrices, np.zeros((is_kept.sum(), states)))
    taps = [
        (column, rows + more)
        for column, rows in zip(pairs[:, 1], whole, strict=True)
        for more in (0, 1)
    ]
    return system.with_input_delays(taps, range(inputs))
