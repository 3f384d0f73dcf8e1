"""The plants that a model leaves plausible, from the actions to the states, in standard units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollcast.plant.control.design import Design
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.identify.process.transfer import frequency_responses
from rollcast.plant.system import StateSpace


class Member(NamedTuple):
    """A system with many dead times is large, so its response comes from the model's own parts."""

    system: StateSpace
    response: np.ndarray  # [F, A, S]


def members_of(design: Design, frequencies: np.ndarray) -> Iterator[Member]:
    """The model itself comes first."""
    model, actions = design.model, design.record.actions
    if isinstance(model, ProcessModel):
        found = _of_process(model, frequencies)
    elif isinstance(model, StateSpaceModel) and model.is_linear:
        found = _of_state_space(model, frequencies)
    else:
        found = (Member(p, p.frequency_response(frequencies)) for p in design.plausible_plants)
    for system, response in found:
        a, b, c, d, k = system.matrices
        system = StateSpace.from_matrices(a, b[:, -actions:], c, d[:, -actions:], k)
        yield Member(system, response[:, -actions:])


def _of_process(model: ProcessModel, frequencies: np.ndarray) -> Iterator[Member]:
    states, inputs = model.findings.pairs.T
    for parameters in model.plants:
        response = np.zeros((len(frequencies), model.inputs, len(model.spec.states)), complex)
        for term, own in enumerate(frequency_responses(parameters, frequencies).T):
            response[:, inputs[term], states[term]] += own
        yield Member(model.realised(parameters), response)


def _of_state_space(model: StateSpaceModel, frequencies: np.ndarray) -> Iterator[Member]:
    members = model.fitted.system
    if model.has_nominal:
        # Fits that each left out one fold are far more alike than fits to other logs would be.
        spread = np.sqrt(max(model.members - 2, 1)) * (members.readout - members.readout[0])
        members = members._replace(readout=members.readout[0] + spread)
    systems = [members.member(index) for index in range(model.members)]
    columns, (taps, rows) = range(members.outputs, model.columns), np.transpose(model.delays)
    lags = np.exp(-1j * frequencies[:, None, None] * rows) * (taps == np.c_[columns])
    for system in systems if model.has_nominal else [members.averaged(), *systems]:
        response = lags @ system.frequency_response(frequencies)
        yield Member(system.with_input_delays(model.delays, columns), response)
