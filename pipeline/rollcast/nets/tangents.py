"""Directional derivatives of a SiLU network, without its Jacobian.

The tangents ride below the ordinary rows, so each layer stays one matrix product:

    z = h W + b      dz = dh W
    h = silu(z)      dh = silu'(z) dz
"""

from typing import Any

import torch
from torch import Tensor

from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.precision import IS_REDUCED
from rollcast.nets.products import batched_product


def push_tangents(net: BatchedMlp, rows: Tensor, tangents: Tensor) -> tuple[Tensor, Tensor]:
    """rows [E, R, I], tangents [E, k, B, I] -> outputs [E, R, O], derivatives [E, k, B, O].

    The tangents start at the last B of the R rows.
    """
    count, directions = rows.shape[1], tangents.shape[1:3]
    hidden = torch.cat([rows, tangents.flatten(1, 2)], dim=1)
    kind = torch.bfloat16 if IS_REDUCED.get() else rows.dtype
    for weight, bias in net.layers[:-1]:
        hidden = _Layer.apply(hidden.to(kind), weight.to(kind), bias.to(kind), count, directions)
    weight, bias = net.layers[-1]
    last = torch.bmm(hidden.to(kind), weight.to(kind)).to(rows.dtype)
    outputs, derivatives = last.split([count, directions.numel()], dim=1)
    return outputs + bias, derivatives.unflatten(1, directions)


class _Layer(torch.autograd.Function):
    """One hidden layer. Autograd would copy the stacked rows several times over each way."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, count: int, directions: torch.Size
    ) -> Tensor:
        out = batched_product(hidden, weight)
        z, dz = out[:, :count], out[:, count:].unflatten(1, directions)
        anchors = slice(count - directions[1], count)
        gate = z.add_(bias).sigmoid()
        value = z.mul_(gate)
        # silu' = gate + value (1 - gate), and silu'' = gate + silu' (1 - 2 gate)
        slope = torch.lerp(value, value.new_ones(()), gate)
        bend = (gate + slope).addcmul_(gate, slope, value=-2.0)[:, anchors]
        ctx.save_for_backward(hidden, weight, slope, dz * bend[:, None])
        ctx.directions = directions
        dz.mul_(slope[:, None, anchors])
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None, None]:
        hidden, weight, slope, bent = ctx.saved_tensors
        count = slope.shape[1]
        anchors = slice(count - ctx.directions[1], count)
        # In place: the next layer's product made `grad`, and nothing else reads it.
        grad_z, grad_dz = grad[:, :count], grad[:, count:].unflatten(1, ctx.directions)
        grad_z.mul_(slope)
        for direction in range(ctx.directions[0]):
            grad_z[:, anchors].addcmul_(grad_dz[:, direction], bent[:, direction])
        grad_dz.mul_(slope[:, None, anchors])
        grad_hidden = batched_product(grad, weight.mT) if ctx.needs_input_grad[0] else None
        grad_weight = batched_product(hidden.mT, grad)
        return grad_hidden, grad_weight, grad_z.sum(1, keepdim=True), None, None
