from typing import Any, Literal

from rollcast.settings.fields import kind_setting, require_sizes, section, setting
from rollcast.settings.kinds import BONUSES, Kind, kind_named


@section
class RndSettings:
    input: Literal["observation", "latent", "observation_latent"] | None = setting(
        None, "what target and predictor read; null is latent for dreamer, else observation"
    )
    hidden: tuple[int, ...] = setting(
        (64, 64, 128), "layers of both networks; the last holds the features", shown=True
    )
    channels: int | None = setting(None, "read only an image's last few: its newest frame", ge=1)
    clip: float | None = setting(5.0, "bound on standardised inputs; null leaves them raw", gt=0)
    learning_rate: float = setting(1e-3, "Adam's learning rate for the predictor", shown=True, gt=0)
    weight_decay: float = setting(0.0, "of the predictor", ge=0)
    batch: int = setting(64, "rows per update", ge=1)
    updates: int = setting(100, "updates after each collection", shown=True, ge=1)
    share: float = setting(1.0, "of the rows may train the predictor, picked at random", gt=0, le=1)
    buffer: int = setting(100_000, "the newest rows, from which the batches come", ge=1)
    copy: Literal["momentum", "online"] = setting(
        "momentum", "whether the encoder lags behind its owner"
    )
    copy_every: int = setting(1000, "policy updates after which a lagging one is overwritten", ge=1)
    copy_rate: float | None = setting(None, "blend it at this rate instead", gt=0, le=1)

    def __post_init__(self) -> None:
        require_sizes("hidden", self.hidden, minimum=1 + (self.input == "observation_latent"))


@section
class AcbSettings:
    heads: int = setting(128, "linear heads that fit noise", shown=True, ge=1)
    noise: float = setting(1.0, "standard deviation of their targets", ge=0)
    pull: float = setting(1000.0, "towards their first weights; 0 or less is none", shown=True)
    slow_rate: float = setting(1e-6, "how far the policy's copy follows per round", ge=0, le=1)
    optimizer: Literal["rmsprop", "adam", "sgd"] = setting("rmsprop", "of the heads")
    learning_rate: float = setting(1e-4, "its learning rate", shown=True, gt=0)
    weight_decay: float = setting(0.0, "of the heads", ge=0)
    batch: int = setting(128, "rows per update", ge=2)
    updates: int = setting(16, "updates after each collection", shown=True, ge=1)
    learn_scale: bool = setting(False, "train a scale and a shift after the batch normalisation")
    average: bool = setting(True, "score by the mean of all iterates instead of the latest")
    reset_every: int | None = setting(None, "rounds after which it all starts afresh", ge=1)
    burn_in: int = setting(0, "rounds with no bonus, at the start and after a reset", ge=0)
    projection: int | None = setting(None, "project gradients down to this many features", ge=1)

    def __post_init__(self) -> None:
        if self.reset_every is not None and self.burn_in >= self.reset_every:
            raise ValueError("burn_in lasts until the next reset. Lower it, or raise reset_every.")


@section
class BonusSettings:
    kind: str = kind_setting("none", BONUSES)
    mode: Literal["add", "new", "assign"] | None = setting(
        None, "add it to the reward, keep it apart or replace the reward; null: new for ppo, or add"
    )
    scaling: Literal["min_max", "running", "return"] | None = setting(
        None, "by its range, or its or its return's std; null: return for ppo, or min_max"
    )
    weight: float | None = setting(None, "of the bonus; null is 0.01 in mode add, else 1", ge=0)
    fade: int | None = setting(
        None, "steps with an unusual reward over which it fades out; null keeps it", ge=1
    )
    task_weight: float = setting(1.0, "of the task's reward; 0 only explores", ge=0)
    task_value_weight: float = setting(
        1.0, "of the task's value loss in mode new; 0 keeps that head untrained", ge=0
    )
    clip: float | None = setting(None, "bound on the scaled bonus", gt=0)
    reward_max: float = setting(1.0, "divides the task's reward", gt=0)
    gamma: float = setting(0.99, "the bonus's own discount under ppo", ge=0, lt=1)
    encoder: str = setting("policy", "of rnd's latents: policy, model, or a VAE's folder in data/")
    rnd: RndSettings = setting(RndSettings(), "random network distillation")
    acb: AcbSettings = setting(AcbSettings(), "anti-concentrated confidence bonuses")
    custom: dict[str, Any] = setting({}, "free settings for a module:Class kind")

    @property
    def facts(self) -> Kind:
        return kind_named("bonus", self.kind)
