# DreamerV3, small: MiniGrid from RGB images alone; it takes 3 minutes
env:
  id: rollcast.envs.suites:minigrid
  kwargs: {task: MiniGrid-Empty-Random-6x6-v0, tile_size: 4}
collect: {steps: 5000, holdout_share: 0}
model: {kind: rssm, updates: 1000, learning_rate: 3.0e-3}
policy: {kind: dreamer, updates: 300, gamma: 0.95}
online: {rounds: 4, steps_per_round: 500, train_ratio: 64}
