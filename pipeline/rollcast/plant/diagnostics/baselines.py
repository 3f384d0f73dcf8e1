"""The linear baselines: ARX on eight rows, and ARX with its order chosen on held-out rows."""

from typing import NamedTuple

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.plant.identify.arx import ArxFamily, arx_forecast, regression_table, stable_fit
from rollcast.plant.log import PlantLog, Record, Scales
from rollcast.settings.model import longest_history

ORDER = 8
MAX_RADIUS = 1.02  # up to which the plain fit is left as it is


class Arx(NamedTuple):
    order: int
    weights: np.ndarray
    scales: Scales
    ends: np.ndarray  # [2, S]: of the states in the training rows, in standard units

    @classmethod
    def of(cls, record: Record, order: int, weights: np.ndarray) -> "Arx":
        return cls(order, weights, record.scales, np.quantile(record.target, [0, 1], axis=0))

    def open_loop(self, test: Timeline, starts: np.ndarray, steps: int) -> np.ndarray:
        """[steps, N, S]. It stays within one range's width of the training rows and its start."""
        rows = Record(test, self.order, self.scales).rows(starts, steps)
        (low, high), now = self.ends, rows[self.order - 1, :, : self.weights.shape[1]]
        limits = np.stack(
            [np.minimum(low, now) - (high - low), np.maximum(high, now) + (high - low)]
        )
        return self.scales.restore(arx_forecast(self.weights, self.order, rows, limits))


def fit_arx(trained: Timeline) -> Arx | None:
    """By plain least squares. None when there are fewer rows than weights."""
    record = Record(trained, ORDER)
    table = regression_table(record, ORDER)[1] if len(record) else np.empty((0, 1))
    if len(table) < table.shape[1] - record.states or not len(table):
        return None
    return Arx.of(record, ORDER, stable_fit(table.T @ table, record, MAX_RADIUS))


def fit_best_arx(log: PlantLog) -> Arx | None:
    """The very model that `model.kind: auto` starts from, at the `history` that `init` writes."""
    trained = log.raw
    episodes = max(int((trained.before == 0).sum()), 1)
    history = longest_history(len(trained.rows) + episodes, episodes)
    if not log.has_folds(history):
        return None
    family = ArxFamily(log.record(history))
    return Arx.of(family.record, family.best_order, family.fit(family.best_order))
