# DreamerV3, small: CartPole, with a discrete action and REINFORCE
env: {id: CartPole-v1}
collect: {steps: 2000, holdout_share: 0}
model: {kind: rssm, updates: 400, learning_rate: 3.0e-3, rssm: {free_bits: 0.1, observation_weight: 5}}
policy: {kind: dreamer, updates: 200, gamma: 0.995, dreamer: {anneal: true}}
online: {rounds: 36, steps_per_round: 500, train_ratio: 38}
