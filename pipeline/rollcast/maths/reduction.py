"""Balanced reduction of a discrete linear system (Moore 1981; Liu and Anderson 1989)."""

import numpy as np
import scipy

Matrices = tuple[np.ndarray, ...]  # A, B, C and D

MAX_RADIUS = 1 - 1e-6  # of a mode that counts as stable
TOLERANCE = 1e-3  # of a Hankel singular value, beside the peak of a step response
NEGLIGIBLE = 1e-7  # likewise: such a state is only rounding, and cannot be balanced
EARLY_STEPS = 20  # beyond the system's order, which no dead time exceeds


def reduced(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> Matrices:
    """Without the states that hardly show. It keeps the gains, and each mode that is not stable."""
    if not len(a):
        return a, b, c, d
    a, (sizes, _) = scipy.linalg.matrix_balance(a, permute=False, separate=True)
    a, basis, n = scipy.linalg.schur(a, sort=lambda x, y: np.hypot(x, y) < MAX_RADIUS)
    b, c = basis.T @ (b / sizes[:, None]), c * sizes @ basis
    if not n:
        return a, b, c, d
    if n < len(a):
        coupling = scipy.linalg.solve_sylvester(a[:n, :n], -a[n:, n:], -a[:n, n:])
        b[:n] -= coupling @ b[n:]
        c[:, n:] += c[:, :n] @ coupling
    few_a, few_b, few_c, d = _residualised(a[:n, :n], b[:n], c[:, :n], d)
    both = scipy.linalg.block_diag(few_a, a[n:, n:])
    return both, np.vstack([few_b, b[n:]]), np.hstack([few_c, c[:, n:]]), d


def _residualised(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> Matrices:
    """The weak states of the balanced system are taken to settle at once."""
    inputs, outputs = _signal_sizes(a, b, c)
    reached, seen = _gramian_root(a, b / inputs), _gramian_root(a.T, c.T / outputs)
    left, values, right = np.linalg.svd(seen.T @ reached)
    count, n = (values > NEGLIGIBLE).sum(), (values > TOLERANCE).sum()
    roots = np.sqrt(values[:count])
    into, back = (seen @ left[:, :count] / roots).T, reached @ right[:count].T / roots
    whole = np.block([[into @ a @ back, into @ b], [c @ back, d]])
    weak = np.arange(n, count)
    rows, columns = (np.delete(np.arange(size), weak) for size in whole.shape)
    settled = np.linalg.solve(np.eye(len(weak)) - whole[weak][:, weak], whole[weak][:, columns])
    whole = whole[rows][:, columns] + whole[rows][:, weak] @ settled
    return whole[:n, :n], whole[:n, n:], whole[n:, :n], whole[n:, n:]


def _signal_sizes(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By which each input and each output counts alike, whatever its unit."""
    state, peaks = np.zeros_like(b), np.zeros((len(c), b.shape[1]))
    for _ in range(len(a) + EARLY_STEPS):
        state = a @ state + b
        peaks = np.maximum(peaks, np.abs(c @ state))
    inputs = np.where(peaks.any(axis=0), peaks.max(axis=0), 1)
    return inputs, np.where(peaks.any(axis=1), (peaks / inputs).max(axis=1), 1)


def _gramian_root(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By doubling the root itself, since the Gramian would have only half of its digits."""
    for _ in range(int(np.log2(40 / (1 - MAX_RADIUS))) + 1):
        b, a = np.linalg.qr(np.hstack([b, a @ b]).T).R.T, a @ a
        if np.abs(a).max() < 1e-14:
            break
    return b
