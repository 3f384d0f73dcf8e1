from operator import attrgetter
from typing import Any, Literal

from rollcast.settings.fields import kind_setting, require_bounds, section, setting
from rollcast.settings.imitation import ImitationSettings
from rollcast.settings.kinds import CHOOSES, PLANS, POLICIES, REWARDS, Kind, kind_named
from rollcast.settings.mpc import MpcSettings
from rollcast.settings.offline import IqlSettings, RebracSettings
from rollcast.settings.ppo import PpoSettings


@section
class SacSettings:
    width: int = setting(64, "units per hidden layer of actor and critics", ge=1, le=8192)
    layers: int = setting(2, "hidden layers", ge=1, le=32)
    critics: int = setting(2, "critics, of which the lowest value counts", ge=1, le=10)
    batch: int = setting(256, "transitions per update", ge=1)
    actor_learning_rate: float = setting(3e-3, "Adam's learning rate for the actor", gt=0)
    critic_learning_rate: float = setting(3e-3, "Adam's learning rate for the critics", gt=0)
    optimizer: Literal["adam", "muon"] = setting("adam", "muon fits hidden layers in fewer updates")
    anneal: bool = setting(
        False, "lower both learning rates to zero over the last half of each fit"
    )
    target_rate: float = setting(0.05, "the target critics' Polyak rate, tau", gt=0, le=1)
    temperature: float = setting(0.02, "the entropy's weight alpha, or its first value", gt=0)
    learn_temperature: bool = setting(False, "steer the entropy to its target")
    target_entropy: float = setting(-1.0, "that target, per action dimension", lt=0.69)
    bounded_critic: bool = setting(False, "LayerNorm critics, scaled to the range of the returns")
    actor_clip: float | None = setting(None, "largest gradient norm of the actor", gt=0)
    critic_clip: float | None = setting(None, "largest gradient norm of the critics", gt=0)


@section
class RolloutSettings(SacSettings):
    horizon: int = setting(1, "imagined steps per rollout", shown=True, ge=1, le=1000)
    final_horizon: int | None = setting(None, "the horizon once it has grown", ge=1, le=1000)
    horizon_steps: tuple[int, int] = setting(
        (20_000, 150_000), "environment steps between which the horizon grows"
    )
    sample: bool = setting(False, "add the model's predicted noise instead of taking its mean")

    def __post_init__(self) -> None:
        if not 0 <= self.horizon_steps[0] < self.horizon_steps[1]:
            raise ValueError(
                f"horizon_steps is {list(self.horizon_steps)}; give two rising counts from 0 up."
            )

    def horizon_at(self, env_steps: int) -> int:
        first, last = self.horizon_steps
        growth = (self.final_horizon or self.horizon) - self.horizon
        return self.horizon + growth * (min(max(env_steps, first), last) - first) // (last - first)


@section
class SvgSettings(RolloutSettings):
    starts: int = setting(64, "rollouts per update", shown=True, ge=1)
    trace: float = setting(1.0, "lambda of the returns", ge=0, le=1)
    real_first_step: bool = setting(False, "begin each rollout with a recorded transition")
    critic_updates: int = setting(3, "further critic steps per rollout, of `batch` rows", ge=0)
    divide_updates: bool = setting(False, "divide the number of updates by the horizon")


@section
class MbpoSettings(RolloutSettings):
    starts: int = setting(10_000, "rollouts per refresh of the model buffer", shown=True, ge=1)
    real_ratio: float = setting(0.05, "share of recorded rows in a batch", shown=True, ge=0, le=1)
    retain: int = setting(4, "refreshes that the model buffer keeps", ge=1)
    refresh_every: int = setting(1000, "updates between refreshes; each fit begins with one", ge=1)
    actor_horizon: int = setting(0, "model steps that the actor's gradient follows", ge=0, le=1000)


@section
class DhmbpoSettings(RolloutSettings):
    start_horizon: int = setting(20, "steps of the rollouts that supply starts", ge=0, le=1000)


@section
class DreamerSettings:
    horizon: int = setting(15, "imagined steps per rollout", shown=True, ge=1, le=1000)
    starts: int = setting(64, "rollouts per update", shown=True, ge=1)
    context: int = setting(16, "rows of the sequences that the starts come from", ge=1, le=10_000)
    width: int = setting(64, "units per hidden layer of actor and critic", ge=1, le=8192)
    layers: int = setting(2, "hidden layers", ge=1, le=32)
    actor_learning_rate: float = setting(1e-3, "Adam's learning rate for the actor", gt=0)
    critic_learning_rate: float = setting(3e-3, "Adam's learning rate for the critic", gt=0)
    anneal: bool = setting(
        False, "lower both learning rates to zero over the last half of each fit"
    )
    clip: float | None = setting(100.0, "largest gradient norm of either", gt=0)
    trace: float = setting(0.95, "lambda of the returns", ge=0, le=1)
    gradient: Literal["dynamics", "reinforce"] | None = setting(
        None, "null is reinforce for a discrete action, else dynamics"
    )
    sample: bool = setting(True, "draw imagined latents instead of taking their modes")
    sample_collecting: bool = setting(True, "also draw the latent state while collecting")
    unimix: float = setting(0.01, "share of a discrete choice that is uniform", ge=0, lt=1)
    entropy_weight: float = setting(3e-4, "weight of the actor's entropy", ge=0)
    state_entropy_weight: float = setting(0.0, "weight of the latent's entropy; for dynamics", ge=0)
    scale_returns: bool = setting(True, "divide advantages by the returns' spread, if above 1")
    slow_critic: bool = setting(True, "pull the critic towards a slow copy of itself")
    slow_rate: float = setting(0.02, "how fast that copy follows", gt=0, le=1)
    slow_every: int = setting(1, "updates between its moves", ge=1)
    value_decay: float = setting(0.0, "weight of the value itself in the critic's loss", ge=0)


