"""A project's planner against its imitation or its own actor, and the on-off thermostat's cost.

python benchmarks/planning.py PROJECT
"""

import argparse
import contextlib
import time
from dataclasses import replace

import numpy as np

import rollcast
from rollcast.actors.base import Actor
from rollcast.envs.building import Building, on_off
from rollcast.evaluation.episodes import play


def seconds_per_action(policy: Actor, observations: np.ndarray) -> float:
    carry, seconds = np.zeros((1, policy.carry_size), np.float32), []
    for observation in observations:
        started = time.perf_counter()
        _, carry = policy.step(observation[None], carry, None)
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def on_off_return(seed: int, steps: int) -> float:
    building, heat, total = Building(), 0, 0.0
    observation = building.reset(seed=seed)[0]
    for _ in range(steps):
        observation, reward, *_ = building.step(heat := on_off(observation[0], heat))
        total += reward
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    with contextlib.chdir(parser.parse_args().project):
        settings, rollouts = rollcast.load_settings(), rollcast.open_rollouts(".")
        policy = rollcast.load_policy(".")
        if settings.policy.mpc.value:
            policies = {"planner": policy, "its actor alone": policy.guide.actor}
        else:
            planning = replace(settings, policy=replace(settings.policy, kind="mpc"))
            planner = rollcast.fit_policy(planning, rollouts, rollcast.load_model(".")).actor
            policies = {"planner": planner, "imitation": policy}
    for name, policy in policies.items():
        seconds = seconds_per_action(policy, rollouts.observation[:200])
        score = play(settings.env, settings.evaluate, policy).returns().mean()
        print(f"{name}: a return of {score:.4g}, and {1000 * seconds:.3g} ms an action")
    if "Building" in settings.env.id:
        seeds = settings.evaluate.first_seed + np.arange(settings.evaluate.episodes)
        returns = [on_off_return(int(seed), settings.env.time_limit) for seed in seeds]
        print(f"on-off: a return of {np.mean(returns):.4g}")


if __name__ == "__main__":
    main()
