# `dvc repro` reruns only what a change affects. docs/settings.md lists every key.

seed: 0                     # every random stream derives from it

compute:                    # where training runs
  device: cpu               # auto, cpu or cuda
  threads: 1                # never detected, because it changes the bytes

env:                        # the simulator, if there is one
  id: Pendulum-v1           # a Gymnasium id or module:factory; null for no simulator
  time_limit: 30            # steps per episode; null keeps its own limit

data:                       # recorded data, if there is any
  files: []                 # files under data/ to import instead of collecting; * matches many

collect:                    # the first rollouts
  steps: 40                 # environment steps; unused with data.files
  policy: random            # random, or a saved policy's folder under data/

history: 2                  # rows that the model and the policy see

neighbors:                  # the index for ddppo's slopes
  k: 3                      # neighbours per row

model:                      # the world model
  kind: auto                # ddppo, ensemble, statespace, auto, delta, history, latent, rssm, none or module:Class
  learning_rate: 0.005      # Adam's learning rate
  epoch_updates: 10         # updates between validation checks; null is one pass over the rows
  updates: 20               # the effort: the most gradient steps per network
  judge: true               # train an ensemble for the verdict; null: for files
  ensemble:                 # also sizes ddppo's two, and the judge
    members: 3              # networks trained side by side
    elites: 2               # the best of them, which make up the model
    width: 3                # units per hidden layer
    layers: 2               # hidden layers
  statespace:               # a plant's state-space model
    order: 3                # size of the state; null chooses
    units: 0                # hidden units of the neural correction; 0 is linear, null chooses
    signs: {}               # of gains, by state and input, as in {room: {heat: positive}}
  rssm:                     # DreamerV3's recurrent state-space model
    groups: 2               # latent variables
    classes: 2              # values of each categorical one
    memory: 2               # size of the recurrent state
    width: 3                # units per hidden layer
    depth: 2                # channels of the first convolution
    sequences: 4            # sequences per update, in place of model.batch
    length: 6               # rows per sequence
  delta:                    # one deterministic network
    width: 3                # units per hidden layer
  history:                  # an LSTM with attention over the window
    width: 3                # units per hidden layer
  latent:                   # a VAE, for outcomes with several modes
    width: 3                # units per hidden layer

reward:                     # what the policy aims for
  expression: null          # such as -abs(temp - 21) - 0.01 * heat
  function: null            # module:function; null learns the recorded
  termination: null         # module:function; null learns the recorded

policy:                     # the learner
  kind: auto                # svg, mbpo, steve, dhmbpo, sac, iql, rebrac, auto, dreamer, ppo, dqn, mpc, pid, imitation, none or module:Class
  updates: 4                # updates of the first pass; null takes the kind's own number
  gamma: 0.95               # discount per step
  svg:                      # value gradients through the model
    width: 3                # units per hidden layer of actor and critics
    horizon: 3              # imagined steps per rollout
  mbpo:                     # SAC on short imagined rollouts
    starts: 50              # rollouts per refresh of the model buffer
  dhmbpo:                   # value gradients from imagined start states
    width: 3                # units per hidden layer of actor and critics
    horizon: 5              # imagined steps per rollout
  iql:                      # implicit Q-learning, with no use for a model
    width: 3                # units per hidden layer of actor and critics
    expectile: 0.7          # of the logged actions' values
    advantage_weight: 3.0   # the inverse temperature beta
  rebrac:                   # TD3 that stays near the recorded actions
    width: 3                # units per hidden layer of actor and critics
    actor_cloning: 0.1      # the actor's weight on the logged action
    critic_cloning: 0.03    # the same in the critics' targets
  dreamer:                  # actor and critic in rssm's imagination
    horizon: 4              # imagined steps per rollout
    starts: 8               # rollouts per update
    width: 3                # units per hidden layer of actor and critic
  ppo:                      # on real rollouts, or with a model on imagined ones
    hidden: [8]             # layers of the trunk
    memory: 0               # size of a GRU after them; 0 is none
    learning_rate: 0.0003   # Adam's learning rate
    epochs: 2               # passes over each rollout
    batch: 16               # rows per minibatch
  dqn:                      # Q-learning, with a latent model of its own
    width: 128              # units per hidden layer
    learning_rate: 0.001    # Adam's learning rate
  mpc:                      # model predictive control (MPC)
    horizon: 2              # steps per sampled plan
  imitation:                # a copy of a teacher
    learning_rate: 0.003    # Adam's learning rate
    teacher: logged         # the recorded actions, or the planner of policy.mpc
    hidden: [3]             # layers; the LSTM's head has only the last
    memory: 2               # size of the LSTM over the history; 0 ignores it

bonus:                      # a reward for exploring
  kind: none                # none, rnd, noise, acb or module:Class

online:                     # collect and train again
  rounds: 0                 # rounds after the first pass; 0 stays offline
  steps_per_round: 25       # environment steps per round
  model_updates: 10         # the most gradient steps per network and fit
  policy_updates: 4         # policy updates per fit
  evaluate_every: null      # score the policy every nth round
  evaluate_episodes: 2      # episodes per such score

evaluate:                   # scores and the report
  episodes: 3               # episodes in the environment
  horizons: [1, 5, 10, 20, 50]  # steps ahead at which forecasts are scored
