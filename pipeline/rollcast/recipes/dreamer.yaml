# DreamerV3, small, for any task with hidden state or images; 20,000 steps take 5 to 7 minutes
collect: {steps: 2000, holdout_share: 0}
model: {kind: rssm, updates: 400, optimizer: muon, learning_rate: 3.0e-3, rssm: {length: 24}}
policy:
  kind: dreamer
  updates: 200
  gamma: 0.997
  dreamer: {horizon: 20, starts: 48, context: 24, entropy_weight: 0.003, anneal: true}
online: {env_steps: 20000, steps_per_round: 500, train_ratio: 64}
