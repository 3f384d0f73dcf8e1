# DAgger: a fast CartPole policy that imitates an MPC planner, in 6,000 steps; 70 seconds
env: {id: CartPole-v1}
collect: {steps: 2000}
model: {kind: delta, updates: 1500, batch: 128, patience: 30}
# A shaped reward for the planner, since the task's own ignores drift until the track ends.
reward: {expression: "1 - 10 * next(obs_2) ** 2 - 0.1 * next(obs_0) ** 2 - 0.1 * next(obs_1) ** 2"}
policy:
  kind: imitation
  gamma: 0.99
  updates: 1000
  mpc: {horizon: 25, candidates: 48, elites: 6, smoothing: 0}
  imitation: {teacher: planner, imagined_rounds: 0}
online: {rounds: 4, steps_per_round: 1000, model_updates: 500, policy_updates: 500}
