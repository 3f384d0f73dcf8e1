"""A process model as a world model. All but the rows that go in and out is in standard units."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.maths.gaussian import noise_like
from rollcast.models.base import Draw, Prediction, Review, WorldModel
from rollcast.models.reward import RewardNet
from rollcast.nets.loops import fold
from rollcast.plant.angles import nearest_turn
from rollcast.plant.identify.process.findings import Findings
from rollcast.plant.identify.process.noise import Arma, in_differences
from rollcast.plant.identify.process.responses import responses_of
from rollcast.plant.identify.process.start import MIN_LEAK, start_gains
from rollcast.plant.identify.process.transfer import LEAK, realised, sampled
from rollcast.plant.log import Scales
from rollcast.plant.responses import Response
from rollcast.plant.system import StateSpace
from rollcast.plant.valve import Stiction
from rollcast.storage.state import State

DRAWS = 8
MIN_WINDOWS = 6  # that a verdict needs of the plant as it is now


class Hidden(NamedTuple):
    """What each of E members makes of the past of N rows.

    The rows come last here and in the line of inputs, since torch is slow along a short last axis.
    """

    terms: Tensor  # [E, P, 2, N]
    disturbance: Tensor  # [E, S, order, N], `in_differences`. Its next value comes first.
    offset: Tensor  # [E, S, N]: a level that the model leaves open, or an angle's whole turns


class ProcessModel(WorldModel):
    """The first member is the fit, and the others are drawn from its covariance.

    It steps term by term, and not as one `StateSpace`, since each member has its own dead times,
    and a unit of many loops has few couplings. The carry holds the last observation, the inputs on
    their way, and `Hidden`: of every member, or where members run apart, of its own.
    """

    is_linear = has_row_carry = True
    longest_past = 1000

    def __init__(
        self, spec: Spec, history: int, *, findings: State, seed: int, members: int = 1 + DRAWS
    ) -> None:
        super().__init__(spec, history, findings=findings, seed=seed)
        self.findings = found = Findings(**findings)
        self.members = members
        self.plants = np.concatenate([found.parameters[None], found.drawn(DRAWS, seed)])[:members]
        self.held_states = tuple(np.flatnonzero(found.is_sampled).tolist())
        self.has_stiction = bool(found.valves.any())
        states, columns = found.pairs.T
        # Under a load, a plant rests wherever its window finds it, and stays there.
        self.plants[..., LEAK] = self.plants[..., LEAK].clip(MIN_LEAK * found.is_loaded[states])
        a, b, c, delay = sampled(self.plants)
        self.depth, self.inputs = int(delay.max(initial=0)) + 2, len(found.valves)
        leak, to_states = self.plants[..., LEAK], np.eye(len(spec.states))[states]
        ar, ma = in_differences(np.insert(found.disturbances, 0, 1, axis=2))[..., 1:].swapaxes(0, 1)
        drift = np.outer(found.levels[1], in_differences(np.eye(1, ar.shape[1])))
        arrays = {
            "a": a[..., None],
            "b": b[..., None],
            "c": c[..., None],
            "rest": ((leak >= MIN_LEAK) / leak.clip(MIN_LEAK))[..., None, None],
            "to_states": to_states,
            "periods": found.periods / found.scales[1, : len(spec.states)],
            "balances": found.balances[:, None, None],
            "ar": ar[..., None],
            "ma": ma[..., None],
            "drift": drift[..., None],
            "scales": found.scales,
            "levels": found.levels,
            "valves": found.valves.T[..., None],
            "is_held": found.spacing > 1,
        }
        for name, values in arrays.items():
            setattr(self, name, nn.Buffer(torch.tensor(values).float(), persistent=False))
        # Into the inputs [depth * inputs] on their way, of which the newest come first.
        taps = (delay[..., None] + [0, 1]) * self.inputs + columns[:, None]
        self.taps = nn.Buffer(torch.tensor(taps).flatten(1)[..., None], persistent=False)
        self.gains = np.zeros(0)  # of the start, for the longest window so far
        self.reward = RewardNet(spec) if spec.has_reward else None

    a: Tensor
    b: Tensor
    c: Tensor
    rest: Tensor
    to_states: Tensor
    periods: Tensor
    balances: Tensor
    ar: Tensor
    ma: Tensor
    drift: Tensor
    scales: Tensor
    levels: Tensor  # see `Findings`
    valves: Tensor
    is_held: Tensor

    @property
    def standard(self) -> Scales:
        return Scales(*self.findings.scales)

    @cached_property
    def nominal(self) -> StateSpace:
        """The fit without its disturbances."""
        return self.realised(self.plants[0])

    def predictor(self) -> "ProcessModel":
        return ProcessModel(self.spec, self.history, **self.config, members=1).to(self.device)

    def realised(self, parameters: np.ndarray) -> StateSpace:
        return realised(parameters, self.findings.pairs, len(self.spec.states), self.inputs)

    def start(self, window: Tensor) -> Tensor:
        """A window may have any number of rows. The first guess is rest, under its mean inputs."""
        observed = len(self.spec.observed)
        whole = nn.functional.pad(window, (0, self.spec.action_size))
        whole = whole.unflatten(-1, (-1, observed + self.spec.action_size))
        rows, count, states = whole.movedim(-2, 0), whole.shape[-2], len(self.spec.states)
        # The last row has no action yet.
        known = whole[..., :-1, :] if count > 1 else self.scales[:1].expand_as(whole)
        first, usual = self._standard(rows[0]), self._standard(known.mean(dim=-2))[..., states:]
        line = self._standard(known[..., 0, :])[..., states:].tile(self.depth).mT
        terms = self._tapped(usual.tile(self.depth).mT)[:, :, :1] * self.rest
        terms = nn.functional.pad(terms, (0, 0, 0, 1))
        disturbance = terms.new_zeros(self.members, *self.ar.shape[:2], terms.shape[-1])
        hidden = Hidden(terms, disturbance, torch.zeros_like(disturbance[:, :, 0]))
        if len(self.gains) < count:
            self.gains = start_gains(self.plants, self.findings, max(count, self.history))
        gains, level = self.a.new_tensor(self.gains[:count]), self._level(hidden)
        surprise = nearest_turn(first[..., :states], level, self.periods) - level
        hidden = self._shared_out(hidden, surprise, gains[0])
        line, *parts = fold(self._take_in, (line, *hidden), rows[:-1], rows[1:], gains[1:])
        hidden = Hidden(*parts)
        # An angle goes on from the turn of the last reading.
        level = self._level(hidden)
        turns = nearest_turn(level, self._standard(rows[-1])[..., :states], self.periods) - level
        hidden = hidden._replace(offset=hidden.offset + turns.mT)
        return self._carry(rows[-1][..., :observed], line, hidden)

    def observe(self, carry: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        last, line, hidden = self._parts(carry)
        line, hidden, predicted = self._predict(line, hidden, torch.cat([last, action], dim=-1))
        hidden = self._correct(hidden, self._innovation(predicted, last, observation))
        return self._carry(observation, line, hidden)

    def step(
        self, carry: Tensor, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Tensor, Prediction]:
        """It predicts what a sample would show, also where none will be taken."""
        last, line, hidden = self._parts(carry)
        line, hidden, predicted = self._predict(line, hidden, torch.cat([last, action], dim=-1))
        states = predicted if carry.ndim > 2 else predicted[0]
        if draw.sample:
            states = states + self.levels[2] * noise_like(states, draw.rng)
        mean, deviation = self.scales[:, : states.shape[-1]]
        given = outside.expand(*states.shape[:-1], -1)
        observation = torch.cat([mean + deviation * states, given], dim=-1)
        uncertainty = None
        if draw.uncertainty:
            spread = (predicted - states).square() + (draw.uncertainty == "spread") * self.levels[
                2
            ] ** 2
            uncertainty = (spread / self.levels[3] ** 2).sum(dim=-1).sqrt()
            uncertainty = uncertainty if carry.ndim > 2 else uncertainty.amax(dim=0)
        reward = self.reward(last, action, observation) if self.reward else None
        carry = self._carry(observation, line, self._correct(hidden, states - predicted))
        return carry, Prediction(observation, reward, self.termination_of(observation), uncertainty)

    def estimate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[0], np.sqrt(np.square(values[1:] - values[0]).sum(axis=0) / DRAWS)

    def simulate(
        self,
        windows: np.ndarray,
        actions: np.ndarray,
        outside: np.ndarray,
        particles: int,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, error = self.estimate(self.member_runs(windows, actions, outside))
        found, impulse = self.findings, np.eye(1, len(mean))[0]
        echoes = np.stack([Arma(*own).colour(impulse) for own in found.disturbances], axis=-1)
        size = found.levels[2] * found.scales[1, : mean.shape[-1]]
        variance = np.square(echoes * size).cumsum(axis=0)[:, None] + np.square(error)
        return mean, np.sqrt(variance, dtype=np.float32)

    def local_model(self, window: np.ndarray, action: np.ndarray) -> StateSpace:
        of_states, of_inputs = np.split(self.findings.scales[1], [len(self.spec.states)])
        return self.nominal.rescaled(of_inputs, of_states)

    def responses(self) -> list[Response]:
        return responses_of(self.findings, self.spec)

    def review(self, rollouts: Rollouts) -> Review:
        unknown = self.findings.unknown_effects(self.spec)
        actions = [(name, why) for name, why in unknown.items() if name in self.spec.action_names]
        invalid = tuple(self.findings.refutations(self.spec))
        first, gaps = self.findings.first_row, []
        if first and len(rollouts) - first < MIN_WINDOWS * self.history:
            gaps.append(
                f"The plant changed near row {first:,}, too late to compare on. Record more."
            )
        return Review(first, invalid, tuple(gaps), tuple(actions), is_validated=True)

    def _standard(self, row: Tensor) -> Tensor:
        mean, deviation = self.scales[:, : row.shape[-1]]
        return (row - mean) / deviation

    def _tapped(self, line: Tensor) -> Tensor:
        """[E, P, 2, N], from the inputs of all members or of each."""
        line = line.expand(self.members, *line.shape[-2:])
        tapped = line.gather(1, self.taps.expand(-1, -1, line.shape[2]))
        return tapped.unflatten(1, (-1, 2)) - self.balances

    def _level(self, hidden: Hidden) -> Tensor:
        """[E, N, S]."""
        of_terms = self.to_states.t().expand(self.members, -1, -1)  # `.T` breaks an exported loop
        effects = of_terms @ (self.c * hidden.terms).sum(dim=2)
        return (self.levels[0, :, None] + hidden.offset + hidden.disturbance[:, :, 0] + effects).mT

    def _take_in(
        self, carry: Sequence[Tensor], row: Tensor, following: Tensor, gains: Tensor
    ) -> Sequence[Tensor]:
        """One row of a window."""
        line, hidden, predicted = self._predict(carry[0], Hidden(*carry[1:]), row)
        return line, *self._shared_out(hidden, self._innovation(predicted, row, following), gains)

    def _shared_out(self, hidden: Hidden, surprise: Tensor, gains: Tensor) -> Hidden:
        own, innovation = gains[:, : -len(self.ar), None], gains[:, None, -len(self.ar) :]
        terms, disturbance, offset = self._hidden(own)
        hidden = Hidden(
            hidden.terms + terms * (self.to_states @ surprise.mT)[:, :, None],
            hidden.disturbance + disturbance * surprise.mT[:, :, None],
            hidden.offset + offset * surprise.mT,
        )
        return self._correct(hidden, innovation * surprise)

    def _predict(self, line: Tensor, hidden: Hidden, row: Tensor) -> tuple[Tensor, Hidden, Tensor]:
        stems = self._standard(row)[..., len(self.spec.states) :].mT
        if self.has_stiction:
            stems = Stiction(*self.valves.unbind()).moved(line[..., : self.inputs, :], stems)
        line = torch.cat([stems, line[..., : -self.inputs, :]], dim=-2)
        pushed = self.a * hidden.terms[:, :, None] + self.b * self._tapped(line)[:, :, None]
        hidden = hidden._replace(terms=pushed.sum(dim=3))
        return line, hidden, self._level(hidden)

    def _innovation(self, predicted: Tensor, last: Tensor, observation: Tensor) -> Tensor:
        """A held value is no new reading."""
        before, states = (row[..., : predicted.shape[-1]] for row in (last, observation))
        reading = nearest_turn(self._standard(states), predicted, self.periods)
        return (reading - predicted) * (1 - self.is_held * (states == before))

    def _correct(self, hidden: Hidden, innovation: Tensor) -> Hidden:
        now, later = hidden.disturbance[:, :, :1], hidden.disturbance[:, :, 1:]
        innovation = innovation.mT[:, :, None]
        fresh = self.ma * innovation - self.ar * (now + innovation) + self.drift
        change = nn.functional.pad(later, (0, 0, 0, 1)) + fresh
        return hidden._replace(disturbance=hidden.disturbance + change)

    def _carry(self, observation: Tensor, line: Tensor, hidden: Hidden) -> Tensor:
        own = torch.cat([part.flatten(1, -2) for part in hidden], dim=1)
        own = own if observation.ndim > 2 else own.flatten(0, 1)
        return torch.cat([observation.mT, line, own], dim=-2).mT

    def _parts(self, carry: Tensor) -> tuple[Tensor, Tensor, Hidden]:
        sizes: Sequence[int] = len(self.spec.observed), self.depth * self.inputs
        observation, line, own = carry.mT.split([*sizes, carry.shape[-1] - sum(sizes)], dim=-2)
        own = own if carry.ndim > 2 else own.unflatten(0, (self.members, -1))
        return observation.mT, line, self._hidden(own)

    def _hidden(self, flat: Tensor) -> Hidden:
        sizes = [self.taps.shape[1], self.ar.numel(), len(self.ar)]
        terms, disturbance, offset = flat.split(sizes, dim=1)
        pairs = terms.unflatten(1, (len(self.to_states), 2))
        return Hidden(pairs, disturbance.unflatten(1, self.ar.shape[:2]), offset)
