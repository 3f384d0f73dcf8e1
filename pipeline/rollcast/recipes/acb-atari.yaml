# PPO with ACB on Atari, exploration only, in the authors' settings; only known to start
env:
  id: "rollcast.envs.suites:atari"
  kwargs: {game: MontezumaRevenge}
  copies: 128
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.999
  ppo:
    hidden: [256, 448]
    activation: relu
    shared: true
    learning_rate: 1.0e-4
    epochs: 4
    batch: 4096
    trace: 0.95
    clip: 0.1
    target_kl: null
    entropy_weight: 0.001
    normalise_values: false
    reward_clip: 1
bonus:
  kind: acb
  task_weight: 0  # 2 adds the game's score, with a task_value_weight of 1
  task_value_weight: 0
  acb: {learn_scale: true}
  rnd: {hidden: [512, 512, 512], channels: 1, learning_rate: 1.0e-4, batch: 1024, updates: 16, buffer: 16384, share: 0.25}
online: {rounds: 3, steps_per_round: 16384, max_rows: 16384, evaluate_every: null}
evaluate: {episodes: 4, max_steps: 1000}
