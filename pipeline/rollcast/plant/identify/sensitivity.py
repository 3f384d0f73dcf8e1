"""The Jacobian of a run's predictions, by carrying the state's sensitivities forward beside it."""

from collections.abc import Iterator

import numpy as np

from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.system import Readings, Simulation

CACHED_NUMBERS = 150_000  # so that a step's sensitivities stay in the processor's cache


def jacobians(
    plant: Parameters, run: Simulation, inputs: np.ndarray, readings: Readings, first: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """For some segments at a time, float32 [K - first, segments, S, parameters]."""
    count, size = inputs.shape[1], len(plant.readout) * plant.vector.size
    pieces = -(-count * size // CACHED_NUMBERS)
    each = -(-count // pieces)
    # Where the observer took in the whole error, so that a prediction moves the next state.
    is_fed = readings.measured - run.predicted[: len(run.innovation)] == run.innovation
    before = np.concatenate([run.start[None], run.state[:-1]])
    constant = np.ones((*inputs.shape[:2], 1))
    for some in (slice(start, start + each) for start in range(0, count, each)):
        parts = [part[:, some] for part in (before, inputs, constant, run.units)]
        features = np.concatenate(parts, axis=-1, dtype=np.float32)
        innovation, fed = (part[:, some].astype(np.float32) for part in (run.innovation, is_fed))
        yield some, _propagate(plant, features, innovation, fed, first)


def _propagate(
    plant: Parameters, features: np.ndarray, innovation: np.ndarray, fed: np.ndarray, first: int
) -> np.ndarray:
    hidden, readout, gain = (part.astype(np.float32) for part in plant[:3])
    (order, states), (width, units) = gain.shape, hidden.shape
    steps, count, _ = features.shape
    # Derivatives of [x', y] by the hidden units' sums and by x, with the observer's loop closed.
    by_sums = np.multiply(readout[:, width:], 1 - features[:, :, None, width:] ** 2, order="C")
    by_state = readout[:, :order] + by_sums @ hidden[:order].T
    feedback = gain * fed[:, :, None]
    for slopes in (by_sums, by_state):
        slopes[: len(fed), :, :order] -= feedback @ slopes[: len(fed), :, order:]

    jacobian = np.empty((steps - first, count, states, plant.vector.size), np.float32)
    buffers = np.zeros((2, count, order + states, jacobian.shape[-1]), np.float32)
    ends = hidden.size, hidden.size + readout.size
    of_hidden = buffers[..., : ends[0]]
    sums_by_hidden = np.zeros((count, units, hidden.size), np.float32)
    own_hidden = np.einsum("bhzh->bhz", sums_by_hidden.reshape(count, units, width, units))
    of_readout = buffers[..., ends[0] : ends[1]].reshape(2, count, order + states, *readout.shape)
    of_gain = buffers[:, :, :order, ends[1] :].reshape(2, count, order, order, states)
    # Views of the diagonals: a row of weights moves its own output.
    own_readout, own_gain = (np.einsum("abiij->abij", part) for part in (of_readout, of_gain))
    for k in range(steps):
        now = k % 2
        np.matmul(by_state[k], buffers[1 - now, :, :order], out=buffers[now])
        own_readout[now] += features[k, :, None]
        if units:
            own_hidden[:] = features[k, :, None, :width]
            of_hidden[now] += by_sums[k] @ sums_by_hidden
        if k < len(fed):
            of_readout[now, :, :order, order:] -= (
                feedback[k, ..., None] * features[k, :, None, None]
            )
            own_gain[now] += innovation[k, :, None]
        if k >= first:
            jacobian[k - first] = buffers[now, :, order:]
    return jacobian
