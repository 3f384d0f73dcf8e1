"""Reads limits on states, such as `5 < Room temp < 25`, and ranges, such as `steam=0..100`."""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

# A quoted name is passed over, so that it may hold these signs itself.
SIGN = re.compile(r"""(?:"[^"]*"|'[^']*'|`[^`]*`)|(=?[<>]=?|[≤≥])""")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
RANK = re.compile(r"(.*?)[\s,]+rank\s*(\d+)\s*", re.ASCII | re.DOTALL | re.IGNORECASE)
LARGEST = 1e30
MAX_RANK, UNRANKED = 3, 4


class Limit(NamedTuple):
    state: str
    side: int  # 1 for an upper limit, and -1 for a lower one
    value: float
    rank: int = UNRANKED  # 1 is the last to give way

    def __str__(self) -> str:
        return f"{self.state} {'<=' if self.side > 0 else '>='} {self.value:g}"


def as_number(text: str) -> float | None:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return float(text) if NUMBER.fullmatch(text) and abs(float(text)) < LARGEST else None


def split_range(text: str) -> tuple[str, float | None, float | None]:
    """`steam=0..100` as a name and its ends. Any other text is a name, even `ns=2;i=7`."""
    name, _, ends = text.rpartition("=")
    if not (
        name and re.match(r"\s*(\.\.|[-+\N{MINUS SIGN}]?[\d.,]+\s*%?\s*(\.\.|[-:]|to\b))", ends)
    ):
        return text, None, None
    low, high = map(as_number, ends.partition("..")[::2])
    if low is None or high is None or low >= high or "..." in ends:
        raise ValueError(
            f"{text}: write NAME=LOW..HIGH, as in steam=0..100, with the lower end first, a "
            "decimal point and no unit."
        )
    return name.strip(), low, high


def parse_limits(texts: Iterable[str]) -> list[Limit]:
    """Raises ValueError, with a phrase that begins with the key."""
    limits = list(dict.fromkeys(limit for text in texts for limit in _parse(text)))
    require_room(limits)
    return limits


def require_room(limits: Iterable[Limit]) -> None:
    for one, other in combinations(limits, 2):
        are_opposite = one.state == other.state and one.side != other.side
        if are_opposite and one.side * (one.value - other.value) <= 0:
            raise ValueError(f"limits leave no room between {one} and {other}. Correct one.")


def _parse(text: str) -> Iterator[Limit]:
    rank = UNRANKED
    if (ranked := RANK.fullmatch(text)) and not re.search(r"[<>=≤≥]\s*$", ranked[1]):
        text, rank = ranked[1], int(ranked[2][:9])
        if not 1 <= rank <= MAX_RANK:
            raise ValueError(f"limits holds rank {rank}. Choose 1, the highest, to {MAX_RANK}.")
    signs = [match for match in SIGN.finditer(text) if match[1]]
    edges = [0, *(edge for sign in signs for edge in sign.span()), len(text)]
    terms = [text[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True)]
    names = [term for term in terms if as_number(term) is None]
    if len(names) != 1 or not names[0] or (len(terms) != 2 and terms[1:-1] != names):
        raise ValueError(
            f"limits holds {text[:80]!r}. Compare one state with a number, as in level <= 15 or "
            "2.5 <= level <= 15, with a decimal point and no unit. Put a name that holds < or > "
            "in quotes."
        )
    state = re.sub(r"""^(["'`])(.*)\1$""", r"\2", names[0])
    for left, sign, right in zip(terms, signs, terms[1:], strict=False):
        side, value = 1 if set(sign[1]) & set("<≤") else -1, as_number(right)
        if value is None:
            side, value = -side, as_number(left)
        assert value is not None
        yield Limit(state, side, value, rank)
