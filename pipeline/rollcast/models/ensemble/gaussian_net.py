"""Members that each predict a normal distribution over `(reward, change of state)`."""

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

from rollcast.maths.gaussian import bound_log_variance
from rollcast.nets.compiler import clamp
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import INPUT_LIMIT, Scaler

SILENT = -50.0  # an unbounded log-variance that no training reaches


class NormedSilu(nn.Module):
    """Far from the data a plain network grows without bound, and rollouts that read it run away."""

    def __init__(self) -> None:
        super().__init__()
        # Small, so that the next layer stays smooth. Stored, so that no plain weights load here.
        self.size = nn.Buffer(torch.tensor(0.25))

    def forward(self, values: Tensor) -> Tensor:
        return self.size * rms_norm(silu(values), values.shape[-1:], eps=1e-5)


class GaussianNet(nn.Module):
    """It owns its scalers, so refitting one network never shifts another."""

    linear: Tensor | None

    def __init__(
        self,
        members: int,
        inputs: int,
        targets: int,
        hidden: list[int],
        has_linear: bool = False,
        constant_noise: bool = False,
        rms_norm: bool = False,
    ) -> None:
        super().__init__()
        activation = NormedSilu() if rms_norm else silu
        self.mlp = BatchedMlp(members, [inputs, *hidden, 2 * targets], activation)
        self.constant_noise = constant_noise
        self.inputs = Scaler(inputs)
        self.targets = Scaler(targets)
        linear = torch.zeros(members, inputs + 1, targets) if has_linear else None
        self.register_buffer("linear", linear)

    @torch.no_grad()
    def start(self, rng: torch.Generator) -> None:
        self.mlp.init_normal(rng)
        if self.linear is not None:
            self.mlp.layers[-1][0].zero_()  # so that it begins as the linear model exactly

    @torch.no_grad()
    def silence(self, is_constant: Tensor) -> None:
        """Predict those targets exactly. One that has begun to vary starts from a wide noise."""
        weight, bias = self.mlp.layers[-1]
        mean, raw = bias.chunk(2, dim=-1)
        for part in (weight.chunk(2, dim=-1)[0], mean):
            part.masked_fill_(is_constant, 0)
        raw.masked_fill_(raw < SILENT / 2, 0).masked_fill_(is_constant, SILENT)

    def outputs(self, rows: Tensor) -> Tensor:
        """Those that `split` reads."""
        return self.mlp(rows, len(self.targets.mean) if self.constant_noise else None)

    def split(self, outputs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the unbounded log-variance, from the outputs for standardised `rows`."""
        if self.constant_noise:  # the output layer's bias alone
            raw = self.mlp.layers[-1][1].chunk(2, dim=-1)[1]
            mean = outputs[..., : raw.shape[-1]]
        else:
            mean, raw = outputs.chunk(2, dim=-1)
        if self.linear is not None:
            mean = mean + rows @ self.linear[:, :-1] + self.linear[:, -1:]
        return mean, raw

    def forward(self, rows: Tensor, with_noise: bool) -> tuple[Tensor, Tensor | None]:
        """[E, B, inputs] -> mean and, if asked, deviation [E, B, targets], in the data's units."""
        standardised = clamp(self.inputs(rows), -INPUT_LIMIT, INPUT_LIMIT)
        mean, raw = self.split(self.outputs(standardised), standardised)
        if not with_noise:
            return self.targets.restore(mean), None
        deviation = (0.5 * bound_log_variance(raw)).exp()
        return self.targets.restore(mean), (deviation * self.targets.deviation).expand_as(mean)

    def take_members(self, source: "GaussianNet", members: Tensor) -> None:
        """Become a copy of those members of `source`, in that order."""
        state = source.state_dict()
        self.load_state_dict({k: v[members] if v.dim() == 3 else v for k, v in state.items()})

    def take_columns(self, source: "GaussianNet", inputs: list[int]) -> None:
        """Become a copy of `source`, with only those of its inputs, and its first targets."""
        targets = list(range(len(self.targets.mean)))
        variances = [len(source.targets.mean) + column for column in targets]
        self.mlp.take_columns(source.mlp, inputs, targets + variances)
        self.inputs.take_columns(source.inputs, inputs)
        self.targets.take_columns(source.targets, targets)
        if source.linear is not None:
            self.linear = source.linear[:, [*inputs, -1]][..., targets]
