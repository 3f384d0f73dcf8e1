# PPO with the RND exploration bonus: a sparse-reward MiniGrid room, within 125,000 steps; 25 seconds
env:
  id: "rollcast.envs.suites:MinigridPose"
  kwargs: {task: MiniGrid-Empty-16x16-v0}
  time_limit: 100  # the goal is 27 steps away, and a random walk almost never gets there
  copies: 8
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.97
  ppo:
    hidden: [32, 32]
    learning_rate: 2.0e-3
    trace: 0.95
    batch: 256
    epochs: 6
    entropy_weight: 0.02
    target_kl: 0.03
    standardise_advantages: true
bonus:
  kind: rnd
  task_weight: 30
  gamma: 0.95
  rnd: {updates: 20, batch: 128}
online:
  rounds: 122
  steps_per_round: 1024
  # Stop at the first success, since a later deterministic policy can get stuck at a wall.
  evaluate_every: 5
  evaluate_episodes: 1
  target_return: 0.9
evaluate: {map_states: [obs_x, obs_y]}
