# Does DDPPO's gradient model help? Run `rollcast sweep benchmarks/comparison.yaml` in the checkout.
grid:
  task:
    Pendulum:
      env.id: Pendulum-v1
      collect.steps: 600
      online: {rounds: 5, steps_per_round: 200}
      policy.gamma: 0.95
    InvertedPendulum:
      env.id: InvertedPendulum-v5
      collect.steps: 1000
      online: {rounds: 5, steps_per_round: 200}
      policy.gamma: 0.99
  method:
    ddppo+svg: {model.kind: ddppo, policy: {kind: svg, updates: 100}, online.policy_updates: 100}
    ensemble+svg:
      {model.kind: ensemble, policy: {kind: svg, updates: 100}, online.policy_updates: 100}
    ensemble+mbpo:
      model.kind: ensemble
      policy: {kind: mbpo, updates: 500, mbpo: {temperature: 0.1, actor_learning_rate: 1e-3}}
      online.policy_updates: 500
    sac: {model.kind: none, policy: {kind: sac, updates: 500}, online.policy_updates: 500}
  model.updates: [600]
  online.model_updates: [300]
seeds: [0, 1, 2, 3, 4]
