import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import rollcast
from rollcast.exporters import c
from rollcast.exporters.onnx import export_policy, open_session
from support import learn, tiny

pytestmark = pytest.mark.xdist_group("control")

STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
MAIN = """
#include <stdio.h>
#define TANK_2_DECLARATIONS
#include "Tank 2.c"

int main(void) {
    tank_2_carry carry = {{{0}}};
    float observation[TANK_2_READINGS], action[TANK_2_ACTIONS];
    while (fread(observation, sizeof observation, 1, stdin)) {
        int status = tank_2_step(&carry, observation, NULL, action);
        printf("%.9g %.9g %d\\n", action[0], action[1], status);
    }
    return TANK_2_OK;
}
"""


CALLER = """
#include <cstdio>
#include <cstring>
#include <ucontext.h>
#define TANK_2_DECLARATIONS
#include "Tank 2.c"

static tank_2_carry carry;
static float observation[] = {-999, 12.8, 14, 11}, action[2];
static char stack[1 << 20];
static void step() { tank_2_step_with(&carry, &tank_2_defaults, observation, nullptr, action); }

int main() {
    ucontext_t outer, inner;
    size_t unused = 0;
    step();
    memset(stack, 7, sizeof stack);
    getcontext(&inner);
    inner.uc_stack.ss_sp = stack, inner.uc_stack.ss_size = sizeof stack, inner.uc_link = &outer;
    makecontext(&inner, step, 0);
    swapcontext(&outer, &inner);
    while (stack[unused] == 7) unused++;
    printf("%zu %d", sizeof stack - unused, tank_2_signal_status(&carry, 0) == TANK_2_BAD);
}
"""


@pytest.fixture(scope="module")
def in_c(tank, tmp_path_factory):
    """A policy with every kind of term and limit, and the folder of its compiled object."""
    goal = {"reward.limits": ["h1 <= 13 rank 1", "h2 >= 12"], "reward.zones": {"h2": 0.2}}
    goal |= {"reward.expression": "-0.02 * v1 ** 2", "reward.weights": {"h1": 2}}
    policy, tmp_path = (
        tank.policy(goal | {"policy.max_change": [0.5, None]}),
        tmp_path_factory.mktemp("c"),
    )
    names = "*/ #error ??/", "h2 \N{DEGREE SIGN}\n"
    named = replace(
        policy.spec,
        actions=tuple(replace(a, name=n) for a, n in zip(policy.spec.actions, names, strict=True)),
    )
    c.export_c(type(policy)(named, **policy.config), tmp_path / "Tank 2.c")
    subprocess.run([*STRICT, "-c", "Tank 2.c", "-o", "tank.o"], cwd=tmp_path, check=True)
    return policy, tmp_path


def test_the_c_links_into_cpp_and_takes_no_more_stack_than_it_says(in_c):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    (in_c[1] / "main.cpp").write_text(CALLER)
    subprocess.run(["c++", "main.cpp", "tank.o"], cwd=in_c[1], check=True)
    used, is_bad = map(int, subprocess.check_output(["./a.out"], cwd=in_c[1]).split())
    stated = re.search(r"up to ([\d,]+) bytes of stack", (in_c[1] / "Tank 2.c").read_text())[1]
    assert used <= int(stated.replace(",", "")) < 1.3 * used and is_bad


@pytest.mark.parametrize("flag", ["-Ofast", "-ffinite-math-only"])
def test_the_c_does_not_compile_with_fast_maths(in_c, flag):
    built = subprocess.run(["cc", flag, "-E", "Tank 2.c"], cwd=in_c[1], capture_output=True)
    assert built.returncode and b"hides bad readings" in built.stderr


