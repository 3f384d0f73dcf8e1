"""Readings that a plant never had: the codes of dead sensors, and spikes.

A reading that stands far from the rest of its column is only a suspect. It is real if the other
side of the plant bears it out: if a state answers an input's pulse, or an input explains a state's.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rollcast.data.evidence import not_borne_out
from rollcast.data.stretches import covered, runs_of

NINES = (99, 99.9, 99.99, 999, 999.25, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
INTEGER_LIMITS = (127, 327.67, 327.68, 3276.7, 3276.8, 6553.5, 32767, 32768, 65535, 2**31, 2**32)
DEAD_CODES = np.array([s * code for code in NINES + INTEGER_LIMITS for s in (-1, 1)], np.float32)

MAX_SPIKE_ROWS = 3
MAX_SPIKE_SHARE = 0.02  # of the rows. Any more are the signal's own shape.
MAX_DEAD_SHARE = 0.25  # likewise, for a value that is no known code
MIN_READINGS = 20
NEIGHBOURS = 7  # on either side
JUMP = 10  # times as far as nine in ten of a column's changes go
# How far a suspect lies beyond the levels that its column holds, in widths of their range.
ABSURD = 10
REACH = {"state": ABSURD, "outside": ABSURD, "action": 1, "setpoint": 0.5}
MIN_KICK_TAIL = 0.3  # of its height
INPUTS = ("action", "discrete", "outside")
FULL_TURNS = (360, 2 * np.pi)


class Outlier(NamedTuple):
    kind: Literal["spike", "dead code"]
    column: int
    first: int
    last: int


def find_outliers(values: np.ndarray, roles: Sequence[str], ends: np.ndarray) -> list[Outlier]:
    """`values` [N, C] has NaN where missing, and `ends` [N] marks each episode's last row.

    A column whose role is not in `REACH` is searched for dead codes alone.
    """
    episode = np.cumsum(ends) - ends
    dead, suspects = dict[int, np.ndarray](), dict[int, np.ndarray]()
    for column, role in enumerate(roles):
        readings = np.array(values[:, column])
        if (is_dead := _dead_codes(readings)).any():
            dead[column], readings[is_dead] = is_dead, np.nan
        if role in REACH and (is_suspect := _suspects(readings, role, episode)).any():
            suspects[column] = is_suspect

    if suspects:
        columns = {c: np.where(dead.get(c, False), np.nan, v) for c, v in enumerate(values.T)}
        states = [column for column, role in enumerate(roles) if role == "state"]
        inputs = [column for column, role in enumerate(roles) if role in INPUTS]
        suspects = not_borne_out(columns, suspects, states, inputs)
    found = [Outlier("dead code", c, *run) for c in dead for run in runs_of(dead[c]).tolist()]
    for column, mask in suspects.items():
        for first, last in runs_of(mask).tolist():
            is_short = last - first < MAX_SPIKE_ROWS
            found.append(Outlier("spike" if is_short else "dead code", column, first, last))
    return sorted(found, key=lambda outlier: outlier[1:])


def _dead_codes(readings: np.ndarray) -> np.ndarray:
    """Well-known codes, unless the signal itself comes near them."""
    least, most = np.fmin.reduce(readings), np.fmax.reduce(readings)
    is_code = np.isin(readings, DEAD_CODES[(least <= DEAD_CODES) & (most >= DEAD_CODES)])
    if not is_code.any() or not len(rest := readings[~is_code & ~np.isnan(readings)]):
        return np.zeros(len(readings), bool)
    codes = np.unique(readings[is_code])
    if not rest.any():  # a switch may well go from 0 to the top of its range
        return is_code & (codes.max() < 0)
    low, high = _held_range(rest)
    # A signal that moves in a few steps may take a longer one to its limit.
    is_smooth = len(np.unique(rest)) >= MIN_READINGS
    reach = _width(low, high) if is_smooth else 2 * max(high - low, -low, high)
    is_far = np.maximum(low - codes, codes - high) > reach
    is_far &= (codes < 0) | (codes >= 999)  # 99 is as often a percentage
    return np.isin(readings, codes[is_far | ((codes <= -999) & (low >= 0))])


def _suspects(readings: np.ndarray, role: str, episode: np.ndarray) -> np.ndarray:
    found = np.zeros(len(readings), bool)
    if len(rows := np.flatnonzero(~np.isnan(readings))) >= MIN_READINGS:
        found[rows] = _stuck_far_out(readings[rows], role)
        rows = rows[~found[rows]]
        found[rows] = _spikes(readings[rows], role, episode[rows])
    return found


def _stuck_far_out(readings: np.ndarray, role: str) -> np.ndarray:
    """One exact value, for any length of time, which the signal reaches only by a leap."""
    found = np.zeros(len(readings), bool)
    for value in (readings.min(), readings.max()):
        is_there = readings == value
        if not 1 < np.count_nonzero(is_there) < MAX_DEAD_SHARE * len(readings):
            continue
        rest = readings[~is_there]
        low, high = _held_range(rest)
        is_live = np.mean(rest[1:] != rest[:-1]) > 0.5
        # A live sensor never stands still, and a lost link reads 0. A start from rest is neither.
        stands_still = (is_there[1:] & is_there[:-1]).any()
        is_telling = value == 0 or (stands_still and role in ("state", "outside"))
        is_telling &= (is_live or role == "setpoint") and not (is_there[0] or is_there[-1])
        reach = (min(REACH[role], 1) if is_telling else ABSURD) * _width(low, high)
        if max(low - value, value - high) > reach > 0:
            found |= is_there
    return found


def _spikes(readings: np.ndarray, role: str, episode: np.ndarray) -> np.ndarray:
    low, high = _held_range(readings)

    def beyond(widths: float) -> np.ndarray:
        reach = widths * _width(low, high) or np.inf
        return (readings < low - reach) | (readings > high + reach)

    found = _apart_from_neighbours(readings, beyond(REACH[role]), 0)
    # A command may jump as it likes within its range, and a measurement may not.
    if role in ("state", "outside"):
        found |= _jumps(readings, episode) | _held_jumps(readings, episode)
    if not len(runs := runs_of(found)):
        return found
    if len(runs) > max(MAX_SPIKE_SHARE * len(readings), MAX_SPIKE_ROWS):
        return found & beyond(ABSURD)
    if role in ("state", "outside"):
        return found
    # At an episode's edge, a command's spike cannot be told from its step.
    padded, (firsts, lasts) = np.pad(episode, 1, constant_values=-1), runs.T
    is_real = padded[firsts] != padded[lasts + 2]
    if role == "action":  # a controller's kick dies away, whereas a spike comes straight back
        before, after = readings[firsts - 1], readings[(lasts + 1) % len(readings)]
        is_real |= np.abs(after - before) > MIN_KICK_TAIL * np.abs(readings[firsts] - before)
    return found & (~covered(runs[is_real], len(found)) | beyond(ABSURD))


def _held_jumps(readings: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """A slow signal on a fast grid repeats each reading, and so each spike."""
    firsts = np.flatnonzero(np.append(True, readings[1:] != readings[:-1]))
    if not MIN_READINGS <= len(firsts) <= len(readings) / 2:
        return np.zeros(len(readings), bool)
    lengths = np.diff(firsts, append=len(readings))
    found = _jumps(readings[firsts], episode[firsts]) & (lengths <= 2 * np.median(lengths))
    return found.repeat(lengths)


def _jumps(readings: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Readings that leave the signal's path far faster than it moves, and come straight back."""
    changes = np.abs(np.diff(readings)) * (episode[1:] == episode[:-1])
    sizes = changes[:: len(changes) // 100_000 + 1]
    limit = JUMP * np.quantile(sizes[sizes > 0], 0.9) if sizes.any() else np.inf
    last, leaps = len(readings) - 1, np.flatnonzero(changes > limit)
    is_near = covered(np.column_stack([leaps, leaps + MAX_SPIKE_ROWS - 1]).clip(0, last), last + 1)
    found, span = _apart_from_neighbours(readings, is_near, limit), np.ptp(readings)
    for first, end in runs_of(found):
        before, after = readings[abs(first - 1)], readings[last - abs(last - end - 1)]
        is_back = abs(after - before) <= limit or first == 0 or end == last
        height = abs(readings[first] - before)
        is_wrap = any(0.95 * turn < height <= span <= turn for turn in FULL_TURNS)
        found[first : end + 1] = is_back and not is_wrap
    return found


def _apart_from_neighbours(readings: np.ndarray, among: np.ndarray, limit: float) -> np.ndarray:
    rows, found = np.flatnonzero(among), np.zeros(len(readings), bool)
    places = np.abs(rows[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS + 1))
    around = readings[np.minimum(places, 2 * len(readings) - 2 - places).clip(min=0)]
    low, middle, high = np.quantile(around, [0.25, 0.5, 0.75], axis=1)
    found[rows] = np.abs(readings[rows] - middle) > np.maximum(limit, 5 * (high - low))
    return found


def _held_range(readings: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest level that the signal keeps for longer than a spike lasts."""
    if len(readings) < MIN_READINGS:
        return float(readings.min()), float(readings.max())
    floor = ceiling = readings
    for _ in range(MAX_SPIKE_ROWS):
        floor, ceiling = np.minimum(floor[1:], floor[:-1]), np.maximum(ceiling[1:], ceiling[:-1])
    # A fast signal keeps no level, but comes back to the same ones.
    low, high = np.quantile(readings[:: len(readings) // 10_000 + 1], [0.1, 0.9])
    return float(min(low, ceiling.min())), float(max(high, floor.max()))


def _width(low: float, high: float) -> float:
    """Of a range. One that is narrow for its level says little of what the signal can do."""
    return max(high - low, -low / 4, high / 4)
