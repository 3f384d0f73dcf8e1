"""A linear MPC's quadratic programme, as the constant matrices that its C code holds."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.plant.control.law import LawInput
from rollcast.plant.control.mpc import MpcLaw, at_zero
from rollcast.plant.control.problem import Bounds

RANK_TOLERANCE = 1e-13


class DeferredMpc(MpcLaw):
    """It notes the parameters of its two programmes, and makes the moves that it is handed."""

    handed: Tensor
    parameters_noted: Tensor

    def plans_for(
        self, now: LawInput, memory: Tensor, first: Bounds, second: Bounds
    ) -> tuple[Tensor, Tensor]:
        parts = *now, *first, *now, *second
        self.parameters_noted = torch.cat([part.flatten(1) for part in parts], dim=1)
        return self.handed[:, : self.actions], self.handed[:, self.actions :]


class QpTables(NamedTuple):
    """With p the law's input and its bounds, side by side and followed by a 1:

        [hessian, gradient's slopes on p] = the sum of outer(left[r], right[r]) over the rows r
        rows x <= bounds p, but for an excess that costs excess^2 / softness / 2

    A row of the cost counts only while p[switch[r]] is not zero.
    """

    left: np.ndarray
    right: np.ndarray
    switch: np.ndarray
    rows: np.ndarray
    bounds: np.ndarray
    softness: np.ndarray


def qp_tables(mpc: MpcLaw) -> QpTables:
    """For fixed terms the programme is affine in p, so it is read off at unit vectors."""
    zero = *at_zero(mpc.problem, mpc.dynamics), *mpc.problem.nominal_bounds()
    edges, terms = np.cumsum([part.size for part in zero]), zero[-1].size
    probes = np.hsplit(np.eye(edges[-1] + 1, edges[-1]), edges[:-1])
    shaped = [p.reshape(len(p), *z.shape[1:]) for p, z in zip(probes, zero, strict=True)]
    now, bounds = LawInput(*shaped[: len(LawInput._fields)]), shaped[len(LawInput._fields) : -1]
    costs = []
    # Each term alone, and last of all none, which leaves the cost of the moves.
    for counted in np.eye(terms + 1, terms):
        programme = mpc.programme(now, None, Bounds._make([*bounds, counted[None]]))
        costs.append(np.hstack([programme.hessian[0], _slopes(programme.gradient)]))
    lefts, rights, switches = [], [], []
    for switch, cost in enumerate([*(np.array(costs[:-1]) - costs[-1]), costs[-1]], edges[-2]):
        left, sizes, right = np.linalg.svd(cost, full_matrices=False)
        rank = np.count_nonzero(sizes > RANK_TOLERANCE * sizes[0])
        lefts.append((left * sizes).T[:rank])
        rights.append(right[:rank])
        switches += [switch] * rank
    constraints = programme.rows[0], _slopes(programme.bounds), programme.softness
    return QpTables(np.vstack(lefts), np.vstack(rights), np.array(switches), *constraints)


def _slopes(values: np.ndarray) -> np.ndarray:
    """From the values at each unit vector and then at zero."""
    return np.vstack([values[:-1] - values[-1], values[-1]]).T
