"""The one state-space type, which models are fitted as and controllers are designed on.

It is in innovation form. With the inputs u of one row, y predicts the readings of the next:

    y  = C x + D u
    x' = A x + B u + K (reading - y)

A constant and a layer of hidden units may add to both. All vectors are rows, so with f = [x, u, 1]:

    [x', y] = [f, tanh(f hidden)] readout        and then x' += (reading - y) noise_gain

`maths.state_space.advance` takes the same step on tensors.
"""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

if TYPE_CHECKING:
    from rollcast.data.spec import Spec

InputDelay = tuple[int, int]  # a column, and by how many rows it is delayed

MAX_DOUBLINGS = 12  # of the steps of the Riccati recursion
MAX_VARIANCE = 1e12


class Readings(NamedTuple):
    """What the observer is told at each of the first steps of a run, as [steps, N, S].

    It takes in errors between `lower` and `upper`. Both are 0 for a reading that it is not shown,
    and one is 0 for a sensor at the end of its range, which only bounds the truth.
    """

    measured: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, measured: np.ndarray, limits: np.ndarray) -> "Readings":
        """`limits` [3, S] are the ends of each sensor's range, and the largest error taken in."""
        low, high, reach = limits
        lower = np.where(measured >= high - 1e-6, 0.0, -reach)
        return cls(measured, lower, np.where(measured <= low + 1e-6, 0.0, reach))


class Simulation(NamedTuple):
    """Each but `start` is [steps, ..., N, .]."""

    state: np.ndarray  # after each step
    predicted: np.ndarray
    units: np.ndarray
    innovation: np.ndarray  # of the steps that have readings
    start: np.ndarray


