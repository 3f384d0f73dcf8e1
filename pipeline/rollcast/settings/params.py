"""All of `params.yaml`."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from rollcast.settings.bonus import BonusSettings
from rollcast.settings.collect import CollectSettings
from rollcast.settings.compute import ComputeSettings
from rollcast.settings.data import DataSettings
from rollcast.settings.env import EnvSettings
from rollcast.settings.evaluate import EvaluateSettings
from rollcast.settings.fields import section, setting
from rollcast.settings.kinds import ON_POLICY, POLICIES, having
from rollcast.settings.model import ModelSettings
from rollcast.settings.neighbors import NeighborsSettings
from rollcast.settings.online import OnlineSettings
from rollcast.settings.policy import PolicySettings
from rollcast.settings.reward import RewardSettings


@section
class Settings:
    seed: int = setting(0, "every random stream derives from it", shown=True, ge=0)
    start_from: str | None = setting(
        None, "a project, or a folder of its out/, whose model and policy training goes on from"
    )
    compute: ComputeSettings = setting(ComputeSettings(), "where training runs")
    env: EnvSettings = setting(EnvSettings(), "the simulator, if there is one")
    data: DataSettings = setting(DataSettings(), "recorded data, if there is any")
    collect: CollectSettings = setting(CollectSettings(), "the first rollouts")
    history: int = setting(1, "rows that the model and the policy see", shown=True, ge=1, le=1000)
    neighbors: NeighborsSettings = setting(NeighborsSettings(), "the index for ddppo's slopes")
    model: ModelSettings = setting(ModelSettings(), "the world model")
    reward: RewardSettings = setting(RewardSettings(), "what the policy aims for")
    policy: PolicySettings = setting(PolicySettings(), "the learner")
    bonus: BonusSettings = setting(BonusSettings(), "a reward for exploring")
    online: OnlineSettings = setting(OnlineSettings(), "collect and train again")
    evaluate: EvaluateSettings = setting(EvaluateSettings(), "scores and the report")

    @property
    def is_on_policy(self) -> bool:
        """Whether the policy learns from each round's own steps, and from nothing else."""
        return self.policy.kind in having(POLICIES, ON_POLICY) and self.model.kind == "none"

    def updates_per_fit(self, count: int, every: int) -> int:
        """For a fit in `every` rounds: `count`, unless a train ratio sets it."""
        if self.online.train_ratio is not None:
            model, replayed = self.model, self.online.train_ratio * self.online.steps_per_round
            rows = model.rssm.sequences * model.rssm.length if model.kind == "rssm" else model.batch
            count = max(round(every * replayed / rows), 1)
        return self.compute.scale * count

    def scaled(self, name: str) -> Any:
        """That section, with every `width` in it multiplied by `compute.scale`."""
        return _widened(getattr(self, name), self.compute.scale)


def _widened(part: Any, scale: int) -> Any:
    values = {field.name: getattr(part, field.name) for field in fields(part)}
    changes = {key: _widened(inner, scale) for key, inner in values.items() if is_dataclass(inner)}
    if "width" in values:
        changes["width"] = scale * part.width
    return replace(part, **changes)
