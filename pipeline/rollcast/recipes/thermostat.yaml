# Model predictive control (MPC) of a simulated building, from its thermostat's log alone; 110 seconds
env: {id: "rollcast.envs.building:Building", time_limit: 96}  # only for the final score
data:
  files: [data/thermostat.csv]  # `rollcast init` writes it
  time: t
  states: [room]
  outside: [air]
  discrete: [heat]
collect: {holdout_share: 0.15, holdout_block: 96}
history: 8
model:
  kind: history
  updates: 2000
  patience: 20
  history: {width: 24}
  ensemble: {elites: 5, width: 32, layers: 2, linear: true}
reward: {expression: "-abs(next(room) - 21) - 0.1 * heat"}
policy:
  kind: mpc  # imitation gives a copy of it that exports to ONNX
  gamma: 0.97
  updates: 1000
  mpc: {horizon: 10, candidates: 24, elites: 4, smoothing: 0}
  imitation: {teacher: planner, dropout: 0.1}
