"""The one rule by which a model's order, its size and its family are all chosen."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

TIE = 0.02  # in the logarithm of the error

Key = TypeVar("Key")
Scores = dict[int, np.ndarray]  # by fold, the logarithm of each state's held-out error


class Candidate(NamedTuple):
    family: str
    order: int = 0
    units: int = 0

    def __str__(self) -> str:
        return {
            "arx": f"ARX({self.order})",
            "linear": f"linear state space of order {self.order}",
            "neural": f"neural state space of order {self.order} with {self.units} hidden units",
            "ensemble": "ensemble of networks",
        }.get(self.family, f"{self.family} model")


def choose(scores: Mapping[Key, Scores]) -> Key:
    """The first whose score is within a tie and a standard error of the best. List simplest first.

    This is the one-standard-error rule (Breiman et al. 1984). The standard error is that of the
    difference, on the folds that all have, since some folds are hard for every model.
    """
    folds = sorted(set.intersection(*map(set, scores.values())))
    table = np.array([[own[fold].mean() for fold in folds] for own in scores.values()])
    losses = table - table[table.mean(axis=1).argmin()]
    return next(
        key
        for key, loss in zip(scores, losses, strict=True)
        if loss.mean() <= TIE + standard_error(loss)
    )


def excess(scores: Scores, other: Scores) -> float:
    """By how much the first are worse, on the folds that both have."""
    return float(np.mean([scores[fold] - other[fold] for fold in scores if fold in other]))


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis."""
    return values.std(axis=0, ddof=min(len(values) - 1, 1)) / math.sqrt(len(values))
