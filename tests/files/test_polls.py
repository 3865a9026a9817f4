import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from jaxent import files

LINKS = ["a->b", "b->a"]


@pytest.fixture
def read_polls(tmp_path):
    def read_polls(text, bits=32, **options):
        (tmp_path / "polls.csv").write_text(text)
        return files.read_counters(tmp_path / "polls.csv", LINKS, bits=bits, **options)

    return read_polls


@pytest.mark.parametrize(("name", "ticks"), [("Uptime", ""), ("sysUpTime", "00")])
def test_counts_handle_wraps_resets_and_missed_polls(read_polls, name, ticks):
    history = read_polls(
        f"time,{name},a->b,B->A\n0,1000{ticks},4294967000,0\n300,1300{ticks},704,\n"
        f"600,1600{ticks},804,6000\n900,5{ticks},5000,7000\n1200,305{ticks},8000,7001\n"
    )
    assert_array_equal(history.counts, [[1000, 3000], [100, 3000], [nan, nan], [3000, 1]])
    assert history.time_labels == ("0", "300", "600", "900")


def test_long_format_with_staggered_poll_times(read_polls):
    rows = [
        f"2024-03-01 00:{minute:02}:{second:02},{link},{2**60 + rate * (60 * minute + second)}"
        for minute in (0, 5, 10)
        for second, link, rate in ((0, "A->B", 1), (2, "b->a", 2))
    ]
    history = read_polls("\n".join(["time,link,octets", *rows[::-1]]), bits=64)
    assert_array_equal(history.counts, [[300, 600], [nan, 600]])
    assert history.time_labels[0] == "2024-03-01T00:00:02+00:00"


def test_count_is_nan_if_capacity_allows_multiple_wraps(read_polls):
    history = read_polls("time,a->b,b->a\n0,1,1\n300,2,2\n", capacities=[1e9, 1e6])
    assert_array_equal(history.counts, [[nan, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a->b,b->a\n1,2\n", "no column 'time'"),
        ("time,a->b\n0,1\n", "two or more times"),
        ("time,a->b\n0,1\n300,4294967296\n", "line 3.*32-bit"),
        ("time,link,reading\n0,a->c,1\n", "line 2.*matches no link"),
    ],
)
def test_invalid_poll_table_raises(read_polls, text, message):
    with pytest.raises(ValueError, match=message):
        read_polls(text)


def format_rows(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


TIMES, READINGS_WITH_RESET = [0, 300, 600, 900], [10**9, 10**9 + 3000, 1000, 4000]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("DISMAN-EVENT-MIB::sysUpTimeInstance", [9_000_000, 9_030_000, 10_000, 40_000]),
        ("sysUpTime.0", [9_000_000, "", "", 40_000]),
        (".1.3.6.1.2.1.1.3.0", [9_000_000, 9_030_000, 10_000, 40_000]),
        ("uptime", [9_000_000, 9_030_000, 10_000, 40_000]),
        ("Uptime (ms)", [9_000_000, 9_300_000, 100_000, 400_000]),
        ("snmpEngineTime", [9000, 9300, 100, 400]),
        ("hrSystemUptime", ['"1 day, 0:00:00"', "1:0:05:00.00", "Timeout", "(40000) 0:06:40.00"]),
        ("IF-MIB::ifCounterDiscontinuityTime", [0, 0, 50, 50]),
    ],
)
@pytest.mark.parametrize("is_long", [False, True])
def test_reset_is_detected_under_any_column_name(read_polls, name, values, is_long):
    header, links = ("link,reading", [["a->b"] * 4]) if is_long else ("a->b", [])
    text = format_rows(f"time,{name},{header}", TIMES, values, *links, READINGS_WITH_RESET)
    assert_array_equal(read_polls(text, capacities=[1e8] * 2).counts[:, 0], [3000, nan, 3000])


def test_router_uptime_applies_to_its_links_only(read_polls):
    uptimes = [9000, 9300, 100, 400], [9000, 9300, 9600, 9900]
    header = "time,a uptime,uptime_b,lookup_time,a->b,b->a"
    text = format_rows(header, TIMES, *uptimes, [1] * 4, READINGS_WITH_RESET, [1, 2, 3, 4])
    assert_array_equal(read_polls(text).counts.T, [[3000, nan, 3000], [1, 1, 1]])


@pytest.mark.parametrize("invalid_reading", [0, -1, 2**32 - 1, 2**64 - 1, "1.00001E+09"])
@pytest.mark.parametrize("bits", [32, 64])
def test_failed_or_rounded_reading_is_a_missed_poll(read_polls, invalid_reading, bits):
    text = format_rows("time,a->b", TIMES, [10**9, invalid_reading, 10**9 + 6000, 10**9 + 9000])
    assert_array_equal(read_polls(text, bits).counts[:, 0], [3000] * 3)


@pytest.mark.parametrize(
    "readings",
    [
        ["1.2346E+10", "1.2347E+10", "1.2349E+10"],
        [1152921504606850000, 1152921504606850000, 1152921504606860000],
        [4567890000000, 4567890000000, 4567910000000],
        [f"{2**60}.0", f"{2**60 + 256}.0", f"{2**60 + 512}.0"],
    ],
)
def test_rounded_column_has_no_count(read_polls, readings):
    with pytest.raises(ValueError, match=r"line 2.*lost its last digits"):
        read_polls(format_rows("time,a->b", TIMES[:3], readings), 64)
    history = read_polls(format_rows("time,a->b,b->a", TIMES[:3], readings, [1, 2, 3]), 64)
    assert_array_equal(history.counts.T, [[nan, nan], [1, 1]])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("minutes", [5, 60])
@pytest.mark.parametrize(
    ("zone", "date"),
    [
        ("Europe/Berlin", "2025-03-29 20:00"),
        ("Europe/Berlin", "2025-10-25 20:00"),
        ("America/Chicago", "2024-03-09 20:00"),
        ("America/Chicago", "2024-11-02 20:00"),
    ],
)
def test_daylight_saving_never_changes_a_count(read_polls, zone, date, minutes, step):
    times = pd.date_range(date, periods=720 // minutes, freq=f"{minutes}min", tz=zone)
    readings = 1000 * np.arange(1, len(times) + 1)
    text = format_rows("time,a->b", times.tz_localize(None)[::step], readings[::step])
    assert_array_equal(read_polls(text, 64, time_zone=zone).counts[:, 0], np.diff(readings))
    counts = read_polls(text, 64).counts[:, 0]
    assert set(counts[~np.isnan(counts)]) == {1000}
    assert 0 < np.isnan(counts).sum() <= 120 // minutes


def test_retried_poll_keeps_its_counts(read_polls):
    history = read_polls("time,a->b\n0,1000\n300,4000\n300,4002\n600,7000\n")
    assert_array_equal(history.counts[:, 0], [3000, 3000])
