"""Standardisation that travels with the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollcast.maths.moments import mean_and_deviation
from rollcast.nets.mlp import BatchedMlp

# A column that has only just begun to move should not blow up weights that never saw it move.
MAX_STRETCH = 20.0
# A model clips its standardised inputs here, so that a runaway rollout stays finite.
INPUT_LIMIT = 50.0


class Scaler(nn.Module):
    """Refitting folds the change into the networks beside it, so what they compute stays the same.

    Otherwise one round in new states would garble a policy that worked.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(size))
        self.deviation = nn.Buffer(torch.ones(size))
        self.is_fitted = nn.Buffer(torch.tensor(False))
        self.read: Tensor | None = None  # the columns that count, if `fit_inputs` left any out

    def forward(self, values: Tensor) -> Tensor:
        if self.read is not None and values.shape[-1] == len(self.read):
            return (values - self.mean[self.read]).div_(self.deviation[self.read])
        return (values - self.mean).div_(self.deviation)

    def restore(self, standardised: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standardised, self.deviation)

    def set_range(self, limits: Sequence[tuple[float, float]]) -> None:
        """Map each column's limits to -1 and 1."""
        low, high = torch.tensor(limits, dtype=torch.float64).view(-1, 2).T
        self.mean.copy_((low + high) / 2)
        self.deviation.copy_((high - low) / 2)

    @torch.no_grad()
    def fit_inputs(self, rows: Tensor, *readers: BatchedMlp, unread: Sequence[int] = ()) -> None:
        """The `unread` columns get an infinite deviation, and so become 0.

        For speed, rows may then come without them, to the scaler and to its `readers`.
        """
        shift, stretch = self._refit(rows, unread)
        self.read = self.deviation.isfinite().nonzero()[:, 0] if unread else None
        for reader in readers:
            (weight, bias), reader.read = reader.layers[0], self.read
            bias.add_(shift[None] @ weight)
            weight.mul_(stretch[:, None])

    @torch.no_grad()
    def fit_targets(self, rows: Tensor, writer: BatchedMlp) -> Tensor:
        """The writer's first outputs are the standardised targets. Returns their biases' fall."""
        shift, stretch = self._refit(rows)
        weight, bias = (part[..., : len(shift)] for part in writer.layers[-1])
        weight /= stretch
        bias.sub_(shift).div_(stretch)
        return shift / stretch

    def take_columns(self, source: "Scaler", columns: Sequence[int]) -> None:
        self.load_state_dict(
            {k: v[columns] if v.dim() else v for k, v in source.state_dict().items()}
        )

    def _refit(self, rows: Tensor, unread: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
        """The old standardised value is `shift + stretch * new`. A first fit changes no weight."""
        moments = mean_and_deviation(rows.cpu().numpy())
        mean, deviation = (torch.from_numpy(part).to(self.mean) for part in moments)
        shift = (self(mean) * self.is_fitted).clamp(-MAX_STRETCH, MAX_STRETCH)
        deviation[list(unread)] = torch.inf
        stretch = torch.where(self.is_fitted & ~deviation.isinf(), deviation / self.deviation, 1.0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)
        self.is_fitted.fill_(True)
        return shift, stretch.clamp(1 / MAX_STRETCH, MAX_STRETCH)


class RunningScaler(Scaler):
    """It standardises by all the rows seen so far."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.moments = nn.Buffer(torch.zeros(2, size, dtype=torch.float64))  # mean and variance

    @torch.no_grad()
    def observe(self, rows: Tensor) -> None:
        """Take in [..., size]. A column that has never moved keeps its own units."""
        if not rows.numel():
            return
        rows = rows.reshape(-1, len(self.mean)).double()
        variance, mean = torch.var_mean(rows, dim=0, correction=0)
        self.count.add_(len(rows))
        share, shift = len(rows) / self.count, mean - self.moments[0]
        self.moments[0] += share * shift
        self.moments[1] += share * (variance - self.moments[1] + (1 - share) * shift.square())
        deviation = self.moments[1].sqrt()
        has_moved = deviation > (1e-7 * self.moments[0].abs()).clamp(min=1e-12)
        self.mean.copy_(self.moments[0])
        self.deviation.copy_(deviation.where(has_moved, 1.0))
