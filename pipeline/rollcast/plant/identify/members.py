"""Turns the chosen candidate into an ensemble with calibrated bands, and into a judge."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch

from rollcast.data.splits import BLOCKS, FOLDS, blocks_without
from rollcast.models.bands import band_factors, blended_factors, forecast_errors
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.identify.problem import Candidate, Problem
from rollcast.plant.identify.search import Jobs, Work
from rollcast.seeds import derive

PARTICLES = 3
ASTRAY = 0.5  # in the logarithm of the error on all rows
MOST_FOLD_ERROR = 4.0  # times that of the median fold, for the bands of networks


def fit_members(
    problem: Problem,
    chosen: Candidate,
    plants: list[Parameters],
    iterations: int,
    seed: int,
    jobs: Jobs,
) -> Work:
    """Networks go on from `plants` on all rows. A linear model does, and then without each fold."""
    everything = blocks_without(None)
    misfits = np.array([problem.fitting(everything).misfit(plant) for plant in plants])
    if chosen.units:
        # A fit that went astray would spoil the mean, so a sound one takes its place.
        sound = [
            p for p, m in zip(plants, misfits, strict=True) if m <= np.median(misfits) + ASTRAY
        ]
        starts = [(sound[i % len(sound)], everything) for i in range(max(len(plants), FOLDS))]
        return problem.model(
            (yield from _refit(problem, chosen, starts, iterations // 2, seed, jobs))
        )
    work = partial(problem.refit, chosen, plants[misfits.argmin()], everything, iterations, seed)
    nominal = yield from jobs.plant("nominal", work)
    starts = [(nominal, blocks_without(fold)) for fold in range(FOLDS)]
    others = yield from _refit(problem, chosen, starts, iterations // 2, seed, jobs)
    return problem.model([nominal, *others], has_nominal=True)


def fit_judges(
    problem: Problem,
    chosen: Candidate,
    plants: list[Parameters],
    iterations: int,
    seed: int,
    jobs: Jobs,
) -> Work:
    """Fits to random halves of a record differ about as much as the whole one's fit is in doubt."""
    rng = np.random.default_rng(seed)
    starts = [
        (plant, rng.permutation(BLOCKS) % 2 == 0) for plant in plants[:: len(plants) // FOLDS]
    ]
    return problem.model(
        (yield from _refit(problem, chosen, starts[:FOLDS], iterations // 3, seed, jobs))
    )


def calibrate(
    model: StateSpaceModel, problem: Problem, tried: Mapping[int, Sequence[Parameters]]
) -> None:
    """Sets its noise and its bands from the errors of each fold's plants on its held-out rows."""
    record, steps = problem.record, problem.arx.steps
    by_fold = {f: record.errors(problem.forecaster(some), f, steps) for f, some in tried.items()}
    sizes = {fold: np.sqrt(np.nanmean(errors**2)) for fold, errors in by_fold.items()}
    most = np.inf if model.has_nominal else MOST_FOLD_ERROR * np.median([*sizes.values()])
    folds = [fold for fold in tried if sizes[fold] <= most]
    errors = np.concatenate([by_fold[fold] for fold in folds], axis=1)
    starts = np.concatenate([record.held_out[fold] for fold in folds])
    covariance = errors[0].T @ errors[0] / len(starts) + 1e-12 * np.eye(record.states)
    model.noise.copy_(torch.from_numpy(np.linalg.cholesky(covariance)))
    own, std = forecast_errors(model, record.timeline, starts, steps, PARTICLES)
    errors *= record.scales.deviation[: record.states]
    known = np.isfinite(errors[..., 0])
    if model.has_nominal:
        model.band_factors = band_factors(errors, std, known)
    else:
        model.band_factors = blended_factors(errors, own, std, known)


def _refit(
    problem: Problem,
    chosen: Candidate,
    starts: Sequence[tuple[Parameters, np.ndarray]],
    iterations: int,
    seed: int,
    jobs: Jobs,
) -> Work:
    plants = []
    for number, (plant, blocks) in enumerate(starts):
        work = partial(
            problem.refit, chosen, plant, blocks, max(iterations, 1), derive(seed, number)
        )
        plants.append((yield from jobs.plant(f"member {number}", work)))
    return plants
