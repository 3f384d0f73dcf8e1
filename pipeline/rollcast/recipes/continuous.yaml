# DHMBPO for any task with vector observations and box actions; 50,000 steps take 15 to 30 minutes
compute: {precision: auto, compile: true}
collect: {steps: 2500, holdout_share: 0.02}
model:
  kind: ensemble
  updates: 600
  batch: 256
  optimizer: muon
  learning_rate: 4.0e-3
  epoch_updates: 600
  ensemble:
    members: 2
    elites: 2
    width: 256
    layers: 3
    constant_noise: true
    rms_norm: true
    skip_derived: true
    linear: diagonal
policy:
  kind: dhmbpo
  updates: 800
  gamma: 0.995
  dhmbpo:
    batch: 192
    optimizer: muon
    actor_learning_rate: 3.0e-3
    critic_learning_rate: 1.0e-3
    anneal: true
    target_rate: 0.04
    target_entropy: -0.5
bonus: {kind: rnd, weight: 0.3, fade: 200}  # only while rewards are rare
online:
  env_steps: 50000
  steps_per_round: 500
  model_updates: 400
  policy_updates: 300
  evaluate_every: 4
  evaluate_episodes: 4
evaluate: {episodes: 10}
