"""Standardisation that travels with the weights."""

import torch
from torch import Tensor, nn

from rollcast.maths.standardising import mean_and_deviation


class Scaler(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))

    def fit(self, rows: Tensor) -> None:
        mean, deviation = mean_and_deviation(rows.cpu().numpy())
        self.mean.copy_(torch.from_numpy(mean))
        self.deviation.copy_(torch.from_numpy(deviation))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def restore(self, standardised: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standardised, self.deviation)
