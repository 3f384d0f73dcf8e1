"""The Kalman filter of a model's state and its disturbances, which take random walks."""

from typing import NamedTuple

import numpy as np

from rollcast.plant.system import StateSpace

# At the start, a load on an action is the usual disturbance. A bias takes what no load explains.
BIAS_SHARE = 0.1
FREE = 1e3


class Observer(NamedTuple):
    """z' += (reading - y) gain. It starts from the steady state [reading, v, 1] start."""

    gain: np.ndarray
    start: np.ndarray


def observer_gain(
    linear: StateSpace, noise: np.ndarray, drift: np.ndarray, spacing: int = 1
) -> np.ndarray:
    """`noise` [S] and the `drift` of each load and bias in one step are standard deviations.

    The readings come every `spacing` rows.
    """
    size, states = linear.order, len(noise)
    # Of [z', y]. In innovation form, one error drives both.
    driving = noise[:, None] * np.hstack([linear.noise_gain, np.eye(states)])
    fresh = driving.T @ driving + np.diag(np.pad(drift, (size - len(drift), states)) ** 2)
    readout, covariance = linear.readout.copy(), fresh
    for _ in range(spacing - 1):
        covariance = covariance + readout[:size].T @ fresh[:size, :size] @ readout[:size]
        readout[:size] = linear.readout[:size, :size] @ readout[:size]
    return linear._replace(readout=readout).kalman_gain(covariance)


def steady_start(linear: StateSpace, actions: int) -> np.ndarray:
    """z' = z and y = reading, with the least disturbance."""
    size, states = linear.order, linear.outputs
    freedom = np.repeat([FREE, 1, BIAS_SHARE], [size - actions - states, actions, states])
    unknown = linear.readout[:size] - np.eye(size, size + states)
    known = np.vstack([np.eye(states, size + states, size), -linear.readout[size:]])
    return known @ np.linalg.pinv(freedom[:, None] * unknown, 1e-10) * freedom
