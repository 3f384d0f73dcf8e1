"""A loop over time that stays a loop in an exported graph, where unrolling would take minutes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def fold(
    step: Callable[..., Sequence[Tensor]], carry: Sequence[Tensor], *sequences: Tensor
) -> Sequence[Tensor]:
    """Applies `carry = step(carry, *entries)` along the first axis of the `sequences`."""
    count = sequences[0].shape[0]
    if not (count and torch.compiler.is_exporting()):
        for entries in zip(*sequences, strict=True):
            carry = step(carry, *entries)
        return carry

    def fresh(parts: Sequence[Tensor]) -> list[Tensor]:
        """`while_loop` refuses tensors that are views of each other, or change their strides."""
        return [part.clone(memory_format=torch.contiguous_format) for part in parts]

    separate = fresh(sequences)

    def turn(number: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        entries = [own.index_select(0, number[None])[0] for own in separate]
        return number + 1, *fresh(step(parts, *entries))

    first = torch.zeros((), dtype=torch.int64), *fresh(carry)
    last: Any = torch.while_loop(lambda number, *_: number < count, turn, first)
    return tuple(last[1:])
