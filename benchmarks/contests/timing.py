"""Contenders in turn, and the ratio of their medians."""

import sys
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

Contender = Callable[[], float]


def timed(work: Callable[[], object], times: int = 1) -> Contender:
    def contender() -> float:
        started = time.perf_counter()
        for _ in range(times):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / times

    return contender


def race(ours: Contender, rivals: Mapping[str, Contender], repeats: int, warm_up: int = 2) -> float:
    """The fastest rival's median time over ours."""
    contenders = {**rivals, "rollcast": ours}
    rounds = [[contender() for contender in contenders.values()] for _ in range(warm_up + repeats)]
    return ratio(dict(zip(contenders, np.array(rounds[warm_up:]).T, strict=True)))


def ratio(seconds: Mapping[str, np.ndarray]) -> float:
    """The last entry is ours."""
    medians = []
    for name, values in seconds.items():
        low, median, high = np.percentile(values, [25, 50, 75])
        print(f"  {name}: {median:.4g} s, quartiles {low:.4g} to {high:.4g}", file=sys.stderr)
        medians.append(median)
    return round(float(min(medians[:-1]) / medians[-1]), 2)
