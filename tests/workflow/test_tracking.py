"""What reaches MLflow and the log, and what must not."""

from dataclasses import asdict
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.models.utils import validate_schema

from plants import linear_log
from rollcast.settings.params import Settings
from rollcast.settings.trees import merge, nest
from rollcast.workflow.redaction import redacted
from rollcast.workflow.tracking import policy, store


@pytest.mark.parametrize(
    "address",
    [
        "http://u:hun/ter2@host:5000/path",
        "https://hunter2@host",
        "https://u:hun@t#e?r 2@host",
        "postgresql://host/db?sslmode=require&password=hunter2",
        "https://host/?access_token=hunter2",
        "https://host/x?sv=1&sig=hunter2",
        f"mssql+pyodbc://host/?odbc_connect={quote('Server=host;PWD=hunter2')}",
        "Driver={SQL};Server=host;Pwd={hun;ter2};",
        "host=host password=hunter2",
        "u:hunter2@host",
    ],
)
def test_an_address_loses_its_password_and_keeps_its_host(address):
    shown = redacted(address)
    assert "hun" not in shown and "r2" not in shown and "host" in shown


@given(st.text(min_size=1))
def test_a_password_may_hold_any_character(password):
    assert redacted(f"http://me:{password}@host").startswith("http://***@")


@pytest.mark.parametrize("address", ["sqlite:////home/a@b/mlflow.db", "http://host:5000/?a=1"])
def test_an_address_with_no_password_stays(address):
    assert redacted(address) == address


def test_mlflow_gets_the_settings_without_their_secrets():
    login = {"user": "me", "pass": 271828, "apiKey": "hunter2", "url": "opc.tcp://me:hunter2@plc"}
    plain = {"g": 9.81, "task": "walk", "bypass": 3, "use_auth": True}
    wrapper = {"name": "a:B", "kwargs": {"headers": {"Authorization": "Bearer hunter2"}}}
    env = {
        "id": "a:b",
        "kwargs": {"DB_PASSWORD": "hunter2", "plc": login, **plain},
        "wrappers": [wrapper],
    }
    params = store._params({"env": env})
    assert "hunter2" not in str(params) and "271828" not in str(params)
    assert [params[f"env.kwargs.{key}"] for key in plain] == ["9.81", "walk", "3", "true"]
    assert params["env.kwargs.plc.url"] == "opc.tcp://***@plc"


@pytest.mark.parametrize(
    ("changes", "kept", "dropped"),
    [
        ({}, "model.ddppo neighbors policy.svg env", "model.rssm policy.sac data bonus.mode"),
        ({"model.kind": "none", "policy.kind": "sac"}, "model.kind", "model.updates neighbors"),
        ({"online.env_steps": 5000}, "online.steps_per_round", "reward.speed policy.custom"),
        ({"policy.kind": "mine:Learner"}, "policy.svg policy.custom", "online.steps_per_round"),
        ({"model.kind": "delta"}, "model.delta", "model.ensemble"),
        (
            {"model.kind": "delta", "env.id": None, "data.files": ["a"]},
            "model.ensemble",
            "env.copies",
        ),
        ({"policy.kind": "mpc", "policy.mpc.value": True}, "policy.dhmbpo", "policy.svg"),
        ({"policy.kind": "imitation"}, "policy.imitation", "policy.mpc"),
        ({"policy.kind": "imitation", "policy.imitation.teacher": "planner"}, "policy.mpc", ""),
    ],
)
def test_mlflow_gets_only_the_settings_that_apply(changes, kept, dropped):
    keys = store._params(merge(asdict(Settings()), nest(changes)))
    named = [*kept.split(), *dropped.split()]
    assert [n for n in named if any(f"{k}.".startswith(f"{n}.") for k in keys)] == kept.split()


def test_different_names_stay_different_metrics():
    names = ["O2 [%]", "O2 [‰]", "O2 ___", "a/../b", "a/.//b", "x" * 300, "x" * 301, "plain/name"]
    keys = [store._key(name) for name in names]
    assert len(set(keys)) == len(names) and keys[-1] == "plain/name"
    assert max(map(len, keys)) <= 250


def test_the_signature_takes_whole_numbers_and_needs_every_column():
    spec = linear_log(count=20).spec
    inputs = policy._signature(spec).inputs
    rows = pd.DataFrame(np.array([[20, 4], [21, 5]], np.int64), columns=spec.observed)
    validate_schema(rows, inputs)
    with pytest.raises(Exception, match=spec.observed[1]):
        validate_schema(rows.iloc[:, :1], inputs)
