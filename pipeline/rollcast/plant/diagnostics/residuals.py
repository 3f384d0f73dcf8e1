"""A model's errors on recorded rows, and tests of whether anything is left in them."""

from typing import NamedTuple

import numpy as np
import scipy
import torch

from rollcast.data.timeline import Timeline
from rollcast.models.base import Draw, WorldModel
from rollcast.models.runs import mean_run
from rollcast.nets.device import generator
from rollcast.plant.log import Record, flat

MAX_ROWS = 5000
LAGS = 20
ROWS_PER_LAG = 5
LEVEL = 0.01


class ResidualTest(NamedTuple):
    """`against` is an input, or None for the errors' own past."""

    state: str
    against: str | None
    share: float  # of the errors' variance that it explains, beyond chance
    p_value: float

    @property
    def passes(self) -> bool:
        return self.p_value >= LEVEL


def errors_at(model: WorldModel, rows: Timeline, starts: np.ndarray, steps: int) -> np.ndarray:
    """[N, S]: recorded less forecast, `steps` ahead or else at the episode's end."""
    mean = mean_run(model, rows.plan(starts, model.history, steps))
    last = np.minimum(rows.after[starts], steps - 1)
    truth = rows.rollouts.next_observation[rows.rows[starts + last], : mean.shape[-1]]
    return truth - mean[last, np.arange(len(starts))]


@torch.no_grad()
def one_step_predictions(model: WorldModel, rows: np.ndarray) -> np.ndarray:
    """From rows [history + steps, N, columns], the states [steps, N, S] after the first window.

    The model sees each row once it has predicted it.
    """
    spec, draw, states = model.spec, Draw(generator(0, "forecast")), len(model.spec.states)
    # Small results, kept one by one between large carries, would fragment the heap.
    found = np.empty((model.members, len(rows) - model.history, rows.shape[1], states), np.float32)
    table = torch.tensor(rows, dtype=torch.float32, device=model.device)
    seen, actions = (
        table[:, None].expand(-1, model.members, -1, -1).tensor_split([len(spec.observed)], -1)
    )
    window = table[: model.history].transpose(0, 1).flatten(1)[:, : spec.window_size(model.history)]
    carry = model.start(window.expand(model.members, -1, -1))
    for row in range(model.history, len(rows)):
        predicted = model.step(carry, actions[row - 1], seen[row][..., states:], draw)[1]
        found[:, row - model.history] = predicted.observation[..., :states].numpy(force=True)
        carry = model.observe(carry, actions[row - 1], seen[row])
    return model.estimate(found)[0]


def residual_tests(model: WorldModel, test: Timeline) -> list[ResidualTest]:
    """F-tests of the one-step errors on their own last `LAGS` values, and on each input's."""
    spec, starts = model.spec, test.positions(model.history)[:MAX_ROWS]
    usable = np.flatnonzero(test.before[starts] >= model.history - 1 + LAGS)
    if len(usable) < ROWS_PER_LAG * LAGS:
        return []
    errors = errors_at(model, test, starts, 1)
    if not np.isfinite(errors).all():
        return []
    rows = Record(test, LAGS).rows(starts[usable])
    inputs = {name: flat(rows[..., own]) for name, own in spec.input_columns.items()}
    found = []
    for state, error in zip(spec.states, errors.T, strict=True):
        earlier = error[usable[:, None] - np.arange(1, LAGS + 1)]
        for name, columns in ((None, earlier), *inputs.items()):
            found.append(ResidualTest(state, name, *_explained(error[usable], columns)))
    return found


def _explained(errors: np.ndarray, columns: np.ndarray) -> tuple[float, float]:
    errors, columns = errors - errors.mean(), columns - columns.mean(axis=0)
    weights, _, rank, _ = np.linalg.lstsq(columns, errors, rcond=1e-6)
    left, free = np.square(errors - columns @ weights).sum(), len(errors) - rank - 1
    if not (rank and left and free > 0):
        return 0.0, 1.0
    total = errors @ errors
    share = 1 - left / free / (total / (len(errors) - 1))
    chance = scipy.special.fdtrc(rank, free, max(total - left, 0) / rank / (left / free))
    return float(max(share, 0)), float(chance)
