# PPO with RND: the far corner of an empty MiniGrid room
env:
  id: "rollcast.envs.suites:MinigridPose"
  kwargs: {task: MiniGrid-Empty-16x16-v0}
  copies: 8
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.99
  ppo:
    hidden: [32, 32]
    learning_rate: 2.0e-3
    trace: 0.95
    batch: 256
    epochs: 6
    target_kl: 0.03
    standardise_advantages: true
bonus:
  kind: rnd
  task_weight: 10
  rnd: {updates: 20, batch: 128}
  acb: {heads: 32}
online: {rounds: 60, steps_per_round: 1024}
evaluate: {map_states: [obs_x, obs_y]}
