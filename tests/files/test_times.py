import datetime

import pytest

from jaxent.files import read_table
from jaxent.files.times import parse_times

EXPECTED = datetime.datetime(2025, 2, 3, 11, tzinfo=datetime.UTC).timestamp()


@pytest.fixture
def parse_cells(write_file):
    def parse_cells(*cells, **options):
        table = read_table(write_file("time,x\n" + "".join(f'"{cell}",1\n' for cell in cells)))
        return parse_times(table, "time", **options).seconds.tolist()

    return parse_cells


@pytest.mark.parametrize(
    "cell",
    [
        "2025-02-03 11:00",
        "2025-02-03T11:00:00.000Z",
        "2025-02-03 12:00:00 GMT+0100",
        "2025-02-03 12:00 UTC+1",
        "2025-02-03 16:30 (UTC+05:30)",
        "2025-02-03 07:30:00 GMT−03:30",
        "2025-02-03 06:00:00-05",
        "2025-02-03 12:00:00 +0100 CET",
        "2025-02-03 12:00 CET",
        "2025-02-03 12:00 Europe/Berlin",
        "2025-02-03T12:00:00+01:00[Europe/Paris]",
        "20250203T120000+0100",
        "20250203110000",
        "Mon Feb 03 2025 12:00:00 GMT+0100 (Central European Standard Time)",
        "Mon Feb  3 06:00:00 EST 2025",
        "Mon, 03 Feb 2025 03:00:00 -0800",
        "Feb 3, 2025 6:00 AM EST",
        "3.2.2025 12:00 MEZ",
        *(int(EXPECTED) * 1000**power for power in range(4)),
    ],
)
def test_formats_give_the_same_instant(parse_cells, cell):
    assert parse_cells(cell) == [EXPECTED]


def test_time_zone_applies_only_to_dates_without_an_offset(parse_cells):
    cells = "2025-02-03 05:00", "2025-02-03 05:00 CST", "2025-02-03 11:00Z"
    assert parse_cells(*cells, time_zone="America/Chicago") == [EXPECTED] * 3


@pytest.mark.parametrize(
    ("cells", "time_zone", "message"),
    [
        (["2025-02-03 12:00 IST"], None, "line 2.*ambiguous or unknown time zone 'IST'"),
        (["2025-02-03 12:00 Europe/Nowhere"], None, "line 2.*unknown time zone"),
        (["2025-02-03 12:00"], "Berlin", "not an IANA time zone"),
        (["2025-03-30 02:30"], "Europe/Berlin", "does not exist"),
        (["2025-10-26 02:30"], "Europe/Berlin", "occurs twice"),
        ([1750000000000, 300], None, "line 3.*epoch milliseconds"),
    ],
)
def test_ambiguous_times_are_rejected(parse_cells, cells, time_zone, message):
    with pytest.raises(ValueError, match=message):
        parse_cells(*cells, time_zone=time_zone)
