"""What the codes of a quality flag mean, by the specifications of those who write them."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from rollcast.importers.tables.cells import MISSING

GOOD_WORD = re.compile(r".*good.*|\{?ok\}?|valid|normal|gut|gültig|bon(ne)?|buen[ao]|buon[ao]")
BAD_WORD = re.compile(
    r".*(bad|uncertain|doubtful|questionable|suspect|invalid|stale|fault|fail|error|not good).*"
    r"|schlecht|unsicher|ungültig|mauvaise?|incertaine?|mal[ao]|[eu]"
)
INTEGER = re.compile(r"(?P<hex>0x|16#)[0-9a-f]{1,8}|-?\d{1,10}")
TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
AVEVA_GOOD, AVEVA_BAD = {0, 133}, {1, 16}  # 133 is the value that stands as an export begins


class Scheme(NamedTuple):
    fits: Callable[[set[int]], bool]
    is_good: Callable[[int], bool]


def _is_status_code(code: int) -> bool:
    """Two bits of severity, two reserved ones, a sub-code, and flags that need bit 10 or above."""
    return code == 0 or (code % 2**32 >= 0x400 and code & 0x3E00_0000 == 0)


OPC_UA = Scheme(lambda c: all(map(_is_status_code, c)), lambda c: c % 2**32 >> 30 == 0)
AVEVA = Scheme(lambda codes: codes <= AVEVA_GOOD | AVEVA_BAD, AVEVA_GOOD.__contains__)
# The low byte begins with 11 where OPC DA is good, and with 10 or 11 where Siemens is.
STATUS_BYTE = Scheme(
    lambda codes: all(0 <= code < 2**16 for code in codes) and not AVEVA.fits(codes),
    lambda code: bool(code & 0x80),
)
PI = Scheme(lambda codes: -(2**16) < min(codes) < -1 and max(codes) <= 0, lambda c: c == 0)
PERCENT = Scheme(lambda codes: min(codes) >= -1 and max(codes) == 100, lambda c: c == 100)
SET_IF_GOOD = Scheme(lambda codes: codes <= {0, 1}, lambda code: code == 1)
SCHEMES = (OPC_UA, STATUS_BYTE, AVEVA, PI, PERCENT, SET_IF_GOOD)


def integer(word: str) -> int | None:
    if not (found := INTEGER.fullmatch(word)):
        return None
    return int(word.removeprefix(found["hex"]), 16) if found["hex"] else int(word)


def bad_codes(name: str, words: Collection[str], is_aveva: bool = False) -> set[str] | None:
    """Those of a flag's `words` that do not say good, or None if its codes stay ambiguous.

    `name` and `words` are in lower case. A blank says nothing against a reading.
    """
    said = set(words) - {*MISSING}
    numbers = {word: code for word in said if (code := integer(word)) is not None}
    truths = {word: TRUTHS[word] for word in said if word in TRUTHS}
    if (set_means := _set_means_good(name)) is not None and set(numbers.values()) <= {-1, 0, 1}:
        truths |= {word: bool(code) for word, code in numbers.items()}
        numbers = {}
    if truths and set_means is None and "qual" in name:
        set_means = True
    good = _good_numbers(set(numbers.values()), (AVEVA,) if is_aveva else SCHEMES)
    if good is None or (truths and set_means is None and len(said) > 1):
        return None
    sound = {word for word, code in numbers.items() if code in good}
    sound |= {word for word, truth in truths.items() if set_means in (truth, None)}
    others = said - numbers.keys() - truths.keys()
    unknown = {word for word in others if not BAD_WORD.fullmatch(word)}
    sound |= set(filter(GOOD_WORD.fullmatch, unknown))
    if unknown and not sound and len(said) == len(words):
        return set() if len(said) == 1 else None  # one word throughout tells no readings apart
    return said - sound


def _set_means_good(name: str) -> bool | None:
    if re.search(r"(invalid|bad|questionable)\W*\d*$|^(is)?(invalid|bad|questionable)", name):
        return False
    return True if re.search(r"(valid|validity|good)\W*\d*$|^(is)?(valid|good)", name) else None


def _good_numbers(codes: set[int], schemes: tuple[Scheme, ...]) -> set[int] | None:
    """All schemes that know these codes, and under which any reading is good, must agree."""
    if not codes:
        return set()
    readings = {frozenset(filter(s.is_good, codes)) for s in schemes if s.fits(codes)}
    readings -= {frozenset()}
    return set(readings.pop()) if len(readings) == 1 else None
