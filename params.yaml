# `dvc repro` reruns only what a change affects. docs/settings.md lists every key.

seed: 0                     # every random stream derives from it

compute:                    # where training runs
  device: auto              # auto, cpu or cuda
  threads: 1                # never detected, because it changes the bytes

env:                        # the simulator, if there is one
  id: Pendulum-v1           # a Gymnasium id or module:factory; null for no simulator

data:                       # recorded data, if there is any
  files: []                 # files under data/ to import instead of collecting; * matches many

collect:                    # the first rollouts
  steps: 3000               # environment steps; unused with data.files
  policy: random            # random, or a saved policy's folder under data/

history: 1                  # rows that the model and the policy see

neighbors:                  # the index for ddppo's slopes
  k: 3                      # neighbours per row

model:                      # the world model
  kind: ddppo               # ddppo, ensemble, statespace, auto, delta, history, latent, rssm, none or module:Class
  learning_rate: 0.005      # Adam's learning rate
  updates: 1500             # the effort: the most gradient steps per network
  ensemble:                 # also sizes ddppo's two, and the judge
    members: 5              # networks trained side by side
    elites: 3               # the best of them, which make up the model
    width: 64               # units per hidden layer
    layers: 3               # hidden layers
  ddppo:                    # the gradient ensemble
    slope_weight: 10.0      # weight of the slope loss

reward:                     # what the policy aims for
  expression: null          # such as -abs(temp - 21) - 0.01 * heat
  function: null            # module:function; null learns the recorded
  termination: null         # module:function; null learns the recorded

policy:                     # the learner
  kind: svg                 # svg, mbpo, steve, dhmbpo, sac, dreamer, ppo, mpc, pid, imitation, none or module:Class
  updates: null             # updates of the first pass; null takes the kind's own number
  gamma: 0.95               # discount per step
  svg:                      # value gradients through the model
    horizon: 10             # imagined steps per rollout
    starts: 64              # rollouts per update

bonus:                      # a reward for exploring
  kind: none                # none, rnd, noise, acb or module:Class

online:                     # collect and train again
  rounds: 0                 # rounds after the first pass; 0 stays offline
  steps_per_round: 200      # environment steps per round
  evaluate_every: null      # score the policy every nth round

evaluate:                   # scores and the report
  episodes: 100             # episodes in the environment
  horizons: [1, 5, 10, 20, 50]  # steps ahead at which forecasts are scored
