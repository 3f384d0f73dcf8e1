"""Fits the process models of all of a log's states, and gathers what they show."""

from dataclasses import replace

import numpy as np
import scipy

from rollcast.data.splits import FOLDS
from rollcast.plant.identify.process.estimate import first_fit, last_fit, started
from rollcast.plant.identify.process.findings import Findings
from rollcast.plant.identify.process.likelihood import BALANCE, Fit, Likelihood, former
from rollcast.plant.identify.process.noise import Arma
from rollcast.plant.identify.process.runs import Runs
from rollcast.plant.identify.process.search import MAX_NOISE_ORDER, misfit
from rollcast.plant.identify.process.stiction import find_stiction
from rollcast.plant.identify.process.transfer import HIGHEST, LEAK, SIZE, SLOW_LEAK
from rollcast.plant.identify.process.uncertainty import uncertainty
from rollcast.plant.log import PlantLog, Record
from rollcast.plant.valve import Stiction
from rollcast.progress import tick

DAY = 86_400  # seconds


class ProcessFit:
    """A valve is shared by all states, so each gets a first fit before any gets its last."""

    def __init__(self, log: PlantLog, record: Record) -> None:
        self.record, self.readings, spec = record, log.readings, log.rollouts.spec
        self.periods = log.periods
        before, self.inputs = record.timeline.before, record.values[:, record.states :]
        columns = [
            column - record.states
            for name, own in spec.input_columns.items()
            for column in range(own.start + (own.stop - own.start > 1), own.stop)
            if np.ptp(record.values[:, column])
        ]
        continuous = (spec.input_columns[a.name].start for a in spec.actions if not a.levels)
        self.valves = {column - record.states: Stiction() for column in continuous}
        self.fits: list[Fit] = []
        days = record.timeline.rows * (spec.period_s or 0) / DAY
        for state, readings in zip(record.target.T, self.readings, strict=True):
            is_read = np.append(readings.is_read[1:], False) | (not readings.kind)
            self.fits.append(
                self._with_valve(first_fit(before, self.inputs, state, is_read, columns, days))
            )
            tick("process models", len(self.fits), 2 * record.states)
        for number, fit in enumerate(self.fits):
            self.fits[number] = last_fit(fit, self.inputs, columns)
            tick("process models", record.states + number + 1, 2 * record.states)
        self.uncertainties = [uncertainty(fit, columns) for fit in self.fits]
        self.misfits = [misfit(fit, columns) for fit in self.fits]
        self.disturbances = [self._disturbance(number) for number in range(record.states)]

    def findings(self) -> Findings:
        record, terms = self.record, [term for fit in self.fits for term in fit.terms]
        pairs = [(s, term.column) for s, fit in enumerate(self.fits) for term in fit.terms]
        values = np.array([term.values for term in terms])
        covariances, unused = zip(*self.uncertainties, strict=True)
        noises, levels = zip(*self.disturbances, strict=True)
        step = (record.target - record.values[:, : record.states]).std(axis=0)
        rows = np.append(record.timeline.rows, -1)
        # The log says nothing beyond a bound, and that must not pass for doubt on the near side.
        is_free = (values[:, :SIZE] < HIGHEST).ravel()
        return Findings(
            scales=np.stack(record.scales),
            pairs=np.array(pairs),
            parameters=values[:, :SIZE],
            covariance=scipy.linalg.block_diag(*covariances) * np.outer(is_free, is_free),
            balances=values[:, BALANCE],
            is_loaded=np.array([_is_loaded(fit) for fit in self.fits]),
            former=former(values),
            change=rows[[_change(fit) for fit in self.fits]],
            unused=np.stack(unused),
            valves=np.array([self.valves.get(c, Stiction()) for c in range(self.inputs.shape[1])]),
            disturbances=np.stack(
                [np.pad(n, [(0, 0), (0, MAX_NOISE_ORDER - len(n.ar))]) for n in noises]
            ),
            levels=np.vstack([np.transpose(levels), np.where(step > 0, step, 1)]),
            spacing=np.array([r.spacing if r.are_rare else 1 for r in self.readings]),
            periods=self.periods,
            misfit=np.array(self.misfits),
            is_sampled=np.array([readings.kind == "sampled" for readings in self.readings]),
        )

    def held_out_forecast(self, fold: int, starts: np.ndarray, steps: int) -> np.ndarray:
        """[steps, N, S], with the parameters that the other folds would give."""
        record, errors = self.record, []
        ahead, impulse = record.timeline.ahead(starts, steps), np.eye(1, steps)[0]
        for number, (fit, (noise, _)) in enumerate(zip(self.fits, self.disturbances, strict=True)):
            rows = Fit(self._every_row(number), _without_fold(fit, record, fold).terms, noise)
            innovations = record.target[:, number] - record.values[:, number]
            is_own = rows.likelihood.weights > 0
            innovations[rows.likelihood.places[is_own]] = rows.innovations[is_own]
            echoes = scipy.linalg.toeplitz(noise.colour(impulse), 0 * impulse)
            errors.append(echoes @ innovations[ahead])
        return record.target[ahead] - np.stack(errors, axis=-1)

    def _with_valve(self, fit: Fit) -> Fit:
        """Tests the valve of the action that explains most, unless it is known to stick."""
        effects = [fit.whitened(fit.likelihood.effects(t, t.values[None])) for t in fit.terms]
        sound = [i for i, t in enumerate(fit.terms) if self.valves.get(t.column) == Stiction()]
        if not sound:
            return fit
        index = max(sound, key=lambda index: np.square(effects[index]).sum())
        column = fit.terms[index].column
        self.valves[column], fit = find_stiction(fit, index)
        runs = np.split(
            self.inputs[:, column], np.flatnonzero(self.record.timeline.before == 0)[1:]
        )
        self.inputs = self.inputs.copy()
        self.inputs[:, column] = np.concatenate([self.valves[column].stems(run) for run in runs])
        return fit

    def _every_row(self, number: int, first: int = 0) -> Likelihood:
        record = self.record
        runs = Runs.of(record.timeline.before, first, len(record.values))
        given = self.inputs, record.target[:, number], np.ones(len(record.values), bool)
        began, ended = _change(self.fits[number])
        presence = np.interp(runs.places, [began - 1, ended], [0, 1])
        return replace(runs.likelihood(*given, period=1), presence=presence)

    def _disturbance(self, number: int) -> tuple[Arma, list[float]]:
        """From row to row, with its `Findings.levels`. Between rare readings, a random walk."""
        fit, own = self.fits[number], self.fits[number].likelihood
        residuals, is_read = own.read(fit.residuals[None])[0], own.weights > 0
        mean = residuals[is_read].mean()
        if (readings := self.readings[number]).are_rare:
            steps = np.diff(residuals)[is_read[:, 1:]] / np.sqrt(readings.spacing)
            return Arma(-np.ones(1), np.zeros(1)), [mean, 0, steps.std() + 1e-6]
        if own.period > 1 or len(own.hints) > 1:  # the model steps by rows, and has no clock
            rows = self._every_row(number, own.places.min())
            fit = started(replace(rows, state=Fit(rows, fit.terms, fit.noise).residuals), [])
            own, residuals = fit.likelihood, fit.residuals
        is_read = own.weights > 0
        left = fit.hinted(fit.noise.whiten(own.read(fit.residuals[None])[0] - mean))
        drift = np.median(left[is_read]) * (1 + fit.noise.ma.sum())
        drift *= not _is_loaded(self.fits[number])  # a forecast then finds it in its own window
        return fit.noise, [mean, drift, fit.innovations[is_read].std() + 1e-6]


def _is_loaded(fit: Fit) -> bool:
    """The disturbance of such a state spreads further than the state itself."""
    is_slow = any(term.values[LEAK] < SLOW_LEAK for term in fit.terms)
    return bool(is_slow and fit.residuals.std() > 0.5)


def _change(fit: Fit) -> list[int]:
    """The positions at which it began and ended."""
    own = fit.likelihood
    if not any(term.has_changed for term in fit.terms):
        return [-1, -1]
    return [own.places[own.presence > 0].min(), own.places[own.presence == 1].min()]


def _without_fold(fit: Fit, record: Record, fold: int) -> Fit:
    """By one Gauss-Newton step from the fit to all rows."""
    own = fit.likelihood
    blocks = record.block[own.times.astype(int)]
    return fit.on(weights=own.weights * (blocks % FOLDS != fold)).minimised(1)
