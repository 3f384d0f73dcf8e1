"""The observer in service, on tensors in the data's units."""

import torch
from torch import Tensor, nn

from rollcast.actors.limits import constant
from rollcast.maths.state_space import advance
from rollcast.plant.control.observer import Observer
from rollcast.plant.control.problem import ControlProblem
from rollcast.plant.system import StateSpace


class Estimator(nn.Module):
    """A row holds the states, the outside inputs and the encoded action."""

    def __init__(self, problem: ControlProblem, dynamics: StateSpace, observer: Observer) -> None:
        super().__init__()
        self.hidden, self.readout = constant(dynamics.hidden), constant(dynamics.readout)
        self.gain, self.start = constant(observer.gain), constant(observer.start)
        self.mean, self.deviation = map(constant, problem.scales)
        self.states, self.actions = len(observer.gain), problem.actions.shape[1]
        self.measured = len(self.mean) - self.actions

    def standard(self, values: Tensor, columns: slice | list[int]) -> Tensor:
        return (values - self.mean[columns]) / self.deviation[columns]

    def predict(self, state: Tensor, readings: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next state before its correction, and the readings that it expects."""
        count = self.states
        inputs = self._row(readings, action)[:, count:]
        state, predicted = advance(self.hidden, self.readout, state, inputs)
        return state, self.mean[:count] + self.deviation[:count] * predicted

    def correct(self, state: Tensor, innovation: Tensor, is_offset: Tensor) -> Tensor:
        """An offset goes whole into that state's bias, since the gain would take it for a trend."""
        count = self.states
        error, is_offset = innovation[:, :count] / self.deviation[:count], is_offset[:, :count]
        state = state + error.where(~is_offset, 0.0) @ self.gain
        return torch.cat([state[:, :-count], state[:, -count:] + error * is_offset], dim=1)

    def steady_state(self, readings: Tensor, action: Tensor) -> Tensor:
        return self._row(readings, action) @ self.start[:-1] + self.start[-1]

    def resting_action(self, readings: Tensor) -> Tensor:
        """The one that holds the plant where it is: the log's mean plus the load that it needs."""
        measured = self.measured
        loads = self.start[:, -self.states - self.actions : -self.states]
        load = self.standard(readings[:, :measured], slice(measured)) @ loads[:measured] + loads[-1]
        return self.mean[measured:] + self.deviation[measured:] * load

    def _row(self, readings: Tensor, action: Tensor) -> Tensor:
        return self.standard(torch.cat([readings[:, : self.measured], action], dim=1), slice(None))