class StateSpace(NamedTuple):
    """Of order n, with m inputs, S outputs and H hidden units. Members are a leading axis."""

    hidden: np.ndarray  # [..., n + m + 1, H]
    readout: np.ndarray  # [..., n + m + 1 + H, n + S]
    noise_gain: np.ndarray  # [..., S, n]

    @classmethod
    def from_matrices(
        cls, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, k: np.ndarray
    ) -> "StateSpace":
        readout = _padded(np.block([[a, b], [c, d]]).mT, rows=1)
        return cls(readout[..., :0], readout, k.mT)

    @classmethod
    def stack(cls, members: Sequence["StateSpace"]) -> "StateSpace":
        return cls._make(np.stack(parts) for parts in zip(*members, strict=True))

    def member(self, index: int | slice) -> "StateSpace":
        return StateSpace(*(part[index] for part in self))

    @property
    def order(self) -> int:
        return self.noise_gain.shape[-1]

    @property
    def inputs(self) -> int:
        return self.hidden.shape[-2] - self.order - 1

    @property
    def outputs(self) -> int:
        return self.noise_gain.shape[-2]

    @property
    def is_linear(self) -> bool:
        return not self.hidden.shape[-1]

    @property
    def matrices(self) -> tuple[np.ndarray, ...]:
        """A, B, C, D and K of a linear system."""
        n, both = self.order, self.readout[..., : self.order + self.inputs, :].mT
        a, b, c, d = both[..., :n, :n], both[..., :n, n:], both[..., n:, :n], both[..., n:, n:]
        return a, b, c, d, self.noise_gain.mT

    @property
    def spectral_radius(self) -> np.ndarray:
        return np.abs(np.linalg.eigvals(self.matrices[0])).max(axis=-1, initial=0)

    def run(
        self,
        state: np.ndarray,
        inputs: np.ndarray,
        readings: Readings | None = None,
        noise: np.ndarray | None = None,
    ) -> Simulation:
        """From `state` [..., N, n] under `inputs` [steps, N, m], or each member under its own.

        Beyond the `readings` it runs free, or is driven by the innovations in `noise`.
        """
        order, (width, units) = self.order, self.hidden.shape[-2:]
        first = np.concatenate([self.hidden, self.readout[..., :width, :]], axis=-1)
        on_state = np.ascontiguousarray(first[..., :order, :])
        on_units = np.ascontiguousarray(self.readout[..., width:, :])
        sums = (inputs[:, None] if first.ndim >= inputs.ndim else inputs) @ first[..., order:-1, :]
        sums += first[..., -1:, :]
        active, outputs = np.empty_like(sums[..., :units]), sums[..., units:]
        states, predicted = outputs[..., :order], outputs[..., order:]
        innovation = np.empty_like(predicted[: len(readings.measured) if readings else 0])
        start = state
        for k in range(len(inputs)):
            sums[k] += state @ on_state
            if units:
                outputs[k] += np.tanh(sums[k, ..., :units], out=active[k]) @ on_units
            state = states[k]
            if readings and k < len(innovation):
                error = np.maximum(readings.measured[k] - predicted[k], readings.lower[k])
                state += np.minimum(error, readings.upper[k], out=innovation[k]) @ self.noise_gain
            elif noise is not None:
                state += noise[k] @ self.noise_gain
        return Simulation(states, predicted, active, innovation, start)

    def step(self, state: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next state before any correction, and y."""
        run = self.run(state, inputs[None])
        return run.state[0], run.predicted[0]

    def step_response(self, steps: int) -> np.ndarray:
        """[steps, ..., m, S] of a linear system, from the first row after the step on."""
        inputs = np.tile(np.eye(1 + self.inputs, self.inputs, -1), (steps, 1, 1))
        with np.errstate(all="ignore"):
            runs = self.run(np.zeros((1 + self.inputs, self.order)), inputs).predicted
            return runs[..., 1:, :] - runs[..., :1, :]

    def held_response(self, steps: int) -> np.ndarray:
        """[n + m + 1, steps, S]: what [x, u, 1] adds to a linear system's outputs, if u is held."""
        n, responses = self.order, [self.readout[:, self.order :]]
        for _ in range(steps - 1):
            responses.append(self.readout[:, :n] @ responses[-1][:n])
            responses[-1][n:] += responses[-2][n:]
        return np.stack(responses, axis=1)

    def frequency_response(self, frequencies: np.ndarray) -> np.ndarray:
        """[frequencies, ..., m, S] of a linear system, in radians a row.

        It leads from a log's inputs to its readings, so it holds the row by which y looks ahead.
        """
        if self.readout.ndim > 2:
            members = map(self.member, range(len(self.readout)))
            return np.stack([own.frequency_response(frequencies) for own in members], axis=1)
        a, b, c, d, _ = self.matrices
        # In a triangular form, a frequency costs the square of the order and not its cube.
        triangle, basis = scipy.linalg.rsf2csf(*scipy.linalg.schur(-a)) if len(a) else (a, a)
        triangle, poles = np.asfortranarray(triangle, complex), triangle.diagonal().copy()
        b, c, found = np.asfortranarray(basis.conj().T @ b), c @ basis, []
        for z in np.exp(1j * np.asarray(frequencies)):
            np.fill_diagonal(triangle, z + poles)
            states = scipy.linalg.solve_triangular(triangle, b, check_finite=False)
            found.append((c @ states + d) / z)
        return np.stack(found).mT

    def kalman_gain(self, covariance: np.ndarray) -> np.ndarray:
        """[..., S, n] for a linear system with noise of that `covariance` on [x', y].

        The Riccati recursion is solved by doubling (Anderson 1978). Unlike a direct solver, that
        also serves disturbances which no reading tells apart: their variance has no limit, but
        the gain has one.
        """
        n, solve = self.order, np.linalg.solve
        step, measured = self.readout[..., :n, :], covariance[..., n:, n:]
        direct = solve(measured, covariance[..., n:, :n])  # what a reading tells of the noise on x'
        transition = step[..., :n] - step[..., n:] @ direct
        information = step[..., n:] @ solve(measured, step[..., n:].mT)
        variance = covariance[..., :n, :n] - covariance[..., :n, n:] @ direct
        for _ in range(MAX_DOUBLINGS):
            mixing = np.linalg.inv(np.eye(n) + information @ variance)
            added = transition.mT @ variance @ mixing @ transition
            if not 1e-12 * np.abs(variance).max() < np.abs(added).max() < MAX_VARIANCE:
                break
            variance = variance + (added + added.mT) / 2
            information = information + transition @ mixing @ information @ transition.mT
            transition = transition @ mixing @ transition
        joint = step.mT @ variance @ step + covariance
        return solve(joint[..., n:, n:], joint[..., n:, :n])

    def linearised(self, states: np.ndarray, inputs: np.ndarray) -> "StateSpace":
        """With each hidden unit replaced by its mean slope and level over these N points."""
        n, width = self.order, self.hidden.shape[-2]
        sums = states @ self.hidden[..., :n, :] + inputs @ self.hidden[..., n:-1, :]
        sums = sums + self.hidden[..., -1:, :]
        slopes = np.mean(1 - np.tanh(sums) ** 2, axis=-2, keepdims=True)
        lines = self.hidden * slopes
        lines[..., -1, :] += np.mean(np.tanh(sums) - slopes * sums, axis=-2)
        readout = self.readout[..., :width, :] + lines @ self.readout[..., width:, :]
        return StateSpace(self.hidden[..., :0], readout, self.noise_gain)

    def rescaled(
        self, inputs: np.ndarray, outputs: np.ndarray, states: np.ndarray | None = None
    ) -> "StateSpace":
        """The same system, for signals that are these many times as large."""
        states = np.ones(self.order) if states is None else states
        given = np.concatenate([states, inputs, np.ones(1 + self.hidden.shape[-1])])[:, None]
        return StateSpace(
            self.hidden / given[: self.hidden.shape[-2]],
            self.readout / given * np.concatenate([states, outputs]),
            self.noise_gain / outputs[:, None] * states,
        )

    def augmented(self, feed: np.ndarray, following: np.ndarray) -> "StateSpace":
        """With k more states w after x, and new inputs v.

        [w, v] `feed` gives the old inputs, and [w, v] `following` the next w.
        """
        n, width, added = self.order, self.hidden.shape[-2], following.shape[1]
        old = scipy.linalg.block_diag(np.eye(n), feed, 1.0)  # from [x, w, v, 1]
        both = np.concatenate(
            [old @ self.readout[..., :width, :], self.readout[..., width:, :]], axis=-2
        )
        own = np.zeros((*both.shape[:-1], added))
        own[..., n : n + len(following), :] = following
        readout = np.concatenate([both[..., :n], own, both[..., n:]], axis=-1)
        return StateSpace(old @ self.hidden, readout, _padded(self.noise_gain, columns=added))

    def with_input_delays(
        self, delays: Sequence[InputDelay], columns: Sequence[int]
    ) -> "StateSpace":
        """From a system whose input i is `delays[i]`, one whose inputs are the present `columns`.

        Each row of delay takes a state after those of x, in the order of `delay_line`.
        """
        line = delay_line(delays)
        signals = [*line, *((column, 0) for column in columns)]
        picks, place = np.eye(len(signals)), {signal: i for i, signal in enumerate(signals)}
        feed = picks[:, [place[column, rows] for column, rows in delays]]
        return self.augmented(feed, picks[:, [place[column, rows - 1] for column, rows in line]])

    def averaged(self, coupled: bool = False) -> "StateSpace":
        """One system for the mean of the members, whose states stand side by side.

        `coupled` members take in that mean as if it were a reading, which keeps them together.
        """
        n, width, side_by_side = self.order, self.hidden.shape[-2], scipy.linalg.block_diag

        def joined(part: np.ndarray) -> np.ndarray:
            """Each member reads its own state and units, and the inputs that all share."""
            rows = side_by_side(*part[:, :n]), np.hstack(list(part[:, n:width]))
            return np.vstack([*rows, side_by_side(*part[:, width:])])

        hidden = joined(self.hidden)[: len(self.hidden) * n + width - n]
        following, each = joined(self.readout[..., :n]), joined(self.readout[..., n:])
        mean = each.reshape(len(each), len(self.readout), -1).mean(axis=1)
        noise_gain = np.hstack(list(self.noise_gain))
        if coupled:
            following = following + mean @ noise_gain - each @ side_by_side(*self.noise_gain)
        return StateSpace(hidden, np.hstack([following, mean]), noise_gain)

    def to_scipy(self, spec: "Spec") -> "scipy.signal.StateSpace":
        """For a linear system on a row's outside inputs and action.

        The result leads from a log's rows of actions and outside inputs to its rows of states, and
        has their `input_names` and `output_names`.
        """
        first, observed = len(spec.states), len(spec.observed)
        is_own = spec.acts_on == "own_row"
        delays = [(c, int(c < observed or not is_own)) for c in range(first, first + self.inputs)]
        columns = [c for own in spec.input_columns.values() for c in range(own.start, own.stop)]
        matrices = self.with_input_delays(delays, columns).matrices[:4]
        system = scipy.signal.StateSpace(*matrices, dt=spec.period_s or 1.0)
        actions = [[f"{a.name}={x:g}" for x in a.levels] or [a.name] for a in spec.actions]
        system.input_names = [*chain(*actions), *spec.outside]
        system.output_names = list(spec.states)
        return system


def delay_line(delays: Sequence[InputDelay]) -> list[InputDelay]:
    """The past values that are still on their way: by column, and the newest first."""
    return sorted({(column, rows) for column, delay in delays for rows in range(1, delay + 1)})


def observer_form(lags: np.ndarray) -> StateSpace:
    """An ARX model, from its weights [order, columns, S] with the oldest row first.

    The inputs are the columns after the S outputs. Block i of the state holds what the rows so far
    add to the outputs i + 1 rows ahead.
    """
    order, _, outputs = lags.shape
    newest_first = lags[::-1].transpose(0, 2, 1).reshape(order * outputs, -1)
    k, inputs = newest_first[:, :outputs], newest_first[:, outputs:]
    shift, c, d = np.eye(len(k), k=outputs), np.eye(outputs, len(k)), inputs[:outputs]
    return StateSpace.from_matrices(shift + k @ c, shift @ inputs + k @ d, c, d, k)


def _padded(matrices: np.ndarray, rows: int = 0, columns: int = 0) -> np.ndarray:
    return np.pad(matrices, [*[(0, 0)] * (matrices.ndim - 2), (0, rows), (0, columns)])
