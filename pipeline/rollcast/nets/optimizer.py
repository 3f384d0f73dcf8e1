"""Optimisers with gradient clipping, for every network in the project.

The `torch.optim` classes would import the compiler on first use, which takes seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm
from torch.optim.adam import adam

from rollcast.nets.mode import MODE
from rollcast.storage.state import State

Factor = Any  # a float, or a tensor on the GPU so that a captured step can change it
MOMENTUM = 0.95  # Muon's
# As in Amsel et al.'s Polar Express, each odd quintic is the closest to 1 over the range that the
# last one leaves, widened by 2% for rounding. The first range is from 0.01 to 1.
NEWTON_SCHULZ = (7.9424, -22.2873, 15.8239), (3.5875, -2.5845, 0.4893), (2.6604, -1.9134, 0.4194)
MIN_SIDE = 32
BLOCK_ROWS = 32

fused_adam: Callable[..., None] = partial(
    adam, fused=True, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False
)


def annealed(done: int, updates: int) -> float:
    """The factor on a learning rate: 1 for half of a fit, then down to nothing."""
    return min(1.0, 2 * (1 - done / updates))


class Optimizer(ABC):
    """Weight decay is added to the gradient."""

    moments: tuple[str, ...] = ()  # what it remembers of each parameter

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        clip: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        self.parameters = list(parameters)
        self.learning_rate, self.clip, self.weight_decay = learning_rate, clip, weight_decay
        self.state = {name: list(map(torch.zeros_like, self.parameters)) for name in self.moments}
        self.state["steps"] = [torch.zeros((), device=p.device) for p in self.parameters]
        self.gradients: list[Tensor] = []
        self.schedule: Factor = 1.0  # on the learning rate of every step from now on

    def minimise(self, loss: Tensor, rate_factor: Factor = 1.0) -> None:
        """One step on this optimiser's parameters. No other weight gets a gradient."""
        self.follow(torch.autograd.grad(loss, self.parameters), rate_factor)

    @torch.no_grad()
    def follow(self, gradients: Iterable[Tensor], rate_factor: Factor = 1.0) -> None:
        self.gradients = [gradient.contiguous() for gradient in gradients]
        clipped = self.gradients
        if self.clip is not None:
            shrink = (self.clip / (self.gradient_norm() + 1e-6)).clamp(max=1.0)
            clipped = list(torch._foreach_mul(clipped, shrink))
        self._step(clipped, MODE.pace * self.learning_rate * rate_factor * self.schedule)

    def gradient_norm(self) -> Tensor:
        """Of the last step, before clipping."""
        return get_total_norm(self.gradients)

    def state_dict(self) -> State:
        return dict(self.state)

    def load_state_dict(self, state: State) -> None:
        for name, tensors in self.state.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)

    @abstractmethod
    def _step(self, gradients: list[Tensor], rate: float) -> None: ...

    def _decayed(self, gradient: Tensor, parameter: Tensor) -> Tensor:
        return gradient.add(parameter, alpha=self.weight_decay) if self.weight_decay else gradient


class Adam(Optimizer):
    moments = ("means", "squares")
    decays_directly = False

    def _step(self, gradients: list[Tensor], rate: float) -> None:
        means, squares, steps = (self.state[name] for name in (*self.moments, "steps"))
        rates = {"lr": rate, "weight_decay": self.weight_decay}
        rates["decoupled_weight_decay"] = self.decays_directly
        fused_adam(self.parameters, gradients, means, squares, [], steps, **rates)


class AdamW(Adam):
    """Its decay shrinks the weights directly, by that share of the learning rate."""

    decays_directly = True


class Muon(Adam):
    """Jordan et al.'s Muon for the matrices of the hidden layers, and Adam for the rest.

    Those matrices step along their momentum with all its singular values set near 1, so that rare
    directions are learned as fast as common ones. In units of the learning rate, `step_size` is a
    weight's root mean square step, and `decay` the share of itself that it loses.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        clip: float | None = None,
        step_size: float = 1.0,
        decay: float = 0.2,
    ) -> None:
        super().__init__(parameters, learning_rate, clip)
        self.step_size, self.decay = step_size, decay
        self.hidden = [index for index, weight in enumerate(self.parameters) if _is_hidden(weight)]
        self.plain = [index for index in range(len(self.parameters)) if index not in self.hidden]

    def _step(self, gradients: list[Tensor], rate: float) -> None:
        lists = self.parameters, gradients, *(self.state[k] for k in (*self.moments, "steps"))
        *plain, steps = ([part[index] for index in self.plain] for part in lists)
        fused_adam(*plain, [], steps, lr=rate, weight_decay=0.0)
        for weight, gradient, momentum in ([part[i] for part in lists[:3]] for i in self.hidden):
            ahead = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            step = orthogonalised(_in_blocks(ahead)).view_as(weight)
            step.mul_(self.step_size * max(weight.shape[-2:]) ** 0.5)
            weight.sub_(step.add_(weight, alpha=self.decay).mul_(rate))


def adam_or_muon(
    name: str, parameters: Iterable[Tensor], rate: float, clip: float | None, **muon: float
) -> Adam:
    """What a setting `optimizer` names."""
    return Muon(parameters, rate, clip, **muon) if name == "muon" else Adam(parameters, rate, clip)


def _is_hidden(weight: Tensor) -> bool:
    """A matrix that is no thin input or output layer. A `BatchedMlp`'s hidden ones are square."""
    is_square = weight.dim() in (2, 3) and weight.shape[-1] == weight.shape[-2] > 1
    return is_square or (weight.dim() == 2 and min(weight.shape) >= MIN_SIDE)


def _in_blocks(matrices: Tensor) -> Tensor:
    """A `BatchedMlp`'s steps learn as well by blocks of rows, for a fraction of the arithmetic."""
    is_split = matrices.dim() == 3 and matrices.shape[1] % BLOCK_ROWS == 0
    return matrices.view(-1, BLOCK_ROWS, matrices.shape[-1]) if is_split else matrices


def orthogonalised(matrices: Tensor) -> Tensor:
    """[..., m, n] with singular values from about 0.7 to 1.3, by Newton-Schulz iterations."""
    if matrices.shape[-2] > matrices.shape[-1]:  # the squares are then smaller
        return orthogonalised(matrices.mT).mT
    x = matrices.reshape(-1, *matrices.shape[-2:])
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-20)
    x = x.bfloat16() if MODE.is_reduced else x
    for a, b, c in NEWTON_SCHULZ:
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=b, alpha=c), x, beta=a)
    return x.to(matrices).reshape_as(matrices)


class RmsProp(Optimizer):
    """Written out, like `Sgd`, since torch's functional forms are no shorter and are slower."""

    moments = ("squares",)

    def _step(self, gradients: list[Tensor], rate: float) -> None:
        squares = self.state["squares"]
        for weight, raw, square in zip(self.parameters, gradients, squares, strict=True):
            gradient = self._decayed(raw, weight)
            square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
            weight.addcdiv_(gradient, square.sqrt().add_(1e-8), value=-rate)


class Sgd(Optimizer):
    def _step(self, gradients: list[Tensor], rate: float) -> None:
        for weight, gradient in zip(self.parameters, gradients, strict=True):
            weight.sub_(self._decayed(gradient, weight), alpha=rate)


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "rmsprop": RmsProp, "sgd": Sgd}
