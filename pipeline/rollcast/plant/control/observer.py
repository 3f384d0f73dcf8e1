"""The Kalman filter of a model's state and its disturbances, which take random walks."""

from typing import NamedTuple

import numpy as np

from rollcast.plant.system import StateSpace

# A load on an action is the usual disturbance. A bias on a state takes what no load explains.
BIAS_SHARE = 0.1
FREE = 1e3


class Observer(NamedTuple):
    """z' += (reading - y) gain. It starts from the steady state [reading, v, 1] start."""

    gain: np.ndarray
    start: np.ndarray


def kalman_observer(linear: StateSpace, noise: np.ndarray, actions: int, drift: float) -> Observer:
    """`noise` [S] and a load's `drift` in one step are standard deviations."""
    size, states = linear.order, len(noise)
    shares = np.concatenate(
        [np.zeros(size - actions - states), [1] * actions, [BIAS_SHARE] * states]
    )
    # Of [z', y]. In innovation form, one error drives both.
    driving = noise[:, None] * np.hstack([linear.noise_gain, np.eye(states)])
    fresh = driving.T @ driving + np.diag(np.pad(drift * shares, (0, states)) ** 2)
    gain = linear.kalman_gain(fresh)
    return Observer(gain, _steady_state(linear, np.where(shares > 0, shares, FREE)))


def _steady_state(linear: StateSpace, freedom: np.ndarray) -> np.ndarray:
    """z' = z and y = reading, with the least disturbance."""
    size, states = linear.order, linear.outputs
    unknown = linear.readout[:size] - np.eye(size, size + states)
    known = np.vstack([np.eye(states, size + states, size), -linear.readout[size:]])
    return known @ np.linalg.pinv(freedom[:, None] * unknown, 1e-10) * freedom
