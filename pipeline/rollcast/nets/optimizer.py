"""Adam with gradient clipping, for every network in the project."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from rollcast.storage.state import State


def annealed(done: int, updates: int) -> float:
    """The factor on a learning rate: 1 for half of a fit, then down to nothing."""
    return min(1.0, 2 * (1 - done / updates))


class Adam:
    """Calls torch's fused kernel directly: the `torch.optim` classes take seconds to import."""

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, clip: float | None = None
    ) -> None:
        self.parameters = list(parameters)
        self.learning_rate = learning_rate
        self.clip = clip
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in self.parameters]
        self.gradients: list[Tensor] = []

    def minimise(self, loss: Tensor, rate_factor: float = 1.0) -> None:
        """One step on this optimiser's parameters. No other weight gets a gradient."""
        self.gradients = [g.contiguous() for g in torch.autograd.grad(loss, self.parameters)]
        gradients = self.gradients
        if self.clip is not None:
            shrink = (self.clip / (self.gradient_norm() + 1e-6)).clamp(max=1.0)
            gradients = [gradient * shrink for gradient in gradients]
        with torch.no_grad():
            adam(
                self.parameters,
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.learning_rate * rate_factor,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )

    def gradient_norm(self) -> Tensor:
        """Of the last step, before clipping."""
        return torch.nn.utils.get_total_norm(self.gradients)

    def state_dict(self) -> State:
        return {"means": self.means, "squares": self.squares, "steps": self.steps}

    def load_state_dict(self, state: State) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)
