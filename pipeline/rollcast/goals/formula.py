"""Computes a parsed reward expression on tensors."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rollcast.data.spec import Spec
from rollcast.settings.expression import ColumnReference, Expression, columns_in, find_column, parse

# Its slope is infinite at 0, which is just where sqrt(error ** 2) is meant to end up.
SMALLEST_ROOTED = 1e-20
# Any other function that the parser lets through is torch's own of that name.
FUNCTIONS: dict[str, Any] = {
    "and": lambda *values: reduce(torch.logical_and, values),
    "or": lambda *values: reduce(torch.logical_or, values),
    "min": lambda *values: reduce(torch.minimum, values),
    "max": lambda *values: reduce(torch.maximum, values),
    "where": lambda test, chosen, other: torch.where(test != 0, chosen, other),
    "clip": lambda value, low, high: torch.minimum(torch.maximum(value, low), high),
    "sqrt": lambda value: torch.where(value == 0, SMALLEST_ROOTED, value).sqrt(),
}


def _with_finite_slope(value: Tensor) -> Tensor:
    """The other branch of a `where` gets a gradient of 0, and 0 times NaN is still NaN."""
    if value.requires_grad:
        value = value.view_as(value)
        value.register_hook(lambda gradient: gradient.nan_to_num(0.0, 0.0, 0.0))
    return value


class Formula:
    def __init__(self, text: str, spec: Spec) -> None:
        self.spec = spec
        self.expression = parse(text)
        self.places = {
            column: find_column(column, spec.observed, spec.action_names)
            for column in columns_in(self.expression)
        }

    def __call__(self, window: Tensor, action: Tensor, next_observation: Tensor) -> Tensor:
        rows = torch.cat([window, action, next_observation], dim=-1)
        return self._compute(self.expression, rows).expand(rows.shape[:-1])

    def values(self, window: Tensor, action: Tensor, next_observation: Tensor) -> Tensor:
        """Rows [N, .] -> [N, len(places)]: all that the expression reads."""
        rows = torch.cat([window, action, next_observation], dim=-1)
        return torch.column_stack([rows[:, :0], *(self._read(c, rows) for c in self.places)])

    def _compute(self, expression: Expression, rows: Tensor) -> Tensor:
        if isinstance(expression, ColumnReference):
            return self._read(expression, rows)
        if isinstance(expression, float):
            return rows.new_full((), expression)
        arguments = [_with_finite_slope(self._compute(part, rows)) for part in expression.arguments]
        function = FUNCTIONS.get(expression.function) or getattr(torch, expression.function)
        return function(*arguments).to(rows.dtype)

    def _read(self, column: ColumnReference, rows: Tensor) -> Tensor:
        spec, place = self.spec, self.places[column]
        observed = len(spec.observed)
        row = rows.shape[-1] - observed - (column.back + 1) * (observed + spec.action_size)
        if place < observed:
            return rows[..., row + place]
        *earlier, action = spec.actions[: place - observed + 1]
        first = row + observed + sum(len(other.levels) or 1 for other in earlier)
        if not action.levels:
            return rows[..., first]
        each = (level * rows[..., first + index] for index, level in enumerate(action.levels))
        return reduce(torch.add, each)
