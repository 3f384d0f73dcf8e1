"""Batched matrix products, by whichever library is faster."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


def batched_product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`torch.bmm` outside autograd.

    On one thread of an AMD processor NumPy's OpenBLAS does it, since torch's MKL takes a quarter
    longer there. On several, the two libraries' thread pools would fight for the cores.
    """
    is_plain = left.is_cpu and left.dtype == torch.float32 and torch.get_num_threads() == 1
    if not (is_plain and _is_amd()):
        return torch.bmm(left, right, out=out)
    out = left.new_empty(*left.shape[:2], right.shape[2]) if out is None else out
    with np.errstate(all="ignore"):  # the trainer reports a diverging loss
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=out.numpy())
    return out


@cache
def _is_amd() -> bool:
    return bool(torch.cpu.get_capabilities().get("sse4a"))  # which only AMD's have
