"""SIPPY's models of single loops. It answers each line of input with a step response."""

import json
import sys

import numpy as np
from sippy_unipi import system_identification

import control

ORDER, MAX_DELAY = 2, 10


def polynomial_model(y, u, method, delay):
    """The first input is the loop's own, and the others get more terms in place of a delay."""
    terms, delays = [[ORDER] + [ORDER + 1] * (len(u) - 1)], [[delay] + [0] * (len(u) - 1)]
    orders = {
        "ARX": [[2 * ORDER], terms, delays],
        "ARMAX": [[ORDER + 1], terms, [ORDER], delays],
        "BJ": [terms, [1], [ORDER], [ORDER], delays],
    }[method]
    options = {f"{method}_orders": orders, "max_iterations": 50}
    return system_identification(y.copy(), u.copy(), method, "MeanVal", **options)


def step_response(y, u, method, steps):
    y, u = np.array(y), np.array(u)
    delay = min(range(MAX_DELAY), key=lambda delay: polynomial_model(y, u, "ARX", delay).Vn)
    if method in ("ARX", "ARMAX", "BJ"):
        model, delay = polynomial_model(y, u, method, delay), 0
    else:
        u[0] = np.pad(u[0], (delay, 0), "edge")[: len(y)]
        model = system_identification(y, u, method, "MeanVal", SS_fixed_order=ORDER + len(u))
    response = control.step_response(model.G[0, 0], np.arange(steps)).outputs
    return np.pad(response, (delay, 0))[:steps].tolist()


for line in sys.stdin:
    try:
        answer = step_response(**json.loads(line))
    except (np.linalg.LinAlgError, RuntimeError, ValueError):
        answer = None
    print("\nanswer", json.dumps(answer), flush=True)
