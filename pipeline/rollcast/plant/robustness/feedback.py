"""A control law without its constraints, as a linear system from the readings to the actions.

Its output is the action of the same row. All is in standard units and in deviations from rest.
"""

import numpy as np

from rollcast.plant.control.controller import Controller
from rollcast.plant.control.law import LawInput
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.pid import next_integral, pid_terms
from rollcast.plant.system import StateSpace


def pid_feedback(pairs: np.ndarray, gains: np.ndarray, states: int, actions: int) -> StateSpace:
    """`pairs` [2, loops] numbers each loop's state and action, and `gains` are as in `Pid`."""
    (measured, driven), count = pairs, pairs.shape[1]
    integral, filtered, readings = np.hsplit(np.eye(2 * count + states), [count, 2 * count])
    proportional, derivative, filtered = pid_terms(gains, readings[:, measured], 0, filtered)
    action = integral + proportional + derivative
    integral = next_integral(gains, integral, derivative, action)
    return _system(np.hstack([integral, filtered]), action @ np.eye(actions)[driven])


def mpc_feedback(controller: Controller, is_read: np.ndarray) -> StateSpace:
    """With its observer, which takes in the states that `is_read` [S].

    A nonlinear one is linearised at the log's mean.
    """
    gain, start = controller.config["observer"]
    dynamics, actions = controller.dynamics, len(controller.spec.actions)
    linear = dynamics.linearised(start[-1:], np.zeros((1, dynamics.inputs)))
    law, order = MpcLaw(controller.problem, linear, **controller.law.config), linear.order
    # The last row is all zeros, and gives the constant that is then taken off.
    size = order + actions + linear.outputs
    state, applied, reading = np.hsplit(np.eye(size + 1, size), [order, order + actions])
    outside = np.zeros((size + 1, linear.inputs - actions))
    state, predicted = linear.step(state, np.hstack([outside, applied]))
    state = state + is_read * (reading - predicted) @ gain
    setpoint = np.zeros((size + 1, 1, len(law.tracked)))
    now = LawInput(state, is_read * reading, outside[:, None], setpoint, applied)
    action = applied + law.programme(now).unconstrained()[:, :actions]
    following = np.hstack([state, action])
    following = following[:-1] - following[-1]
    return _system(following, following[:, order:])


def _system(following: np.ndarray, action: np.ndarray) -> StateSpace:
    """From what a unit of each state, and then of each reading, gives."""
    (a, b), (c, d) = (np.hsplit(part.T, [following.shape[1]]) for part in (following, action))
    return StateSpace.from_matrices(a, b, c, d, np.zeros_like(c.T))
