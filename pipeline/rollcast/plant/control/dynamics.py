"""A model as one system, with the disturbance states that make control offset-free.

All is in standard units. The inputs are the outside inputs and then the action. The state holds
the members' states, a line of past values for each dead time, a load that adds to each action, and
a bias that adds to each of the plant's states. The disturbances stay as they are.
"""

import numpy as np
import torch

from rollcast.models.base import WorldModel
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.log import Record, Scales, flat
from rollcast.plant.system import StateSpace, delay_line


def dynamics_of(
    model: WorldModel, record: Record, positions: np.ndarray
) -> tuple[StateSpace, np.ndarray]:
    """And its state [N, n] at those positions. A network of windows is linearised."""
    rows = record.rows(positions)
    windows = flat(record.scales.restore(rows)).astype(np.float32)
    windows, actions = np.hsplit(windows, [model.spec.window_size(model.history)])
    if isinstance(model, ProcessModel):
        system, state = model.nominal, np.zeros((len(positions), model.nominal.order))
    elif isinstance(model, StateSpaceModel):
        mean = model.fitted.system.member(model.predicting).averaged(coupled=True)
        system = mean.with_input_delays(model.delays, range(record.states, record.columns))
        carry = model.start(torch.from_numpy(windows).to(model.device)).numpy(force=True)
        past = [rows[-1 - lag, :, column] for column, lag in delay_line(model.delays)]
        state = np.column_stack([carry[:, windows.shape[1] :][:, : mean.order], *past])
    else:
        usual = np.square(rows).sum(axis=(0, 2)).argmin(keepdims=True)
        local = model.local_model(windows[usual], actions[usual])
        system = in_standard_units(local, record.scales)
        state = np.zeros((len(positions), system.order))
    undisturbed = np.pad(state, [(0, 0), (0, record.actions + record.states)])
    return with_disturbances(system, record.actions), undisturbed


def with_disturbances(system: StateSpace, actions: int) -> StateSpace:
    """The last states become a load on each of the last `actions` inputs, and the biases."""
    inputs, outputs, added = system.inputs, system.outputs, actions + system.outputs
    feed = np.vstack([np.eye(inputs)[inputs - actions :], np.zeros((outputs, inputs))])
    system = system.augmented(np.vstack([feed, np.eye(inputs)]), np.eye(added + inputs, added))
    system.readout[..., system.order - outputs : system.order, -outputs:] = np.eye(outputs)
    return system


def in_standard_units(local: StateSpace, scales: Scales) -> StateSpace:
    """It takes the log's mean for a steady state. The disturbance states make up for the rest."""
    of_outputs, of_inputs = np.split(1 / scales.deviation, [local.outputs])
    # An ARX model's state has the units of its outputs.
    return local.rescaled(of_inputs, of_outputs, np.resize(of_outputs, local.order))
