"""Stable-Baselines3's SAC and PPO."""

import time

from episodes import mean_return
from serving import serve
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

MAX_STEPS = 20_000


def best_actions(agent):
    return lambda rows: agent.predict(rows, deterministic=True)[0]


def solve(clock, seed, target):
    """Answers with the seconds of training, without those of scoring."""
    clock.wait()
    agent, scoring = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed), 0.0
    while agent.num_timesteps < MAX_STEPS:
        agent.learn(200, reset_num_timesteps=False)
        # It is never there sooner, and scores that cannot pass would only slow its script.
        if agent.num_timesteps >= 2000:
            started = time.perf_counter()
            score = mean_return(best_actions(agent), "Pendulum-v1", 10_000, 100)
            scoring += time.perf_counter() - started
            if score >= target:
                return clock.stop(less=scoring)
    raise SystemExit(f"SAC did not reach {target} in {MAX_STEPS} steps.")


def climb(clock, env_id, seed, random_steps, every, first_seed, episodes):
    """Each point of the curve is three answers: steps, seconds since the last, and return."""
    agent = SAC("MlpPolicy", env_id, learning_starts=random_steps, seed=seed)
    while True:
        clock.wait()
        agent.learn(every if agent.num_timesteps else random_steps, reset_num_timesteps=False)
        score = mean_return(best_actions(agent), env_id, first_seed, episodes)
        seconds = clock.elapsed()
        clock.answer(agent.num_timesteps)
        for number in (seconds, score):
            clock.wait()
            clock.answer(number)


def ppo(clock, copies, steps, **settings):
    while True:
        agent = PPO("MlpPolicy", make_vec_env("CartPole-v1", copies, seed=0), seed=0, **settings)
        clock.wait()
        agent.learn(steps)
        clock.stop()


if __name__ == "__main__":
    serve(solve, climb, ppo)
