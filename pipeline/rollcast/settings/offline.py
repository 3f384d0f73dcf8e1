from typing import Literal

from rollcast.settings.fields import section, setting


@section
class OfflineSettings:
    width: int = setting(256, "units per hidden layer of actor and critics", ge=1, le=8192)
    layers: int = setting(2, "hidden layers", ge=1, le=32)
    batch: int = setting(256, "transitions per update", ge=1)
    learning_rate: float = setting(1e-3, "of every network", gt=0)
    optimizer: Literal["adam", "muon"] = setting("adam", "muon fits hidden layers in fewer updates")
    anneal: bool = setting(True, "lower the learning rate to zero over the last half of each fit")
    target_rate: float = setting(0.02, "the target networks' Polyak rate, tau", gt=0, le=1)
    bounded_critic: bool = setting(True, "LayerNorm critics, scaled to the range of the returns")


@section
class IqlSettings(OfflineSettings):
    expectile: float = setting(0.7, "of the logged actions' values", shown=True, gt=0, lt=1)
    advantage_weight: float = setting(3.0, "the inverse temperature beta", shown=True, ge=0)


@section
class RebracSettings(OfflineSettings):
    actor_cloning: float = setting(0.1, "the actor's weight on the logged action", shown=True, ge=0)
    critic_cloning: float = setting(0.03, "the same in the critics' targets", shown=True, ge=0)
