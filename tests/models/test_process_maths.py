"""The parts of a process model, each against a reference of its own."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal
from untidy_plants import on_change, swinging_door

from rollcast.data.spec import Action, Spec
from rollcast.plant.identify.process.findings import Findings
from rollcast.plant.identify.process.likelihood import PARAMETERS, Fit, Term
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.identify.process.noise import Arma
from rollcast.plant.identify.process.runs import Runs
from rollcast.plant.identify.process.transfer import realised, respond
from rollcast.plant.identify.process.uncertainty import uncertainty
from rollcast.plant.readings import find_readings
from rollcast.plant.valve import Stiction

forms = st.tuples(
    st.floats(-2, 2), st.floats(0, 0.5), st.integers(0, 40), st.floats(0.2, 20), st.floats(-3, 3)
)


@settings(max_examples=30)
@given(forms)
def test_a_sampled_step_response_is_the_continuous_one(form):
    rate, leak, tenths, inertia, lead = form
    parameters = np.array([[rate, leak, tenths / 10, inertia, lead]])
    system = signal.tf2ss([1], [inertia, 1, leak])
    output = np.array([[lead, rate]]) / inertia
    fine = signal.step((*system[:2], output, 0), T=np.arange(301) / 10)[1]
    expected = np.append(np.zeros(tenths), fine)[:301:10]
    assert respond(parameters, 1.0 * (np.arange(31) > 0))[0] == pytest.approx(expected, abs=1e-6)
    whole = realised(parameters, np.zeros((1, 2), int), states=1, inputs=1)
    assert whole.step_response(30)[:, 0, 0] == pytest.approx(expected[1:], abs=1e-6)


def box_jenkins(seed, rows=1500):
    """A lag of 10 rows and a gain of 2 behind 3 rows, under an ARMA(1, 1) disturbance."""
    rng = np.random.default_rng(seed)
    given = rng.normal(size=rows).repeat(20)[:rows]
    pole = np.exp(-0.1)
    state = signal.lfilter([0, 0, 0, 2 * (1 - pole)], [1, -pole], given)
    state += signal.lfilter([1, -0.5], [1, -0.95], 0.1 * rng.normal(size=rows))
    likelihood = Runs.of(np.arange(rows)).likelihood(given[:, None], state, np.ones(rows, bool), 1)
    start = Term(0, np.zeros(PARAMETERS), np.zeros(PARAMETERS, bool)).freed(
        {0: 0.1, 1: 0.2, 2: 2.2}
    )
    return Fit(likelihood, [start], Arma(np.array([-0.9]), np.array([-0.3])))


def test_the_jacobian_is_the_slope_of_the_deviance():
    fit = box_jenkins(0).minimised(2)
    slopes = -2 * fit.jacobian.T @ fit.errors
    term, step = fit.terms[0], 1e-6
    moved = [
        Fit(fit.likelihood, [term.freed({p: term.values[p] + step})], fit.noise) for p in (0, 2)
    ]
    moved.append(Fit(fit.likelihood, fit.terms, fit.noise._replace(ar=fit.noise.ar + step)))
    expected = [(each.errors @ each.errors - fit.errors @ fit.errors) / step for each in moved]
    assert slopes[[0, 2, 3]] == pytest.approx(expected, rel=0.1, abs=0.02 * np.abs(slopes).max())


def test_the_covariance_is_the_scatter_of_repeated_fits():
    fits = [box_jenkins(seed).minimised() for seed in range(60)]
    found = np.array([fit.terms[0].values[:2] for fit in fits])
    errors = (
        np.mean([uncertainty(fit, [0]).covariance.diagonal()[:2] for fit in fits], axis=0) ** 0.5
    )
    assert found.mean(axis=0) == pytest.approx([0.2, 0.1], rel=0.01)
    assert errors == pytest.approx(found.std(axis=0), rel=0.3)
    assert np.mean([fit.noise for fit in fits], axis=0)[:, 0] == pytest.approx(
        [-0.95, -0.5], abs=0.02
    )


def one_loop(parameters, covariance, noise=((-0.9,), (-0.4,))):
    return Findings(
        scales=np.array([[0.0, 0], [1, 1]]),
        pairs=np.zeros((1, 2), int),
        parameters=np.array([parameters]),
        covariance=covariance,
        balances=np.zeros(1),
        former=np.array([parameters]),
        change=-np.ones((1, 2), int),
        unused=np.zeros((1, 1, 2)),
        valves=np.zeros((1, 2)),
        disturbances=np.array([noise]),
        is_loaded=np.zeros(1, bool),
        levels=np.array([[0], [0], [0.1], [1]]),
        spacing=np.ones(1),
        periods=np.zeros(1),
        misfit=np.zeros(1),
        is_sampled=np.zeros(1, bool),
    )


def test_a_window_starts_the_model_at_the_conditional_mean():
    """By Gaussian conditioning on all of the window at once. The input stays at 0."""
    rows, ahead, lag = 12, 6, 25
    found = one_loop([2 / lag, 1 / lag, 0, 0, 0], np.zeros((5, 5)))
    steps, pole = np.arange(rows + ahead), np.exp(-1 / lag)
    # The plant's first state, the push of the last input before the window, and the disturbance's.
    shapes = [2 * pole**steps, 2 * (1 - pole) * pole ** (steps - 1.0) * (steps > 0), 0.9**steps]
    echoes = linalg.toeplitz(0.1 * signal.lfilter([1, -0.4], [1, -0.9], steps == 0), 0 * steps)
    covariance = sum(np.outer(shape, shape) for shape in shapes) + echoes @ echoes.T
    readings = np.random.default_rng(0).multivariate_normal(0 * steps, covariance)[:rows]
    expected = covariance[rows:, :rows] @ np.linalg.solve(covariance[:rows, :rows], readings)
    spec = Spec(states=("y",), actions=(Action("u", -1, 1),), has_reward=False)
    model = ProcessModel(spec, rows, findings=asdict(found), seed=0)
    forecast = model.forecast(np.column_stack([readings, 0 * readings]), np.zeros(ahead))
    assert np.ravel(forecast.mean) == pytest.approx(expected, abs=1e-4)


def test_a_drift_with_many_slow_roots_is_stepped_as_in_double_precision():
    """As a log has it whose rows are far closer than its dynamics need."""
    roots = [0.9985, 0.9985, 0.985, 0.97], [0.998, 0.96, 0.93, 0.9]
    ar, ma = map(np.poly, roots)
    found = one_loop([0.1, 0.1, 0, 0, 0], np.zeros((5, 5)), (ar[1:], ma[1:]))
    found = replace(found, levels=np.array([[0], [2 * ar.sum()], [0.1], [1]]))
    spec = Spec(states=("y",), actions=(Action("u", -1, 1),), has_reward=False)
    model = ProcessModel(spec, 1, findings=asdict(found), seed=0)
    forecast = model.forecast(np.zeros((1, 2)), np.zeros(3000))
    expected = signal.lfilter([2 * ar.sum()], ar, np.ones(3000))
    assert np.ravel(forecast.mean) == pytest.approx(expected, abs=1e-3) and expected[-1] > 1.5


def test_a_doubtful_lag_leaves_a_sure_gain_alone():
    slopes = np.array([[0.3, 0.15, 0, 0, 0], [0.01, 0, 0, 0, 0]])  # of the lag, and of the gain
    found = one_loop([0.4, 0.2, 30, 0, 0], slopes.T @ slopes)
    rate, leak = found.drawn(400, seed=0)[:, 0, :2].T
    assert found.is_known.all() and leak.min() > 0
    assert np.std(rate / leak) == pytest.approx(0.01 / 0.2, rel=0.1)


@given(st.floats(0.01, 2), st.floats(0, 1), st.lists(st.floats(-5, 5), min_size=1, max_size=30))
def test_a_stem_stays_within_its_band_and_both_forms_agree(band, share, actions):
    valve, stem = Stiction(band, share), actions[0]
    stems = valve.stems(np.array(actions))
    assert (np.abs(stems - actions) <= band + 1e-9).all()
    assert stems == pytest.approx([stem := valve.moved(stem, action) for action in actions])


def test_a_stem_by_hand():
    stems = Stiction(2, 0.5).stems(np.array([0, 1.5, 3, 3.5, 0.5, -1]))
    assert stems.tolist() == [0, 0, 2, 2, 2, 0]
    each = Stiction([2, 1], [0.5, 1]).each_stem(np.array([0, 1.5, 3, 3.5, 0.5, -1]))
    assert each.tolist() == [stems.tolist(), [0, 1.5, 3, 3, 0.5, -1]]


def under_pi(sampled_every=1, derivative=0.0, manual=()):
    rng, level, action, error, rows = np.random.default_rng(0), 0.0, 0.0, 0.0, []
    for row, setpoint in enumerate(rng.uniform(-3, 3, 30).round(1).repeat(100)):
        reading = rows[-1][0] if row % sampled_every else round(level + 0.03 * rng.normal(), 2)
        move = 0.7 * (setpoint - reading - error) + 0.03 * (error := setpoint - reading)
        if row > 1:
            move -= derivative * (reading - 2 * rows[-1][0] + rows[-2][0])
        action += move * (row not in manual)
        rows.append((reading, round(action, 3), setpoint))
        level += (action - level) / 20
    reading, action, setpoint = np.transpose(rows)
    return reading, action[:, None], setpoint[:, None]


@pytest.mark.parametrize("loop", [{}, {"derivative": 1.0}, {"manual": range(1020, 1160)}])
@pytest.mark.parametrize("compress", [on_change, swinging_door])
def test_readings_that_the_historian_dropped_come_back_from_the_action(compress, loop):
    reading, action, setpoint = under_pi(**loop)
    stored = compress(reading, 0.15).round(3)
    found = find_readings(stored, action, setpoint)
    assert found.kind == "compressed" and found.is_read.mean() > 0.9
    assert (found.values - reading)[found.is_read].std() < (stored - reading).std() / 10
    blind = find_readings(stored, 0 * action, 0 * setpoint)
    assert blind.is_read.mean() < 0.3 and (blind.values == stored).all()
    assert stored[blind.is_read] == pytest.approx(reading[blind.is_read])


def test_a_laboratory_value_is_read_once_and_never_invented():
    reading, action, setpoint = under_pi(sampled_every=10)
    found = find_readings(reading, action, setpoint)
    assert found.kind == "sampled" and (found.values == reading).all()
    assert (np.flatnonzero(found.is_read) % 10 == 0).all() and found.spacing < 11.5


@pytest.mark.parametrize("resolution", [0.01, 0.5, 1e-5])
def test_a_coarse_or_smooth_sensor_is_read_in_every_row(resolution):
    smooth = 3 * np.sin(np.arange(3000) / 200)
    values = resolution * np.round(smooth / resolution)
    assert find_readings(values, smooth[:, None], np.zeros((3000, 0))).is_read.all()
