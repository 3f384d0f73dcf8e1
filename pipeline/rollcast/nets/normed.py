"""Dreamer's layers: each is normalised before its SiLU."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from rollcast.nets.precision import Stack, reduced

LARGEST_MAP = 4  # convolutions halve an image until it is at most this many cells across


def normed_mlp(inputs: int, width: int, layers: int, outputs: int | None = None) -> nn.Sequential:
    parts: list[nn.Module] = []
    for size in [inputs, *[width] * (layers - 1)]:
        parts += [nn.Linear(size, width, bias=False), nn.LayerNorm(width), nn.SiLU()]
    return Stack(*parts, *([] if outputs is None else [nn.Linear(width, outputs)]))


@torch.no_grad()
def init_weights(net: nn.Module, rng: torch.Generator, *silent: nn.Sequential | None) -> None:
    """The `silent` heads start by predicting zero, so early rewards and values mislead nobody."""
    for layer in net.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight, generator=rng)
            if layer.bias is not None:
                layer.bias.zero_()
    for head in filter(None, silent):
        head.get_parameter(f"{len(head) - 1}.weight").zero_()


class NormedGru(nn.Module):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.gates = nn.Linear(inputs + size, 3 * size, bias=False)
        self.norm = nn.LayerNorm(3 * size)

    @torch.no_grad()
    def spread_time_scales(self, longest: float) -> None:
        """Let the units start by remembering for 2 to `longest` steps."""
        update = self.norm.bias.chunk(3)[-1]
        update.copy_(torch.linspace(0, -math.log(max(longest - 1, 1)), len(update)))

    def forward(self, inputs: Tensor, memory: Tensor) -> Tensor:
        gates = self.norm(self._mix(torch.cat([inputs, memory], dim=-1)))
        reset, candidate, update = gates.chunk(3, dim=-1)
        return torch.lerp(memory, (reset.sigmoid() * candidate).tanh(), update.sigmoid())

    @reduced
    def _mix(self, both: Tensor) -> Tensor:
        return self.gates(both)


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ImageCoder(nn.Module):
    """For images [H, W, C] of any size. They are padded, so that every halving comes out even."""

    def __init__(self, shape: list[int], depth: int) -> None:
        super().__init__()
        self.shape = shape
        halvings = max(math.ceil(math.log2(max(shape[:2]) / LARGEST_MAP)), 1)
        self.channels = [shape[2], *(depth * 2**index for index in range(halvings))]
        self.cells = [math.ceil(size / 2**halvings) for size in shape[:2]]
        self.padding = [n * 2**halvings - size for n, size in zip(self.cells, shape, strict=False)]
        self.size = math.prod(self.cells) * self.channels[-1]


class ImageEncoder(ImageCoder):
    def __init__(self, shape: list[int], depth: int) -> None:
        super().__init__(shape, depth)
        self.layers = nn.Sequential(nn.ZeroPad2d((0, self.padding[1], 0, self.padding[0])))
        for narrow, wide in pairwise(self.channels):
            halve = nn.Conv2d(narrow, wide, 4, stride=2, padding=1, bias=False)
            self.layers += nn.Sequential(halve, ChannelNorm(wide), nn.SiLU())

    @reduced
    def forward(self, pixels: Tensor) -> Tensor:
        """[..., H * W * C] -> [..., size]."""
        maps = self.layers(pixels.reshape(-1, *self.shape).permute(0, 3, 1, 2))
        return maps.permute(0, 2, 3, 1).reshape(*pixels.shape[:-1], self.size)


class ImageDecoder(ImageCoder):
    def __init__(self, inputs: int, shape: list[int], depth: int) -> None:
        super().__init__(shape, depth)
        self.spread = nn.Linear(inputs, self.size)
        self.layers = nn.Sequential()
        for index, (wide, narrow) in enumerate(pairwise(self.channels[::-1])):
            if index:
                self.layers += nn.Sequential(ChannelNorm(wide), nn.SiLU())
            self.layers.append(nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1))

    @reduced
    def forward(self, features: Tensor) -> Tensor:
        """[..., inputs] -> [..., H * W * C]."""
        maps = self.spread(features).reshape(-1, *self.cells, self.channels[-1])
        image = self.layers(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return image[:, : self.shape[0], : self.shape[1]].reshape(*features.shape[:-1], -1)
