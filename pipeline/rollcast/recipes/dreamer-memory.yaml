# DreamerV3, tiny: a cue at the start decides the right action ten steps later; it takes 3 minutes
env: {id: "rollcast.envs.cue:Cue"}
collect: {steps: 2000, holdout_share: 0}
model:
  kind: rssm
  updates: 400
  learning_rate: 3.0e-3
  rssm: {groups: 4, classes: 4, memory: 32, width: 32, length: 24}
policy:
  kind: dreamer
  updates: 200
  gamma: 0.99
  dreamer: {starts: 32, context: 24, width: 32, actor_learning_rate: 5.0e-3}
online: {rounds: 36, steps_per_round: 500, train_ratio: 75}
