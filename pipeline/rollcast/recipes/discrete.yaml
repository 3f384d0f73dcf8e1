# Q-learning with a latent model, for any task with discrete actions or images; 2 to 5 minutes
compute: {precision: auto}
env: {copies: 4}
collect: {steps: 1000, holdout_share: 0}
model: {kind: none}
policy: {kind: dqn, updates: 256, gamma: 0.99}
bonus: {kind: rnd, fade: 20, rnd: {updates: 64}}
online: {env_steps: 100000, steps_per_round: 500, policy_updates: 128}
