"""An ensemble of state-space models, as a world model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.data.spec import Spec
from rollcast.data.transitions import newest, slide
from rollcast.maths.gaussian import noise_like
from rollcast.maths.state_space import advance
from rollcast.models.base import Draw, Prediction, WorldModel
from rollcast.models.reward import RewardNet
from rollcast.plant.identify.parameters import (
    NUMBERS_AT_ONCE,
    Parameters,
    delayed_inputs,
    longest_delay,
    observed_state,
)
from rollcast.plant.log import Scales
from rollcast.plant.system import StateSpace
from rollcast.seeds import derive

STATE_LIMIT = 1e6  # so that an unstable plant's free run stays finite
MAX_STEPS_AT_ONCE = 100
MAX_NOISY_STEPS = 500_000  # for each member; a longer forecast makes do with fewer particles


class StateSpaceModel(WorldModel):
    """The carry is the window, and then the state of each member's observer.

    With `has_nominal`, the first member was fitted to all rows and gives the prediction. The others
    each left out a fold, and tell its uncertainty. Otherwise the members are averaged.
    """

    has_row_carry = True
    longest_past = 1000
    hidden: Tensor
    readout: Tensor
    gain: Tensor
    encoder: Tensor
    scales: Tensor
    limits: Tensor  # [3, S] as in `Readings.of`, in standard units like the next two
    noise: Tensor  # [S, S]: a root of the innovations' covariance
    change: Tensor  # [S]: the deviation of a step's change

    def __init__(
        self,
        spec: Spec,
        history: int,
        *,
        members: int,
        order: int,
        units: int,
        taps: Sequence[Sequence[int]],
        has_nominal: bool,
    ) -> None:
        """`taps` are the input delays, under the name that stored models give them."""
        sizes = {"members": members, "order": order, "units": units}
        super().__init__(
            spec, history, **sizes, taps=list(map(list, taps)), has_nominal=has_nominal
        )
        self.members, self.order, self.has_nominal = members, order, has_nominal
        self.is_linear = not units
        self.delays = [(column, delay) for column, delay in taps]
        self.columns, states = len(spec.observed) + spec.action_size, len(spec.states)
        width = order + len(taps) + 1
        shapes = {
            "hidden": (members, width, units),
            "readout": (members, order + states, width + units),
            "gain": (members, order, states),
            "encoder": (members, history * self.columns + 1, order),
            "scales": (2, self.columns),
            "limits": (3, states),
            "noise": (states, states),
            "change": (states,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.reward = RewardNet(spec) if spec.has_reward else None

    @property
    def fitted(self) -> Parameters:
        return Parameters._make(_array(getattr(self, name)) for name in Parameters._fields)

    @property
    def predicting(self) -> slice:
        """The members whose mean is the prediction."""
        return slice(1 if self.has_nominal else None)

    @property
    def standard(self) -> Scales:
        return Scales(*_array(self.scales))

    def predictor(self) -> "StateSpaceModel":
        if not self.has_nominal:
            return self
        sizes: dict[str, Any] = self.config | {"members": 1, "has_nominal": False}
        alone = StateSpaceModel(self.spec, self.history, **sizes)
        first = {name: getattr(self, name)[:1] for name in Parameters._fields}
        alone.load_state_dict(self.state_dict() | first)
        return alone.requires_grad_(False).to(self.device)

    def start(self, window: Tensor) -> Tensor:
        rows = self._rows(window, window.new_zeros(*window.shape[:-1], self.spec.action_size))
        state = rows.flatten(1) @ self.encoder[:, :-1] + self.encoder[:, -1:]
        for now in range(longest_delay(self.delays), self.history - 1):
            state, predicted = self._predict(state, rows[:, : now + 1])
            state = self._correct(state, predicted, rows[:, now + 1, : len(self.spec.states)])
        return self._carry(window, state)

    def observe(self, carry: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        window, state = self._parts(carry)
        state, predicted = self._predict(state, self._rows(window, action))
        mean, deviation = self.scales[:, : len(self.spec.states)]
        measured = (observation[..., : len(mean)].reshape(-1, len(mean)) - mean) / deviation
        state = self._correct(state, predicted, measured)
        return self._carry(slide(window, action, observation), state)

    def step(
        self, carry: Tensor, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Tensor, Prediction]:
        """Every member takes in the states that are given out, as if they had been measured."""
        (window, state), shape = self._parts(carry), carry.shape[:-1]
        state, predicted = self._predict(state, self._rows(window, action))
        states = self._outcome(predicted, draw, is_by_member=len(shape) > 1)
        mean, deviation = self.scales[:, : len(self.spec.states)]
        observation = (mean + deviation * states).reshape(*shape, len(mean))
        observation = torch.cat([observation, outside.expand(*shape, -1)], dim=-1)
        now = newest(window, len(self.spec.observed))
        prediction = Prediction(
            observation,
            self.reward(now, action, observation) if self.reward else None,
            self.termination_of(observation),
            self._uncertainty(predicted, draw.uncertainty).view(shape)
            if draw.uncertainty
            else None,
        )
        state = self._correct(state, predicted, states)
        return self._carry(slide(window, action, observation), state), prediction

    def estimate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.has_nominal:
            return super().estimate(values)
        return values[0], np.sqrt(self.members - 2) * values[1:].std(axis=0)  # the jackknife

    def member_runs(
        self, windows: np.ndarray, actions: np.ndarray, outside: np.ndarray
    ) -> np.ndarray:
        runs = np.concatenate([run[:, :, 0] for run in self._runs(windows, actions, outside)])
        return runs.swapaxes(0, 1)

    def simulate(
        self,
        windows: np.ndarray,
        actions: np.ndarray,
        outside: np.ndarray,
        particles: int,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        means, stds = [], []
        particles = min(particles, max(MAX_NOISY_STEPS // len(actions), 1))
        for run in self._runs(windows, actions, outside, particles, seed):
            means.append(self.estimate(run[:, :, 0].swapaxes(0, 1))[0])
            offsets = run[:, :, 1:] - means[-1][:, None, None]
            stds.append(np.sqrt(np.square(offsets).mean(axis=(1, 2))))
        return np.concatenate(means, dtype=np.float32), np.concatenate(stds, dtype=np.float32)

    def local_model(self, window: np.ndarray, action: np.ndarray) -> StateSpace:
        """Averaged members have states of their own, which stand side by side."""
        inputs, state = self._begin(window, action[None], window[None, :, :0])
        mean = self.fitted.system.linearised(state, inputs[0]).member(self.predicting).averaged()
        system = mean.with_input_delays(self.delays, range(mean.outputs, self.columns))
        of_states, of_inputs = np.split(self.standard.deviation, [mean.outputs])
        slopes = StateSpace.from_matrices(*system.matrices)  # without the constant
        return slopes.rescaled(of_inputs, of_states)

    def _begin(
        self, windows: np.ndarray, actions: np.ndarray, outside: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each step's inputs, and the state [E, N, n] after windows of any length."""
        past = np.hstack([windows, actions[0]]).reshape(len(windows), -1, self.columns)
        ahead = np.zeros((len(actions) - 1, len(windows), self.columns))
        ahead[..., len(self.spec.observed) :] = actions[1:]
        if len(ahead):
            ahead[..., len(self.spec.states) : len(self.spec.observed)] = outside[:-1]
        rows = self.standard.standard(np.concatenate([past.swapaxes(0, 1), ahead]))
        known = rows[: past.shape[1]]
        with np.errstate(all="ignore"):
            state = observed_state(
                self.fitted, known, self.history, self.delays, _array(self.limits)
            )
        return delayed_inputs(rows, self.delays)[-len(actions) :], state

    def _runs(
        self,
        windows: np.ndarray,
        actions: np.ndarray,
        outside: np.ndarray,
        particles: int = 0,
        seed: int = 0,
    ) -> Iterator[np.ndarray]:
        """Some steps at a time, [steps, E, 1 + particles, N, S]. The first run has no noise."""
        plant, rng = self.fitted, np.random.default_rng(derive(seed, "forecast"))
        inputs, state = self._begin(windows, actions, outside)
        state = np.tile(state, (1, 1 + particles, 1))
        numbers = state[..., 0].size * (self.readout.shape[1] + self.hidden.shape[2])
        steps = np.clip(NUMBERS_AT_ONCE // numbers, 1, MAX_STEPS_AT_ONCE)
        root, limits, scales = _array(self.noise), _array(self.limits), self.standard
        for first in range(0, len(inputs), steps):
            given = np.tile(inputs[first : first + steps], (1, 1 + particles, 1))
            shape = len(given), self.members, 1 + particles, len(windows), len(root)
            noise = np.zeros(shape)
            noise[:, :, 1:] = rng.standard_normal(noise[:, :, 1:].shape) @ root.T
            driving = noise.reshape(*shape[:2], -1, len(root)) if particles else None
            with np.errstate(all="ignore"):
                run = plant.system.run(state, given, noise=driving)
            state = np.nan_to_num(run.state[-1]).clip(-STATE_LIMIT, STATE_LIMIT)
            # The noise comes last, so that a saturated sensor's band keeps a width.
            yield scales.restore(
                np.nan_to_num(run.predicted).clip(*limits[:2]).reshape(shape) + noise
            )

    def _rows(self, window: Tensor, action: Tensor) -> Tensor:
        """[R, history, columns] in standard units, with all leading dimensions as one."""
        rows = torch.cat([window, action], dim=-1).reshape(-1, self.history, self.columns)
        return (rows - self.scales[0]) / self.scales[1]

    def _predict(self, state: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """From [E, R, n] and the rows up to now: the next state before its correction, and y."""
        places = [(-1 - delay) * self.columns + column for column, delay in self.delays]
        inputs = rows.flatten(1)[:, places].expand(self.members, -1, -1)
        return advance(self.hidden, self.readout.mT, state, inputs)

    def _correct(self, state: Tensor, predicted: Tensor, measured: Tensor) -> Tensor:
        low, high, reach = self.limits
        error = (measured - predicted).clamp(-reach, reach)
        is_censored = ((measured >= high - 1e-6) & (error < 0)) | (
            (measured <= low + 1e-6) & (error > 0)
        )
        state = state + error.masked_fill(is_censored, 0.0) @ self.gain.mT
        return state.clamp(-STATE_LIMIT, STATE_LIMIT)

    def _outcome(self, predicted: Tensor, draw: Draw, is_by_member: bool) -> Tensor:
        """[E, R, S] -> [R, S]: each row's own member, or a random one with noise, or the mean."""
        predicted = predicted.clamp(self.limits[0], self.limits[1])
        if is_by_member:
            own = predicted.unflatten(1, (self.members, -1))
            states = torch.cat([own[member, member] for member in range(self.members)])
        elif draw.sample:
            count, rng = predicted.shape[1], draw.rng
            picks = torch.randint(self.members, (count,), generator=rng, device=rng.device)
            states = predicted[picks.to(self.device), torch.arange(count, device=self.device)]
        else:
            states = predicted[0] if self.has_nominal else predicted.mean(dim=0)
        return states + noise_like(states, draw.rng) @ self.noise.T if draw.sample else states

    def _uncertainty(self, predicted: Tensor, measure: str) -> Tensor:
        """As an ensemble's: the worst member's norm, in deviations of the states' change."""
        offsets = predicted - predicted.mean(dim=0)
        if measure == "spread":
            offsets = (offsets.square() + self.noise.square().sum(dim=1)).sqrt()
        return torch.linalg.vector_norm(offsets / self.change, dim=-1).amax(dim=0)

    def _parts(self, carry: Tensor) -> tuple[Tensor, Tensor]:
        size = self.spec.window_size(self.history)
        state = carry[..., size:].reshape(-1, self.members, self.order).transpose(0, 1)
        return carry[..., :size], state

    def _carry(self, window: Tensor, state: Tensor) -> Tensor:
        states = state.transpose(0, 1).reshape(*window.shape[:-1], self.members * self.order)
        return torch.cat([window, states], dim=-1)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(float)
