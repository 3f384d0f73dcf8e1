"""The one supervised loop: epochs, early stopping per member, and the best weights back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from rollcast.nets.averages import RunningMeans, require_finite
from rollcast.nets.cuda_graphs import CudaGraph, Readings
from rollcast.nets.device import generator
from rollcast.nets.mode import MODE
from rollcast.nets.optimizer import Factor, adam_or_muon, annealed
from rollcast.progress import Progress
from rollcast.settings.fit import FitSettings
from rollcast.storage.state import Stateful

MIN_GAIN = 0.01
DIVERGENCE_REMEDY = "Lower {section}learning_rate, and look for wild readings in the data."

Scheduler = Callable[[int, int], float]  # updates done and planned -> a factor on the step size


class Task(ABC):
    """What a network should learn."""

    sources: tuple[int, ...]  # how many rows each source has; an update takes a batch from each
    is_capturable = True  # the loss depends on nothing but tensors, and draws no random number

    @abstractmethod
    def loss(self, *batches: Tensor) -> tuple[Tensor, Readings]:
        """What `feed` gives -> the loss and detached metrics, all of shape []."""

    @abstractmethod
    def score(self) -> Tensor:
        """Each member's holdout error [E]. Lower is better."""

    def feed(self, orders: list[Tensor], device: torch.device) -> Iterator[Sequence[Tensor]]:
        """From row numbers [updates, E, B] per source on the host, each update's on the device."""
        moved = [order.to(device) for order in orders]
        return ([order[update].long() for order in moved] for update in range(len(moved[0])))


@dataclass(eq=False, repr=False)
class Trainer(Stateful):
    """Fits `net`. With several `members`, they are the first dimension of each parameter."""

    kept = ("net", "optimizer", "done", "stale", "best", "snapshot")

    name: str
    net: nn.Module
    members: int
    settings: FitSettings
    scheduler: Scheduler | None = None
    section: str = "model."  # where the user finds `settings`

    def __post_init__(self) -> None:
        net, settings = self.net, self.settings
        self.scheduler = self.scheduler or (annealed if settings.anneal else None)
        self.remedy = DIVERGENCE_REMEDY.format(section=self.section)
        # A confident network meets new rows with gradients thousands of times the usual. Unclipped,
        # they wreck the weights and swell Adam's second moment, so that it cannot mend them.
        trained = (weight for weight in net.parameters() if weight.requires_grad)
        self.optimizer = adam_or_muon(
            settings.optimizer, trained, settings.learning_rate, settings.gradient_clip
        )
        self.device = self.optimizer.parameters[0].device
        self.best = torch.full((self.members,), math.inf)
        norms = (layer for layer in net.modules() if isinstance(layer, nn.BatchNorm1d))
        self.learned = [*self.optimizer.parameters, *(b for n in norms for b in n.buffers())]
        self.snapshot: list[Tensor] = []
        self.step_losses: list[float] = []  # of the last epoch
        self.done = 0
        self.stale = 0

    def fit(
        self, task: Task, updates: int, seed: int, stop: int | None = None
    ) -> Iterator[Progress]:
        """Report after each epoch. The state at any report resumes to the same end.

        With `stop`, the scores decide nothing: it trains just that far and keeps the last weights.
        """
        if self.done == 0:
            self.best = torch.full_like(self.best, math.inf)
            self.snapshot = [weight.detach().clone() for weight in self.learned]
            self.stale = 0
        step = self.stepper(task)
        while self.done < (stop or updates) and self.stale <= self.settings.patience:
            metrics = self._epoch(task, step, updates, seed)
            with torch.no_grad():
                score = task.score().cpu()
            metrics |= {
                "gradient_norm": self.optimizer.gradient_norm().item(),
                "holdout_mean": score.mean().item(),
                "holdout_best": score.min().item(),
                "holdout_median": score.median().item(),
                "holdout_worst": score.max().item(),
            }
            require_finite(metrics, f"the {self.name} model", self.remedy)
            self._keep_improved(score, regardless=stop is not None)
            named = {f"{self.name}/{name}": value for name, value in metrics.items()}
            yield Progress(f"{self.name} model", self.done, stop or updates, named)
        with torch.no_grad():
            for weight, best in zip(self.learned, self.snapshot, strict=True):
                weight.copy_(best)
        self.done, self.snapshot = 0, []

    def update(self, task: Task, rate_factor: Factor, *batches: Tensor) -> Readings:
        loss, metrics = task.loss(*batches)
        self.optimizer.minimise(loss, rate_factor)
        return {"loss": loss.detach(), **metrics}

    def stepper(self, task: Task) -> Callable[..., Readings]:
        """`update` for this task, as a CUDA graph where that is asked for and possible."""
        step = partial(self.update, task)
        return CudaGraph(step, self.device) if MODE.uses_graphs and task.is_capturable else step

    def ranking(self) -> Tensor:
        """Members from the best of the last fit to the worst."""
        return self.best.argsort(stable=True)

    def _epoch(
        self, task: Task, step: Callable[..., Readings], updates: int, seed: int
    ) -> dict[str, float]:
        batch = self.settings.batch
        length = self.settings.epoch_updates or math.ceil(task.sources[0] / batch)
        length = min(length, updates - self.done)
        # Drawn on the CPU, so that every device trains on the same batches.
        rng = generator(seed, self.name, self.done)
        orders = [shuffled_batches(n, len(self.best), length, batch, rng) for n in task.sources]
        tally = RunningMeans(length)
        for batches in task.feed(orders, self.device):
            factor = self.scheduler(self.done, updates) if self.scheduler else 1.0
            tally.add(step(factor, *batches))
            self.done += 1
        self.step_losses = tally.column("loss")
        return tally.means()

    def _keep_improved(self, score: Tensor, regardless: bool) -> None:
        improved = (score < self.best * (1 - MIN_GAIN * self.best.sign())) | regardless
        self.stale = 0 if improved.any() else self.stale + 1
        self.best = torch.where(improved, score, self.best)
        for index, weight in enumerate(self.learned):
            members = improved.to(self.device).view([-1, *[1] * weight.dim()][: weight.dim()])
            kept = self.snapshot[index].to(self.device)
            self.snapshot[index] = torch.where(members, weight.detach(), kept)


def shuffled_batches(
    rows: int, members: int, updates: int, batch: int, rng: torch.Generator
) -> Tensor:
    """Row numbers [updates, members, batch]. Passes follow on, so no batch is ever short."""
    needed = updates * batch
    order = torch.empty(updates, members, batch, dtype=torch.int32)
    passes = order.new_empty(math.ceil(needed / rows), rows)
    for member in range(members):
        for drawn in passes:
            torch.randperm(rows, generator=rng, out=drawn)
        order[:, member] = passes.view(-1)[:needed].view(updates, batch)
    return order
