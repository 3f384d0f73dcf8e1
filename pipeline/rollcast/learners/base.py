"""What trains a policy, and the kinds there are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import torch

from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.learners.goal import Goal
from rollcast.models.base import WorldModel
from rollcast.progress import Progress
from rollcast.settings.policy import PolicySettings
from rollcast.storage.state import Stateful
from rollcast.storage.tensors import write_state

LEARNERS = {
    "svg": "rollcast.learners.svg:Svg",
    "mbpo": "rollcast.learners.mbpo:Mbpo",
    "steve": "rollcast.learners.steve:Steve",
    "sac": "rollcast.learners.sac:Sac",
    "dreamer": "rollcast.learners.dreamer:Dreamer",
}


class Learner(Stateful, ABC):
    """Holds an actor, and all that its training needs from one fit to the next."""

    actor: NetworkActor
    # Whether it differentiates through the model, and so has a use for DDPPO's second ensemble.
    uses_slopes = False

    def __init__(
        self,
        settings: PolicySettings,
        goal: Goal,
        spec: Spec,
        history: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self.settings = settings
        self.goal = goal
        self.spec = spec
        self.history = history
        self.seed = seed
        self.device = device
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the actor and the other networks."""

    @abstractmethod
    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        """Train on. The state at any report must resume to the same end."""

    def limited_spec(self) -> Spec:
        """The spec with the policy's own action limits."""
        settings, spec = self.settings, self.spec
        for key in ("action_low", "max_change"):
            if len(getattr(settings, key)) not in (0, len(spec.actions)):
                raise RollcastError(
                    f"policy.{key} has {len(getattr(settings, key))} numbers. Give "
                    f"{len(spec.actions)}, one for each of {', '.join(spec.action_names)}."
                )
        return spec.with_limits(settings.action_low, settings.action_high)

    def preview(self, folder: Path) -> None:
        self.actor.save(folder)

    def save(self, folder: str | Path) -> None:
        """Write the policy, and the state from which online rounds continue."""
        self.actor.save(folder)
        write_state(Path(folder), "learner", self.state_dict())
