"""The one loop of the actor-critic learners."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from rollcast.learners.base import Learner
from rollcast.nets.averages import average
from rollcast.nets.device import generator
from rollcast.nets.optimizer import Adam, annealed
from rollcast.progress import Metrics, Progress

Readings = dict[str, Tensor]

UPDATES_PER_REPORT = 50


class ActorCritic(Learner):
    optimizers: dict[str, Adam]
    rate_factor = 1.0

    @abstractmethod
    def update(self, rng: torch.Generator) -> Readings: ...

    def begin_stretch(self, updates: int, rng: torch.Generator) -> None:
        """Get ready for the updates up to the next report. Nothing made here is checkpointed."""

    def status(self) -> Metrics:
        names = ("actor", "critic")
        return {f"{n}_gradient_norm": self.optimizers[n].gradient_norm().item() for n in names}

    def run_updates(self, updates: int, round: int, anneal: bool) -> Iterator[Progress]:
        while self.done < updates:
            rng = generator(self.seed, "policy", round, self.done, device=self.device)
            count, readings = min(UPDATES_PER_REPORT, updates - self.done), []
            self.begin_stretch(count, rng)
            for _ in range(count):
                self.rate_factor = annealed(self.done, updates) if anneal else 1.0
                readings.append(self.update(rng))
                self.done += 1
                if self.bonus:
                    self.bonus.after_update()
            yield self.report(average(readings) | self.status(), self.done, updates)
        self.done = 0
