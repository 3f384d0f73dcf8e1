from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import rollcast
from rollcast.envs.processes import quadruple_tank
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import nest

LINEAR = {"model.statespace.order": 4, "model.statespace.units": 0, "model.updates": 200}
TRACKING = {"model.kind": "statespace", "policy.kind": "mpc", "policy.mpc.method": "qp"}
TRACKING |= {"evaluate.verdict_steps": 500}


class Story:
    """A process, its log, and what is learned from that."""

    def __init__(self, process, path, changes=LINEAR):
        self.process = process
        own = {"env.id": None, "data.files": [str(path)], "data.setpoints": process.setpoint_names}
        self.values = process.settings | own | {"history": 16, "collect.holdout_share": 0} | changes
        self.rollouts = rollcast.collect(self.settings())
        self.fit = rollcast.fit_model(self.settings(), self.rollouts)
        self.model, self.default = self.fit.model(), cache(self.policy)

    def settings(self, changes=None):
        return check_settings(nest(TRACKING | self.values | (changes or {})))

    def policy(self, changes=None):
        return rollcast.fit_policy(self.settings(changes), self.rollouts, self.model).actor

    def evaluate(self, policy, changes=None):
        given = self.settings(changes), self.rollouts, self.model, policy
        return rollcast.evaluate(*given, judge=self.fit.judge())

    def run(self, policy, setpoints=None, disturbance=0.0, is_noisy=True):
        """With no policy, the logged PI runs."""
        process = replace(self.process, noise=is_noisy * self.process.noise)
        if setpoints is None:
            setpoints = process.setpoints(400, np.random.default_rng(7))
        control = process.control_by(policy) if policy else process.pi()
        return process.run(control, np.array(setpoints), np.random.default_rng(8), disturbance)


@pytest.fixture(scope="session")
def story():
    return Story


@pytest.fixture(scope="session")
def tank(tmp_path_factory):
    process, path = quadruple_tank(), tmp_path_factory.mktemp("tank") / "log.csv"
    process.write_log(path, rows=2000)
    return Story(process, path)


@pytest.fixture(scope="session")
def pid(tank):
    return tank.policy({"policy.kind": "pid"})


@pytest.fixture(scope="session")
def reactor(tmp_path_factory):
    from rollcast.envs.processes import cstr

    process, path = cstr(), tmp_path_factory.mktemp("reactor") / "log.csv"
    process.write_log(path, rows=2000)
    return Story(process, path, {"model.statespace.order": 2, "model.statespace.units": 8})


@pytest.fixture(scope="session")
def imitation(reactor):
    taught = {"policy.kind": "imitation", "policy.imitation.teacher": "planner"}
    return reactor.policy(taught | {"policy.updates": 300, "policy.imitation.labels": 400})
