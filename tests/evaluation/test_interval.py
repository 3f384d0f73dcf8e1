import numpy as np
import pytest
from scipy import stats

from rollcast.off_policy.interval import interval


@pytest.mark.parametrize("members", [4, 12])
@pytest.mark.parametrize("stretches", [5, 100])
@pytest.mark.parametrize("plant_spread", [0.05, 0.4, 5.0])
def test_it_holds_the_true_plants_mean_95_times_in_100(members, stretches, plant_spread):
    rng, held = np.random.default_rng(0), []
    for _ in range(2000):
        truth, *plants = plant_spread * rng.standard_normal(1 + members)
        low, high = interval(np.add.outer(plants, rng.standard_normal(stretches)))
        held.append(low < truth < high)
    assert 0.925 < np.mean(held) < 0.975


def test_it_stays_near_that_when_a_few_stretches_hold_most_of_the_gain():
    rng = np.random.default_rng(0)
    ends = np.array([interval(rng.exponential(size=(1, 12))) for _ in range(2000)])
    assert np.mean((ends[:, 0] < 1) & (ends[:, 1] > 1)) > 0.89
    assert np.mean(ends[:, 0] > 1) < 0.025  # it overstates such a gain even less often


def test_with_one_member_it_is_students():
    values = np.random.default_rng(0).normal(size=7)
    assert interval(values[None]) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


@pytest.mark.parametrize("values", [[[1.0], [2.0]], [[1.0, np.nan]], [[1.0, np.inf]]])
def test_one_stretch_or_a_diverged_run_tells_nothing(values):
    assert interval(np.array(values)) == (-np.inf, np.inf)
