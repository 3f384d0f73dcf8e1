"""What a controller is expected to save and to cost, each in a few words."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rollcast.evaluation.wording import Units, percent, short, subject, with_unit
from rollcast.off_policy.performance import Figure
from rollcast.off_policy.verdict import SLIGHT

MIN_BREACH = 5e-4  # of the time
ORDER = ("cost", "benefit", "beyond", "error", "travel")
SUBJECTS = {"error": "error in {}", "travel": "travel of {}", "cost": "{}", "benefit": "{}"}
MEASURES = {"error": "from its setpoint, on average", "cost": "on average", "benefit": "on average"}


class Prospect(NamedTuple):
    headline: str  # such as "13% less steam"
    detail: str
    phrase: str  # the headline within a sentence


def savings_and_costs(
    figures: Iterable[Figure], units: Units
) -> tuple[list[Prospect], list[Prospect]]:
    """A saving counts only if its whole interval is one, but a cost as soon as it is expected."""
    savings, costs = [], []
    known = (f for f in figures if f.kind in ORDER and f.logged is not None)
    for figure in sorted(
        known, key=lambda f: (ORDER.index(f.kind), -abs(_share(f, f.policy.value)))
    ):
        logged, sign = figure.logged or 0, -1 if figure.kind == "benefit" else 1
        rise, *ends = (sign * (value - logged) for value in figure.policy)
        least = MIN_BREACH if figure.is_share else SLIGHT * abs(logged)
        # A few tenths of a percent of a running cost may well be worth having.
        if max(ends) < 0 and (-rise > least or figure.kind in ("cost", "benefit")):
            savings.append(_outcome(figure, units))
        elif rise > least or (min(ends) > 0 and figure.kind in ("cost", "benefit")):
            costs.append(_outcome(figure, units))
    return savings, costs


def change(figure: Figure, value: float) -> str:
    """From the logged figure, such as `13% less` or `2.4 times`. Empty if that has no meaning."""
    if figure.is_share or not math.isfinite(share := _share(figure, value, math.nan)):
        return ""
    if share >= 1:
        return f"{short(float(f'{1 + share:.2g}'))} times"
    return f"{percent(abs(share))} {'less' if share < 0 else 'more'}"


def _share(figure: Figure, value: float, otherwise: float = 0.0) -> float:
    logged = figure.logged or 0
    return value / logged - 1 if logged > 0 and value >= 0 else otherwise


def _outcome(figure: Figure, units: Units) -> Prospect:
    logged, (value, low, high) = figure.logged or 0, figure.policy
    if figure.kind == "beyond":
        state, side, limit = figure.name.rsplit(" ", 2)
        where = f"{'above' if side == '<=' else 'below'} {with_unit(limit, units.unit(state))}"
        before = f"{percent(logged)} in the log" if logged else "never in the log"
        return Prospect(
            f"{state} {where} for {percent(value)} of the time",
            f"It was {before}, and may be up to {percent(min(high, 1))}.",
            f"{'less' if value < logged else 'more'} time with {state} {where}",
        )
    what, unit = SUBJECTS[figure.kind].format(subject(figure)), units.unit_of(figure)
    amounts = f"From {short(logged)} to {with_unit(short(value), unit)}"
    amounts = " ".join(filter(None, [amounts, MEASURES.get(figure.kind)]))
    by = change(figure, value).replace("times", "times the") or (
        "Less" if value < logged else "More"
    )
    ends = [change(figure, end) for end in ((high, low) if value < logged else (low, high))]
    ends = ends if all(ends) else [short(low), with_unit(short(high), unit)]
    (first, _, word), last = ends[0].partition(" "), ends[1]
    first = first if last.endswith(word) else ends[0]
    detail = f"{amounts}. Likely range: {first} to {last}."
    return Prospect(f"{by} {what}", detail, f"{by.lower()} {what}")
