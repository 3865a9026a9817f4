import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent.files import read_table, write_table

LABELS = st.text("=+-@'\",;\t\n aé07", min_size=1).map(str.strip).filter(bool)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.xlsx"])
@given(rows=st.lists(st.tuples(LABELS, st.floats(-1e30, 1e30), st.integers(0, 2**64)), min_size=1))
def test_round_trip(tmp_path_factory, name, rows):
    path = tmp_path_factory.mktemp("out") / name
    labels, numbers, counts = map(list, zip(*rows, strict=True))
    write_table(path, {"label": labels, "number": numbers, "count": counts})
    table = read_table(path)
    assert table.labels("label").tolist() == labels
    assert table.numbers("number").tolist() == pytest.approx(numbers, rel=1e-15, abs=0)
    assert table.integers("count") == counts


def test_formulas_are_escaped(tmp_path):
    columns = {"=a": ["=1+1", "@x", "-5"]}
    write_table(tmp_path / "a.csv", columns)
    assert (tmp_path / "a.csv").read_text().split() == ["'=a", "'=1+1", "'@x", "-5"]
    write_table(tmp_path / "a.xlsx", columns)
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [cell.data_type for cell in cells] == ["s"] * 4


def test_input_is_never_overwritten(write_file, tmp_path):
    source = write_file("x\n1\n")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in "in.csv", "soft.csv", "hard.csv":
        with pytest.raises(ValueError, match="would overwrite the input"):
            write_table(tmp_path / name, {"y": [2]}, inputs=[None, source])
    for inputs in source, str(source):
        with pytest.raises(ValueError, match="would overwrite the input"):
            write_table(source, {"y": [2]}, inputs=inputs)
    assert source.read_text() == "x\n1\n"


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "cannot store"), ("a.pdf", "must end in")]
)
def test_rejected_table_creates_no_file(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        write_table(tmp_path / name, {"x": ["\x01"]})
    assert not list(tmp_path.iterdir())
