"""Open-loop forecast error on the test part, beside persistence and ARX."""

import math
from dataclasses import dataclass

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.evaluation.arx import ORDER, arx_open_loop, fit_arx
from rollcast.models.base import WorldModel
from rollcast.models.forecast import open_loop
from rollcast.settings.evaluate import EvaluateSettings

Z_90 = 1.6448536269514722
PARTICLES = 12


@dataclass(frozen=True, eq=False)
class ForecastScores:
    """T steps ahead from N rows, for S states. `known` says where the record lasts that long."""

    states: tuple[str, ...]
    horizons: list[int]
    starts: np.ndarray  # [N], positions in the test timeline
    truth: np.ndarray  # [T, N, S]
    known: np.ndarray  # [T, N]
    forecasts: dict[str, np.ndarray]  # [T, N, S] for model, persistence and arx
    std: np.ndarray  # [T, N, S], the model's

    def rmse(self, predictor: str) -> np.ndarray:
        """[T, S], exactly 1 to T steps ahead."""
        with np.errstate(all="ignore"):
            squares = np.square(self.forecasts[predictor] - self.truth, dtype=np.float64)
            return np.sqrt(squares.mean(axis=1, where=self.known[..., None]))

    def coverage(self, z: float = Z_90) -> float:
        """The share of true values within `z` deviations of the forecast, over the horizons."""
        steps = np.array(self.horizons) - 1
        inside = np.abs(self.forecasts["model"] - self.truth)[steps] <= z * self.std[steps]
        return float(inside.mean(axis=(1, 2), where=self.known[steps][..., None]).mean())

    def table(self) -> dict[str, dict[str, dict[str, float]]]:
        """State -> predictor -> horizon -> RMSE."""
        errors = {predictor: self.rmse(predictor) for predictor in self.forecasts}
        return {
            state: {
                predictor: {
                    str(horizon): float(rmse[horizon - 1, column])
                    for horizon in self.horizons
                    if np.isfinite(rmse[horizon - 1, column])
                }
                for predictor, rmse in errors.items()
            }
            for column, state in enumerate(self.states)
        }


def score_forecasts(
    model: WorldModel, trained: Timeline, test: Timeline, settings: EvaluateSettings, seed: int
) -> ForecastScores | None:
    """Every predictor starts from the same rows. None if no test episode is long enough."""
    starts = test.positions(max(model.history, ORDER))
    arx = fit_arx(trained) if len(starts) else None
    if not len(starts):
        starts = test.positions(model.history)
    if len(starts) > settings.forecast_starts:
        starts = starts[np.linspace(0, len(starts) - 1, settings.forecast_starts).astype(int)]
    reach = test.after[starts].max(initial=-1) + 1
    horizons = sorted({horizon for horizon in settings.horizons if horizon <= reach})
    if not horizons:
        return None
    ahead = test.ahead(starts, horizons[-1])
    count = len(model.spec.states)
    truth, outside = np.split(test.rollouts.next_observation[test.rows[ahead]], [count], axis=-1)
    actions, windows = test.actions(ahead), test.windows(starts, model.history)
    particles = math.ceil(PARTICLES / model.members)
    mean, std = open_loop(model, windows, actions, outside, particles, seed)
    now = test.rollouts.observation[test.rows[starts], :count]
    forecasts = {"model": mean, "persistence": np.broadcast_to(now, truth.shape)}
    if arx is not None:
        forecasts["arx"] = arx_open_loop(arx, test.windows(starts, ORDER), actions, outside)
    known = np.arange(horizons[-1])[:, None] <= test.after[starts]
    return ForecastScores(model.spec.states, horizons, starts, truth, known, forecasts, std)
