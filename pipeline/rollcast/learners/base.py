"""What trains a policy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from rollcast.actors.base import Actor
from rollcast.actors.limits import ROUNDING
from rollcast.actors.network import NetworkActor
from rollcast.bonuses.base import Bonus, Sources, Visits
from rollcast.data.pace import Pace
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Action, Spec
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.experience import Steps, recorded_steps, unusual_steps
from rollcast.learners.imagination import Imagination
from rollcast.models.base import WorldModel
from rollcast.nets.averages import require_finite
from rollcast.nets.optimizer import Adam
from rollcast.progress import Metrics, Progress
from rollcast.settings.policy import PolicySettings
from rollcast.storage.files import fingerprint
from rollcast.storage.state import State, Stateful
from rollcast.storage.tensors import write_state

DIVERGENCE_REMEDY = (
    "Lower its learning rates or policy.reward_scale, and check that the reward is always finite."
)


@dataclass(eq=False, repr=False)
class Learner(Stateful, ABC):
    """Holds an actor, and all that its training needs from one fit to the next."""

    settings: PolicySettings
    goal: Goal
    spec: Spec
    history: int
    seed: int
    device: torch.device
    bonus: Bonus | None = None
    actor: NetworkActor = field(init=False)
    optimizers: dict[str, Adam] = field(init=False)  # `run_updates` needs an actor's and a critic's
    # Whether it differentiates through the model, and so has a use for DDPPO's second ensemble.
    uses_slopes = False
    judge: WorldModel | None = field(default=None, init=False)  # to choose among candidates in
    done = 0  # updates of the fit that is under way
    # Names in `kept` that belong to one run, such as counts and buffers. A warm start has its own.
    forgotten: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        self.reward_scale = self.settings.reward_scale or 0.0
        self.pace = Pace()
        self.first_weights: State = {}  # of the actor, as a warm start has found it
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the actor and the other networks."""

    @abstractmethod
    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        """Train on. The state at any report must resume to the same end."""

    def state_dict(self) -> State:
        return super().state_dict() | {"pace": self.pace.state_dict(), "first": self.first_weights}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.pace.load_state_dict(state.get("pace", {}))
        self.first_weights = state.get("first", {})

    def start_from(self, state: State, delivered: NetworkActor | None = None) -> None:
        """Take over the networks of another task's learner, and the policy that it `delivered`."""
        wanted = [name for name in self.kept if name not in ("bonus", "done", *self.forgotten)]
        self.load_state_dict({name: state[name] for name in wanted})
        self.pace.start_from(state)
        if delivered:
            if fingerprint(delivered.config) != fingerprint(self.actor.config):
                raise ValueError(f"its actor has {delivered.config}")
            self.first_weights = dict(delivered.state_dict())
            self.take_policy(self.first_weights)

    def take_policy(self, weights: State) -> None:
        """Go on from these weights of an actor."""
        self.actor.load_state_dict(weights)

    def rewind(self) -> bool:
        """Go back to a warm start's policy, if the first pass had too few steps to better it."""
        weights, self.first_weights = self.first_weights, {}
        if is_rewound := bool(weights) and self.pace.share < 1:
            self.take_policy(weights)
        return is_rewound

    def explorer(self) -> Actor:
        """What collects the next round."""
        return self.actor.for_acting()

    def receive(self, fresh: Rollouts) -> None:
        """What the explorer has just collected. The next fit's rollouts hold it too."""

    def read(self, rollouts: Rollouts) -> tuple[Transitions, Steps]:
        """The transitions to learn from, and the same with the goal's reward, scaled."""
        data = Transitions.learnable(rollouts, self.history, self.device)
        steps = recorded_steps(data, self.goal)
        return data, steps._replace(reward=self.fix_reward_scale(steps.reward) * steps.reward)

    def imagination_in(
        self,
        model: WorldModel | None,
        data: Transitions,
        sample: bool = False,
        value: Callable[[Tensor], Tensor] | None = None,
    ) -> Imagination:
        """It pays rewards as `read` does, less the penalty. `sample` adds the model's noise."""
        settings = self.settings
        if model is None:
            raise RollcastError(f"policy.kind {settings.kind!r} needs a model. Fit one first.")
        aim = self.reward_scale, settings.penalty, settings.uncertainty
        return Imagination(World(model.to(self.device), self.goal, *aim, sample, value), data)

    def fix_reward_scale(self, reward: Tensor) -> float:
        """The first data decides, since the values that are learned stay in these units."""
        if not self.reward_scale:
            size = reward.double().square().mean().sqrt().item()
            self.reward_scale = 1 / size if 0 < size < math.inf else 1.0
        return self.reward_scale

    def visits(self, bonus: Bonus, rollouts: Rollouts, model: WorldModel | None) -> Visits:
        """Make `bonus` ready to score windows, and give the ones that it may learn from."""
        row_size = self.spec.window_size(self.history) + self.spec.pixels
        bonus.attach(Sources(self.actor, model, row_size))
        newest = rollouts.newest(bonus.wanted_rows(rollouts.newest_round_size()))
        return Visits.of(newest, self.history, self.device)

    def unusual_steps(self, rollouts: Rollouts) -> Tensor:
        """Those that show what the goal pays for, numbered among the learnable rows."""
        if self.goal.is_given:
            data = Transitions.learnable(rollouts, self.history, self.device)
            steps = recorded_steps(data, self.goal)
            return unusual_steps(steps.reward, steps.terminated)
        recorded = rollouts.reward, rollouts.terminated  # without building every window
        return unusual_steps(*(torch.from_numpy(part[rollouts.learnable]) for part in recorded))

    @property
    def active_bonus(self) -> Bonus | None:
        """One that has faded out need not be computed."""
        return None if self.bonus is None or self.bonus.has_faded else self.bonus

    def fade_bonus(self, rollouts: Rollouts, round: int) -> None:
        """It waits for the first round, since an offline pass must not reward leaving the data."""
        if self.bonus and (fade := self.bonus.settings.fade):
            left = max(1 - len(self.unusual_steps(rollouts)) / fade, 0) if round else 0
            self.bonus.weight = left * self.bonus.full_weight

    def teach_bonus(self, bonus: Bonus, visits: Visits, round: int) -> None:
        if self.done == 0:  # a resumed fit has done so
            bonus.see(visits)
            bonus.fit(visits, round)

    def report(self, metrics: Metrics, done: int, updates: int) -> Progress:
        named = {f"policy/{name}": value for name, value in metrics.items()}
        of_bonus = self.bonus.metrics() if self.bonus else {}
        require_finite(metrics | of_bonus, f"policy.kind {self.settings.kind!r}", DIVERGENCE_REMEDY)
        return Progress("policy", done, updates, named | of_bonus)

    def limited_spec(self) -> Spec:
        """The spec with the policy's own action limits."""
        settings, spec = self.settings, self.spec
        spec = spec.with_limits(settings.action_low, settings.action_high)
        changes = settings.max_change or [None] * len(spec.actions)
        return replace(spec, actions=tuple(map(_on_levels, spec.actions, changes)))

    def preview(self, folder: Path) -> None:
        self.actor.save(folder)

    def save(self, folder: str | Path) -> None:
        """Write the policy, and the state from which online rounds continue."""
        self.actor.save(folder)
        write_state(Path(folder), "learner", self.state_dict())


def _on_levels(action: Action, max_change: float | None) -> Action:
    """With a discrete action's limits moved inwards to its levels."""
    if not action.levels:
        return action
    slack = ROUNDING * max(map(abs, action.levels))
    listed = ", ".join(f"{level:g}" for level in action.levels)
    levels = sorted(v for v in action.levels if action.low - slack <= v <= action.high + slack)
    if not levels:
        raise RollcastError(
            f"policy.action_low and action_high leave {action.name} none of its levels ({listed}). "
            "Widen them."
        )
    gap = max((b - a for a, b in pairwise(levels)), default=0.0)
    if max_change is not None and max_change + slack < gap:
        raise RollcastError(
            f"policy.max_change keeps {action.name} from moving between its levels ({listed}). "
            f"Raise it to {gap:g}, or set it to null."
        )
    return replace(action, low=levels[0], high=levels[-1])
