# Stochastic value gradients (SVG), online, tuned to reach -200 on Pendulum; it takes 20 seconds
env: {id: Pendulum-v1}
collect: {steps: 1000}
model: {kind: ensemble, updates: 400, ensemble: {members: 3, elites: 3}}
policy: {kind: svg, updates: 80}
online:
  rounds: 30
  steps_per_round: 400
  model_updates: 200
  policy_updates: 50
  evaluate_every: 1
  evaluate_episodes: 25
  target_return: -200
evaluate: {forecast_starts: 250}
