import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent.files import read_link_counts, read_table, read_topology

LABELS = ["Total", "TOTAL:", "Sub-total", "Grand Total", "Sum", "All", "(all)", "Overall", "Gesamt"]


@given(
    counts=st.lists(st.integers(1, 500), min_size=6, max_size=6),
    label=st.sampled_from(LABELS),
    groups=st.sampled_from([("north", "south"), ("2020", "2021")]),
    data=st.data(),
)
def test_totals_in_any_position_are_dropped(tmp_path_factory, counts, label, groups, data):
    values = np.reshape(counts, (2, 3))
    details = [(*k, n) for k, n in zip(itertools.product(groups, "xyz"), counts, strict=True)]
    total_groups = [
        [(label, label, values.sum())],
        [(group, label, n) for group, n in zip(groups, values.sum(1), strict=True)],
        [(label, level, n) for level, n in zip("xyz", values.sum(0), strict=True)],
    ]
    totals = [row for total_rows in total_groups if data.draw(st.booleans()) for row in total_rows]
    rows = data.draw(st.permutations(details + totals))
    path = tmp_path_factory.mktemp("totals") / "in.csv"
    path.write_text("a,b,n\n" + "".join(f"{a},{b},{n}\n" for a, b, n in rows))
    table = read_table(path)
    assert list(table.lines) == [i for i, row in enumerate(rows, 2) if row in details]
    assert len(table.dropped_lines) == len(totals)
    assert len(read_table(path, keep_totals=True)) == len(rows)


@pytest.mark.parametrize(
    ("rows", "dropped_lines"),
    [
        ("a,x,1 a,y,2 a_Total,,3 b,x,4 b_Total,,4 Grand_Total,,7", (4, 6, 7)),
        ("a,x,1 a,y,2 Subtotal,,3 b,x,4 b,y,5 Subtotal,,9 Total,,12", (4, 7, 8)),
        ("Subtotal,,3 a,x,1 a,y,2 Subtotal,,9 b,x,4 b,y,5", (2, 5)),
        ("a,x,0 a,y,0 a,All,0 b,x,4 b,y,5 b,All,9", (4, 7)),
        ("a,x,33.3 a,y,33.3 b,x,33.3 Total,,100", (5,)),
        ("a,x,1 a,y,2 Subtotal_1,,3 b,x,4 b,y,5 Subtotal_2,,9", (4, 7)),
        ("0,x,4 1,y,5 2,z,7 3,All,16", (5,)),
        ("a,x,1/3 a,y,2/3 Total,,1", (4,)),
        ("a,All,1 a,Some,2 b,All,4 b,Some,7 Total,,14", (6,)),
        ("a,All,1 a,Some,1 b,All,1 b,Some,1", ()),
        ("a,Shell,9 a,Total,5 a,BP,3 b,Shell,2 b,BP,4 b,Total,1", ()),
        ("a,Total_Recall,4 a,Alien,5 a,Up,3", ()),
        ("a,All,9 a,Some,5 a,None,3", ()),
        ("a,None,1 a,Some,2 a,All,3 a,Most,4", ()),
        ("none,0,0 x,1,0 y,0,1 both,1,1", ()),
    ],
)
def test_only_confirmed_totals_are_dropped(write_file, rows, dropped_lines):
    text = "a,b,n\n" + rows.replace(" ", "\n").replace("_", " ")
    assert read_table(write_file(text)).dropped_lines == dropped_lines


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("Total,,9 a,x,1 a,y,2", 2),
        ("a,x,1 All,All,9 a,y,2", 3),
        ("a,x,1 a,y,2 a,Total,3 b,x,4 b,y,5 b,Total,20", 7),
        ("a,x,1 a,y,2 Total,,", 4),
        ("a,x,1 a,y,2 a,Total_persons,4", 4),
        ("none,0,5 one,1,9 two,2,4 all,3,6", 5),
        ("a,x,1 a,Total,1 b,y,2 b,Total,2", 3),
    ],
)
def test_unconfirmed_total_raises(write_file, rows, line):
    with pytest.raises(ValueError, match=f"line {line}.* marks a row of totals"):
        read_table(write_file("a,b,n\n" + rows.replace(" ", "\n").replace("_", " ")))


def test_link_counts_skip_totals(write_file):
    history = read_link_counts(write_file("time,a->b\nTotal,30\n0,10\n300,\n600,20\n"), ["a->b"])
    np.testing.assert_array_equal(history.counts[:, 0], [10, np.nan, 20])


def test_topology_distinguishes_totals_from_nodes(write_file):
    header = "source,target,capacity\n"
    assert read_topology(write_file(header + "a,b,1\nTotal,,3\nb,c,2\n")).node_names == tuple("abc")
    assert "Total" in read_topology(write_file(header + "a,b,1\nb,Total,7\n")).node_names
    with pytest.raises(ValueError, match=r"line 4.* a node or a subtotal"):
        read_topology(write_file(header + "a,b,1\na,c,2\na,Total,3\n"))
