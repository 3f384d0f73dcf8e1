"""An encoder with a dueling head of action values, and a one-step model of its latent state."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollcast.nets.precision import reduced

CHANNELS = 16
MAX_CELLS = 12  # an image is cut into square patches, of which at most this many lie across
MIN_MOMENT_RATE = 0.05
MIN_DEVIATION = 1e-15  # with no reward at all, it would shrink until its square is 0


class Encoder(nn.Module):
    """Scaled rows [B, vector + H * W * C] -> latent states [B, width], of mean 0 and variance 1."""

    def __init__(self, vector: int, image: Sequence[int], width: int) -> None:
        super().__init__()
        self.vector, self.image = vector, tuple(image)
        self.convolutions: nn.Sequential | None
        self.convolutions, flat = _convolutions(*image) if image else (None, 0)
        last = nn.Linear(width, width), nn.LayerNorm(width, elementwise_affine=False)
        self.layers = nn.Sequential(*_normed_layer(vector + flat, width), *last)

    def forward(self, rows: Tensor) -> Tensor:
        # Only an image's layers are large enough to gain from bfloat16.
        return self._with_image(rows) if self.image else self.layers(rows)

    @reduced
    def _with_image(self, rows: Tensor) -> Tensor:
        assert self.convolutions is not None
        pictures = rows[:, self.vector :].unflatten(1, self.image).permute(0, 3, 1, 2)
        maps = self.convolutions(pictures).permute(0, 2, 3, 1).flatten(1)
        return self.layers(torch.cat([rows[:, : self.vector], maps], 1) if self.vector else maps)


class DuelingHead(nn.Module):
    """Latent states [B, width] -> standardised values [B, columns, levels].

    The value of a whole action is the mean over its columns, so each column is chosen by itself.
    """

    def __init__(self, width: int, is_level: Tensor) -> None:
        """`is_level` [columns, levels] is false where a column has fewer levels than the widest."""
        super().__init__()
        self.hidden = nn.Sequential(nn.ReLU(), *_normed_layer(width, width))
        self.output = nn.Linear(width, 1 + is_level.numel())
        self.shares = nn.Buffer(is_level / is_level.sum(dim=1, keepdim=True), persistent=False)
        self.mean, self.deviation = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))
        self.refits = nn.Buffer(torch.zeros(()))

    def forward(self, latent: Tensor) -> Tensor:
        raw = self.output(self.hidden(latent))
        advantage = raw[:, 1:].unflatten(1, self.shares.shape)
        return raw[:, :1, None] + advantage - (advantage * self.shares).sum(dim=2, keepdim=True)

    def restore(self, standardised: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standardised, self.deviation)

    @torch.no_grad()
    def standardise(self, targets: Tensor) -> Tensor:
        """PopArt: follow the targets' mean and deviation, and keep the restored values as they are.

        Only the first fit moves them, from 0 to the targets' mean.
        """
        variance, mean = torch.var_mean(targets, correction=0)
        if variance > 0 or mean != self.mean:
            variance = variance if variance > 0 else (mean - self.mean).square()
            rate = max(1 / (self.refits.item() + 1), MIN_MOMENT_RATE)
            mean = self.mean.lerp(mean, rate)
            deviation = self.deviation.square().lerp(variance, rate).sqrt().clamp(min=MIN_DEVIATION)
            if self.refits:
                self.output.bias[0] += (self.mean - mean) / self.deviation
                for parameter in self.output.parameters():
                    parameter.mul_(self.deviation / deviation)
            self.mean.copy_(mean)
            self.deviation.copy_(deviation)
            self.refits.add_(1)
        return (targets - self.mean) / self.deviation


class LatentDynamics(nn.Module):
    """From a latent state and an action: the next one, the reward, and the logit of termination."""

    def __init__(self, width: int, columns: int, levels: int) -> None:
        super().__init__()
        self.state = nn.Linear(width, width)
        self.action = nn.Parameter(torch.zeros(columns * levels, width))
        self.output = nn.Linear(width, width + 2)
        self.offsets = nn.Buffer(levels * torch.arange(columns), persistent=False)

    def forward(self, latent: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`chosen` [B, columns] holds the number of each column's level."""
        action = nn.functional.embedding(chosen + self.offsets, self.action).sum(dim=1)
        raw = self.output((self.state(latent) + action).relu())
        return latent + raw[:, 2:], raw[:, 0], raw[:, 1] - 3  # most steps do not terminate


def _normed_layer(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]


def _convolutions(height: int, width: int, channels: int) -> tuple[nn.Sequential, int]:
    """The layers, and how many features they leave."""
    patch = [2 ** max(math.ceil(math.log2(size / MAX_CELLS)), 0) for size in (height, width)]
    layers = nn.Sequential()
    if patch != [1, 1]:
        layers.append(nn.ZeroPad2d((0, -width % patch[1], 0, -height % patch[0])))
        layers += nn.Sequential(nn.Conv2d(channels, CHANNELS, (*patch,), (*patch,)), nn.ReLU())
    layers += nn.Sequential(nn.Conv2d(CHANNELS if layers else channels, CHANNELS, 3), nn.ReLU())
    cells = (math.ceil(height / patch[0]) - 2) * (math.ceil(width / patch[1]) - 2)
    return layers, CHANNELS * cells