def test_the_mpc_in_strict_c_follows_python_through_limits_and_faults(tank, in_c):
    policy, tmp_path = in_c
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run([*STRICT, "main.c", "tank.o", "-lm"], cwd=tmp_path, check=True)
    assert "alloc" not in (tmp_path / "Tank 2.c").read_text()
    run = tank.run(policy, disturbance=-0.1)
    rows = np.hstack([run.reading, run.setpoint], dtype=np.float32)
    rows[300:305, 0], rows[350:370, 1] = -999, np.nan
    output = subprocess.run(["./a.out"], cwd=tmp_path, input=rows.tobytes(), capture_output=True)
    found, carry, expected = np.loadtxt(output.stdout.splitlines()), None, []
    for row in rows:
        action, carry = policy.act(row, carry)
        expected.append([*action, carry[0, 0]])
    assert found == pytest.approx(np.array(expected), abs=0.02)
    assert set(found[:, 2]) >= {0, 2, 4}


def test_c_that_disagrees_is_not_written(tank, tmp_path, monkeypatch):
    honest = c.qp_tables
    monkeypatch.setattr(
        c, "qp_tables", lambda mpc: (qp := honest(mpc))._replace(rows=1.02 * qp.rows)
    )
    with pytest.raises(rollcast.RollcastError, match="disagrees with the policy"):
        c.export_c(tank.default(), tmp_path / "tank.c")
    assert not list(tmp_path.iterdir())


def test_a_nonlinear_mpc_exports_through_its_imitation(reactor, imitation, tmp_path):
    with pytest.raises(rollcast.RollcastError, match=r"nonlinear.*imitation"):
        c.export_c(reactor.default(), tmp_path / "reactor.c")
    c.export_c(imitation, tmp_path / "reactor.c")
    assert "reactor_step" in (tmp_path / "reactor.c").read_text()


def test_a_pid_as_onnx_takes_the_applied_action_or_does_without(pid, tmp_path):
    export_policy(pid, tmp_path / "pid.onnx")
    session = open_session((tmp_path / "pid.onnx").read_bytes())
    assert [given.name for given in session.get_inputs()] == ["observation", "carry"]
    rows = np.float32([[12.3, 12.8, 12.3, 12.8], [12, 13, 12.5, 12.5]])
    inputs = {"observation": rows, "carry": np.zeros((2, pid.carry_size), np.float32)}
    applied = np.float32([[4, 2], [1, 5]])
    assert session.run(None, inputs)[0] == pytest.approx(pid.act(rows)[0], abs=1e-5)
    assert session.run(None, inputs | {"applied": applied})[0] == pytest.approx(applied)
    rng, carry = np.random.default_rng(0), None
    for step in range(50):
        readings = np.float32(rows + rng.normal(0, 0.05, (2, 4)) * [1, 1, 0, 0])
        if step > 10:  # one plant's first sensor freezes, and the other's setpoint reads 0
            readings[0, 0], readings[1, 2] = 12.25, 0
        action, inputs["carry"] = session.run(None, inputs | {"observation": readings})
        expected, carry = pid.act(readings, carry)
        assert action == pytest.approx(expected, abs=1e-3)
    frozen, zero = pid.signal_status(inputs["carry"])
    assert (frozen["h1"], frozen["v1"], frozen["v2"]) == ("frozen", "holding", "ok")
    assert zero["h1_sp"] == "bad"


def test_a_network_without_setpoints_holds_its_action_in_c(tmp_path):
    policy = learn(tiny({"model.kind": "ensemble", "history": 3}), tmp_path).learner.actor
    c.export_c(policy, tmp_path / "swing.c")
    step = c.compiled((tmp_path / "swing.c").read_text(), "swing", tmp_path)
    row, untold = np.float32([[1, 0, 0.5]]), np.full((1, 1), np.nan, np.float32)
    first, carry = step(row, np.zeros((1, policy.carry_size), np.float32), untold)
    assert first == pytest.approx(policy.act(row)[0], abs=1e-5)
    assert step(np.float32([[1, 0, -999]]), carry, untold)[0] == first
    told = step(row, carry, np.float32([[1.5]]))[0]
    assert told == pytest.approx(policy.act(row, carry, applied=[1.5])[0], abs=1e-5)
    assert told != pytest.approx(policy.act(row, carry)[0], abs=1e-4)
