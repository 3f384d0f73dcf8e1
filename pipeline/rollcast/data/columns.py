"""Reads rows that a user passes to a model or a policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollcast.errors import RollcastError, suggest


def names_of(rows: Any) -> list[str] | None:
    """The column names of a mapping or a frame; None for an array."""
    if isinstance(rows, Mapping):
        return list(rows)
    return list(rows.columns) if hasattr(rows, "columns") else None


def as_matrix(rows: Any, names: Sequence[str], what: str) -> np.ndarray:
    """float32 [N, len(names)], from named columns or from an array in that order."""
    given = names_of(rows)
    for name in names:
        if given is not None and name not in given:
            raise RollcastError(
                f"{what} lacks the column {name!r}. {suggest(name, map(str, given))}"
            )
    try:
        if given is None:
            matrix = np.array(rows, dtype=np.float32)
        else:
            columns = [np.asarray(rows[name], dtype=np.float32).reshape(-1) for name in names]
            matrix = np.stack(np.broadcast_arrays(*columns), axis=1)
    except (TypeError, ValueError) as error:
        raise RollcastError(
            f"{what} must hold numbers, in columns of one length: {error}"
        ) from None
    if matrix.ndim < 2:
        matrix = matrix.reshape(-1, 1) if len(names) == 1 else matrix.reshape(1, -1)
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        raise RollcastError(
            f"{what} has shape {matrix.shape}. Give rows of {len(names)}: {', '.join(names)}."
        )
    if not len(matrix):
        raise RollcastError(f"{what} has no rows. Give at least one.")
    return matrix


def require_known(matrix: np.ndarray, names: Sequence[str], what: str) -> None:
    if not np.isfinite(matrix).all():
        column = np.argwhere(~np.isfinite(matrix))[0, -1]
        raise RollcastError(f"{what}: {names[column]!r} is missing or not finite. Give a number.")
