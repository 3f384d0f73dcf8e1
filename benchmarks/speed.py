"""Times rollcast and a peer in turn, on the same work and one thread. Use a quiet machine.

python benchmarks/speed.py [--json] [KEY ...]
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from peers import Peer

from rollcast.models.ensemble_tasks import SlopeTask
from rollcast.models.gaussian_net import GaussianNet
from rollcast.nets.device import generator, prepare
from rollcast.nets.trainer import Trainer, shuffled_batches
from rollcast.settings.compute import ComputeSettings
from rollcast.settings.model import ModelSettings

ROWS = 12_800
# States, actions and rows in the neighbour pool. A pool of every row shares the training batch.
SIZES = {
    "gradient_hopper": (11, 3, ROWS),
    "gradient_hopper_small_pool": (11, 3, 10_240),
    "gradient_cheetah": (17, 6, ROWS),
}
MEMBERS, WIDTH, LAYERS, BATCH, K = 7, 200, 4, 256, 3
WARM_UP = 2


def gradient_step(states: int, actions: int, pool: int) -> Callable[[], float]:
    """Times one update of the trainer that the model stage runs."""
    rng = generator(0, "benchmark")
    net = GaussianNet(MEMBERS, states + actions, 1 + states, [WIDTH] * LAYERS)
    net.mlp.start_normal(rng)
    rows = tuple(torch.randn(ROWS, n, generator=rng) for n in (states + actions, 1 + states))
    nearest = torch.randint(pool, (pool, K), generator=rng)
    task = SlopeTask(net, rows, rows, 0.0, pool=torch.arange(pool), nearest=nearest, weight=1.0)
    trainer = Trainer("gradient", net, MEMBERS, ModelSettings(learning_rate=1e-3))
    orders = [shuffled_batches(count, MEMBERS, 40, BATCH, rng) for count in task.sources]
    batches = itertools.cycle(zip(*orders, strict=True))

    def time_step() -> float:
        started = time.perf_counter()
        trainer.update(task, *next(batches))
        return time.perf_counter() - started

    return time_step


def compare(key: str, repeats: int) -> float:
    ours = gradient_step(*SIZES[key])
    with Peer("di_engine", *SIZES[key], MEMBERS, WIDTH, BATCH, K, ROWS) as peer:
        seconds = np.array([(peer.time_step(), ours()) for _ in range(WARM_UP + repeats)])
    low, median, high = np.percentile(1000 * seconds[WARM_UP:], [25, 50, 75], axis=0)
    for index, name in enumerate(("DI-engine", "rollcast")):
        spread = f"quartiles {low[index]:.0f} to {high[index]:.0f}"
        print(f"{key}: {name} {median[index]:.0f} ms a step ({spread})", file=sys.stderr)
    return round(median[0] / median[1], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help=", ".join(SIZES))
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--json", action="store_true", help="print one object of ratios")
    arguments = parser.parse_args()
    if unknown := set(arguments.keys) - set(SIZES):
        parser.error(f"no such key: {', '.join(unknown)}")
    prepare(ComputeSettings(device="cpu", threads=1))
    ratios = {key: compare(key, arguments.repeats) for key in arguments.keys or SIZES}
    lines = [f"{key}: {ratio} times as fast" for key, ratio in ratios.items()]
    print(json.dumps(ratios) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
