"""Widens or narrows a forecast's bands until they hold their share of held-out errors."""

import logging

import numpy as np
import torch

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.models.base import WorldModel
from rollcast.models.ensemble.selection import Selection
from rollcast.models.forecast import Z_90

log = logging.getLogger(__name__)

MIN_ERRORS = 20
MAX_STARTS = 400
# Shares and their widths in deviations. A plant's errors have longer tails than a normal's.
BANDS = {0.9: Z_90, 0.98: 2.326}
HELD_OUT_WEIGHT = 0.632  # as in Efron's estimate of a prediction error
Factors = list[list[float]]  # on a forecast's standard deviation, by steps ahead and state


def band_factors(
    errors: np.ndarray, std: np.ndarray, known: np.ndarray, bands: dict[float, float] = BANDS
) -> Factors:
    """From [steps, N, states] each, and where they are `known`."""
    ratios = np.abs(errors) / np.maximum(std, 1e-12)
    lasting = [ratio[mask] for ratio, mask in zip(ratios, known, strict=True)]
    enough = [ratio for ratio in lasting if len(ratio) >= MIN_ERRORS]
    levels, widths = list(bands), np.array(list(bands.values()))[:, None]
    return [(np.quantile(r, levels, axis=0) / widths).max(axis=0).tolist() for r in enough]


def blended_factors(
    held_out: np.ndarray, own: np.ndarray, std: np.ndarray, known: np.ndarray
) -> Factors:
    """For a mean of networks that have seen all rows. The errors of single networks on held-out
    rows overstate its errors, as its `own` on those rows understate them."""
    both = [band_factors(errors, std, known, {0.9: BANDS[0.9]}) for errors in (held_out, own)]
    return np.average(both, 0, [HELD_OUT_WEIGHT, 1 - HELD_OUT_WEIGHT]).tolist()


def holdout_factors(model: WorldModel, rollouts: Rollouts, max_steps: int, warn: bool) -> Factors:
    """As far ahead as the held-out blocks reach."""
    holdout, model.band_factors = Timeline(rollouts, rollouts.split == Split.HOLDOUT), []
    starts = holdout.positions(model.history)
    starts = starts[:: 1 + len(starts) // MAX_STARTS]
    if len(starts) < MIN_ERRORS:
        if warn:
            log.warning("Too few windows are held out to scale the forecasts' bands.")
        return []
    steps = min(max_steps, holdout.after[starts].max() + 1)
    errors, std = forecast_errors(model, holdout, starts, steps, particles=12)
    known = (np.arange(steps)[:, None] <= holdout.after[starts]) & np.isfinite(std).all(axis=-1)
    return band_factors(errors, std, known)


@torch.no_grad()
def fold_factors(model: WorldModel, selection: Selection, rollouts: Rollouts) -> Factors:
    """By cross-validation: each member of the winning trial has held out other blocks."""
    timeline = Timeline(rollouts, rollouts.learnable)
    task = selection.trial(selection.winner, Transitions.of(timeline, model.history, model.device))
    by_fold = task.errors(task.starts, task.scored, task.scored_steps)
    errors, known = (part.flatten(1, 2).cpu().numpy() for part in by_fold)
    starts = timeline.positions(model.history)[task.starts.flatten().cpu().numpy()]
    own, std = forecast_errors(model, timeline, starts, len(errors), particles=4)
    return blended_factors(errors, own, std, known)


def forecast_errors(
    model: WorldModel, timeline: Timeline, starts: np.ndarray, steps: int, particles: int
) -> tuple[np.ndarray, np.ndarray]:
    """With the standard deviations that the model gave them."""
    mean, std = model.open_loop(*timeline.plan(starts, model.history, steps), particles=particles)
    return mean - timeline.truth(starts, steps), std
