"""A loss that makes the memory keep what it has seen and done, before any reward asks for it.

Otherwise a cue fades before a gradient can say that it matters.
"""

import torch
from torch import Tensor

from rollcast.maths.symlog import symlog

FORGOTTEN = 0.05  # what is left after a sequence, so that longer episodes bring nothing new
RIDGE = 0.01  # so that a faint trace in the memory does not count


def histories(rows: Tensor, is_first: Tensor) -> Tensor:
    """Each of `rows` [T, B, .] beside their sum since a start, which fades within T steps."""
    goes_on = ~is_first[..., None]
    rows, sums = rows * goes_on, [torch.zeros_like(rows[0])]
    for row, kept in zip(rows, goes_on * FORGOTTEN ** (1 / len(rows)), strict=True):
        sums.append(torch.addcmul(row, kept, sums[-1]))
    return torch.cat([rows, symlog(torch.stack(sums[1:]))], dim=-1)


def recall_loss(memory: Tensor, wanted: Tensor) -> Tensor:
    """The mean squared error of the best linear readout of `wanted`. Both are [T, B, .].

    The readout is a ridge regression on the batch itself, so it needs no weights of its own.
    """
    memory, wanted = ((part - part.mean(dim=(0, 1))).flatten(0, 1) for part in (memory, wanted))
    with torch.no_grad():
        gram = memory.T @ memory
        gram.diagonal().add_(RIDGE * len(memory))
        readout = torch.linalg.solve(gram, memory.T @ wanted)
    return (memory @ readout - wanted).square().mean()
