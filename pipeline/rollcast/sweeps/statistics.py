"""Interquartile means, stratified bootstraps and the probability of improvement.

They follow Agarwal et al. (2021). Scores come as one array per task, with runs along the last axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 5000
CONFIDENCE = 0.95
# With fewer, a bootstrap's interval is far too narrow, and even a clean sweep can be luck.
MIN_SEEDS = 5

Scores = Sequence[np.ndarray]


class BootstrapInterval(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Of all runs, without the best and the worst quarter, rounded down."""
    ordered = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def improvement(scores: Scores, others: Scores) -> np.ndarray:
    """The chance that a run beats one of `others` on a random task. A tie counts half."""
    signs = (np.sign(a[..., None] - b[..., None, :]) for a, b in zip(scores, others, strict=True))
    return np.mean([(sign.mean(axis=(-2, -1)) + 1) / 2 for sign in signs], axis=0)


def bootstrap(statistic: Callable[..., np.ndarray], *groups: Scores) -> BootstrapInterval:
    """A percentile interval. Runs are drawn again within each task, and for each group apart."""
    rng = np.random.default_rng(0)
    drawn = [[rng.choice(runs, (RESAMPLES, len(runs))) for runs in group] for group in groups]
    low, high = np.quantile(statistic(*drawn), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return BootstrapInterval(float(statistic(*groups)), float(low), float(high))
