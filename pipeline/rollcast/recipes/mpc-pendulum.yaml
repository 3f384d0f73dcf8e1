# Model predictive control (MPC): Pendulum from 2,000 random steps, with no policy to train; 80 seconds
env: {id: Pendulum-v1}
collect: {steps: 2000}
model: {kind: delta, updates: 3000, batch: 128, patience: 30}
policy:
  kind: mpc
  gamma: 0.99
  mpc: {horizon: 25, candidates: 48, elites: 6}
  imitation: {teacher: planner}  # for policy.kind: imitation
