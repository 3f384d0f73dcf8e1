# Offline RL for any data set with vector observations: add --from; 5 to 15 minutes
compute: {precision: auto}
collect: {holdout_share: 0.05}
model:
  kind: ensemble
  updates: 6000
  batch: 512
  optimizer: muon
  learning_rate: 3.0e-3
  epoch_updates: 1000
  ensemble: {members: 4, elites: 4, width: 128, layers: 3, constant_noise: true, linear: diagonal}
policy:
  kind: auto
  updates: 10000
  gamma: 0.99
  warm_start: 1000
  imitation: {hidden: [256, 256], memory: 0, batch: 256, learning_rate: 1.0e-3, holdout_share: 0.05}
  iql: {width: 128}
  rebrac: {width: 128}
  dhmbpo:
    batch: 256
    optimizer: muon
    actor_learning_rate: 1.0e-3
    critic_learning_rate: 1.0e-3
    anneal: true
    target_rate: 0.05
    temperature: 0.01
    learn_temperature: false
