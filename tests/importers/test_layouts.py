"""Tables turned on their side, TwinCAT Scope's exports, and the results of Modelica tools."""

import numpy as np
import pytest
import xlsxwriter
from scipy.io import savemat

import rollcast

ROLES = {"states": ["x"], "actions": ["u"]}
COUNT = np.arange(20)
EXPECTED = [[i + 0.5, 10 + i] for i in range(19)]


def pairs(rollouts):
    return np.hstack([rollouts.observation, rollouts.action]).tolist()


SIGNALS = [["time", *2 * COUNT], ["x", *COUNT + 0.5], ["u", *10 + COUNT]]


def lines_of(rows, separator=","):
    return [separator.join(map(str, row)) for row in rows]


@pytest.mark.parametrize(
    ("lines", "data"),
    [
        (lines_of(SIGNALS), {}),
        (["Run 7", *(line.replace(".", ",") for line in lines_of(SIGNALS, ";"))], {}),
        (lines_of([row[0], unit, *row[1:]] for row, unit in zip(SIGNALS, "sKW", strict=True)), {}),
        (lines_of(SIGNALS[1:]), {"period_s": 2}),
        (lines_of(row[1:] for row in SIGNALS[1:]), {"names": ["x", "u"], "period_s": 2}),
    ],
)
def test_a_table_may_have_a_line_for_each_signal(read, lines, data):
    rollouts = read(lines, **ROLES, **data)
    assert (pairs(rollouts), rollouts.spec.period_s) == (EXPECTED, 2)


def test_a_sheet_may_have_a_row_for_each_signal(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(SIGNALS):
            sheet.write_row(number + 1, 1, row)
    assert pairs(read(tmp_path, **ROLES)) == EXPECTED


def test_a_short_wide_table_with_labelled_rows_is_not_turned(read):
    rows = [["shift", "x", *(f"y{i}" for i in COUNT)], ["early", 1, *COUNT], ["late", 2, *COUNT]]
    assert pairs(read(lines_of(rows), states=["x"])) == [[1]]


def scope(channels, rows):
    head = ["Name\tSpindle", "File\tC:\\spindle.csv", "Starttime of export\t1339\tDienstag", "", ""]
    properties = {"Data-Type": "REAL64", "SampleTime[ms]": 10, "Port": 851, "Unit Offset": 0}
    head += ["\t".join(channels)]
    head += [
        "\t".join(k if c == "Name" else str(v) for c in channels) for k, v in properties.items()
    ]
    return [*head, "", *(line.replace(".", ",") for line in lines_of(rows, "\t")), "", "EOF"]


@pytest.mark.parametrize("start", [None, 133_964_334_000_000_000])
@pytest.mark.parametrize("shares_times", [False, True])
def test_twincat_scope_has_properties_between_its_names_and_its_rows(read, start, shares_times):
    times = 10 * COUNT if start is None else start + 100_000 * COUNT
    rows = [[t, i + 0.5, *[t] * (not shares_times), 10 + i] for i, t in enumerate(times)]
    rollouts = read(scope(["Name", "x", *["Name"] * (not shares_times), "u"], rows), **ROLES)
    assert (pairs(rollouts), rollouts.spec.period_s) == (EXPECTED, 0.01)


def test_twincats_channels_may_differ_in_rate(read):
    rows = [[10 * i, i, *([20 * i, i] if i < 10 else ["", ""])] for i in COUNT]
    rollouts = read(scope(["Name", "x", "Name", "u"], rows), **ROLES)
    assert pairs(rollouts) == [[i, i // 2] for i in range(19)]


def simulation(delay=0.0):
    """Rows of time, x and u. At the event on a tick u steps, and between two ticks x jumps."""
    rows = [(i / 10, i + (i > 12), 1 + (i > 5)) for i in range(20)]
    rows += [(0.5 + delay, 5, 1), (0.5 + delay, 5, 2), (1.23, 12.3, 2), (1.23, 13.3, 2), rows[-1]]
    return sorted(rows)


SIMULATED = [[i + (i > 12), 1 + (i >= 5)] for i in range(19)]


@pytest.mark.parametrize("delay", [0, 1e-10])
def test_openmodelicas_rows_at_events_give_the_value_after_each(read, delay):
    rollouts = read(['"time","x","u"', *lines_of(simulation(delay))], **ROLES)
    assert (pairs(rollouts), rollouts.spec.period_s) == (SIMULATED, 0.1)


def characters(*words):
    return np.array([list(word.ljust(12)) for word in words])


@pytest.mark.parametrize("storage", ["binTrans", "binNormal"])
def test_a_modelica_result_has_names_aliases_and_parameters(read, tmp_path, storage):
    matrices = {
        "name": characters("Time", "room.T", "heater.Q", "port.Q", "room.C"),
        "dataInfo": np.int32(
            [[0, 1, 0, -1], [2, 2, 0, -1], [2, 3, 0, -1], [2, -3, 0, -1], [1, 2, 0, 0]]
        ),
        "data_1": np.float32([[0, 7], [1.9, 7]]),
        "data_2": np.float32(simulation()),
    }
    matrices = {k: m.T.copy() if storage == "binTrans" else m for k, m in matrices.items()}
    matrices["Aclass"] = characters("Atrajectory", "1.1", "", storage)
    texts = {k: list(map("".join, m)) for k, m in matrices.items() if m.dtype.kind == "U"}
    savemat(tmp_path / "a.mat", matrices | texts, format="4")
    rollouts = read(tmp_path, states=["room.T"], outside=["room.C"], actions=["heater.Q", "port.Q"])
    assert pairs(rollouts) == [[x, 7, u, -u] for x, u in SIMULATED]
    assert rollouts.spec.period_s == 0.1
    with pytest.raises(rollcast.RollcastError, match=r"Did you mean 'room\.T'"):
        read(tmp_path, states=["rom.T"])
