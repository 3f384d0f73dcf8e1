"""Linear starting models, by subspace identification from a long ARX fit.

The state is what the past says about the future. Taking that from the ARX model, and not from a
regression on future inputs, keeps it unbiased under feedback, as in predictor-based methods.
"""

from collections.abc import Sequence

import numpy as np

from rollcast.plant.identify.arx import arx_forecast, ridge_fit
from rollcast.plant.identify.parameters import Parameters, longest_delay
from rollcast.plant.log import Record, flat
from rollcast.plant.system import InputDelay, StateSpace, observer_form

MAX_ROWS = 10_000
RIDGE = 1e-8
ENCODER_RIDGE = 1e-5


class Subspace:
    """The directions of the state, strongest first, from the training `blocks` alone."""

    def __init__(
        self,
        record: Record,
        arx: np.ndarray,
        delays: Sequence[InputDelay],
        blocks: np.ndarray,
        steps: int,
    ) -> None:
        starts = record.positions[blocks[record.block[record.positions]]]
        starts = starts[:: 1 + len(starts) // MAX_ROWS]
        rows, self.target = record.rows(starts), record.target[starts]
        self.inputs = np.column_stack(
            [*(rows[-1 - d, :, c] for c, d in delays), np.ones(len(starts))]
        )
        free = _free_response(record, arx, delays, steps)
        centre = flat(rows).mean(axis=0)
        _, sizes, directions = np.linalg.svd((flat(rows) - centre) @ free, full_matrices=False)
        sizes = np.maximum(sizes, 1e-6 * sizes[0] + 1e-9) / np.sqrt(len(starts))
        projection = free @ directions.T / sizes

        def state_of(window: np.ndarray) -> np.ndarray:
            return (flat(window) - centre) @ projection

        following = np.roll(rows, -1, axis=0)
        following[-1, :, : record.states] = self.target
        self.state, self.following = state_of(rows), state_of(following)
        # The observer reads the window from where its delays begin, so the encoder aims there.
        earlier = state_of(record.rows(record.places(starts, 1)[longest_delay(delays)]))
        self.encoder = fit_encoder(record, rows, earlier)

    def plant(self, order: int) -> Parameters:
        """A, B, C and D by least squares, and the Kalman gain for what they leave."""
        order = min(order, self.state.shape[1])
        inputs = np.hstack([self.state[:, :order], self.inputs])
        outputs = np.hstack([self.following[:, :order], self.target])
        readout = _regress(inputs, outputs, RIDGE)
        errors = outputs - inputs @ readout
        noise = errors.T @ errors / len(errors)
        noise += np.diag(1e-3 * noise.diagonal() + 1e-10)
        system = StateSpace(readout[:, :0], readout, np.zeros((self.target.shape[1], order)))
        system = system._replace(noise_gain=system.kalman_gain(noise))
        return Parameters.of(system, self.encoder[:, :order])


def arx_plant(weights: np.ndarray, history: int, columns: int) -> Parameters:
    """The ARX model itself, with every input at no delay."""
    states = weights.shape[1]
    a, b, c, d, gain = observer_form(weights[:-1].reshape(-1, columns, states)).matrices
    constant = weights[-1][:, None]
    readout = np.block([[a, b, gain @ constant], [c, d, constant]])
    encoder = np.zeros((history * columns + 1, len(a)))
    encoder[:states] = gain.T  # the window's first states, which no step predicts
    return Parameters(np.zeros((readout.shape[1], 0)), readout, gain, encoder)


def fit_encoder(record: Record, windows: np.ndarray, states: np.ndarray) -> np.ndarray:
    """From rows [history, N, columns]. Their last action is not yet known, so it gets no weight."""
    table = np.column_stack([flat(windows), np.ones(len(states))])
    table[:, table.shape[1] - 1 - record.actions : -1] = 0
    return _regress(table, states, ENCODER_RIDGE)


def _free_response(
    record: Record, arx: np.ndarray, delays: Sequence[InputDelay], steps: int
) -> np.ndarray:
    """[history * columns, steps * S]: what each number in a window adds to the coming states."""
    history, columns = record.history, record.columns
    units = np.eye(history * columns).reshape(-1, history, columns).swapaxes(0, 1).copy()
    for column, delay in dict(reversed(delays)).items():
        units[history - 1 - delay :, :, column] = 0  # still on its way, so it is no state yet
    rows = np.pad(units, [(0, steps - 1), (0, 0), (0, 0)])
    return flat(arx_forecast(np.vstack([arx[:-1], 0 * arx[-1]]), history, rows))


def _regress(inputs: np.ndarray, outputs: np.ndarray, ridge: float) -> np.ndarray:
    table = np.hstack([inputs, outputs])
    return ridge_fit(table.T @ table, outputs.shape[1], ridge)
