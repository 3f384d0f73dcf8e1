"""Batches of MPCs without their constraints, and of PIDs, for the trials."""

import numpy as np
import scipy

from rollcast.plant.control.design import Design
from rollcast.plant.control.law import LawInput
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.pid import next_integral, pid_terms
from rollcast.plant.control.trials import Told


class MpcGains:
    """The first move of the unconstrained optimum, for any weights on the moves."""

    def __init__(self, design: Design) -> None:
        linear, actions = design.linear, design.record.actions
        sizes = {"horizon": design.horizon, "dead_steps": design.dead_steps}
        self.mpc = MpcLaw(design.problem, linear, **sizes, move_weight=0.0)
        edges = np.cumsum([linear.order, linear.inputs - actions, len(design.tracked), actions])
        state, outside, setpoint, applied = np.hsplit(np.eye(edges[-1] + 1, edges[-1]), edges[:-1])
        reading = np.zeros((len(state), linear.outputs))
        found = self.mpc.programme(
            LawInput(state, reading, outside[:, None], setpoint[:, None], applied)
        )
        self.hessian, self.gradient = found.hessian[0], found.gradient.copy()
        self.gradient[:-1] -= self.gradient[-1]

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """[A, .]: on the observer's state, the outside inputs, the setpoints, the action and 1."""
        hessian = self.hessian + 2 * self.mpc.cost_of_moves(weights)
        first = np.linalg.solve(hessian, np.eye(len(hessian), self.mpc.actions))
        return -(self.gradient @ first).T


class MpcBatch:
    """All share the observer's model, which is mostly dead times and therefore sparse."""

    def __init__(self, design: Design, feedback: np.ndarray, observers: np.ndarray) -> None:
        """[laws, A, .] from `MpcGains`, and the observers' gains [laws, S, n]."""
        self.step = scipy.sparse.csr_array(design.linear.readout.T, dtype=np.float32)
        self.start, self.size = design.start, design.linear.order
        self.on_state = np.ascontiguousarray(feedback[..., : self.size], np.float32)
        self.on_rest, self.observers = (
            feedback[..., self.size :].mT,
            observers.mT.astype(np.float32),
        )
        self.joint = np.empty(0)  # [state, outside inputs, action and 1; laws; plants]

    def __call__(self, told: Told, applied: np.ndarray) -> np.ndarray:
        size, shape = self.size, applied.shape[:2]
        outside = np.broadcast_to(told.outside, (*shape, told.outside.shape[-1]))
        ones = np.ones((*shape, 1))
        if self.joint.size:
            self.joint[-1 - applied.shape[-1] : -1] = applied.transpose(2, 0, 1)
            following = (self.step @ self.joint.reshape(len(self.joint), -1)).reshape(-1, *shape)
            error = told.is_new * (told.reading - following[size:].transpose(1, 2, 0))
            correction = self.observers @ error.mT.astype(np.float32)
            np.add(following[:size], correction.swapaxes(0, 1), out=self.joint[:size])
        else:
            state = np.dstack([told.reading, outside, applied, ones]) @ self.start
            self.joint = np.dstack([state, outside, applied, ones]).transpose(2, 0, 1)
            self.joint = np.ascontiguousarray(self.joint, np.float32)
        self.joint[size : size + outside.shape[-1]] = outside.transpose(2, 0, 1)
        setpoint = np.broadcast_to(told.setpoint, (*shape, told.setpoint.shape[-1]))
        rest = np.concatenate([outside, setpoint, applied, ones], axis=-1) @ self.on_rest
        return applied + rest + (self.on_state @ self.joint[:size].swapaxes(0, 1)).mT


class PidBatch:
    def __init__(self, design: Design, pairs: np.ndarray, gains: np.ndarray) -> None:
        """`gains` are [laws, 3, loops]."""
        (self.loops, self.driven), self.measured = pairs, design.tracked[pairs[0]]
        self.gains = gains.swapaxes(0, 1)[:, :, None]
        self.memory: tuple[np.ndarray, ...] = ()

    def __call__(self, told: Told, applied: np.ndarray) -> np.ndarray:
        reading, given = told.reading[..., self.measured], applied[..., self.driven]
        integral, derivative, filtered = self.memory or (given, 0 * given, reading)
        integral = next_integral(self.gains, integral, derivative, given)
        terms = pid_terms(self.gains, reading, told.setpoint[..., self.loops], filtered)
        self.memory, wanted = (integral, *terms[1:]), applied.copy()
        wanted[..., self.driven] = integral + terms[0] + terms[1]
        return wanted
