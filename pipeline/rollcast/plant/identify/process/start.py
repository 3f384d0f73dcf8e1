"""The Kalman filter by which a process model finds its state from a window of rows.

In the long run, all of a reading's surprise is the disturbance's innovation. At first, much of it
comes from what happened before the window, which these gains share out.
"""

import numpy as np

from rollcast.plant.identify.process.findings import Findings
from rollcast.plant.identify.process.noise import in_differences
from rollcast.plant.identify.process.transfer import LEAK, sampled

MIN_LEAK = 1e-4  # below which a term has no steady state to start from
DIFFUSE = 1e6  # the variance of a level of which nothing is known


def start_gains(plants: np.ndarray, found: Findings, rows: int) -> np.ndarray:
    """From plants [members, P, SIZE], [rows, members, .]: what a row's surprise adds to the terms
    [P, 2], the disturbances [S, order], the offsets [S] and the innovations [S]."""
    terms, rest = np.zeros((rows, *plants.shape[:2], 2)), []
    for state in range(len(found.spacing)):
        # Rare readings cannot tell the terms from the disturbance, which is then a random walk.
        is_own = (found.pairs[:, 0] == state) & (found.spacing[state] == 1)
        gains = _gains(plants[:, is_own], found, state, rows)
        of_terms, others = np.split(gains, [2 * is_own.sum()], axis=-1)
        terms[:, :, is_own] = of_terms.reshape(rows, len(plants), -1, 2)
        rest.append(others)
    others = np.stack(rest, axis=2)
    parts = terms, in_differences(others[..., :-2]), others[..., -2], others[..., -1]
    return np.dstack([part.reshape(rows, len(plants), -1) for part in parts])


def _gains(plants: np.ndarray, found: Findings, state: int, rows: int) -> np.ndarray:
    """[rows, members, .]: on one state's terms, disturbance, offset and innovation."""
    (a, b, c, delay), (ar, ma) = sampled(plants), found.disturbances[state]
    members, first, variance = len(plants), 2 * plants.shape[1], found.levels[2, state] ** 2
    size, own = first + len(ar) + 2, slice(first, first + len(ar))
    step, covariance = np.zeros((2, members, size, size))
    pushes = np.zeros((members, size, plants.shape[1]))
    for term in range(plants.shape[1]):
        pair = slice(2 * term, 2 * term + 2)
        step[:, pair, pair], pushes[:, pair, term] = a[:, term], b[:, term].sum(axis=-1)
        # The inputs before the window were about one standard deviation off their mean in it.
        covariance[:, 2 * term, 2 * term] = plants[:, term, LEAK].clip(MIN_LEAK) ** -2.0
        covariance[:, 2 * term + 1, 2 * term + 1] = 1
    companion = np.eye(len(ar), k=1) - np.outer(ar, np.eye(len(ar))[0])
    step[:, own, own], step[:, own, -1], step[:, -2, -2] = companion, ma - ar, 1
    covariance[:, own, own] = np.eye(len(ar))  # as free as at the start of a run in the fit
    covariance[:, -2, -2] = DIFFUSE * (found.is_loaded[state] or found.spacing[state] > 1)
    reads = np.zeros((members, size, 1))
    reads[:, :first, 0], reads[:, [first, -2, -1]] = c.reshape(members, -1), 1
    gains = np.zeros((rows, members, size))
    for row in range(rows):
        covariance[:, -1, -1] = variance
        gain = (shared := covariance @ reads) / (reads.mT @ shared)
        kept = step @ (np.eye(size) - gain @ reads.mT)  # Joseph's form, which rounding cannot upset
        # Inputs that are still on their way are unknown, and err alike over the whole dead time.
        unknown = pushes * np.sqrt((row <= delay) * (delay + 1.0))[:, None]
        gains[row], covariance = gain[..., 0], kept @ covariance @ kept.mT + unknown @ unknown.mT
    return gains
