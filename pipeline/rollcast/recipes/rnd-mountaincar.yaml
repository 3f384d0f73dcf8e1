# PPO with the RND exploration bonus: MountainCar in 200,000 steps; 45 seconds
env: {id: MountainCar-v0, copies: 16}
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.99
  reward_scale: 0.05
  ppo:
    learning_rate: 1.0e-3
    anneal_updates: 97
    trace: 0.95
    batch: 256
    epochs: 6
    entropy_weight: 0.001
    target_kl: 0.03
    standardise_advantages: true
bonus:
  kind: rnd
  task_weight: 2
  rnd: {updates: 20, batch: 128}
online: {rounds: 97, steps_per_round: 2048}
evaluate: {map_states: [obs_0, obs_1], cell_sizes: [0.06, 0.005]}
