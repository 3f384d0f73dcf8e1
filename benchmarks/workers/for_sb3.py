"""Stable-Baselines3's SAC, PPO and DQN."""

import re
import time
from importlib.metadata import distribution

import yaml
from episodes import mean_return
from serving import serve
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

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


def ppo(clock, copies, steps, **settings):
    while True:
        agent = PPO("MlpPolicy", make_vec_env("CartPole-v1", copies, seed=0), seed=0, **settings)
        clock.wait()
        agent.learn(steps)
        clock.stop()


def zoo_agent(method, env_id, seed):
    """With the hyperparameters of RL Baselines3 Zoo, and the steps that its schedules span."""
    path = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{method}.yml")
    given = yaml.safe_load(path.read_text())[env_id]
    steps, env = given.pop("n_timesteps"), make_vec_env(env_id, given.pop("n_envs", 1), seed)
    if given.pop("normalize", False):
        env = VecNormalize(env, gamma=given["gamma"])
    for key, value in given.items():
        if key == "policy_kwargs":  # which holds only the layers' widths on these tasks
            given[key] = {"net_arch": [int(width) for width in re.findall(r"\d+", value)]}
        elif str(value).startswith("lin_"):
            given[key] = lambda left, first=value[4:]: left * float(first)
    return {"dqn": DQN, "ppo": PPO}[method](env=env, seed=seed, **given), int(steps)


def tuned(clock, method, seed, target, every, max_steps, **trial):
    """Answers with the steps, the processor's seconds and the last score."""
    clock.wait()
    started, scores = time.process_time(), []
    agent, steps = zoo_agent(method, trial["env_id"], seed)
    scale = getattr(agent.env, "normalize_obs", lambda rows: rows)

    def goes_on(*_):
        if agent.num_timesteps < every * (len(scores) + 1):
            return True
        scores.append(mean_return(lambda rows: best_actions(agent)(scale(rows)), **trial))
        return scores[-1] < target and agent.num_timesteps < max_steps

    agent.learn(steps, goes_on)
    seconds = time.process_time() - started
    clock.answer(agent.num_timesteps)
    for number in (seconds, scores[-1]):
        clock.wait()
        clock.answer(number)


if __name__ == "__main__":
    serve(solve, ppo, tuned)
