import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast import RollcastError
from rollcast.data.spec import Action, Spec
from rollcast.goals.formula import Formula
from rollcast.settings.expression import parse, terms_of
from support import settings

SPEC = Spec(
    states=("temp", "Level 1 (%)"),
    outside=("µ",),
    actions=(Action("mode", 2, 7, levels=(2, 7)), Action("=1+1", 0, 100)),
)
# Two rows and the observation after them. `mode` is one-hot: 7, then 2.
WINDOW = torch.tensor([[20.0, 1, 3, 0, 1, 40, 22, 2, 4]], dtype=torch.float64)
ACTION = torch.tensor([[1.0, 0, 50]], dtype=torch.float64)
AFTER = torch.tensor([[25.0, 3, 5]], dtype=torch.float64)


def value(text):
    return Formula(text, SPEC)(WINDOW, ACTION, AFTER).item()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-abs(temp - 23) - 0.01 * `=1+1`", -1.5),
        ("`Level 1 (%)` + 'Level 1 (%)' + µ", 8),
        ("-2 ** 2 + 7 % 4", -1),
        ("temp - prev(temp) + next(temp)", 27),
        ("prev(temp * `=1+1`, 1)", 800),
        ("mode != prev(mode)", 1),
        ("10 * prev(mode) + mode", 72),
        ("where(21 < temp < 22, 1, -1) + (3 if temp > 0 and not µ > 9 else 0)", 2),
        ("min(temp, 5, 9) + max(0, -temp) + clip(temp, 0, 10) - (temp > 1)", 14),
        ("atan2(1, 0) + sqrt(4) + log(exp(1))", math.pi / 2 + 3),
        ("9 ** 9 ** 9", math.inf),
        ("1", 1),
    ],
)
def test_an_expression_has_its_value_by_hand(text, expected):
    assert value(text) == pytest.approx(expected)


@given(
    st.recursive(
        st.sampled_from([("temp", 22), ("prev(temp)", 20), ("3", 3), ("µ", 4)]),
        lambda inner: st.tuples(inner, inner).flatmap(
            lambda p: st.sampled_from(
                [
                    (f"({p[0][0]} - {p[1][0]})", p[0][1] - p[1][1]),
                    (f"({p[0][0]} * {p[1][0]})", p[0][1] * p[1][1]),
                    (f"max({p[0][0]}, {p[1][0]})", max(p[0][1], p[1][1])),
                    (f"({p[0][0]} <= {p[1][0]})", p[0][1] <= p[1][1]),
                ]
            )
        ),
        max_leaves=8,
    )
)
def test_any_tree_equals_pythons_arithmetic(case):
    assert value(case[0]) == case[1]


@given(st.text("t01.()[]+-*<=,`'\" _\\\n\0:ifeprv", max_size=20))
def test_any_text_is_parsed_or_refused_plainly(text):
    try:
        parsed = parse(text)
    except ValueError as error:
        assert str(error).endswith(".")
    else:
        assert parsed == parse(text + " ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "may not hold"),
        ("temp.real", "may not hold"),
        ("[x for x in temp]", "may not hold"),
        ("open('file')", "may not hold"),
        ("temp ^ 2", r"may not hold.*\*\*"),
        ("Level 1 - 2", "backticks"),
        ("abs(1, 2)", "It takes 1"),
        ("next(next(temp))", "more than one row ahead"),
        ("prev(temp, 3)", "Raise history to 4"),
        ("-" * 200 + "1", "nested more than 100 deep"),
        ("(" * 4000 + "1" + ")" * 4000, "cannot be read"),
        ("1+" * 9000 + "1", "longer than 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused_with_the_settings(text, message):
    with pytest.raises(RollcastError, match=rf"reward\.expression.*{message}"):
        settings({"reward.expression": text})


def test_columns_are_checked_against_the_data():
    with pytest.raises(RollcastError, match="Did you mean 'temp'"):
        value("tmp - 1")
    with pytest.raises(RollcastError, match="not chosen yet"):
        value("next(mode)")


def test_a_distance_has_a_finite_slope_at_its_target():
    window = WINDOW.clone().requires_grad_()
    reward = Formula("-sqrt((temp - 22) ** 2) - 2 * µ", SPEC)(window, ACTION, AFTER)
    assert torch.autograd.grad(reward, window)[0][0, -3:].tolist() == [0, 0, -2]


@pytest.mark.parametrize("branch", ["sqrt(temp - 30)", "(temp - 30) ** 1.5", "temp * log(-temp)"])
def test_a_branch_that_is_not_taken_leaves_the_slope_alone(branch):
    window = WINDOW.clone().requires_grad_()
    Formula(f"where(temp > 30, {branch}, 2 * temp)", SPEC)(window, ACTION, AFTER).backward()
    assert window.grad.tolist() == [[0, 0, 0, 0, 0, 0, 2, 0, 0]]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("-0.02*steam", {"steam": -0.02}),
        ("3 - (a - 2 * b) / 4 + a * -1", {"a": -1.25, "b": 0.5}),
        ("-price * 2 * `net power` / 8", {"price * 'net power'": -0.25}),
        ("-abs(x - 21) - 2 / flow - x ** 2", {"abs(x - 21)": -1, "1 / flow": -2, "x ** 2": -1}),
        ("x - x + 1", {}),
    ],
)
def test_a_sum_falls_into_its_terms(text, terms):
    assert terms_of(text) == terms
