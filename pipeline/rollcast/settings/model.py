from collections.abc import Sequence
from typing import Any, Literal

from rollcast.errors import RollcastError, suggest
from rollcast.settings.fields import kind_setting, section, setting
from rollcast.settings.fit import FitSettings
from rollcast.settings.kinds import MODELS, SLOPES, Kind, kind_named


@section
class EnsembleSettings:
    members: int = setting(5, "networks trained side by side", shown=True, ge=1, le=100)
    elites: int = setting(3, "the best of them, which make up the model", shown=True, ge=1)
    width: int = setting(64, "units per hidden layer", shown=True, ge=1, le=8192)
    layers: int = setting(3, "hidden layers", shown=True, ge=1, le=32)
    weight_decay: float = setting(0.0, "factor on the reference decay; 1 equals it", ge=0)
    constant_noise: bool = setting(False, "learn one variance per output, the same in every state")
    rms_norm: bool = setting(False, "normalise the hidden layers, so that predictions stay bounded")
    skip_derived: bool = setting(False, "read no states that only follow from the first ones")
    linear: bool | Literal["diagonal"] = setting(
        False, "start from a least-squares model; diagonal: of each state on its own last value"
    )
    loss_steps: tuple[int, ...] = setting(
        (), "losses to choose from, by steps ahead; 0 is the linear model alone"
    )
    scored_steps: int = setting(50, "steps ahead over which they are compared", ge=1, le=1000)

    @property
    def hidden(self) -> list[int]:
        return [self.width] * self.layers

    @property
    def architecture(self) -> dict[str, Any]:
        """Of each member, as a stored model names it."""
        flags = {"constant_noise": self.constant_noise, "rms_norm": self.rms_norm}
        return {"hidden": self.hidden, "has_linear": bool(self.linear), **flags}

    def __post_init__(self) -> None:
        if not all(1 - bool(self.linear) <= steps <= 1000 for steps in self.loss_steps):
            raise ValueError(
                f"loss_steps is {list(self.loss_steps)}; list counts from 1 to 1,000, "
                "or 0 too if linear is true."
            )
        if self.elites > self.members:
            raise ValueError(f"elites is {self.elites}; choose 1 to members ({self.members}).")


@section
class StateSpaceSettings:
    order: int | None = setting(None, "size of the state; null chooses", ge=1, le=16)
    units: int | None = setting(
        None, "hidden units of the neural correction; 0 is linear, null chooses", ge=0, le=64
    )
    signs: dict[str, dict[str, Literal["positive", "negative"]]] = setting(
        {}, "of gains, by state and input, as in {room: {heat: positive}}", shown=True
    )

    def check_signs(self, states: Sequence[str], inputs: Sequence[str]) -> None:
        named = [(state, "state", states) for state in self.signs]
        named += [(name, "input", inputs) for causes in self.signs.values() for name in causes]
        for name, role, known in named:
            if name not in known:
                raise RollcastError(
                    f"model.statespace.signs: there is no {role} {name!r}. {suggest(name, known)}"
                )


def longest_history(rows: int, episodes: int) -> int:
    """A window costs each episode its first rows, and a short log cannot fit many weights."""
    return min(max(rows // episodes // 20, 2), 32)


@section
class DdppoSettings:
    slope_weight: float = setting(10.0, "weight of the slope loss", shown=True, ge=0)


@section
class RssmSettings:
    latent: Literal["categorical", "gaussian"] = setting(
        "categorical", "the kind of the latent state", shown=True
    )
    groups: int = setting(16, "latent variables", shown=True, ge=1, le=1024)
    classes: int = setting(8, "values of each categorical one", shown=True, ge=2, le=1024)
    memory: int = setting(64, "size of the recurrent state", shown=True, ge=1, le=16_384)
    width: int = setting(64, "units per hidden layer", shown=True, ge=1, le=8192)
    layers: int = setting(2, "hidden layers of the encoder and of each head", ge=1, le=32)
    depth: int = setting(8, "channels of the first convolution", ge=1, le=512)
    sequences: int = setting(16, "sequences per update, in place of model.batch", shown=True, ge=1)
    length: int = setting(16, "rows per sequence", shown=True, ge=2, le=10_000)
    long_memory: bool = setting(False, "start with time scales of up to 150 steps, not length / 2")
    unimix: float = setting(0.01, "share of a categorical that is uniform", ge=0, lt=1)
    free_bits: float = setting(0.1, "nats of KL that cost nothing", ge=0)
    observation_weight: float | None = setting(
        None, "weight of the reconstruction; null counts a short vector as 100 numbers", gt=0
    )
    recall_weight: float = setting(30.0, "weight of recalling past readings and actions", ge=0)
    dynamics_weight: float = setting(0.5, "weight of the KL that moves the prior", ge=0)
    representation_weight: float = setting(0.1, "weight of the KL that moves the posterior", ge=0)
    standardise: bool = setting(True, "scale vectors by the data's mean and standard deviation")
    symlog: bool = setting(True, "then compress them")
    continue_head: bool = setting(True, "learn terminations")
    detached_heads: tuple[Literal["observation", "reward", "continue"], ...] = setting(
        (), "heads that have no say in the state"
    )


@section
class NetworkSettings:
    width: int = setting(64, "units per hidden layer", shown=True, ge=1, le=8192)
    reward_weight: float = setting(1.0, "of the recorded reward's loss; 0 learns none", ge=0)


@section
class DeltaSettings(NetworkSettings):
    layers: int = setting(2, "hidden layers", ge=1, le=32)
    batch_norm: bool = setting(True, "normalise each of them by its batch")
    dropout: float = setting(0.1, "of the embedded discrete actions", ge=0, lt=1)


@section
class HistorySettings(NetworkSettings):
    dropout: float = setting(0.1, "before the last layer", ge=0, lt=1)


@section
class LatentSettings(NetworkSettings):
    layers: int = setting(2, "hidden layers of encoder and decoder", ge=1, le=32)
    size: int = setting(1, "latent variables", shown=True, ge=1, le=1024)
    beta: float = setting(1e-3, "weight of the KL", shown=True, ge=0)
    components: int = setting(
        4, "of the mixture that codes are drawn from; 0 is N(0, I)", ge=0, le=100
    )
    conditioned: bool = setting(True, "the encoder reads window and action, beside the outcome")
    relative: bool = setting(False, "decode the change of state instead of the next state")


@section
class ModelSettings(FitSettings):
    kind: str = kind_setting("ddppo", MODELS)
    updates: int = setting(
        1500, "the effort: the most gradient steps per network", shown=True, ge=1
    )
    judge: bool | None = setting(None, "train an ensemble for the verdict; null: for files")
    ensemble: EnsembleSettings = setting(
        EnsembleSettings(), "also sizes ddppo's two, and the judge"
    )
    statespace: StateSpaceSettings = setting(StateSpaceSettings(), "a plant's state-space model")
    ddppo: DdppoSettings = setting(DdppoSettings(), "the gradient ensemble")
    rssm: RssmSettings = setting(RssmSettings(), "DreamerV3's recurrent state-space model")
    delta: DeltaSettings = setting(DeltaSettings(), "one deterministic network")
    history: HistorySettings = setting(HistorySettings(), "an LSTM with attention over the window")
    latent: LatentSettings = setting(LatentSettings(), "a VAE, for outcomes with several modes")
    custom: dict[str, Any] = setting({}, "free settings for a module:Class kind")

    @property
    def facts(self) -> Kind:
        return kind_named("model", self.kind)

    @property
    def needs_neighbors(self) -> bool:
        return SLOPES in self.facts.has
