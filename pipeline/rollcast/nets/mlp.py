"""Many perceptrons of one shape, run as batched matrix products."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from rollcast.nets.compiler import affine
from rollcast.nets.mode import MODE

WIDE = 128


class BatchedMlp(nn.Module):
    """[E, B, inputs] -> [E, B, outputs]. Every parameter has the member as its first dimension."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Callable[[Tensor], Tensor] = silu
    ) -> None:
        super().__init__()
        self.members = members
        self.activation = activation
        self.read: Tensor | None = None  # as in its `Scaler`
        # A plain list, since walking a ParameterList costs as much as a small layer does.
        self.layers: list[tuple[nn.Parameter, nn.Parameter]] = []
        for index, (inputs, outputs) in enumerate(pairwise(sizes)):
            weight = nn.Parameter(torch.zeros(members, inputs, outputs))
            bias = nn.Parameter(torch.zeros(members, 1, outputs))
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self.layers.append((weight, bias))

    def forward(self, hidden: Tensor, outputs: int | None = None) -> Tensor:
        """All outputs, or only the first `outputs`.

        Outer products use bfloat16 only on wide rows, and where compiling hides the casts.
        """
        last = len(self.layers) - 1
        weight: Tensor
        for index, (weight, bias) in enumerate(self.layers):
            if index == 0 and self.read is not None and hidden.shape[-1] == len(self.read):
                weight = weight[:, self.read]
            operands: Sequence[Tensor] = bias, hidden, weight
            if outputs and index == last:
                operands = bias[..., :outputs], hidden, weight[..., :outputs]
            if MODE.is_reduced:
                gains = 0 < index < last or (MODE.compiles and min(weight.shape[1:]) >= WIDE)
                kind = torch.bfloat16 if gains else weight.dtype
                operands = [operand.to(kind) for operand in operands]
            hidden = affine(*operands)
            hidden = self.activation(hidden) if index < last else hidden
        return hidden.to(weight.dtype)

    def shared(self, rows: Tensor) -> Tensor:
        """The same rows for every member: [..., inputs] -> [E, ..., outputs]."""
        flat = rows.reshape(1, -1, rows.shape[-1]).expand(self.members, -1, -1)
        return self.forward(flat).view(self.members, *rows.shape[:-1], -1)

    @torch.no_grad()
    def take_columns(self, source: "BatchedMlp", inputs: list[int], outputs: list[int]) -> None:
        """Become a copy of `source`, with only those of its inputs and outputs."""
        layers: list[list[Tensor]] = [list(layer) for layer in source.layers]
        layers[0][0] = layers[0][0][:, inputs]
        layers[-1] = [part[..., outputs] for part in layers[-1]]
        for mine, theirs in zip(self.parameters(), chain(*layers), strict=True):
            mine.copy_(theirs)

    @torch.no_grad()
    def init_normal(self, rng: torch.Generator) -> None:
        """The start of MBPO's ensembles: truncated normal weights and no bias."""
        for weight, _ in self.layers:
            std = 0.5 * weight.shape[1] ** -0.5
            nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std, generator=rng)

    @torch.no_grad()
    def init_uniform(self, rng: torch.Generator, first_gain: float = 1.0) -> None:
        """The start of `nn.Linear`, with the first layer's range multiplied by `first_gain`."""
        for index, layer in enumerate(self.layers):
            limit = layer[0].shape[1] ** -0.5 * (first_gain if index == 0 else 1.0)
            for parameter in layer:
                parameter.uniform_(-limit, limit, generator=rng)
