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
    window: Tensor  # [N, window_size]: the recorded one that ends there
    outside: Tensor  # [N, H, .]: the recorded outside inputs that follow, holding a run's last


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
    def starts(self, count: int, length: int, rng: torch.Generator, horizon: int = 1) -> Starts:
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
        state, goes_on, place = (
            torch.cat(part, dim=1).flatten(0, 1)[order] for part in zip(*parts, strict=True)
        )
        return Starts(state, goes_on, *self._surroundings(place.cpu().numpy(), horizon))

    def dream(self, actor: LatentActor, starts: Starts, noise: Noise, sample: bool) -> Dream:
        model, core = self.model, self.model.core
        outside = starts.outside.transpose(0, 1)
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
            windows = [starts.window]
            for action, following in zip(actions[:-1], observation, strict=False):
                windows.append(slide(windows[-1], action, following))
            reward = self.goal.reward(
                torch.stack(windows), torch.stack(actions), observation, reward
            )
            ends = self.goal.termination(observation, ends)
        goes_on = torch.ones_like(reward) if ends is None else 1 - ends
        return Dream(state, torch.stack(draws), reward, goes_on)

    def _surroundings(self, places: np.ndarray, horizon: int) -> tuple[Tensor, Tensor]:
        timeline = self.timeline
        positions, is_first = self.tape.positions[places], self.tape.is_first[places]
        leaving = positions + (~is_first & (timeline.after[positions] > 0))
        outside = np.zeros((horizon, len(places), 0), np.float32)
        if self.model.spec.outside:
            outside = timeline.plan(leaving, 1, horizon)[2]
        before, action, after, opens, ahead = (
            torch.from_numpy(part).to(self.model.device)
            for part in (
                timeline.windows(positions, self.history),
                timeline.actions(positions),
                timeline.rollouts.next_observation[timeline.rows[positions]],
                is_first[:, None],
                outside,
            )
        )
        return torch.where(opens, before, slide(before, action, after)), ahead.transpose(0, 1)
