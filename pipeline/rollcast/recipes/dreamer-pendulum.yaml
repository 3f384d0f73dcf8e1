# DreamerV3, small: Pendulum, with backpropagation through the model; it takes 3 minutes
env: {id: Pendulum-v1}
collect: {steps: 2000, holdout_share: 0}
model: {kind: rssm, updates: 400, learning_rate: 3.0e-3, rssm: {free_bits: 0.1, observation_weight: 5}}
policy: {kind: dreamer, updates: 200, gamma: 0.97}
online: {rounds: 12, steps_per_round: 400, train_ratio: 64}
