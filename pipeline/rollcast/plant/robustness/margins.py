"""The classical margins of each loop, broken at its action while the others stay closed.

With a plant P and a controller C, the sensitivity at the actions is S = (I - C P)^-1. The loop
through action i then has the transfer function L = 1 / S_ii - 1. Times are in rows.
"""

from typing import NamedTuple

import numpy as np

from rollcast.plant.system import StateSpace

SLOWEST, RATIO = 1e-5, 1.03  # of the frequencies, in radians a row
MAX_TURN, MAX_EVEN_POINTS = 0.3, 1500  # the radians by which a dead time turns between two of them
# Disturbances that no reading tells apart stay on the unit circle, but for rounding.
MAX_RADIUS = 1 + 1e-5


class Margins(NamedTuple):
    """A margin without end is infinite, or 0 for `lower_gain`."""

    gain: float  # the factor by which the plant's gain may rise
    lower_gain: float  # and that to which it may fall
    phase: float  # in degrees
    delay: float
    peak_sensitivity: float


def frequencies_for(dead_time: float) -> np.ndarray:
    """Up to Nyquist's. They are spaced by a ratio, until the dead time needs them closer."""
    spacing = max(MAX_TURN / (dead_time + 1), np.pi / MAX_EVEN_POINTS)
    knee = min(spacing / (RATIO - 1), np.pi / RATIO)
    even = np.linspace(knee, np.pi, 2 + int((np.pi - knee) / spacing))
    return np.append(np.exp(np.arange(np.log(SLOWEST), np.log(knee), np.log(RATIO))), even)


def broken_loops(plant: np.ndarray, controller: np.ndarray) -> np.ndarray:
    """L [A, F], from the responses [F, A, S] of a plant and [F, S, A] of its controller."""
    sensitivity = np.linalg.inv(np.eye(plant.shape[1]) - plant @ controller)
    return 1 / sensitivity.diagonal(axis1=1, axis2=2).T - 1


def is_stable(plant: StateSpace, controller: StateSpace) -> bool:
    """The plant's output is the next row's reading, and the controller's is this row's action."""
    (a, b, c, d, _), (e, f, g, h, _) = plant.matrices, controller.matrices
    none = np.zeros((len(e), len(a)))
    # On the plant's state, the reading and the controller's state.
    closed = np.block([[a, b @ h, b @ g], [c, d @ h, d @ g], [none, f, e]])
    return bool(np.abs(np.linalg.eigvals(closed)).max() <= MAX_RADIUS)


def margins_of(loop: np.ndarray, frequencies: np.ndarray) -> Margins:
    """Of L [F], which must be stable when it is closed."""
    size, turns = np.log(np.abs(loop) + 1e-300), np.unwrap(np.angle(-loop)) / (2 * np.pi)
    crossovers = _passing(np.sign(size).clip(max=0), size)
    leads = 2 * np.pi * (_at(crossovers, turns) % 1)
    # L ends on the real axis without crossing it, and also begins there unless it integrates.
    is_real = [abs(size[1] - size[0]) < np.log(RATIO) / 2, True]
    ends = size[[0, -1]][(loop.real[[0, -1]] < 0) & is_real]
    factors = np.exp(-np.append(_at(_passing(np.floor(turns), turns), size), ends))
    return Margins(
        gain=factors[factors > 1].min(initial=np.inf),
        lower_gain=factors[factors <= 1].max(initial=0),
        phase=np.degrees(np.minimum(leads, 2 * np.pi - leads).min(initial=np.inf)),
        delay=(leads / _at(crossovers, frequencies)).min(initial=np.inf),
        peak_sensitivity=1 / np.abs(1 + loop).min(),
    )


def worst_of(each: list[Margins]) -> Margins:
    least, most = Margins(*np.min(each, axis=0)), Margins(*np.max(each, axis=0))
    return least._replace(lower_gain=most.lower_gain, peak_sensitivity=most.peak_sensitivity)


def _passing(floors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The fractional places at which `values` pass from one of their `floors` to another."""
    before = np.flatnonzero(np.diff(floors))
    level = np.maximum(floors[before], floors[before + 1])
    return before + (level - values[before]) / np.diff(values)[before]


def _at(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.interp(places, np.arange(len(values)), values)
