import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logs import as_rollouts, simulate
from rollcast.data.faults import Screening, SignalScreen
from rollcast.data.timeline import Timeline

SOUND = simulate(600)


def screening(rows):
    rollouts = as_rollouts(rows)
    return Screening(Timeline(rollouts, rollouts.split >= 0))


def found(rows):
    return [(f.kind, f.column, f.first, f.last) for f in screening(rows).faults()]


@given(st.integers(0, 597), st.integers(1, 3), st.sampled_from([-999, 0, 110, 1e30]))
def test_a_spike_is_found_wherever_it_is_and_bridged(first, width, value):
    rows, width = SOUND.copy(), width if 7 < first < 590 else 1
    rows[first : first + width, 0] = value
    assert found(rows) == [("spike", "obs_0", first, first + width - 1)]
    cleaned = screening(rows).cleaned().rollouts
    np.testing.assert_allclose(cleaned.observation[:, 0], SOUND[:-1, 0], atol=0.35)
    np.testing.assert_array_equal(cleaned.next_observation[:-1], cleaned.observation[1:])


@pytest.mark.parametrize("value", [SOUND[200, 0], 0])
def test_a_frozen_sensor_is_left_out(value):
    rows = SOUND.copy()
    rows[200:240, 0] = value
    assert found(rows) == [("frozen", "obs_0", 200, 239)]
    assert set(range(599)) - set(screening(rows).cleaned().rows) == set(range(200, 240))


def test_saturation_gives_the_sensors_range_and_keeps_its_rows():
    rows = np.column_stack([np.sin(np.arange(600) / 19.1).clip(max=0.9), np.zeros(600)])
    assert found(rows)[0] == ("saturated", "obs_0", 22, 38)
    assert screening(rows).ranges().ravel() == pytest.approx([-np.inf, 0.9])
    assert len(screening(rows).cleaned().rows) == 599
    assert found(rows[:, ::-1])[0] == ("saturated", "action_0", 22, 38)


@pytest.mark.parametrize(
    "values",
    [
        SOUND[:, 0],
        SOUND[:, 0].round(1),
        simulate(600, noise=0, pole=0.3)[:, 0],  # it comes to rest, to the last bit
        simulate(600, noise=0, pole=0.7)[:, 0].round(2),
        simulate(600, noise=0, pole=0)[:, 0],
        np.exp(-(np.arange(900) % 300) / 5) * np.cos(np.arange(900)) + np.arange(900) // 300,
        np.full(50, 5.0),
    ],
)
def test_a_sound_signal_has_no_faults(values):
    signal = SignalScreen(np.float32(values))
    assert not found(np.column_stack([values, np.zeros(len(values))]))
    assert not len(signal.frozen()) and not len(signal.saturated())
