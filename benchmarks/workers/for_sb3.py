"""Stable-Baselines3's SAC and PPO."""

import time

import gymnasium
import numpy as np
from serving import serve
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

MOST_STEPS = 20_000


def pendulum_return(agent):
    envs = [gymnasium.make("Pendulum-v1") for _ in range(100)]
    rows, total = [env.reset(seed=10_000 + n)[0] for n, env in enumerate(envs)], 0.0
    for _ in range(200):
        actions = agent.predict(np.array(rows), deterministic=True)[0]
        rows, rewards, *_ = zip(
            *(e.step(a) for e, a in zip(envs, actions, strict=True)), strict=True
        )
        total += np.mean(rewards)
    return total


def solve(clock, seed, target):
    """Answers with the seconds of training, without those of scoring."""
    clock.wait()
    agent, scoring = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed), 0.0
    while agent.num_timesteps < MOST_STEPS:
        agent.learn(200, reset_num_timesteps=False)
        # It is never there sooner, and scores that cannot pass would only slow its script.
        if agent.num_timesteps >= 2000:
            started = time.perf_counter()
            score = pendulum_return(agent)
            scoring += time.perf_counter() - started
            if score >= target:
                return clock.stop(less=scoring)
    raise SystemExit(f"SAC did not reach {target} in {MOST_STEPS} steps.")


def ppo(clock, copies, steps, **settings):
    while True:
        agent = PPO("MlpPolicy", make_vec_env("CartPole-v1", copies, seed=0), seed=0, **settings)
        clock.wait()
        agent.learn(steps)
        clock.stop()


if __name__ == "__main__":
    serve(solve, ppo)
