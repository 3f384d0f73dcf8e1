"""What trains a world model."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import torch

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.models.base import WorldModel
from rollcast.plugins import resolve_kind
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.kinds import MODELS, classes
from rollcast.settings.model import ModelSettings
from rollcast.storage.state import State, Stateful

log = logging.getLogger(__name__)

WARM_SHARE = 0.5  # of the first fit's updates, for one that goes on from it


class JudgeTrainer(Protocol):
    """Fits a judge: a world model whose members are the plants that the data leaves plausible."""

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]: ...

    def model(self) -> WorldModel: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


@dataclass(eq=False, repr=False)
class ModelTrainer(ABC):
    """Holds networks and optimisers from one fit to the next, in the attributes named in `kept`."""

    settings: ModelSettings
    spec: Spec
    history: int
    seed: int
    device: torch.device
    derived = 0  # as in `WorldModel`
    kept = Stateful.kept
    state_dict, load_state_dict = Stateful.state_dict, Stateful.load_state_dict

    def __post_init__(self) -> None:  # noqa: B027
        """Make the networks."""

    @abstractmethod
    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        """Train on. The state at any report must resume to the same end."""

    @abstractmethod
    def model(self) -> WorldModel:
        """A frozen copy of the model as last fitted."""

    @property
    def unread(self) -> list[int]:
        """The columns of the derived states, in an observation."""
        return self.spec.last_states(self.derived)

    def extend(self, rollouts: Rollouts, updates: int) -> Iterator[Progress]:
        """Go on from a first fit of `updates`, now that the test part has joined its rows."""
        return self.fit(rollouts, math.ceil(WARM_SHARE * updates), 1)

    def judge_trainer(self) -> JudgeTrainer:
        """Asked after the first fit. By default it trains an ensemble from other seeds."""
        ensemble = resolve_kind("ensemble", classes(MODELS), ModelTrainer, "model.kind")
        plain, seed = replace(self.settings, kind="ensemble"), derive(self.seed, "judge")
        return ensemble(plain, self.spec, self.history, seed, self.device)

    def split(self, rollouts: Rollouts, warn: bool = False) -> tuple[Transitions, Transitions]:
        """The transitions for training, and those for validation."""
        timelines = [Timeline(rollouts, rollouts.split == s) for s in (Split.TRAIN, Split.HOLDOUT)]
        timelines[0].require_positions(self.history, minimum=2)
        train, holdout = (Transitions.of(t, self.history, self.device) for t in timelines)
        if warn and not len(holdout):
            log.warning("No rows are held out, so the training rows judge their own fit.")
        return train, holdout if len(holdout) else train
