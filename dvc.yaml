# A stage lists the library's code that can change its output, and a test holds each list against
# what the stage imports. In a project, a hash in rollcast.lock stands in for each list.
stages:
  # Lists the project's modules and data that each stage reads. It sets always_changed itself, for
  # as long as some of that lies outside custom/ and data/.
  watch:
    cmd: python -P -m rollcast.workflow.watch
    always_changed: false
    params: [params.yaml: null]
    deps: [stages, custom, data]
    outs: [.rollcast/watched: {persist: true}]

  collect:
    cmd: python stages/collect.py
    params: [seed, env, data, collect]
    deps: [stages/collect.py, .rollcast/watched/collect.json,
      custom/env.py,
      pipeline/rollcast/actors, pipeline/rollcast/data, pipeline/rollcast/envs,
      pipeline/rollcast/goals, pipeline/rollcast/importers, pipeline/rollcast/maths,
      pipeline/rollcast/nets, pipeline/rollcast/storage, pipeline/rollcast/seeds.py,
      pipeline/rollcast/settings/collect.py, pipeline/rollcast/settings/data.py,
      pipeline/rollcast/settings/env.py, pipeline/rollcast/settings/expression.py,
      pipeline/rollcast/settings/params.py, pipeline/rollcast/settings/compute.py,
      pipeline/rollcast/workflow/records.py, pipeline/rollcast/workflow/streams.py,
      pipeline/rollcast/workflow/stage.py, pipeline/rollcast/workflow/steps/collect.py]
    outs: [out/collect]

  neighbors:
    cmd: python stages/neighbors.py
    params: [history, neighbors, model.kind]
    deps: [stages/neighbors.py, .rollcast/watched/neighbors.json,
      out/collect/rollouts.zarr,
      pipeline/rollcast/data, pipeline/rollcast/maths, pipeline/rollcast/storage,
      pipeline/rollcast/settings/fit.py, pipeline/rollcast/settings/model.py,
      pipeline/rollcast/settings/neighbors.py, pipeline/rollcast/settings/params.py,
      pipeline/rollcast/settings/kinds.py, pipeline/rollcast/workflow/records.py,
      pipeline/rollcast/workflow/stage.py, pipeline/rollcast/workflow/steps/neighbors.py]
    outs: [out/neighbors]

  model:
    cmd: python stages/model.py
    params: [seed, compute, history, model]
    deps: [stages/model.py, .rollcast/watched/model.json,
      out/collect/rollouts.zarr, out/neighbors, custom/model.py,
      pipeline/rollcast/data, pipeline/rollcast/maths, pipeline/rollcast/models,
      pipeline/rollcast/nets, pipeline/rollcast/storage, pipeline/rollcast/seeds.py,
      pipeline/rollcast/plant/identify, pipeline/rollcast/plant/log.py,
      pipeline/rollcast/plant/readings.py, pipeline/rollcast/plant/valve.py,
      pipeline/rollcast/plant/angles.py,
      pipeline/rollcast/plant/responses.py, pipeline/rollcast/plant/system.py,
      pipeline/rollcast/settings/compute.py, pipeline/rollcast/settings/fit.py,
      pipeline/rollcast/settings/model.py, pipeline/rollcast/settings/neighbors.py,
      pipeline/rollcast/settings/params.py, pipeline/rollcast/workflow/records.py,
      pipeline/rollcast/settings/kinds.py, pipeline/rollcast/workflow/streams.py,
      pipeline/rollcast/workflow/stage.py, pipeline/rollcast/workflow/steps/model.py]
    outs: [out/model]

  policy:
    cmd: python stages/policy.py
    params: [seed, compute, history, reward, policy, bonus]
    deps: [stages/policy.py, .rollcast/watched/policy.json,
      out/collect/rollouts.zarr, out/model, custom/model.py, custom/policy.py,
      pipeline/rollcast/actors, pipeline/rollcast/bonuses, pipeline/rollcast/data,
      pipeline/rollcast/goals, pipeline/rollcast/learners, pipeline/rollcast/maths,
      pipeline/rollcast/models, pipeline/rollcast/nets, pipeline/rollcast/settings,
      pipeline/rollcast/storage, pipeline/rollcast/seeds.py, pipeline/rollcast/workflow/records.py,
      pipeline/rollcast/off_policy, pipeline/rollcast/plant,
      pipeline/rollcast/planning, pipeline/rollcast/workflow/streams.py,
      pipeline/rollcast/workflow/stage.py, pipeline/rollcast/workflow/steps/policy.py]
    outs: [out/policy]

  online:
    cmd: python stages/online.py
    params: [seed, compute, env, data, collect, history, neighbors, model, reward, policy, bonus,
      online]
    deps: [stages/online.py, .rollcast/watched/online.json,
      out/collect/rollouts.zarr, out/model, out/policy,
      custom/env.py, custom/model.py, custom/policy.py,
      pipeline/rollcast/actors, pipeline/rollcast/bonuses, pipeline/rollcast/data,
      pipeline/rollcast/envs, pipeline/rollcast/goals, pipeline/rollcast/importers,
      pipeline/rollcast/learners, pipeline/rollcast/maths, pipeline/rollcast/models,
      pipeline/rollcast/nets, pipeline/rollcast/settings, pipeline/rollcast/storage,
      pipeline/rollcast/seeds.py, pipeline/rollcast/evaluation/episodes.py,
      pipeline/rollcast/off_policy, pipeline/rollcast/plant,
      pipeline/rollcast/planning, pipeline/rollcast/workflow/records.py,
      pipeline/rollcast/workflow/streams.py,
      pipeline/rollcast/workflow/stage.py, pipeline/rollcast/workflow/steps]
    outs: [out/online]

  evaluate:
    cmd: python stages/evaluate.py
    params: [seed, compute, env, reward, evaluate]
    deps: [stages/evaluate.py, .rollcast/watched/evaluate.json,
      out/collect/rollouts.zarr, out/model, out/policy, out/online,
      custom/env.py, custom/model.py, custom/policy.py,
      pipeline/rollcast/actors, pipeline/rollcast/data, pipeline/rollcast/envs,
      pipeline/rollcast/evaluation, pipeline/rollcast/goals, pipeline/rollcast/learners,
      pipeline/rollcast/maths, pipeline/rollcast/models, pipeline/rollcast/nets,
      pipeline/rollcast/settings, pipeline/rollcast/storage, pipeline/rollcast/seeds.py,
      pipeline/rollcast/off_policy, pipeline/rollcast/plant,
      pipeline/rollcast/planning, pipeline/rollcast/workflow/records.py,
      pipeline/rollcast/workflow/streams.py,
      pipeline/rollcast/workflow/stage.py, pipeline/rollcast/workflow/steps/evaluate.py,
      pipeline/rollcast/bonuses, pipeline/rollcast/workflow/steps/former.py,
      pipeline/rollcast/workflow/steps/study.py, pipeline/rollcast/workflow/steps/policy.py]
    outs: [out/evaluate/metrics.json, out/evaluate/plots, out/evaluate/report.html,
      out/evaluate/record.json, out/evaluate/curves.csv]

metrics: [out/evaluate/metrics.json]

plots:
  - out/evaluate/plots/forecast.csv:
      title: Open-loop error by steps ahead
      template: stages/plots/forecast.json
      x: horizon
      y: rmse
  - out/evaluate/plots/episodes.csv:
      title: Predicted against real return
      template: scatter
      x: real_return
      y: predicted_return
  - out/evaluate/plots/rounds.csv:
      title: Return by round
      template: stages/plots/rounds.json
      x: round
      y: return
