"""The one loop of the actor-critic learners."""

from collections.abc import Callable, Iterator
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

UPDATES_PER_REPORT = 50
ANNEALED = ("actor", "critic")
WARM_RATE = 3e-3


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
    update: Callable[[torch.Generator], Readings],
    updates: int,
    round: int,
    anneal: bool,
    status: Callable[[], Metrics] = dict,
    *,
    begin: Callable[[int, torch.Generator], None] | None = None,
    is_capturable: bool = True,
) -> Iterator[Progress]:
    """`begin` prepares the updates up to the next report, and nothing it makes is checkpointed.

    An update is capturable as a CUDA graph if it depends only on tensors and its generator.
    """

    def scheduled(rng: torch.Generator, factor: Factor) -> Readings:
        for name in ANNEALED:
            learner.optimizers[name].schedule = factor
        return update(rng)

    while learner.done < updates:
        rng = generator(learner.seed, "policy", round, learner.done, device=learner.device)
        count, readings = min(UPDATES_PER_REPORT, updates - learner.done), []
        if begin:
            begin(count, rng)
        step: Callable[[float], Readings] = partial(scheduled, rng)
        if MODE.uses_graphs and is_capturable and not learner.bonus:
            step = CudaGraph(step, learner.device, rng)
        for _ in range(count):
            readings.append(step(annealed(learner.done, updates) if anneal else 1.0))
            learner.done += 1
            if learner.bonus:
                learner.bonus.after_update()
        norms = {f"{n}_gradient_norm": learner.optimizers[n].gradient_norm() for n in ANNEALED}
        yield learner.report(average(readings) | status() | average([norms]), learner.done, updates)
    learner.done = 0
