"""Members that each predict a normal distribution over `(reward, change of state)`."""

from torch import Tensor, nn

from rollcast.maths.gaussian import bound_log_variance
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler

# Deviations from the data beyond which inputs count as equal, so a runaway rollout stays finite.
INPUT_LIMIT = 50.0


class GaussianNet(nn.Module):
    """It owns its scalers, so refitting one network never shifts another."""

    def __init__(self, members: int, inputs: int, targets: int, hidden: list[int]) -> None:
        super().__init__()
        self.mlp = BatchedMlp(members, [inputs, *hidden, 2 * targets])
        self.inputs = Scaler(inputs)
        self.targets = Scaler(targets)

    def forward(self, rows: Tensor, with_noise: bool) -> tuple[Tensor, Tensor | None]:
        """[E, B, inputs] -> mean and, if asked, deviation [E, B, targets], in the data's units."""
        standardised = self.inputs(rows).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        mean, raw = self.mlp(standardised).chunk(2, dim=-1)
        if not with_noise:
            return self.targets.restore(mean), None
        deviation = (0.5 * bound_log_variance(raw)).exp()
        return self.targets.restore(mean), deviation * self.targets.deviation

    def take_members(self, source: "GaussianNet", members: Tensor) -> None:
        """Become a copy of those members of `source`, in that order."""
        state = source.state_dict()
        self.load_state_dict({k: v[members] if "mlp." in k else v for k, v in state.items()})
