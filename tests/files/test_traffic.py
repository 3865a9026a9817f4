import numpy as np
import pytest

from jaxent.files import read_link_counts, read_traffic

LINKS = ["a->b", "b->a", "in:a"]


def test_counts_are_matched_by_name_and_sorted_by_time(write_file):
    history = read_link_counts(write_file("B -> A;Time;a->b\n;300;0\n2,5;0;1\n"), LINKS)
    np.testing.assert_array_equal(history.counts, [[1, 2.5, np.nan], [0, np.nan, np.nan]])
    assert (history.time_labels, history.absent) == (("0", "300"), ("in:a",))


def test_extra_columns_are_ignored_when_every_link_has_a_column(write_file):
    history = read_link_counts(write_file("a->b,b->a,in:a,note\n1,2,3,fine\n"), LINKS)
    assert (history.counts.tolist(), history.times) == ([[1, 2, 3]], None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a->b,b->x\n1,2\n", "'b->x' matches no link"),
        ("a->b,b->a\n1,-2\n", "line 2, column 'b->a': '-2' is negative"),
        ("time,a->b\n0,1\n0,2\n", "line 3.* repeats the time"),
    ],
)
def test_invalid_link_counts_raise(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_link_counts(write_file(text), LINKS)


def test_only_flows_and_routing_are_required(tmp_path):
    np.savez(tmp_path / "a.npz", flows=[[1, 2]], routing=[[1, 1]])
    traffic = read_traffic(tmp_path / "a.npz")
    assert (traffic.flows.tolist(), traffic.interval, traffic.unit) == ([[1, 2]], None, None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "no array 'flows'"),
        ({"flows": [[1, 2, 3]]}, r"needs \(intervals, 2\)"),
        ({"flows": [[1, np.nan]], "od_names": ["x", "y"]}, "has nan at row 0, flow 'y'"),
        ({"flows": [[1, 2]], "interval_s": -1}, "one positive number"),
    ],
)
def test_invalid_archive_raises(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", routing=[[1, 1]], **arrays)
    with pytest.raises(ValueError, match=message):
        read_traffic(tmp_path / "a.npz")
