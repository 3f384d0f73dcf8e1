"""The control: a bonus that knows nothing."""

import torch
from torch import Tensor

from rollcast.bonuses.base import Bonus


class Noise(Bonus):
    def score(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        return torch.rand(rows.shape[:-1], generator=rng, device=rng.device).to(rows.device)
