"""do-mpc on a process's own equations and its true state. It prints the integrated error."""

import json
import sys
from pathlib import Path

import casadi
import do_mpc
import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "pipeline"))  # the processes need only NumPy

from rollcast.envs import processes

MOVE_WEIGHT = 1e-4  # without noise, it hardly needs one
MAKERS = {
    "tank": processes.quadruple_tank,
    "tank_non_minimum_phase": lambda: processes.quadruple_tank(is_minimum_phase=False),
    "cstr": processes.cstr,
}


def entries(symbols):
    return np.fromiter(casadi.vertsplit(symbols), object)


def controller(process, ranges, horizon, wanted):
    model, count = do_mpc.model.Model("continuous"), len(process.actions)
    state = model.set_variable("_x", "x", (len(process.rest), 1))
    action = model.set_variable("_u", "u", (count, 1))
    model.set_variable("_tvp", "r", (count, 1))
    model.set_rhs("x", casadi.vertcat(*process.rates(entries(state), entries(action), 0.0)))
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.set_param(n_horizon=horizon, t_step=process.period, store_full_solution=False)
    mpc.settings.supress_ipopt_output()
    cost = casadi.sumsqr(model.x["x"][:count] - model.tvp["r"])
    mpc.set_objective(lterm=cost, mterm=cost)
    mpc.set_rterm(u=MOVE_WEIGHT)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = np.transpose(ranges)
    mpc.bounds["lower", "_x", "x"] = 1e-3
    template = mpc.get_tvp_template()

    def setpoints(_):
        template["_tvp", :, "r"] = casadi.DM(wanted)
        return template

    mpc.set_tvp_fun(setpoints)
    mpc.setup()
    mpc.x0, mpc.u0 = process.rest, process.resting_action
    mpc.set_initial_guess()
    return mpc


def main(name, ranges, setpoints, horizon):
    process = MAKERS[name]()
    wanted, state, error = np.array(setpoints[0]), process.rest, 0.0
    mpc = controller(process, ranges, horizon, wanted)
    for wanted[:] in setpoints:
        error += np.abs(state[: len(wanted)] - wanted).sum()
        state = process.advance(state, mpc.make_step(state[:, None])[:, 0], 0.0)
        mpc.reset_history()
    print(error)


main(**json.load(sys.stdin))
