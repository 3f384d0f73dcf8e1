"""Trains candidates from cloning to policies in the model, and chooses without a simulator."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rollcast.actors.base import Actor
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.learners.base import Learner
from rollcast.learners.dhmbpo import Dhmbpo
from rollcast.learners.dqn.learner import Dqn
from rollcast.learners.imitation.learner import Imitation
from rollcast.learners.offline.iql import Iql
from rollcast.learners.offline.rebrac import Rebrac
from rollcast.learners.offline.regulator import Regulator
from rollcast.learners.ppo.learner import Ppo
from rollcast.models.base import WorldModel
from rollcast.nets.device import generator
from rollcast.off_policy.estimates import fitted_values, judged_rewards
from rollcast.off_policy.interval import interval
from rollcast.off_policy.support import Support, worst_reward
from rollcast.progress import Progress
from rollcast.settings.policy import PolicySettings

log = logging.getLogger(__name__)

CLONING = "cloning"
MODEL_CAUTIONS = {"cautious": (2.0, 6.0), "bold": (0.5, 0.0)}  # its penalty, and its cloning
EFFORTS = (0.3, 0.03, 0.003)
CQL_CAUTIONS, PPO_PENALTY = {"cautious": 1.0, "bold": 0.1}, 0.5
# Of the updates. One in the model costs far more, and one of PPO is a whole rollout.
SHARES: dict[type[Learner], float] = {Dhmbpo: 0.15, Ppo: 0.01}
FQE_SHARE = 0.3
CLEAR = 0.02  # a gain, in deviations of the recorded rewards


class AutoLearner(Learner):
    """Online rounds go on with the candidate that was chosen."""

    kept = ("candidates", "finished", "ranking", "reward_scale")

    def build(self) -> None:
        own = self.settings

        def new(kind: Any, settings: PolicySettings = own, **more: Any) -> Any:
            return kind(
                settings, self.goal, self.spec, self.history, self.seed, self.device, **more
            )

        copying = replace(own, kind="imitation", imitation=replace(own.imitation, teacher="logged"))
        self.candidates: dict[str, Learner] = {CLONING: new(Imitation, copying)}
        in_model = replace(own, uncertainty="disagreement")
        if self.spec.is_discrete:
            for word, cloning in CQL_CAUTIONS.items():
                self.candidates[f"CQL, {word}"] = new(Dqn, replace(own, cloning=cloning))
            self.candidates["PPO in the model"] = new(Ppo, replace(in_model, penalty=PPO_PENALTY))
        else:
            self.candidates |= {"IQL": new(Iql), "ReBRAC": new(Rebrac)}
            for word, (penalty, cloning) in MODEL_CAUTIONS.items():
                caution = replace(in_model, penalty=penalty, cloning=cloning)
                self.candidates[f"DHMBPO, {word}"] = new(Dhmbpo, caution)
            regulator = partial(new, Regulator, problems=WeakKeyDictionary())
            self.candidates |= {f"LQR, effort {e:g}": regulator(effort=e) for e in EFFORTS}
        self.finished: list[str] = []
        self.ranking: list[dict[str, Any]] = []
        self._adopt()

    def explorer(self) -> Actor:
        return self.candidates[self.chosen].explorer()

    def start_from(self, state: dict[str, Any], delivered: NetworkActor | None = None) -> None:
        """Every candidate goes on, and the new data chooses among them again."""
        for name, learner in self.candidates.items():
            learner.start_from(state["candidates"][name])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._adopt()

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        if round:
            winner = self.candidates[self.chosen]
            if isinstance(winner, Ppo):  # or each round would cost as much as its whole first pass
                updates = max(int(SHARES[Ppo] * updates), 1)
            yield from winner.fit(rollouts, model, updates, round)
            return
        for name, learner in self.candidates.items():
            if name not in self.finished:
                share = SHARES.get(type(learner), 1.0)
                for progress in learner.fit(rollouts, model, max(int(share * updates), 1), round):
                    named = {
                        f"{name}/{key.partition('/')[2]}": v for key, v in progress.metrics.items()
                    }
                    yield replace(progress, label=name, metrics=named)
                self.finished.append(name)
        judge = self.judge or model
        assert judge is not None  # or a learner in the model would have refused
        self.ranking = self._ranked(rollouts, judge.to(self.device), int(FQE_SHARE * updates))
        self._adopt()
        log.info("The estimates choose: %s.", self.chosen)

    @property
    def chosen(self) -> str:
        return next((row["name"] for row in self.ranking if row["is_chosen"]), CLONING)

    def _adopt(self) -> None:
        self.actor = self.candidates[self.chosen].actor
        self.actor.ranking = self.ranking

    def _ranked(self, rollouts: Rollouts, judge: WorldModel, updates: int) -> list[Any]:
        """Best first, by the lower end of the interval for the gain over cloning.

        FQE underrates whatever is far from the logged actions, so it lowers the judge's estimate
        only as far as the judge is unsure.
        """
        actors = {n: c.actor for n, c in self.candidates.items() if getattr(c, "has_law", True)}
        data, recorded = self.read(rollouts)
        reward, scale = recorded.reward.numpy(force=True) / self.reward_scale, self.reward_scale
        support = Support.of(judge, self.goal, Timeline(rollouts, rollouts.learnable))
        worst = worst_reward(reward, bool(recorded.terminated.any()))
        judged = [
            judged_rewards(judge, support, a, self.goal, data, worst) for a in actors.values()
        ]
        given = data, recorded, self.settings.gamma, updates, generator(self.seed, "evaluation")
        fitted = fitted_values([*actors.values()], *given) / scale
        rows: list[dict[str, Any]] = []
        for name, (in_judge, unsure), by_fqe in zip(actors, judged, fitted, strict=True):
            gain = _assured(in_judge - judged[0].rewards)
            gain -= unsure * max(gain - _assured((by_fqe - fitted[0])[None]), 0)
            found = {"judged": in_judge.mean(), "fitted": by_fqe.mean(), "gain": gain}
            rows.append({"name": name} | {key: float(value) for key, value in found.items()})
        rows.sort(key=lambda row: -row["gain"])
        is_clear = rows[0]["gain"] > CLEAR * reward.std()
        chosen = rows[0]["name"] if is_clear else CLONING
        return [row | {"is_chosen": row["name"] == chosen} for row in rows]


def _assured(gains: np.ndarray) -> float:
    """The interval's lower end, as a number that can be stored. Cloning's own gain is 0."""
    return max(interval(gains)[0], -1e30) if gains.any() else 0.0
