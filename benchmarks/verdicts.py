"""Checks the verdict against the truth, on simulated logs under the defaults for a log.

python benchmarks/verdicts.py [--seed 0]

The true gain is over an episode of 200 steps, and the judged one over a stretch of up to 100.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import torch
from torch import Tensor

import rollcast
from rollcast.actors.base import Actor, RandomActor
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import Split
from rollcast.defaults import defaults_for_log
from rollcast.evaluation.episodes import play
from rollcast.off_policy.verdict import Verdict
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import merge
from rollcast.workflow.steps.collect import collect_round, open_collector

Law = Callable[[Tensor], Tensor]


class Tanks(gymnasium.Env):
    """Linear, with noise: a pump fills one tank, which feeds a second, to be held at 1."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.levels = self.np_random.uniform(-1, 1.5, 2)
        return self.levels, {}

    def step(self, action: np.ndarray) -> tuple:
        upper, lower = self.levels
        noise = self.np_random.normal(0, 0.03, 2)
        self.levels = np.array([0.8 * upper + 0.2 * action[0], 0.9 * lower + 0.1 * upper]) + noise
        return self.levels, -((lower - 1) ** 2) - 0.01 * action[0] ** 2, False, False, {}


def swing_up(rows: Tensor, pumping: float = 1.0) -> Tensor:
    cos, sin, speed = rows.unbind(-1)
    lacking = 15 * (1 - cos) - speed**2 / 2
    return torch.where(cos > 0.85, -10 * sin - 2 * speed, pumping * lacking * speed.sign())


PLANTS: dict[str, tuple[str, dict[str, Law]]] = {
    "linear": (
        f"{__name__}:Tanks",
        {
            "good": lambda rows: 1 + 1.5 * (1 - rows[:, 1]) + 0.5 * (1 - rows[:, 0]),
            "fair": lambda rows: 0.4 + 0.5 * (1 - rows[:, 1]),
            "bad": lambda rows: -0.4 + 0 * rows[:, 0],
        },
    ),
    "pendulum": (
        "Pendulum-v1",
        {
            "good": swing_up,
            "fair": lambda rows: swing_up(rows, pumping=0.015),
            "bad": lambda rows: -rows[:, 2],
        },
    ),
}
# Steps, who acts, and the deviation of the noise on its actions.
LOGS = {
    "rich, random": (10_000, None, 0.0),
    "rich, good with dither": (10_000, "good", 1.0),
    "thin": (400, None, 0.0),
    "closed loop": (6_000, "fair", 0.0),
}


class Scripted(NetworkActor):
    def __init__(self, spec: Spec, law: Law, dither: float = 0.0) -> None:
        super().__init__(spec)
        self.law, self.dither = law, dither

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def forward(
        self, observation: Tensor, carry: Tensor, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        action = self.law(observation)[:, None].clamp(-2, 2)
        if rng is not None:
            action = action + torch.tensor(rng.normal(0, self.dither, action.shape)).float()
        return action.clamp(-2, 2), carry


def record(settings: Settings, steps: int, behave: Callable[[Spec], Actor]) -> Rollouts:
    """A log whose last 30% is its test part."""
    with open_collector(settings) as collector:
        rollouts = collect_round(settings, collector, behave(collector.spec), steps, 0).closed()
    split = np.where(np.arange(steps) < 0.7 * steps, Split.TRAIN, Split.TEST).astype(np.uint8)
    return replace(rollouts, split=split)


def cases(plant: str, log: str, seed: int) -> Iterator[tuple[str, float, Verdict]]:
    """Each policy's name, its true gain over the logged behaviour, and the verdict."""
    (env, laws), (steps, logger, dither) = PLANTS[plant], LOGS[log]
    values = {"seed": seed, "env": {"id": env, "time_limit": 200}, "model": {"judge": True}}
    rows = int(0.7 * steps)
    real = check_settings(merge(defaults_for_log(rows, max(rows // 200, 1)), values))
    behave = partial(Scripted, law=laws[logger], dither=dither) if logger else RandomActor
    rollouts = record(real, steps, behave)
    trainer = rollcast.fit_model(real, rollouts)
    policies = {name: Scripted(rollouts.spec, law) for name, law in laws.items()}
    policies["learned"] = rollcast.fit_policy(real, rollouts, trainer.model()).actor
    trial, rng = replace(real.evaluate, episodes=50), np.random.default_rng(seed)
    logged = play(real.env, trial, behave(rollouts.spec), rng).returns().mean()
    blind = replace(
        real, env=replace(real.env, id=None), evaluate=replace(trial, forecast_starts=300)
    )
    for name, policy in policies.items():
        evaluation = rollcast.evaluate(
            blind, rollouts, trainer.model(), policy, judge=trainer.judge()
        )
        yield name, play(real.env, trial, policy).returns().mean() - logged, evaluation.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plants", nargs="+", default=list(PLANTS), choices=list(PLANTS))
    parser.add_argument("--logs", nargs="+", default=list(LOGS), choices=list(LOGS))
    arguments = parser.parse_args()
    wrong, rich = 0, []
    print("| Plant | Log | Policy | True gain | Judged gain | Outside | Verdict | First reason |")
    for plant in arguments.plants:
        for log in arguments.logs:
            for name, gain, verdict in cases(plant, log, arguments.seed):
                wrong += verdict.word == ("worse" if gain > 0 else "better")
                rich += [verdict.word != "cannot tell"] * log.startswith("rich")
                found = verdict.metrics.get("judged", {})
                judged = " to ".join(
                    f"{found.get(f'gain_{e}', np.nan):.0f}" for e in ("low", "high")
                )
                reason = verdict.reasons[0][:60] if verdict.word == "cannot tell" else ""
                cells = plant, log, name, f"{gain:.0f}", judged, f"{verdict.outside:.0%}"
                print(f"| {' | '.join((*cells, verdict.word, reason))} |", flush=True)
    print(f"\nWrong: {wrong}. Rich cases decided: {sum(rich)} of {len(rich)}.")
    raise SystemExit(wrong > 0 or sum(rich) < len(rich) / 2)


if __name__ == "__main__":
    main()
