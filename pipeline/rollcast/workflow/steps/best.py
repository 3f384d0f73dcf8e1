"""Keeps the best policy of the online rounds, in case the last one has fallen below it."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rollcast.actors.network import NetworkActor, actor_from
from rollcast.evaluation.episodes import is_clearly_positive
from rollcast.models.base import WorldModel, model_from
from rollcast.storage.state import State, Stateful

Play = Callable[[NetworkActor], np.ndarray]  # the return of each of the same episodes


class Earlier(NamedTuple):
    round: int
    actor: NetworkActor
    model: WorldModel | None  # whose latent state the actor reads, if it reads one

    def save(self, folder: str | Path) -> None:
        self.actor.save(folder)
        if self.model:
            self.model.save(folder)


class BestPolicy(Stateful):
    kept = ("round", "score", "stored")

    def __init__(self) -> None:
        self.round = -1
        self.score = 0.0
        self.stored: list[State] = []  # the policy, and perhaps its model

    def consider(
        self, round: int, score: float, actor: NetworkActor, model: WorldModel | None
    ) -> None:
        if not self.stored or score >= self.score:
            self.round, self.score = round, score
            self.stored = deepcopy([part.whole_state() for part in (actor, model) if part])

    def instead_of(self, round: int, last: NetworkActor, play: Play) -> Earlier | None:
        """The best of many scores is partly luck, so both play again, from the same new starts."""
        if not self.stored or self.round == round:
            return None
        kept = self._restored(last.device)
        return kept if is_clearly_positive(play(kept.actor) - play(last)) else None

    def unless_beaten(self, rival: Earlier, play: Play) -> Earlier | None:
        """For a policy that the user has already, so the doubt counts in its favour."""
        if not self.stored or self.round == rival.round:
            return None
        kept = self._restored(rival.actor.device)
        return None if is_clearly_positive(play(rival.actor) - play(kept.actor)) else kept

    def _restored(self, device: torch.device) -> Earlier:
        actor = actor_from(self.stored[0], "the best policy").to(device)
        models = [model_from(state, "the best policy's model") for state in self.stored[1:]]
        return Earlier(self.round, actor, next(iter(models), None))
