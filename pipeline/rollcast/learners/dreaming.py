"""Rollouts in a recurrent model's latent space, from the states of recorded rows."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.latent import LatentActor
from rollcast.data.sequences import Sequences
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import slide
from rollcast.goals.goal import Goal
from rollcast.maths.latents import Noise, noise_from
from rollcast.models.rssm.model import RssmModel

SEQUENCES_AT_ONCE = 64


class Starts(NamedTuple):
    state: Tensor  # [N, size]
    goes_on: Tensor  # [N]
    place: Tensor  # [N], on the tape


class Dream(NamedTuple):
    state: Tensor  # [H + 1, N, size], from the start on
    drawn: Tensor  # [H, N, .]: the actor's draws, before their bound
    reward: Tensor  # [H, N], on arrival in state t + 1
    goes_on: Tensor  # [H, N], likewise


class Dreaming:
    def __init__(self, model: RssmModel, timeline: Timeline, goal: Goal, history: int) -> None:
        self.model, self.timeline, self.goal, self.history = model, timeline, goal, history
        self.tape = Sequences(timeline, model.device)

    @torch.no_grad()
    def starts(self, count: int, length: int, rng: torch.Generator) -> Starts:
        """The posterior states of `count` rows in a random order, from sequences of `length`."""
        tape, parts = self.tape, []
        shape = (math.ceil(count / length),)
        firsts = torch.randint(len(tape), shape, generator=rng, device=rng.device)
        for some in firsts.split(SEQUENCES_AT_ONCE):
            batch = tape.batch(places := tape.places(some.cpu().numpy(), length))
            state, _ = self.model.core.observe(
                batch.row, batch.action, batch.is_first, noise_from(rng)
            )
            parts.append((state, batch.goes_on, torch.from_numpy(places).to(state.device)))
        order = torch.randperm(len(firsts) * length, generator=rng, device=rng.device)[:count]
        return Starts(*(torch.cat(p, dim=1).flatten(0, 1)[order] for p in zip(*parts, strict=True)))

    def dream(
        self, actor: LatentActor, starts: Starts, horizon: int, noise: Noise, sample: bool
    ) -> Dream:
        model, core = self.model, self.model.core
        outside = self._outside(starts, horizon)
        states, draws, actions = [starts.state], [], []
        for given in core.prepare_outside(outside):
            draws.append(actor.choice.draw(actor.head(states[-1].detach()), noise))
            actions.append(actor.encode(draws[-1]))
            scaled = core.actions(actions[-1])
            states.append(core.imagine(states[-1], scaled, given, noise if sample else None))
        state = torch.stack(states)
        reward, ends = model.reward(state[1:]), model.termination(state[1:])
        if self.goal.is_given or reward is None:
            observation = torch.cat([model.states(state[1:]), outside], dim=-1)
            windows = [self._window(starts)]
            for action, following in zip(actions[:-1], observation, strict=False):
                windows.append(slide(windows[-1], action, following))
            reward = self.goal.reward(
                torch.stack(windows), torch.stack(actions), observation, reward
            )
            ends = self.goal.termination(observation, ends)
        goes_on = torch.ones_like(reward) if ends is None else 1 - ends
        return Dream(state, torch.stack(draws), reward, goes_on)

    def _outside(self, starts: Starts, horizon: int) -> Tensor:
        """[H, N, .]: the recorded outside inputs that follow, holding the last of a run."""
        timeline, spec = self.timeline, self.model.spec
        if not spec.outside:
            return starts.state.new_zeros(horizon, len(starts.state), 0)
        positions, is_first = self._positions(starts)
        leaving = positions + (~is_first & (timeline.after[positions] > 0))
        return torch.from_numpy(timeline.plan(leaving, 1, horizon)[2]).to(starts.state)

    def _window(self, starts: Starts) -> Tensor:
        """The recorded window that ends on each start."""
        timeline, (positions, is_first) = self.timeline, self._positions(starts)
        before, action, after, opens = (
            torch.from_numpy(part).to(starts.state.device)
            for part in (
                timeline.windows(positions, self.history),
                timeline.actions(positions),
                timeline.rollouts.next_observation[timeline.rows[positions]],
                is_first[:, None],
            )
        )
        return torch.where(opens, before, slide(before, action, after))

    def _positions(self, starts: Starts) -> tuple[np.ndarray, np.ndarray]:
        places = starts.place.cpu().numpy()
        return self.tape.positions[places], self.tape.is_first[places]
