"""The one loop of the actor-critic learners."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from rollcast.learners.base import Learner
from rollcast.nets.averages import average
from rollcast.nets.cuda_graphs import CudaGraph, Readings
from rollcast.nets.device import generator
from rollcast.nets.mode import MODE
from rollcast.nets.optimizer import Adam, Factor, annealed
from rollcast.progress import Metrics, Progress
from rollcast.seeds import derive

UPDATES_PER_REPORT = 50
ANNEALED = ("actor", "critic")
WARM_RATE = 3e-3

Feed = Callable[[int, torch.Generator], Iterable[Sequence[Tensor]]]


def start_warm(
    learner: Learner, net: nn.Module, cloning_loss: Callable[[torch.Generator], Tensor], round: int
) -> None:
    """Before a learner's very first update, fit `net` for `policy.warm_start` updates."""
    if round or learner.done:
        return
    rng = generator(learner.seed, "warm start", device=learner.device)
    optimizer, updates = Adam(net.parameters(), WARM_RATE), learner.settings.warm_start
    for done in range(updates):
        optimizer.minimise(cloning_loss(rng), annealed(done, updates))


def run_updates(
    learner: Learner,
    update: Callable[..., Readings],
    updates: int,
    round: int,
    anneal: bool,
    status: Callable[[], Metrics] = dict,
    *,
    feed: Feed = lambda count, _: [()] * count,
    is_capturable: bool = True,
) -> Iterator[Progress]:
    """Repeat `update(rng, *inputs)`. `feed` gives the inputs of each one up to the next report.

    An update is capturable as a CUDA graph if it depends only on tensors and its generator.
    """

    def scheduled(rng: torch.Generator, factor: Factor, *inputs: Tensor) -> Readings:
        for name in ANNEALED:
            learner.optimizers[name].schedule = factor
        return update(rng, *inputs)

    rng = generator(learner.seed, device=learner.device)
    step: Callable[..., Readings] = partial(scheduled, rng)
    bonus = learner.active_bonus
    if MODE.uses_graphs and is_capturable and (bonus is None or bonus.is_capturable):
        step = CudaGraph(step, learner.device, rng)
    while learner.done < updates:
        rng.manual_seed(derive(learner.seed, "policy", round, learner.done))  # so that it resumes
        readings = []
        for inputs in feed(min(UPDATES_PER_REPORT, updates - learner.done), rng):
            readings.append(step(annealed(learner.done, updates) if anneal else 1.0, *inputs))
            learner.done += 1
            if bonus:
                bonus.after_update()
        norms = {f"{n}_gradient_norm": learner.optimizers[n].gradient_norm() for n in ANNEALED}
        yield learner.report(average(readings) | status() | average([norms]), learner.done, updates)
    learner.done = 0
