"""Open-loop forecast error on the test part, beside persistence and ARX."""

import math
from dataclasses import dataclass

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.models.forecast import Z_90
from rollcast.plant.diagnostics.baselines import ORDER, Arx, fit_arx
from rollcast.settings.evaluate import EvaluateSettings

PARTICLES = 12


@dataclass(frozen=True, eq=False)
class ForecastScores:
    """T steps ahead from N rows, for S states. `known` says where the record lasts that long."""

    states: tuple[str, ...]
    horizons: list[int]
    truth: np.ndarray  # [T, N, S]
    known: np.ndarray  # [T, N]
    forecasts: dict[str, np.ndarray]  # [T, N, S] for model, persistence, arx and arx_best
    std: np.ndarray  # [T, N, S], the model's
    modelled: np.ndarray  # [T, N]: the part of `known` that the model and arx_best are scored on

    def rmse(self, predictor: str) -> np.ndarray:
        """[T, S], exactly 1 to T steps ahead."""
        with np.errstate(all="ignore"):
            squares = np.square(self.forecasts[predictor] - self.truth, dtype=np.float64)
            known = self.modelled if predictor in ("model", "arx_best") else self.known
            return np.sqrt(squares.mean(axis=1, where=known[..., None]))

    def coverages(self, z: float = Z_90) -> np.ndarray:
        """Per horizon, the share of true values within `z` deviations of the forecast."""
        steps = np.array(self.horizons) - 1
        inside = np.abs(self.forecasts["model"] - self.truth)[steps] <= z * self.std[steps]
        return np.asarray(inside.mean(axis=(1, 2), where=self.modelled[steps][..., None]))

    def coverage(self, z: float = Z_90) -> float:
        return float(self.coverages(z).mean())

    def table(self) -> dict[str, dict[str, dict[str, float]]]:
        """State -> predictor -> horizon -> RMSE."""
        table: dict[str, dict[str, dict[str, float]]] = {state: {} for state in self.states}
        for predictor in self.forecasts:
            for state, rmse in zip(self.states, self.rmse(predictor).T, strict=True):
                finite = [horizon for horizon in self.horizons if np.isfinite(rmse[horizon - 1])]
                table[state][predictor] = {str(h): float(rmse[h - 1]) for h in finite}
        return table


def score_forecasts(
    model: WorldModel,
    trained: Timeline,
    test: Timeline,
    settings: EvaluateSettings,
    seed: int,
    best_arx: Arx | None = None,
) -> ForecastScores | None:
    """None if no test episode is long enough.

    ARX sets the starts, so that its scores do not depend on the model. The model and `best_arx`
    leave out those that its window does not fit behind.
    """
    starts = test.positions(ORDER)
    arx = fit_arx(trained) if len(starts) else None
    if not len(starts):
        starts = test.positions(model.history)
    if len(starts) > settings.forecast_starts:
        starts = starts[np.linspace(0, len(starts) - 1, settings.forecast_starts).astype(int)]
    reach = test.after[starts].max(initial=-1) + 1
    horizons = sorted({horizon for horizon in settings.horizons if horizon <= reach})
    if not horizons:
        return None
    count = len(model.spec.states)
    truth = test.truth(starts, horizons[-1])
    windows, actions, outside = test.plan(starts, model.history, horizons[-1])
    particles = math.ceil(PARTICLES / model.members)
    mean, std = model.open_loop(windows, actions, outside, particles, seed)
    now = test.rollouts.observation[test.rows[starts], :count]
    forecasts = {"model": mean, "persistence": np.broadcast_to(now, truth.shape)}
    for name, baseline in (("arx", arx), ("arx_best", best_arx)):
        if baseline is not None:
            forecasts[name] = baseline.open_loop(test, starts, horizons[-1])
    known = np.arange(horizons[-1])[:, None] <= test.after[starts]
    whole = known & (test.before[starts] >= model.history - 1)
    own = whole if whole[-1].any() else known
    return ForecastScores(model.spec.states, horizons, truth, known, forecasts, std, own)
