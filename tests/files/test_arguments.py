"""Tests that each invalid argument raises an error that names it."""

import io

import jax
import numpy as np
import pandas as pd
import pytest

import jaxent
from jaxent import files
from jaxent.monitor import Network

LINKS = ["a->b", "b->a"]
FRAME = pd.DataFrame({"x": [1]})


def read_counts_table():
    return files.read_table("counts.csv")


def read_polls(link_names=LINKS, bits=32, **options):
    return files.read_counters("counts.csv", link_names, bits=bits, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: files.read_table(None), "path must be"),
        (lambda: files.read_table(FRAME), "path must be"),
        (lambda: files.read_table(io.StringIO("x")), "path must be"),
        (lambda: files.read_table("."), "Cannot read"),
        (lambda: files.read_table("absent.csv"), "Cannot read absent.csv"),
        (lambda: files.read_table("counts.csv", "time"), "columns must be a list"),
        (lambda: files.read_table("counts.csv", None), "columns must be a list"),
        (lambda: files.read_table("counts.csv", [0]), "entry of columns"),
        (lambda: files.read_table("counts.csv", sheet=0), "sheet must be"),
        (lambda: files.read_table("counts.csv", separator="tab"), "separator must be"),
        (lambda: files.read_table("counts.csv", separator="\n"), "separator must be"),
        (lambda: files.read_table("counts.csv", separator=1), "separator must be"),
        (lambda: files.read_table("counts.csv", decimal=";"), "decimal must be"),
        (lambda: files.read_table("counts.csv", encoding=None), "encoding must be"),
        (lambda: files.read_table("counts.csv", encoding="utf-9"), "unknown encoding"),
        (lambda: read_counts_table().numbers(0), "column name"),
        (lambda: read_counts_table().labels(LINKS), "column name"),
        (lambda: read_counts_table().times(None), "column name"),
        (lambda: read_counts_table().times("time", day_first="no"), "day_first must be"),
        (lambda: read_counts_table().first_of(LINKS), "column name"),
        (lambda: read_counts_table().error(2, "time", "is invalid"), "row must be"),
        (lambda: read_counts_table().error("time", 0, "is invalid"), "row must be"),
        (lambda: read_counts_table().require("time", [True], "is invalid"), "valid must be"),
        (lambda: read_counts_table().select_rows([0, 1]), "mask must be"),
        (lambda: read_counts_table().replace_cells([["1"]]), "cells must have shape"),
        (lambda: files.read_link_counts(LINKS, "counts.csv"), "link_names must be"),
        (lambda: files.read_link_counts("counts.csv", Network.random(2)), "link_names must be"),
        (lambda: files.read_link_counts("counts.csv", []), "link_names must contain"),
        (lambda: files.read_link_counts("counts.csv", [("a", "b")]), "entry of link_names"),
        (lambda: files.read_link_counts("counts.csv", LINKS, time_zone=1), "IANA time zone"),
        (lambda: files.read_link_counts("counts.csv", LINKS, sep=";"), "Unknown argument 'sep'"),
        (lambda: read_polls(None), "link_names must be"),
        (lambda: read_polls(bits="32"), "bits"),
        (lambda: read_polls(interval="5min"), "interval must be"),
        (lambda: read_polls(interval=0), "interval must be"),
        (lambda: read_polls(capacities=[1, 2, 3]), "capacities must be"),
        (lambda: read_polls(capacities={"a->b": 1}), "capacities must be"),
        (lambda: jax.jit(lambda x: read_polls(capacities=x))(np.ones(2)), "capacities must be"),
        (lambda: files.read_topology([("a", "b")]), "path must be"),
        (lambda: files.read_topology("a.gml", direted=True), "Unknown argument 'direted'"),
        (lambda: files.read_topology("counts.csv"), "no column 'source'"),
        (lambda: files.read_traffic(None), "path must be"),
        (lambda: files.read_traffic("counts.csv"), "not an .npz archive"),
        (lambda: files.write_table(FRAME, "out.csv"), "path must be"),
        (lambda: files.write_table("out.csv", None), "table must be"),
        (lambda: files.write_table("out.csv", read_counts_table()), "table must be"),
        (lambda: files.write_table("out.csv", {"x": [1], "y": [1, 2]}), "table must be"),
        (lambda: files.write_table("out.csv", {"x": 1}), "table must be"),
        (lambda: files.write_table("out.csv", FRAME, inputs=[read_counts_table()]), "of inputs"),
        (lambda: files.check_output(["counts.csv"], "out.csv"), "output must be"),
        (lambda: jaxent.load(None), "path"),
    ],
)
def test_invalid_argument_is_named(write_file, monkeypatch, call, message):
    path = write_file("time,a->b,b->a\n0,1,2\n300,3,4\n", "counts.csv")
    monkeypatch.chdir(path.parent)
    with pytest.raises((TypeError, ValueError), match=message) as error_info:
        call()
    assert "Tracer" not in str(error_info.value)
