from fractions import Fraction

import numpy as np
import pytest

from jaxent.files import read_table, write_table


@pytest.fixture
def make_table(write_file):
    """Return a function that builds a table with the given cells in the column `x`."""

    def make_table(*cells, **options):
        return read_table(
            write_file("id;x\n" + "".join(f"a;{cell}\n" for cell in cells)), **options
        )

    return make_table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "1.000.000"], [1234, 1e6]),
        (["−1e3", "1'000"], [-1000, 1000]),
        (["", "NA", "2"], [np.nan, np.nan, 2]),
    ],
)
def test_number_formats_are_parsed(make_table, cells, expected):
    np.testing.assert_array_equal(make_table(*cells).numbers("x", missing=True), expected)


def test_decimal_mark_comes_from_option_or_other_column(make_table, write_file):
    assert make_table("1,234", decimal=",").numbers("x") == [1.234]
    assert read_table(write_file("x;y\n1.234;0,5\n")).numbers("x") == [1234]
    assert read_table(write_file("x,y\n1.234,1\n")).numbers("x") == [1.234]


def test_text_cells_of_a_sheet_may_group_thousands_with_points(tmp_path):
    path = tmp_path / "a.xlsx"
    write_table(path, {"x": ["1.200", "35"], "y": ["1.234,25", "0,5"], "z": [1.234, 2]})
    table = read_table(path)
    assert table.numbers("x").tolist() == [1200, 35]
    assert table.numbers("z").tolist() == [1.234, 2]
    write_table(path, {"x": ["1.200", "35"], "z": [0.5, 2]})
    assert read_table(path).numbers("x").tolist() == [1.2, 35]
    assert read_table(path, decimal=",").numbers("x").tolist() == [1200, 35]


def test_integers_and_fractions_are_exact(make_table):
    assert make_table(2**60 + 1, "", "3.0").integers("x", missing=True) == [2**60 + 1, None, 3]
    assert make_table("9/2", "4.5", "0.1").fractions("x") == [4.5, 4.5, Fraction(1, 10)]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-13 13:05",
        "2024-03-13T14:05:00+01:00",
        "13/03/2024 13:05",
        "3/13/24 1:05 PM",
        "13.3.2024 13:05:00",
        "13 Mar 2024 13:05",
        "1710335100",
    ],
)
def test_time_formats_are_parsed(make_table, cell):
    assert make_table(cell).times("x") == [1710335100]


@pytest.mark.parametrize(
    ("method_name", "cells", "problem"),
    [
        ("numbers", ["1", "1,234"], "may be 1234 or 1.234"),
        ("numbers", ["1", "1.234"], "may be 1234 or 1.234"),
        ("numbers", ["1.5", "2,5"], "is not a number with the decimal mark '.'"),
        ("numbers", ["1", "1_0"], "is not a number"),
        ("numbers", ["1", "nan"], "is not a number"),
        ("numbers", ["1", "1e999"], "is too large"),
        ("integers", ["1", "1.5"], "is not an integer"),
        ("integers", ["1", "1.15292E+18"], "has lost its last digits"),
        ("fractions", ["1", "1/0"], "divides by zero"),
        ("times", ["01/01/2024", "01/02/2024"], "may have the day or the month first"),
        ("times", ["13/01/2024", "01/13/2024"], "has its day and month in an unexpected order"),
        ("times", ["2024-01-01", "now"], "is not a date"),
        ("times", ["2024-01-01", "2024-02-31"], "is not a date"),
    ],
)
def test_errors_name_file_line_column_and_value(make_table, method_name, cells, problem):
    with pytest.raises(ValueError, match="line 3") as error_info:
        getattr(make_table(*cells), method_name)("X")
    assert f"in.csv, line 3, column 'x': '{cells[1]}' {problem}" in str(error_info.value)


def test_serial_day_numbers_are_rejected(make_table):
    with pytest.raises(ValueError, match="serial day number"):
        make_table(45364, 45364.00347).times("x")


def test_lines_count_blank_rows_and_breaks_in_cells(write_file):
    with pytest.raises(ValueError, match="line 5, column 'b': the empty cell"):
        read_table(write_file('a,b\n"x\ny",1\n\nz,\n')).labels("b")


def test_exact_spelling_disambiguates_column_names(write_file):
    table = read_table(write_file("x,X,y,y\n1,2,3,4\n"))
    assert table.integers("X") == [2]
    with pytest.raises(ValueError, match="2 columns named 'y'"):
        table.labels("y")
    with pytest.raises(ValueError, match="no column 'z'"):
        table.labels("z")


@pytest.mark.parametrize(
    "cell", ["-nan", "+NaN", "-nan(ind)", "NaNQ", "1.#QNAN", "-1.#IND00", "<NA>", "\\N", "U", "."]
)
def test_missing_number_spellings(write_file, cell):
    table = read_table(write_file(f"t,x\n0,15\n1,{cell}\n"))
    assert table.numbers("x", missing=True) == pytest.approx([15, float("nan")], nan_ok=True)
    assert table.integers("x", missing=True) == [15, None]
    with pytest.raises(ValueError, match="line 3"):
        table.numbers("x")
