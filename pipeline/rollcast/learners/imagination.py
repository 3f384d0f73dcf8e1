"""The one engine that imagines: it rolls a policy out in a model, from recorded rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.data.transitions import Transitions, newest, slide
from rollcast.goals.world import World
from rollcast.learners.experience import Steps, stack
from rollcast.maths.latents import Noise
from rollcast.models.rssm.model import RssmModel
from rollcast.progress import tick


class Scene(NamedTuple):
    """Where imagined episodes stand."""

    window: Tensor  # what the policy sees
    carry: Any  # what the model remembers
    row: Tensor  # the recorded transition whose outside inputs arrive next


# The encoded action, then whatever else the policy wants back, such as its log-probability.
Choice = tuple[Tensor, ...]
Policy = Callable[[Scene, Choice], Choice]  # it is also given its last choice


class Trajectory(NamedTuple):
    """An entry for each step."""

    steps: list[Steps]
    penalties: list[Tensor]
    choices: list[Choice]
    end: Scene


class Dream(NamedTuple):
    state: Tensor  # [H + 1, N, size], from the start on
    choices: list[Choice]
    reward: Tensor  # [H, N], on arrival in state t + 1
    goes_on: Tensor  # [H, N], likewise


@dataclass(frozen=True, eq=False)
class Imagination:
    """Outside inputs are replayed from `data`. Past its end, they keep their last value."""

    world: World
    data: Transitions

    def start(self, rows: Tensor, after: bool = False) -> Scene:
        """Before or `after` the transitions `rows`: [B], or [members, B] for each member's own."""
        window = self.window_after(rows) if after else self.data.window[rows]
        return Scene(window, self.world.model.start(window), self.next(rows) if after else rows)

    def window_after(self, rows: Tensor) -> Tensor:
        data = self.data
        return slide(data.window[rows], data.action[rows], data.next_observation[rows])

    def next(self, rows: Tensor) -> Tensor:
        return rows + (self.data.after[rows] > 0)

    def roll_out(
        self,
        scene: Scene,
        policy: Policy,
        length: int,
        rng: torch.Generator,
        after_step: Callable[[Scene], Scene] = lambda scene: scene,
    ) -> Trajectory:
        """Differentiable. It runs on past terminations, which `running` marks."""
        steps, penalties, choices = [], [], []
        last: Choice = ()
        for _ in range(length):
            choices.append(last := policy(scene, last))
            step, penalty, scene = self._advance(scene, last[0], rng)
            scene = after_step(scene)
            steps.append(step)
            penalties.append(penalty)
        return Trajectory(steps, penalties, choices, scene)

    def dream(self, scene: Scene, policy: Policy, length: int, noise: Noise) -> Dream:
        """The same for a policy that reads only the latent state, so all is decoded at the end."""
        model, goal = self.world.model, self.world.goal
        assert isinstance(model, RssmModel)
        core, states, choices, outsides = model.core, [scene.carry], [Choice()], []
        for _ in range(length):
            choices.append(policy(scene, choices[-1]))
            outside, row = self._outside(scene.row)
            given = core.actions(choices[-1][0]), core.prepare_outside(outside)
            states.append(core.imagine(scene.carry, *given, noise))
            outsides.append(outside)
            scene = Scene(scene.window, states[-1], row)
        state, actions = torch.stack(states), [choice[0] for choice in choices[1:]]
        reward, ends = model.reward(state[1:]), model.ending(state[1:])
        if goal.is_given or reward is None:
            observation = torch.cat([model.states(state[1:]), torch.stack(outsides)], dim=-1)
            windows = [scene.window]
            for action, following in zip(actions[:-1], observation, strict=False):
                windows.append(slide(windows[-1], action, following))
            reward = goal.reward(torch.stack(windows), torch.stack(actions), observation, reward)
            ends = goal.termination(observation, ends)
        goes_on = torch.ones_like(reward) if ends is None else 1 - ends
        return Dream(state, choices[1:], reward, goes_on)

    @torch.no_grad()
    def take_over(
        self, actor: NetworkActor, rows: Tensor, length: int, rng: torch.Generator
    ) -> tuple[Steps, Tensor]:
        """Let `actor` do its best from before the transitions `rows` [N], once in each member.

        Returns the steps [length, members, N], and whether the episode still runs at each.
        """
        steps = stack(list(self.follow(actor, rows, length, rng)))
        return steps, running(steps)

    @torch.no_grad()
    def follow(
        self, actor: NetworkActor, rows: Tensor, length: int, rng: torch.Generator
    ) -> Iterator[Steps]:
        """The steps of `take_over`, one at a time."""
        scene = self.start(rows.expand(self.world.model.members, -1))
        carry = actor.carry_within(scene.window[0]).tile(len(scene.window), 1)
        for done in range(1, length + 1):
            tick("steps in the model", done, length)
            observation = newest(scene.window.flatten(0, 1), len(actor.spec.observed))
            action, carry = actor.in_model(observation, carry, scene.carry)
            step, _, scene = self._advance(scene, action.unflatten(0, scene.row.shape), rng)
            yield step

    def _advance(
        self, scene: Scene, action: Tensor, rng: torch.Generator
    ) -> tuple[Steps, Tensor, Scene]:
        """The step, its penalty and where it leads."""
        outside, row = self._outside(scene.row)
        after = self.world.step(scene.window, scene.carry, action, outside, rng)
        step = Steps(scene.window, action, after.reward, after.window, after.terminated)
        return step, after.penalty, Scene(after.window, after.carry, row)

    def _outside(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The outside inputs that arrive with `rows`, and the rows that follow."""
        spec = self.world.model.spec
        if not spec.outside:
            return torch.empty(*rows.shape, 0, device=rows.device), rows
        return self.data.next_observation[rows, len(spec.states) :], self.next(rows)


def running(steps: Steps) -> Tensor:
    """[T, ...]: true up to each episode's first termination, and at it."""
    ends = ~(steps.terminated < 0.5)
    return ends.cumsum(dim=0) == ends
