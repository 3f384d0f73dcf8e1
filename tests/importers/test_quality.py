"""Quality codes mean what their specifications say, however many of the readings are bad."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollcast
from rollcast.importers.logs.codes import bad_codes

# A flag's name, the good codes of the first three rows, and the bad one of the other nine.
FLAGS = {
    "opc ua": ("StatusCode", ["0x00000000", "0x00960000", "0x00000400"], "0x80050000"),
    "opc ua in decimals": ("StatusCode", [0, 0, 0], 2147483648),
    "opc ua with a sign": ("StatusCode", [0, 0, 0], -2147155968),
    "opc ua, uncertain": ("Status", [0, 0, 0], 0x40900000),
    "opc da": ("Quality", [192, 448, 216], 24),
    "opc da, uncertain with a vendor's byte": ("Quality", [192, 192, 192], 0x144),
    "opc da through a spreadsheet": ("Quality", ["192.0"] * 3, "0.0"),
    "siemens": ("Quality", [128, 141, 188], 0),
    "siemens in hex": ("QC", ["16#80", "0x80", "16#A4"], "16#4C"),
    "aveva": ("Quality", [133, 0, 0], 16),
    "aveva, bad": ("Quality", [133, 0, 0], 1),
    "pi": ("Questionable", [False] * 3, True),
    "pi's web api": ("Good", [True] * 3, False),
    "pi's digital states": ("Status", [0, 0, 0], -248),
    "a validity": ("Valid", [1, 1, 1], 0),
    "words": ("Quality", ["Good", "Good_LocalOverride", "Good"], "Uncertain"),
}
LAYOUTS = {
    "long": ("t,tag,value,{}", "{t},x,{t},{code}"),
    "beside its column": ("t,x,x_{},x2", "{t},{t},{code},0"),
    "before its column's name": ("t,x,u,{} (x)", "{t},{t},0,{code}"),
    "beside a value": ("t,x.Value,x.{}", "{t},{t},{code}"),
    "alone": ("t,x,{}", "{t},{t},{code}"),
}


def kept(read, layout, name, codes, **data):
    header, row = LAYOUTS[layout]
    lines = [header.format(name), *(row.format(t=t, code=code) for t, code in enumerate(codes))]
    rollouts = read(lines, states=["x.Value" if "Value" in header else "x"], **data)
    return rollouts.observation[:, 0].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", FLAGS)
def test_only_good_readings_are_kept(read, source, layout):
    name, good, bad = FLAGS[source]
    assert kept(read, layout, name, [*good, *[bad] * 9]) == [0, 1]


@pytest.mark.parametrize("layout", ["long", "beside its column"])
@pytest.mark.parametrize("codes", [(0, 1), (3, 7), ("A", "B"), (0, 24), (0, 80050000)])
def test_codes_that_stay_ambiguous_are_refused_until_the_bad_ones_are_listed(read, layout, codes):
    cells, flag = [codes[0]] * 3 + [codes[1]] * 2, "Quality" if layout == "long" else "x_Quality"
    with pytest.raises(rollcast.RollcastError, match=r"not clear which.*data\.missing_in"):
        kept(read, layout, "Quality", cells)
    assert kept(read, layout, "Quality", cells, missing_in={flag: [codes[1]]}) == [0, 1]


def test_avevas_other_columns_tell_what_0_and_1_mean(read):
    rows = (f"{t},x,{t},{int(t > 2)},{24 if t > 2 else 192}" for t in range(9))
    assert len(read(["t,TagName,Value,Quality,QualityDetail", *rows], states=["x"])) == 2


def test_a_flag_may_first_show_its_codes_far_down(read):
    rows = (f"{t},{t},{0 if t < 1500 else 192}" for t in range(1503))
    assert read(["t,x,x_Quality", *rows], states=["x"]).observation[:, 0].tolist() == [1500, 1501]


def test_a_sensor_that_is_bad_throughout_is_told_by_its_neighbours_flag(read):
    with pytest.raises(rollcast.RollcastError, match="'x' has no readings"):
        read(["t,x,x_Quality,u,u_Quality", "0,1,0,1,192", "1,2,0,2,192"], states=["x"])


@pytest.mark.parametrize(
    ("name", "cells"), [("Quality", [0.91, 0.93, 0.9]), ("Status", [0, 1, 1]), ("Q", [5, 7, 9])]
)
def test_a_measurement_or_a_mode_is_no_flag(read, name, cells):
    assert kept(read, "beside its column", name, cells) == [0, 1]


@given(st.sets(st.integers(0, 2**16 - 1)))
def test_a_status_byte_is_judged_by_its_top_bit_whatever_the_vendors_byte(codes):
    bad = bad_codes("quality", {"192", *map(str, codes)})
    assert bad == {str(code) for code in codes if f"{code:016b}"[8] == "0"}


@given(st.sets(st.tuples(st.integers(0, 2), st.integers(1, 0x1FF))))
def test_a_status_code_is_judged_by_its_severity(codes):
    spelt = {f"0x{severity * 4:x}{reason:03x}0000": severity for severity, reason in codes}
    assert bad_codes("statuscode", {"0x0", *spelt}) == {code for code in spelt if spelt[code]}
