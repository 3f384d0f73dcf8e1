"""Open-loop forecasts of any world model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.data.columns import as_matrix, names_of, require_known
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.models.base import Draw, WorldModel
from rollcast.nets.device import generator

PARTICLES_PER_MEMBER = 64
Z_90 = 1.6448536269514722


@dataclass(frozen=True, eq=False)
class Forecast:
    """`mean` and `std` are [steps, states], in the data's units and the order of `states`."""

    states: tuple[str, ...]
    mean: np.ndarray
    std: np.ndarray


@torch.no_grad()
def open_loop(
    model: WorldModel,
    windows: np.ndarray,
    actions: np.ndarray,
    outside: np.ndarray,
    particles: int,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """windows [N, F], encoded actions and next outside inputs [T, N, .] -> mean, std [T, N, S].

    The mean averages each member's noiseless trajectory. The deviation is that of `particles`
    noisy trajectories per member around it, so it holds both noise and disagreement.
    """
    rng = generator(seed, "forecast")
    count, states = len(windows), len(model.spec.states)

    def spread(rows: np.ndarray, copies: int) -> Tensor:
        tensor = torch.as_tensor(rows, device=model.device).repeat(copies, 1)
        return tensor.expand(model.members, -1, -1)

    quiet, noisy = model.start(spread(windows, 1)), model.start(spread(windows, particles))
    means, stds = [], []
    for action, given in zip(actions, outside, strict=True):
        quiet, centre = model.step(quiet, spread(action, 1), spread(given, 1), Draw(rng))
        noisy, cloud = model.step(
            noisy, spread(action, particles), spread(given, particles), Draw(rng, sample=True)
        )
        means.append(centre.observation[..., :states].mean(dim=0))
        offsets = cloud.observation[..., :states].reshape(-1, count, states) - means[-1]
        stds.append(offsets.square().mean(dim=0).sqrt())
    mean, std = (torch.stack(part).cpu().numpy() for part in (means, stds))
    if model.band_factors:
        factors = np.array(model.band_factors, np.float32)
        std = std * factors[np.minimum(np.arange(len(std)), len(factors) - 1), None]
    return mean, std


def forecast_rows(model: WorldModel, past: Any, future: Any) -> Forecast:
    spec, history = model.spec, model.history
    observations, taken = _read_past(spec, past)
    if len(observations) < history:
        raise RollcastError(f"past has {len(observations)} rows, and this model needs {history}.")
    observations, taken = observations[-history:], taken[-history:]
    require_known(observations, spec.observed, "past")
    require_known(taken[:-1], spec.action_names, "past")
    inputs = spec.action_names + spec.outside
    if inputs:
        plan = as_matrix(future, inputs, "future")
    else:
        plan = np.empty((future if isinstance(future, int) else len(future), 0), np.float32)
    if not len(plan):
        raise RollcastError("future has no rows. Give one for each step to forecast.")
    actions, outside = np.split(plan, [len(spec.actions)], axis=1)
    if not np.isnan(taken[-1]).all():
        actions = np.concatenate([taken[-1:], actions[:-1]])
    require_known(np.hstack([actions, outside]), inputs, "future")
    _require_levels(spec, np.concatenate([taken[:-1], actions]))
    rows = np.hstack([observations, spec.encode(np.concatenate([taken[:-1], actions[:1]]))])
    window = rows.reshape(1, -1)[:, : spec.window_size(history)]
    mean, std = open_loop(
        model, window, spec.encode(actions)[:, None], outside[:, None], PARTICLES_PER_MEMBER
    )
    return Forecast(spec.states, mean[:, 0], std[:, 0])


def _require_levels(spec: Spec, actions: np.ndarray) -> None:
    for action, values in zip(spec.actions, actions.T, strict=True):
        if action.levels and len(
            odd := values[~np.isin(values, np.array(action.levels, np.float32))]
        ):
            levels = ", ".join(f"{level:g}" for level in action.levels)
            raise RollcastError(f"{action.name} is {odd[0]:g}. Give one of its levels: {levels}.")


def _read_past(spec: Spec, past: Any) -> tuple[np.ndarray, np.ndarray]:
    """Observations and actions. Actions that are not given are NaN."""
    names = names_of(past)
    if names is None:
        has_actions = np.asarray(past, object).shape[-1:] == (
            len(spec.observed) + len(spec.actions),
        )
    else:
        has_actions = any(name in names for name in spec.action_names)
    if not has_actions:
        observations = as_matrix(past, spec.observed, "past")
        return observations, np.full((len(observations), len(spec.actions)), np.nan, np.float32)
    rows = as_matrix(past, spec.states + spec.action_names + spec.outside, "past")
    states, actions, outside = np.split(rows, np.cumsum([len(spec.states), len(spec.actions)]), 1)
    return np.hstack([states, outside]), actions
