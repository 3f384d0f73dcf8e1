"""The elites of a probabilistic ensemble, as a world model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rollcast.data.spec import Spec
from rollcast.data.transitions import newest, slide
from rollcast.maths.gaussian import noise_like
from rollcast.models.base import Draw, Prediction, WorldModel
from rollcast.models.ensemble.gaussian_net import GaussianNet
from rollcast.nets.compiler import clamp
from rollcast.storage.state import State

CHUNK_ROWS = 8192


def gaussian_net(
    spec: Spec, history: int, members: int, architecture: State, for_slopes: bool = False
) -> GaussianNet:
    """A network `for_slopes` is never normalised, since `jvp` knows only plain layers."""
    inputs = spec.window_size(history) + spec.action_size
    architecture = architecture | {"rms_norm": False} if for_slopes else architecture
    return GaussianNet(members, inputs, spec.has_reward + len(spec.states), **architecture)


class Shifts(torch.nn.Module):
    """Puts exact values in a predicted observation, where a state repeats another column."""

    def __init__(self, spec: Spec, shifts: Sequence[Sequence[float]]) -> None:
        super().__init__()
        count = len(spec.observed)
        sources = spec.action_size + count + torch.arange(count)
        gain, offset = torch.ones(count), torch.zeros(count)
        for column, *parts in shifts:
            sources[int(column)], gain[int(column)], offset[int(column)] = parts
        self.sources = torch.nn.Buffer(sources, persistent=False)
        self.gain = torch.nn.Buffer(gain, persistent=False)
        self.offset = torch.nn.Buffer(offset, persistent=False)

    def forward(self, action: Tensor, observation: Tensor, predicted: Tensor) -> Tensor:
        columns = torch.cat([action, observation, predicted], dim=-1)
        return columns.index_select(-1, self.sources) * self.gain + self.offset


class EnsembleModel(WorldModel):
    """The elites, best first. The carry is the window itself.

    With a gradient ensemble, values come from `rollout` and derivatives from `gradient`.
    With an `order`, the networks read only that many rows of the window, the newest. The `held`
    states never change. The states in `shifts` repeat another column, as a `Shift` says. The last
    `derived` states are predicted whole, and not by their change. Only stored models have `ranges`,
    each a state's column and its lower and upper limit.
    """

    def __init__(
        self,
        spec: Spec,
        history: int,
        *,
        members: int,
        hidden: list[int],
        has_linear: bool = False,
        has_gradient: bool = False,
        constant_noise: bool = False,
        rms_norm: bool = False,
        order: int | None = None,
        held: Sequence[int] = (),
        ranges: Sequence[Sequence[float]] = (),
        shifts: Sequence[Sequence[float]] = (),
        derived: int = 0,
    ) -> None:
        architecture: State = {"hidden": hidden, "has_linear": has_linear}
        architecture |= {"constant_noise": constant_noise, "rms_norm": rms_norm}
        super().__init__(
            spec,
            history,
            members=members,
            **architecture,
            has_gradient=has_gradient,
            order=order or history,
            held=list(held),
            ranges=list(ranges),
            shifts=[list(shift) for shift in shifts],
            derived=derived,
        )
        self.derived = derived
        moves = torch.tensor([column not in held for column in range(len(spec.states))])
        # As floats, since compiled code reads booleans slowly.
        self.moves = torch.nn.Buffer(moves.float(), persistent=False) if held else None
        limits = torch.tensor([[-math.inf], [math.inf]]).repeat(1, len(spec.observed))
        for column, *ends in ranges:
            limits[:, int(column)] = torch.tensor(ends)
        self.limits = torch.nn.Buffer(limits, persistent=False) if ranges else None
        self.shifts = Shifts(spec, shifts) if shifts else None
        self.members, self.order = members, order or history
        shape = spec, self.order, members, architecture
        self.rollout = gaussian_net(*shape)
        self.gradient = gaussian_net(*shape, for_slopes=True) if has_gradient else None

    def step(
        self, carry: Tensor, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Tensor, Prediction]:
        spec = self.spec
        rows = torch.cat([newest(carry, spec.window_size(self.order)), action], dim=-1)
        if rows.dim() == 3:
            target = self._predict(rows, draw)
        elif draw.averaged:
            target = self._predict(rows.expand(self.members, -1, -1), draw).mean(dim=0)
        else:
            source, slot = _deal(len(rows), self.members, draw.rng, rows.device)
            target = self._predict(rows[source], draw).flatten(0, 1)[slot]
        observation = newest(carry, len(spec.observed))
        change = target[..., spec.has_reward :]
        change = change if self.moves is None else change * self.moves
        if spec.outside or self.derived:
            read = len(spec.states) - self.derived
            parts = observation[..., :read] + change[..., :read], change[..., read:]
            observation = torch.cat([*parts, outside.expand(*change.shape[:-1], -1)], dim=-1)
        else:
            observation = observation + change
        observation = observation if self.limits is None else clamp(observation, *self.limits)
        if self.shifts:
            observation = self.shifts(action, newest(carry, len(spec.observed)), observation)
        prediction = Prediction(
            observation,
            target[..., 0] if spec.has_reward else None,
            self.termination_of(observation),
            self._uncertainty(rows, draw.uncertainty) if draw.uncertainty else None,
        )
        return slide(carry, action, observation), prediction

    @property
    def read_columns(self) -> list[int]:
        """Those of an observation that are not derived."""
        return sorted({*range(len(self.spec.observed))} - {*self.spec.last_states(self.derived)})

    def without_derived(self) -> "EnsembleModel":
        """The same model for far less work, on observations of the `read_columns` alone."""
        count, spec = len(self.spec.states) - self.derived, self.spec
        ranges = [limits for limits in self.config["ranges"] if limits[0] < count]
        config: State = self.config | {"ranges": ranges, "derived": 0}
        narrow = EnsembleModel(replace(spec, states=spec.states[:count], parts=()), 1, **config)
        actions = range(len(spec.observed), len(spec.observed) + spec.action_size)
        for net, source in ((narrow.rollout, self.rollout), (narrow.gradient, self.gradient)):
            if net and source:
                net.take_columns(source, [*self.read_columns, *actions])
        if self._has_classifier():
            narrow.add_termination(self.termination.reading(self.read_columns))
        return narrow.requires_grad_(False).to(self.device)

    def _predict(self, rows: Tensor, draw: Draw) -> Tensor:
        mean, deviation = self._moments(rows, draw.sample)
        return mean if deviation is None else mean + deviation * noise_like(mean, draw.rng)

    def _moments(self, rows: Tensor, with_noise: bool) -> tuple[Tensor, Tensor | None]:
        if rows.shape[1] > CHUNK_ROWS:
            chunks = [self._moments(chunk, with_noise) for chunk in rows.split(CHUNK_ROWS, dim=1)]
            means, deviations = zip(*chunks, strict=True)
            return torch.cat(means, dim=1), torch.cat(deviations, dim=1) if with_noise else None
        if self.gradient is None or not rows.requires_grad:
            return self.rollout(rows, with_noise)
        with torch.no_grad():
            mean, deviation = self.rollout(rows, with_noise)
        mean_slope, deviation_slope = self.gradient(rows, with_noise)
        if with_noise:
            deviation = deviation + (deviation_slope - deviation_slope.detach())
        return mean + (mean_slope - mean_slope.detach()), deviation

    def _uncertainty(self, rows: Tensor, measure: str) -> Tensor:
        """MOPO's U: the worst member's norm over the states, in deviations of their change."""
        shared = rows.reshape(1, -1, rows.shape[-1]).expand(self.members, -1, -1)
        mean, deviation = self._moments(shared, with_noise=measure == "spread")
        spread = mean - mean.mean(dim=0) if deviation is None else deviation
        spread = (spread / self.rollout.targets.deviation)[..., self.spec.has_reward :]
        return torch.linalg.vector_norm(spread, dim=-1).amax(dim=0).view(rows.shape[:-1])


def _deal(
    rows: int, members: int, rng: torch.Generator, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Give each row to a random member, in equal hands, so that no member computes every row.

    Returns the row in each slot [members, hand], and the slot of each row [rows].
    """
    slots = members * math.ceil(rows / members)
    slot = torch.randperm(slots, generator=rng, device=rng.device).to(device)
    return (slot.argsort() % rows).view(members, -1), slot[:rows]
