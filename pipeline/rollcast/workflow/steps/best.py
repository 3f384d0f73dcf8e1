"""Keeps the best policy of the online rounds, in case the last one has fallen below it."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollcast.actors.network import NetworkActor, actor_from
from rollcast.evaluation.episodes import is_clearly_positive
from rollcast.models.base import WorldModel, model_from
from rollcast.storage.state import State, Stateful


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

    def instead_of(
        self, round: int, last: NetworkActor, play: Callable[[NetworkActor], np.ndarray]
    ) -> Earlier | None:
        """The best of many scores is partly luck, so both play again, from the same new starts."""
        if not self.stored or self.round == round:
            return None
        actor = actor_from(self.stored[0], "the best policy").to(last.device)
        if not is_clearly_positive(play(actor) - play(last)):
            return None
        models = [model_from(state, "the best policy's model") for state in self.stored[1:]]
        return Earlier(self.round, actor, next(iter(models), None))
