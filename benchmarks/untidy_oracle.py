"""What a controller can gain if it knows the true plant. It shares no code with rollcast.

Each loop has a PID with a weight on the setpoint, a filter on the reading, a Smith predictor and a
static decoupler, the last two from the true plant. The cross-entropy method tunes them on that
plant, from the installed PI on. The score comes from the same trial as rollcast's, whose setpoints,
loads and noise the tuning has not seen.
"""

import numpy as np
from untidy_plants import COPIES, LEVEL, Control, Run, UntidyPlant, matrices_of

MAX_TRAVEL = 1.5  # times the installed PI's
CANDIDATES, ELITES, GENERATIONS, TUNING_COPIES, TUNING_DRAW = 40, 6, 10, 3, 4
# The first deviation of each setting. At zero, they give about the installed PI.
SPREAD = np.array([0.7, 0.5, 0.15, 0.4, 1.0, 0.6, 0.5])


def oracle_control(plant: UntidyPlant, settings: np.ndarray) -> Control:
    """For as many copies of the plant as `settings` [copies, 7, loops] has."""
    copies, own = len(settings), plant.couplings[: plant.loops]
    stronger, slower, lead, weight, smoother, predicts, decouples = np.hstack(list(settings))
    gain, time = np.tile(plant.tuning, copies) * np.exp([stronger, slower])
    share = 1 / (1 + time / 100 * np.exp(smoother))
    a, b, c = matrices_of(own * copies)
    b = b * np.tile([plant.present_gain(each) for each in own], copies)[:, None]
    delay = np.tile([each.delay for each in own] * plant.change[1], copies).round().astype(int)
    crossing = np.zeros((plant.loops, plant.loops))
    for each in plant.couplings[plant.loops :]:
        if own[each.state].form != "integrating":
            crossing[each.action, each.state] = plant.present_gain(each)
    crossing /= [plant.present_gain(each) for each in own]
    loops, row = np.arange(len(a)), 0
    x, line = np.zeros(b.shape), np.zeros((delay.max() + 1, len(a)))
    filtered, before = np.full(len(a), LEVEL), 0.0

    def control(reading: np.ndarray, setpoint: np.ndarray, applied: np.ndarray) -> np.ndarray:
        nonlocal x, row, filtered, before
        x, row = np.einsum("lij,lj->li", a, x) + b * (applied - LEVEL)[:, None], row + 1
        line[row % len(line)] = undelayed = (c * x).sum(axis=1)
        coming = undelayed - line[(row - delay) % len(line), loops]
        rate = share * (reading + predicts.clip(0, 1) * coming - filtered)
        filtered = filtered + rate
        terms = np.exp(weight) * (setpoint - LEVEL) + LEVEL - filtered - lead.clip(0) * time * rate
        move, before = gain * (terms - before + (setpoint - filtered) / time), terms
        return applied + move - decouples.clip(0, 1) * (move.reshape(copies, -1) @ crossing).ravel()

    return control


def oracle_trial(plant: UntidyPlant) -> Run:
    settings = np.tile(_tuned(plant), (COPIES, 1, 1))
    return plant.copied(COPIES).fresh_run(oracle_control(plant, settings))


def _tuned(plant: UntidyPlant) -> np.ndarray:
    few, rng = plant.copied(TUNING_COPIES), np.random.default_rng(plant.number)
    many, logged = few.copied(CANDIDATES), few.fresh_run(few.pi(), TUNING_DRAW)
    mean = best = np.zeros((len(SPREAD), plant.loops))
    deviation, loops = SPREAD[:, None], np.arange(plant.loops)
    for _ in range(GENERATIONS):
        drawn = mean + deviation * rng.standard_normal((CANDIDATES, *mean.shape))
        drawn[:2] = mean, best
        control = oracle_control(plant, drawn.repeat(TUNING_COPIES, axis=0))
        run = many.fresh_run(control, TUNING_DRAW, rivals=CANDIDATES)
        errors, travels = (
            np.abs(part).reshape(len(part), CANDIDATES, -1, plant.loops).mean(axis=(0, 2))
            for part in (run.truth - run.setpoint, np.diff(run.action, axis=0))
        )
        usual = np.abs(np.diff(logged.action, axis=0)).reshape(-1, plant.loops).mean(axis=0)
        # With a little room, so that the limit holds in the trial too.
        costs = errors * np.maximum(travels / (0.95 * MAX_TRAVEL * usual), 1) ** 4
        best = drawn[costs.sum(axis=1).argmin()]
        ranks = (costs + costs.mean(axis=1, keepdims=True)).argsort(axis=0)[:ELITES]
        elites = drawn[ranks, :, loops].swapaxes(1, 2)
        deviation, mean = np.sqrt(np.square(elites - mean).mean(axis=0)), elites.mean(axis=0)
    return best
