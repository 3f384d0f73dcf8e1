"""Margins against python-control's, on drawn loops."""

import numpy as np
import pytest

import control
from rollcast.plant.identify.process.transfer import frequency_responses, realised
from rollcast.plant.pid_forms import PidLoop
from rollcast.plant.robustness.feedback import pid_feedback
from rollcast.plant.robustness.margins import broken_loops, frequencies_for, is_stable, margins_of
from rollcast.plant.system import StateSpace

Z = control.tf("z")
DENSE = np.geomspace(1e-4, np.pi, 3000)


def drawn_loops(seed):
    """One to three coupled loops, of which some integrate and some have a derivative."""
    rng, count = np.random.default_rng(seed), 1 + seed % 3
    pairs = np.argwhere(np.ones((count, count)))
    is_own = pairs[:, 0] == pairs[:, 1]
    lag, delay, second = rng.uniform([5, 0, 0], [40, 12, 3], (len(pairs), 3)).T
    rate = rng.choice([-1, 1], len(pairs)) * np.where(is_own, 1, 0.3) / lag
    leak = np.where(is_own & (rng.random(len(pairs)) < 0.3), 0, 1 / lag)
    late = (delay + second + 1)[is_own]
    gain = rng.uniform(0.25, 0.6, count) / rate[is_own] / late
    gains = np.stack([gain, rng.uniform(5, 9, count) * late, rng.choice([0, 0.3], count) * late])
    return np.column_stack([rate, leak, delay, second, 0 * lag]), pairs, gains


def textbook_pid(gains):
    *_, gain, integral, derivative, lag = PidLoop.of("", "", gains, 1.0)
    rate = (Z - 1) / ((1 + lag) * Z - lag) if derivative else 0
    return control.ss(gain * (1 + Z / (Z - 1) / integral + derivative * rate))


@pytest.mark.parametrize("seed", range(12))
def test_the_margins_of_each_loop_with_the_others_closed_are_python_controls(seed):
    parameters, pairs, gains = drawn_loops(seed)
    count, frequencies = gains.shape[1], frequencies_for(12)
    plant = realised(parameters, pairs, count, count)
    law = pid_feedback(np.tile(np.arange(count), (2, 1)), gains, count, count)
    response = frequency_responses(parameters, frequencies).reshape(-1, count, count).mT
    lead = np.exp(1j * frequencies)[:, None, None]
    loops = broken_loops(response, lead * law.frequency_response(frequencies))

    row = control.ss(*(k * np.eye(count) for k in (0, 1, 1, 0)), 1)
    around = control.append(*map(textbook_pid, gains.T)) * row * control.ss(*plant.matrices[:4], 1)
    assert is_stable(plant, law) and max(abs(around.feedback(np.eye(count)).poles())) < 1
    index = seed // 3 % count
    broken = around.feedback(np.diag(1.0 * (np.arange(count) != index)))[index, index]
    expected = control.frd(broken(np.exp(1j * DENSE)), DENSE, smooth=True)
    factors, phases, distances, _, crossovers, _ = control.stability_margins(expected, True)
    found = margins_of(loops[index], frequencies)
    assert found.gain == pytest.approx(factors[factors > 1].min(), rel=0.003)
    assert found.lower_gain == pytest.approx(factors[factors < 1].max(initial=0), abs=0.003)
    assert found.phase == pytest.approx(abs(phases).min(), abs=0.1)
    assert found.delay == pytest.approx((np.radians(phases % 360) / crossovers).min(), rel=0.003)
    assert found.peak_sensitivity == pytest.approx(1 / distances.min(), rel=0.003)

    for factor, holds in ((0.98, True), (1.02, False)):
        stronger = np.where(np.arange(count) == index, 1 / (factor * found.gain), 1)
        assert is_stable(plant.rescaled(stronger, np.ones(count)), law) == holds


def test_an_unstable_plant_has_a_margin_either_way():
    """Under a gain k, the pole of y' = 1.2 y + u is at 1.2 - k, so k may go from 0.2 to 2.2."""
    plant = StateSpace.from_matrices(*np.reshape([1.2, 1, 1.2, 1, 0], (5, 1, 1)))
    frequencies = frequencies_for(0)
    loop = broken_loops(plant.frequency_response(frequencies), np.array([[[-0.5]]]))[0]
    found = margins_of(loop, frequencies)
    assert (found.lower_gain, found.gain) == pytest.approx((0.2 / 0.5, 2.2 / 0.5))
