"""The disturbance model, an ARMA process: ar(q) residual = ma(q) innovation."""

from typing import NamedTuple

import numpy as np
import scipy

# The moving average's inverse must forget a run's start, or each run would get a level of its own.
MAX_ROOT, MIN_MEMORIES = 0.998, 12
LONG_ORDER = 24


class Arma(NamedTuple):
    """Both polynomials are in the backward shift, without their leading 1."""

    ar: np.ndarray
    ma: np.ndarray

    @classmethod
    def guess(cls, residuals: np.ndarray, is_read: np.ndarray, order: int) -> "Arma":
        """By Hannan and Rissanen's two regressions, from runs [R, K]."""

        def regressed(*parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            table = np.concatenate([*parts, np.ones_like(residuals)[None]])
            weights = np.linalg.lstsq(table[:, is_read].T, residuals[is_read])[0]
            return weights[:-1], residuals - np.tensordot(weights, table, 1)

        residuals = residuals - residuals[:, :1]
        longest = max(min(LONG_ORDER, int(is_read.sum()) // 15), order + 1)
        innovations = regressed(lagged(residuals, longest))[1]
        ar, ma = np.split(regressed(lagged(residuals, order), lagged(innovations, order))[0], 2)
        roots = np.roots(np.append(1, ma))
        roots = roots / np.maximum(np.abs(roots) / max_root(residuals.shape[1]) ** 2, 1)
        return cls(-ar, np.append(np.poly(roots).real, np.zeros(order))[1 : order + 1])

    def forgets_within(self, readings: int) -> bool:
        return bool(np.abs(np.roots(np.append(1, self.ma))).max(initial=0) < max_root(readings))

    def whiten(self, residuals: np.ndarray) -> np.ndarray:
        """Along the last axis, from a past of zeros."""
        return scipy.signal.lfilter(np.append(1, self.ar), np.append(1, self.ma), residuals)

    def colour(self, innovations: np.ndarray) -> np.ndarray:
        return Arma(self.ma, self.ar).whiten(innovations)

    def unaveraged(self, values: np.ndarray) -> np.ndarray:
        """[..., K] -> [order, ..., K]: the values over the moving average, at each lag."""
        return lagged(scipy.signal.lfilter([1], np.append(1, self.ma), values), len(self.ma))

    def widened(self, pole: float, zero: float) -> "Arma":
        """Of the next order, with one more root in each polynomial."""
        pairs = zip(self, (pole, zero), strict=True)
        return Arma(*(np.convolve(np.append(1, own), [1, -root])[1:] for own, root in pairs))


def in_differences(polynomials: np.ndarray) -> np.ndarray:
    """Along the last axis, from falling powers of the shift q to those of q - 1.

    Slow drift puts several roots near 1, which float32 can tell apart only in this form.
    """
    return polynomials @ scipy.linalg.pascal(polynomials.shape[-1], "lower")[::-1, ::-1]


def max_root(readings: int) -> float:
    return float(np.clip(np.exp(-MIN_MEMORIES / readings), 0.8, MAX_ROOT))


def lagged(values: np.ndarray, count: int) -> np.ndarray:
    """[..., K] -> [count, ..., K], from one step back to `count`."""
    found = np.zeros((count, *values.shape))
    for lag in range(count):
        found[lag, ..., lag + 1 :] = values[..., : -lag - 1]
    return found
