import gzip

import openpyxl
import pytest

from jaxent.files import grids, read_table
from tests import shared

REFERENCE_CSV = "level,total\nNA,1234.5\n007,2\n"


@pytest.mark.parametrize("columns", [(), ["level", "total"]])
@pytest.mark.parametrize(
    "text",
    [
        REFERENCE_CSV,
        "\ufeff" + REFERENCE_CSV.replace("\n", "\r\n"),
        REFERENCE_CSV.replace("\n", "\r"),
        REFERENCE_CSV.replace(",", "\t"),
        "sep=;\nlevel;total\nNA;1.234,5\n007;2",
        ' LEVEL , Total ,\n\n"NA" , "1,234.5",\n,,\n007 ,2,\n\n',
        "Margins\n\n" + REFERENCE_CSV,
        "Margins, 2024\n\n" + REFERENCE_CSV,
        "Margins, by level;\n;\nlevel;total\nNA;1 234,5\n007;2\n",
    ],
)
def test_csv_dialects_parse_to_same_values(write_file, text, columns):
    table = read_table(write_file(text), columns)
    assert table.labels("level").tolist() == ["NA", "007"]
    assert table.numbers("total").tolist() == [1234.5, 2]


def test_named_columns_find_the_header_under_a_wide_title(write_file):
    assert read_table(write_file("Source:,census\n" + REFERENCE_CSV), ["total"]).lines.tolist() == [
        3,
        4,
    ]


def test_labels_are_unicode_normalised(write_file):
    table = read_table(write_file("x\nZu\u0308rich\u00a0west\nZürich west\n"))
    assert set(table.labels("x")) == {"Zürich west"}


def test_excel_sheet_selection_and_cell_formats(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("Data")
    for row in [["Margins"], [], [None, "level", "total"], [None, "NA", 1.234], [None, 7, 2]]:
        sheet.append(row)
    sheet["B5"].number_format = "000"
    workbook.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert table.labels("level").tolist() == ["NA", "007"]
    assert table.numbers("total").tolist() == [1.234, 2]
    assert table.lines.tolist() == [4, 5]
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="Specify which sheet"):
        read_table(tmp_path / "a.xlsx")
    assert len(read_table(tmp_path / "a.xlsx", sheet="data")) == 2


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("a,b\n", "a.csv", "no rows"),
        ("1,2\n3,4\n", "a.csv", "line 1: expected column names"),
        ("a,b\nx,1,5\ny,2,5\n", "a.csv", "line 2: '5' is beyond"),
        ('a,b\n"x,1\ny,2\n', "a.csv", "quote that is not closed"),
        (b"a\nZ\xfcrich\n", "a.csv", "not utf-8"),
        (REFERENCE_CSV, "a.xlsx", "not an Excel workbook"),
        (gzip.compress(REFERENCE_CSV.encode(), mtime=0)[:-9], "a.csv.gz", "Cannot read"),
    ],
)
def test_invalid_file_raises(write_file, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(content, name))


def test_size_limit_applies_after_decompression(write_file, monkeypatch):
    monkeypatch.setattr(grids, "MAX_BYTES", 200)
    for path in (
        write_file(REFERENCE_CSV * 99),
        write_file(gzip.compress(REFERENCE_CSV.encode() * 99), "a.csv.gz"),
    ):
        with pytest.raises(ValueError, match="limit of 200 bytes"):
            read_table(path)


def test_real_corpus_is_read_without_loss():
    path = shared.get_path("data/classify/ppattach_training.tsv.gz")
    rows = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
    assert read_table(path).to_frame().to_numpy().tolist() == rows[1:]
