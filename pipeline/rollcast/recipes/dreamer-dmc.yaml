# DreamerV3, small: DeepMind Control's cartpole balance from states, for 50,000 frames; 7 minutes
env:
  id: rollcast.envs.suites:Dmc
  kwargs: {domain: cartpole, task: balance}
collect: {steps: 2500, holdout_share: 0}
model:
  kind: rssm
  updates: 400
  learning_rate: 3.0e-3
  rssm: {free_bits: 0.1, observation_weight: 25, long_memory: false}
policy: {kind: dreamer, updates: 200, gamma: 0.99, dreamer: {anneal: true}}
online: {rounds: 45, steps_per_round: 500, train_ratio: 32}
