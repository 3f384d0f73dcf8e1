"""Batched matrix products, by whichever library is faster."""

import numpy as np
import torch
from torch import Tensor


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm` outside autograd.

    On one thread NumPy's OpenBLAS does it, since torch's MKL takes a quarter longer on AMD
    processors. On several, the two libraries' thread pools would fight for the cores.
    """
    if not (left.is_cpu and left.dtype == torch.float32 and torch.get_num_threads() == 1):
        return torch.bmm(left, right)
    result = left.new_empty(*left.shape[:2], right.shape[2])
    with np.errstate(all="ignore"):  # the trainer reports a diverging loss
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=result.numpy())
    return result