@section
class DqnSettings:
    width: int = setting(128, "units per hidden layer", shown=True, ge=1, le=8192)
    batch: int = setting(128, "transitions per update", ge=1)
    learning_rate: float = setting(1e-3, "Adam's learning rate", shown=True, gt=0)
    trace: float = setting(0.8, "lambda of the returns", ge=0, le=1)
    widening: float = setting(0.5, "advantage learning's alpha; 0 is plain Q-learning", ge=0, lt=1)
    model_weight: float = setting(0.1, "of the latent model's loss", ge=0)
    epsilon: float = setting(0.02, "the lasting chance of a random action", ge=0, le=1)


@section
class PolicySettings:
    kind: str = kind_setting("svg", POLICIES)
    updates: int | None = setting(
        None, "updates of the first pass; null takes the kind's own number", shown=True, ge=0
    )
    gamma: float = setting(0.95, "discount per step", shown=True, ge=0, lt=1)
    reward_scale: float | None = setting(
        None,
        "factor on rewards; null makes their root mean square 1, or is 1 for dreamer and real ppo",
        gt=0,
    )
    penalty: float = setting(0.0, "scaled reward lost per unit of model uncertainty", ge=0)
    uncertainty: Literal["spread", "disagreement", "value"] = setting(
        "spread", "the members' largest standard deviation, their distance, or that of their values"
    )
    cloning: float = setting(0.0, "weight of the squared distance from recorded actions", ge=0)
    warm_start: int = setting(0, "updates that clone the recorded actions before the rest", ge=0)
    action_low: tuple[float | None, ...] = setting(
        (), "the policy's own limits, one per action; null keeps the data's"
    )
    action_high: tuple[float | None, ...] = setting((), "the upper ends of those limits")
    max_change: tuple[float | None, ...] = setting(
        (), "the most that each action may move in a step; null for no limit"
    )
    bridge_steps: int = setting(
        10,
        "steps with a bad reading that a tracking policy bridges before it holds",
        ge=0,
        le=10**6,
    )
    svg: SvgSettings = setting(
        SvgSettings(
            horizon=10, anneal=True, critic_learning_rate=1e-2, target_rate=0.5, actor_clip=1.0
        ),
        "value gradients through the model",
    )
    mbpo: MbpoSettings = setting(MbpoSettings(sample=True), "SAC on short imagined rollouts")
    steve: RolloutSettings = setting(
        RolloutSettings(horizon=3, batch=64, actor_clip=100.0, critic_clip=100.0),
        "value expansion, weighted by the members' agreement",
    )
    dhmbpo: DhmbpoSettings = setting(
        DhmbpoSettings(
            horizon=5,
            sample=True,
            width=128,
            batch=128,
            actor_learning_rate=3e-4,
            critic_learning_rate=3e-4,
            target_rate=0.005,
            temperature=0.1,
            learn_temperature=True,
            bounded_critic=True,
        ),
        "value gradients from imagined start states",
    )
    sac: SacSettings = setting(SacSettings(), "soft actor-critic, with no use for a model")
    iql: IqlSettings = setting(IqlSettings(), "implicit Q-learning, with no use for a model")
    rebrac: RebracSettings = setting(RebracSettings(), "TD3 that stays near the recorded actions")
    dreamer: DreamerSettings = setting(DreamerSettings(), "actor and critic in rssm's imagination")
    ppo: PpoSettings = setting(PpoSettings(), "on real rollouts, or with a model on imagined ones")
    dqn: DqnSettings = setting(DqnSettings(), "Q-learning, with a latent model of its own")
    mpc: MpcSettings = setting(MpcSettings(), "model predictive control (MPC)")
    imitation: ImitationSettings = setting(
        ImitationSettings(batch=128, learning_rate=3e-3, patience=20), "a copy of a teacher"
    )
    custom: dict[str, Any] = setting({}, "free settings for a module:Class kind")

    def __post_init__(self) -> None:
        require_bounds(self.action_low, self.action_high)
        if any(change is not None and change <= 0 for change in self.max_change):
            raise ValueError(f"max_change is {list(self.max_change)}; give numbers above 0.")

    @property
    def facts(self) -> Kind:
        return kind_named("policy", self.kind).variant(lambda key: attrgetter(key)(self))

    @property
    def chooses(self) -> bool:
        return CHOOSES in self.facts.has

    @property
    def plans(self) -> bool:
        return PLANS in self.facts.has

    @property
    def needs_reward(self) -> bool:
        return self.kind == "none" or bool({PLANS, REWARDS, CHOOSES} & {*self.facts.has})
