import numpy as np
import pandas.util._decorators
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rollcast.sweeps.statistics import bootstrap, improvement, interquartile_mean


def test_by_hand():
    # Of 1, 2, 3, 4, 5, 6, 7 and 100, the middle half is 3 to 6.
    assert interquartile_mean([np.array([100, 1, 5]), np.array([2, 7, 3, 4, 6])]) == 4.5
    # On the first task 2.5 of four pairs are won, counting the tie; on the second, none.
    ours, theirs = [np.array([1, 3]), np.array([0])], [np.array([1, 2]), np.array([5, 6])]
    assert improvement(ours, theirs) == (2.5 / 4 + 0) / 2
    # Within each task nothing varies, so a stratified bootstrap has no width.
    assert bootstrap(interquartile_mean, [np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    # Two draws from 0 and 1 are both 0, or both 1, a quarter of the time each.
    assert bootstrap(interquartile_mean, [np.array([0, 1])]) == (0.5, 0, 1)


@given(*[st.lists(st.integers(-5, 5), min_size=1, max_size=9).map(np.array)] * 2)
def test_against_scipy(ours, theirs):
    assert interquartile_mean([ours]) == pytest.approx(stats.trim_mean(ours, 0.25))
    wins = stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic
    assert improvement([ours], [theirs]) == pytest.approx(wins / len(ours) / len(theirs))


def test_against_rliable(monkeypatch):
    # The `arch` that rliable needs calls this in a way that pandas 3 has dropped.
    monkeypatch.setattr(pandas.util._decorators, "deprecate_kwarg", lambda *a, **k: lambda f: f)
    from rliable import library, metrics

    rng = np.random.default_rng(0)
    ours, theirs = rng.normal([0.5, 1, 3], 1, (10, 3)), rng.normal([0, 1, 2], 1, (10, 3))
    np.random.seed(0)
    for mine, scores, measure in (
        (bootstrap(interquartile_mean, ours.T), ours, metrics.aggregate_iqm),
        (
            bootstrap(improvement, ours.T, theirs.T),
            (ours, theirs),
            metrics.probability_of_improvement,
        ),
    ):
        value, interval = library.get_interval_estimates({"x": scores}, measure, reps=1500)
        assert mine.value == pytest.approx(value["x"])
        assert mine[1:] == pytest.approx(interval["x"].ravel(), abs=0.07 * (mine.high - mine.low))
