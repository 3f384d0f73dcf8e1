"""What a controller is expected to save and to cost, each in a few words."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rollcast.actors.limits import Limits
from rollcast.evaluation.wording import Units, listed, percent, short, span, with_unit
from rollcast.off_policy.performance import Figure, Performance
from rollcast.off_policy.verdict import SLIGHT

MIN_BREACH = 5e-4  # of the time
MAX_APART = 2
ORDER = ("cost", "benefit", "beyond", "error", "travel")
SUBJECTS = {"error": "error in {}", "travel": "travel of {}", "cost": "{}", "benefit": "{}"}
MEASURES = dict.fromkeys(("error", "cost", "benefit"), " on average") | {"travel": ""}


class Prospect(NamedTuple):
    headline: str  # such as "13% less steam"
    detail: str
    phrase: str = ""  # the headline within a sentence


def savings_and_costs(
    figures: Iterable[Figure], units: Units
) -> tuple[list[Prospect], list[Prospect]]:
    """A saving counts only if its whole interval is one, but a cost as soon as it is expected."""
    savings, costs = [], []
    known = (figure for figure in figures if figure.kind in ORDER and figure.logged is not None)
    for figure in sorted(known, key=_importance):
        logged, sign = figure.logged or 0, -1 if figure.kind == "benefit" else 1
        rise, *ends = (sign * (value - logged) for value in figure.policy)
        # A few tenths of a percent of a running cost may well be worth having.
        is_money = figure.kind in ("cost", "benefit")
        is_marked = abs(rise) > (MIN_BREACH if figure.is_share else SLIGHT * abs(logged))
        if max(ends) < 0 and (is_marked or is_money):
            savings.append(figure)
        elif rise > 0 and (is_marked or (is_money and min(ends) > 0)):
            costs.append(figure)
    return list(_described(savings, units)), list(_described(costs, units))


def shifts(performance: Performance, units: Units) -> Iterator[Prospect]:
    """Of the signals that have neither a setpoint nor a price, whose cost only the plant knows."""
    tracking, compared, moved = performance.tracking, performance.policy, []
    spec, decoder = tracking.spec, Limits(tracking.spec).decoder.numpy()
    logged, expected = (
        np.concatenate(
            [run.observation[..., : len(spec.states)], run.action @ decoder], axis=-1
        ).mean(axis=(0, 1, 2), where=run.is_running[..., None], dtype=float)
        for run in (compared.logged, compared.policy)
    )
    aimed = {*tracking.settings.track, *(column.name for column in tracking.settings.columns)}
    for name, before, now in zip(spec.states + spec.action_names, logged, expected, strict=True):
        if name not in aimed and abs(now - before) > tracking.deviations[name]:
            moved.append(
                f"{units.name(name)} goes from {short(before)} to {units.amount(now, name)}"
            )
    if moved:
        yield Prospect("Another operating point", f"On average, {listed(moved)}.")


def _described(figures: list[Figure], units: Units) -> Iterator[Prospect]:
    """Many loops' errors share one entry, and so do their travels."""
    for kind, group in groupby(figures, attrgetter("kind")):
        own = list(group)
        shares = [figure.policy.value / figure.logged - 1 for figure in own if figure.logged]
        if kind in ("error", "travel") and len(shares) == len(own) > MAX_APART:
            ends = dict.fromkeys(map(percent, np.sort(np.abs(shares))[[0, -1]]))
            phrase = f"{' to '.join(ends)} {'less' if shares[0] < 0 else 'more'} {kind}"
            names = SUBJECTS[kind].format(units.names(figure.name for figure in own))
            yield Prospect(phrase, f"That is the {names}. The table below has each.", phrase)
        else:
            yield from ((_breach if kind == "beyond" else _change)(each, units) for each in own)


def _importance(figure: Figure) -> tuple[int, float]:
    return ORDER.index(figure.kind), -abs(figure.policy.value / (figure.logged or np.inf) - 1)


def _breach(figure: Figure, units: Units) -> Prospect:
    logged, (value, _, high), what = figure.logged or 0, figure.policy, units.subject(figure)
    before = f"In the log it was {percent(logged)}." if logged else "It never was in the log."
    return Prospect(
        f"{what} for {percent(value)} of the time",
        f"{before} It may be up to {percent(min(high, 1))}.",
        f"{'less' if value < logged else 'more'} time with {what}",
    )


def _change(figure: Figure, units: Units) -> Prospect:
    logged, (value, low, high) = figure.logged or 0, figure.policy
    what, unit = SUBJECTS[figure.kind].format(units.subject(figure)), units.unit_of(figure)
    word = "less" if value < logged else "more"
    if not (logged > 0 and low >= 0):  # a share would mean nothing
        by, ends = word, f"{short(low)} to {with_unit(short(high), unit)}"
    elif value >= 2 * logged:
        by = f"{_times(value / logged)} times the"
        ends = f"{_times(low / logged)} to {_times(high / logged)} times"
    else:
        by = f"{percent(abs(value / logged - 1))} {word}"
        near, far = (end / logged - 1 for end in ((high, low) if word == "less" else (low, high)))
        other = " less" if near < 0 < far else ""
        ends = f"{percent(abs(near))}{other} to {percent(abs(far))} {word}"
    amounts = f"From {with_unit(span(logged, value), unit)}{MEASURES[figure.kind]}"
    phrase = f"{by} {what}"
    return Prospect(phrase[0].upper() + phrase[1:], f"{amounts}. Likely range: {ends}.", phrase)


def _times(ratio: float) -> str:
    return short(float(f"{ratio:.2g}"))
