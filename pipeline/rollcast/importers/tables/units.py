"""The unit that a table gives for a column."""

import re

MAX_LENGTH = 16
COMMON_UNITS = (
    r".*[°%/].*|deg.*|(sec|min|hour|volt|amp|watt)(ond|ute)?s?"
    r"|[kmµuM]?([shdmglVAWKCFJN]|Pa|bar|Wh|Hz|rpm|ppm|psi)"
)
UNIT = re.compile(
    rf"{COMMON_UNITS}|.*[‰²³Ω].*|cm|m[23]|ft|in|lb|gal|gpm|t|pH|Nm|rad|mol|(bar|psi)[ag]",
    re.IGNORECASE,
)
# EnergyPlus adds how often it reports, as in `Temperature [C](Hourly)`.
ENDING = re.compile(r"(\[(?P<square>[^\[\]]*)\]( ?\(\w+ ?\w*\))?|\((?P<round>[^()]*)\))\s*$")


def stated_unit(cell: str) -> str:
    """The row under the names may as well describe the columns, so only a likely unit counts."""
    cell = cell.strip()
    if (ending := ENDING.fullmatch(cell)) and ending["round"]:
        cell = f"[{ending['round']}]"
    return unit_ending(cell) or cell * bool(len(cell) <= MAX_LENGTH and UNIT.fullmatch(cell))


def unit_ending(name: str) -> str:
    """As in `Flow [l/min]` and `Level (cm)`, but neither in `x[0]` nor in `Level (north)`."""
    if not (ending := ENDING.search(name[-4 * MAX_LENGTH :])):
        return ""
    unit = (ending["square"] or ending["round"] or "").strip()
    is_likely = UNIT.fullmatch(unit) or (ending["square"] and re.search(r"[^\d,:\s-]", unit))
    return unit if is_likely and len(unit) <= MAX_LENGTH else ""
