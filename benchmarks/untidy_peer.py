"""The peer on untidy logs: SIPPY fits each loop, and Skogestad's SIMC rules tune a PI from that.

It is told more than rollcast is: which action belongs to which state, which states integrate, and
a period that suits each loop. It finds the dead time itself, by the loss of an ARX model.
"""

import json
import os
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from peers import HERE, ONE_THREAD, install
from scipy.optimize import least_squares
from untidy_plants import Coupling, Run, UntidyPlant

METHODS = "N4SID", "PARSIM-K", "ARX", "ARMAX", "BJ"  # the first did best on the tuning plants
DETUNING = 2  # SIMC's tight setting of 1 travels twice as far as the installed PIs
SAMPLES, STEPS = 8, 40  # in a loop's lag and dead time, and of a step response


@cache
def _worker() -> subprocess.Popen:
    command = [install("sippy"), "-W", "ignore", HERE / "workers/for_sippy.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | ONE_THREAD, **pipes)


def fitted_loop(plant: UntidyPlant, log: pl.DataFrame, loop: int, method: str) -> Coupling | None:
    """As a lag or an integrator with a dead time, which is what SIMC starts from."""
    true, others = plant.couplings[loop], np.roll(plant.names("op"), -loop)
    period = max(round((true.lag + true.delay) / SAMPLES), 1)
    table = log.select(plant.names("pv")[loop], *others).to_numpy()[len(log) % period :]
    y, *u = table.reshape(-1, period, table.shape[1]).mean(axis=1).T.tolist()
    job = {"y": y, "u": u, "method": method, "steps": STEPS}
    print(json.dumps(job), file=_worker().stdin, flush=True)
    answer = next(line for line in _worker().stdout if line.startswith("answer "))
    response, times = np.array(json.loads(answer[7:]), float), period * np.arange(STEPS)
    if not np.isfinite(response).all():
        return None
    if integrates := true.form == "integrating":
        # A fitted pole is never exactly 1, so only the first part shows the ramp.
        response, times = response[:SAMPLES], times[:SAMPLES]

    def misses(values: np.ndarray) -> np.ndarray:
        gain, lag, delay = values
        since = (times - delay).clip(0)
        return gain * (since if integrates else -np.expm1(-since / lag)) - response

    start = [response[-1] / (times[-1] if integrates else 1), SAMPLES * period / 2, period]
    gain, lag, delay = least_squares(misses, start, bounds=([-np.inf, 0.1, 0], np.inf)).x
    form = "integrating" if integrates else "lag"
    # The fit cannot show that a dead time is shorter than its period.
    return Coupling(loop, loop, form, gain, lag, 0, max(delay, period))


def peer_trial(plant: UntidyPlant, path: Path, method: str) -> tuple[list, Run]:
    """Each loop's gain over the true one, and the trial of the PIs.

    A loop keeps its installed PI if the fit fails, or if its sign is against that PI's.
    """
    log, tuning, gains = pl.read_csv(path), plant.tuning.copy(), []
    for loop in range(plant.loops):
        found = fitted_loop(plant, log, loop, method)
        gains.append(found and found.gain / plant.present_gain(plant.couplings[loop]))
        if found and found.gain * tuning[0, loop] > 0:
            tuning[:, loop] = found.simc(DETUNING, plant.hold[loop])
    return gains, replace(plant, tuning=tuning).trial()
