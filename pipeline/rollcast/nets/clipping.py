"""Clips gradients row by row, on their way back through a rollout."""

from typing import Any

import torch
from torch import Tensor

# In upper quartiles of the lengths. A tighter limit would mute the rows that are about to fall.
QUARTILE, LIMIT = 0.75, 4.0


def clip_row_gradients(rows: Tensor, deviation: Tensor) -> Tensor:
    """`rows` [..., columns], whose outlying gradients will be cut to a few times the usual.

    Lengths are measured for a step of each column's `deviation`, so that units do not matter.
    """
    return _RowClip.apply(rows, deviation)


class _RowClip(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, deviation: Tensor) -> Tensor:
        context.save_for_backward(deviation)
        return rows.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (deviation,) = context.saved_tensors
        lengths = torch.linalg.vector_norm(gradient * deviation, dim=-1, keepdim=True)
        limit = LIMIT * lengths.flatten().sort().values[int(QUARTILE * lengths.numel())]
        return gradient * torch.where(lengths > limit, limit / lengths, 1.0), None
