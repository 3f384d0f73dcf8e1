"""Widens or narrows a forecast's bands until they hold their share of held-out errors."""

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.models.forecast import Z_90, open_loop

FEWEST_ERRORS = 20
MOST_STARTS = 400
# Shares and their widths in deviations. A plant's errors have longer tails than a normal's.
BANDS = {0.9: Z_90, 0.98: 2.326}


def band_factors(errors: np.ndarray, std: np.ndarray, known: np.ndarray) -> list[list[float]]:
    """From [steps, N, states] each, and where they are `known`: factors [steps][states]."""
    ratios = np.abs(errors) / np.maximum(std, 1e-12)
    lasting = [ratio[mask] for ratio, mask in zip(ratios, known, strict=True)]
    enough = [ratio for ratio in lasting if len(ratio) >= FEWEST_ERRORS]
    levels, widths = list(BANDS), np.array(list(BANDS.values()))[:, None]
    return [(np.quantile(r, levels, axis=0) / widths).max(axis=0).tolist() for r in enough]


def holdout_factors(model: WorldModel, holdout: Timeline, most_steps: int) -> list[list[float]]:
    """As far ahead as the held-out blocks reach."""
    starts = holdout.positions(model.history)
    starts = starts[:: 1 + len(starts) // MOST_STARTS]
    if len(starts) < FEWEST_ERRORS:
        return []
    steps = min(most_steps, holdout.after[starts].max() + 1)
    mean, std = open_loop(model, *holdout.plan(starts, model.history, steps), particles=12)
    truth = holdout.rollouts.next_observation[holdout.rows[holdout.ahead(starts, steps)]]
    known = (np.arange(steps)[:, None] <= holdout.after[starts]) & np.isfinite(std).all(axis=-1)
    return band_factors(mean - truth[..., : mean.shape[-1]], std, known)
