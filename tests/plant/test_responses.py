"""Step responses, and what is read from them."""

import numpy as np
import pytest

from plants import A, B, LinearModel, linear_log
from rollcast.plant.log import PlantLog
from rollcast.plant.responses import measure_responses, settling_time


def test_a_response_is_the_plants_and_its_gain_is_where_its_curve_ends():
    log = linear_log(count=200)
    responses = measure_responses(LinearModel(log.spec), PlantLog(log).record(1))
    gains = np.linalg.solve(np.eye(2) - A, B)[:, 0]
    for response, start, gain in zip(
        responses, np.hstack([0 * B, B, A @ B + B]), gains, strict=True
    ):
        assert response.curve[:3] == pytest.approx(start, abs=1e-5)
        assert response.gain.value == response.curve[-1] == pytest.approx(gain, abs=1e-4)


def test_a_resonance_settles_within_2_percent_of_its_end_and_not_of_its_peak():
    # At 5 Hz and a damping of 0.01, the envelope is at 2% after ln(50) / (0.1 pi) = 12.45 s.
    seconds = np.arange(4000) / 100
    curve = 2 - 2 * np.exp(-0.1 * np.pi * seconds) * np.cos(10 * np.pi * seconds)
    assert settling_time(curve) == 1241


def test_a_response_that_returns_to_zero_settles_within_2_percent_of_its_peak():
    assert settling_time(np.append(0, 0.5 ** np.arange(60))) == 7
