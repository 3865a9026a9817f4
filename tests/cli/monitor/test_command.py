from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxent import monitor
from tests.line import COUNTS, FLOWS, NETWORK

FLOW_NAMES = list(NETWORK.flow_names)


@pytest.fixture
def run_monitor(run_cli):
    names = {"od_names": FLOW_NAMES, "link_names": NETWORK.link_names}
    np.savez("set.npz", flows=FLOWS, routing=NETWORK.routing, **names)
    Path("links.csv").write_text("source,target,capacity\na,b,10\nb,c,10\nc,d,10\n")
    write_counts(COUNTS)
    return lambda arguments: run_cli("monitor", "--estimator", "published", *arguments.split())


def write_counts(counts):
    """Write `counts.csv` with its columns reversed, since links must match by name."""
    times = pd.Index(300 * np.arange(len(counts)), name="time")
    pd.DataFrame(counts, times, NETWORK.link_names).iloc[:, ::-1].to_csv("counts.csv")


def test_traffic_set_is_scored_and_outputs_are_written(run_monitor):
    result = run_monitor(
        "set.npz --unscored 10 --seeds 2 --json -o out.csv --cdf cdf.csv --plot c.png"
    ).json
    estimates = monitor.replay(NETWORK, FLOWS, estimator="published", seeds=[1]).estimates[0]
    error = monitor.top80_error(estimates[10:], FLOWS[10:])
    assert_allclose(result["by_seed"]["top80_error"][1], error)
    assert (result["scored"], result["failed"]) == (30, [])
    assert_allclose(pd.read_csv("out.csv").query("seed == 1")[FLOW_NAMES], estimates)
    assert_allclose(pd.read_csv("cdf.csv").share_of_traffic[10], result["within_10_percent"])
    assert Path("c.png").stat().st_size


def test_smoothing_lowers_the_error(run_monitor):
    assert (
        run_monitor("set.npz --smooth --json").json["nmae"]
        < run_monitor("set.npz --json").json["nmae"]
    )
    assert "top-80 error" in run_monitor("set.npz -o out.npz").stdout
    assert np.load("out.npz")["estimates"].shape == FLOWS.shape


def test_failed_intervals_are_reported_and_not_scored(run_monitor):
    result = run_monitor("set.npz --max-steps 0")
    assert result.exit_code == 4
    assert "40 (0, 1, 2," in result.stdout
    assert "top-80" not in result.stdout


def test_estimates_from_counts_and_measurements_match_track(run_monitor):
    Path("measured.csv").write_text(f"time,a->c\n600,{FLOWS[2, 2]}\n")
    result = run_monitor(
        "links.csv counts.csv --measured measured.csv --rows 1:30 -o out.csv --plot map.png"
    )
    measured = np.full_like(FLOWS, np.nan)
    measured[2, 2] = FLOWS[2, 2]
    expected = monitor.track(NETWORK, COUNTS[1:30], measured[1:30], estimator="published").flows
    assert result.exit_code == 0
    assert "The largest flows at time 8700" in result.stdout
    assert_allclose(pd.read_csv("out.csv")[FLOW_NAMES], expected)


def test_inconsistent_counts_fail_only_their_interval(run_monitor):
    write_counts(COUNTS * np.where(np.arange(COUNTS.size).reshape(40, -1) == 27, 2, 1))
    result = run_monitor("links.csv counts.csv -o out.csv")
    assert result.exit_code in (3, 4)
    assert "1 (300)" in result.stdout
    assert "--noise" in result.stderr
    assert list(pd.read_csv("out.csv")["a->b"].isna()) == [t == 1 for t in range(40)]


def test_raw_counters_give_the_same_estimates_as_counts(run_monitor):
    counts = (1e5 * FLOWS).astype(int) @ NETWORK.routing.astype(int).T
    write_counts(counts)
    expected = run_monitor("links.csv counts.csv --json").json["estimates"]
    write_counts((2**32 - 10**8 + np.vstack([0 * counts[0], counts.cumsum(axis=0)])) % 2**32)
    arguments = "links.csv counts.csv --json --counters 32 --capacity-unit Mbit/s --capacity 1e7"
    assert_allclose(run_monitor(arguments).json["estimates"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("links.csv", "not a traffic set"),
        ("set.npz -o set.npz", "overwrite"),
        ("set.npz --rows 50:60 -o out.pdf", "out.pdf: its name must end in"),
        ("set.npz --rows 50:60 --cdf cdf.npz", "cdf.npz: its name must end in"),
        ("set.npz --rows 50:60", "none of the 40"),
        ("set.npz --rows ten", "FIRST:END"),
        ("set.npz --unscored 40", "none of the 40"),
        ("set.npz --policy best", "policy must be one of"),
        ("set.npz --estimator gravity -k 1", "uses no measurements"),
        ("set.npz --checkpoint c", "--checkpoint needs --stream"),
        ("links.csv counts.csv --cdf c.csv", "--cdf needs known flows"),
        ("links.csv counts.csv --interval 60", "--interval needs --counters"),
        ("links.csv counts.csv --counters 32", "--capacity-unit"),
        ("links.csv --stream --smooth", "--smooth cannot be used with --stream"),
    ],
)
def test_invalid_options_report_exit_code_and_cause(run_monitor, arguments, message):
    result = run_monitor(arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_corrupt_interval_has_no_estimate(run_monitor):
    write_counts(COUNTS[:8] * [[10**6 if t == 6 else 1] for t in range(8)])
    result = run_monitor("links.csv counts.csv --estimator learned --json -o out.csv").json
    assert (result["corrupt"], set(result["estimates"][6])) == (["1800"], {None})
    table = pd.read_csv("out.csv")
    assert list(table.index[table.iloc[:, 3:].isna().all(axis=1)]) == [6]
    assert table.status[6] == "corrupt"


def test_time_zone_aligns_counts_and_measurements(run_monitor):
    Path("counts.csv").write_text("time,a->b\n2025-07-01 12:00,10\n")
    Path("measured.csv").write_text("time,a->c\n2025-07-01T10:00Z,4\n")
    result = run_monitor(
        "links.csv counts.csv --measured measured.csv --time-zone Europe/Berlin --json"
    )
    assert_allclose(result.json["estimates"][0][FLOW_NAMES.index("a->c")], 4)


def test_history_table_and_traffic_set_match_the_argument(run_monitor):
    history = pd.DataFrame(FLOWS[:4], pd.Index([-1500, -1200, -900, -600], name="time"), FLOW_NAMES)
    history.iloc[:, ::-1].to_csv("past.csv")
    expected = monitor.track(NETWORK, COUNTS, estimator="published", history=FLOWS[:4]).flows
    assert_allclose(
        run_monitor("links.csv counts.csv --history past.csv --json").json["estimates"], expected
    )
    run = monitor.replay(NETWORK, FLOWS[10:], estimator="published", history=FLOWS[:10])
    result = run_monitor("set.npz --rows 10:40 --history set.npz --json").json
    assert_allclose(result["nmae"], monitor.nmae(run.estimates, FLOWS[10:]))
    assert "must start after 0" in run_monitor("set.npz --history set.npz").stderr
    history.rename(index={-600: 0}).to_csv("past.csv")
    assert "not before" in run_monitor("links.csv counts.csv --history past.csv").stderr


@pytest.mark.slow
def test_missing_rows_keep_the_phase_and_faulty_links_are_named(run_monitor, run_cli):
    counts = COUNTS.copy()
    counts[30:, 0] = 0
    write_counts(counts)
    pd.read_csv("counts.csv").drop([7, 8]).to_csv("counts.csv", index=False)
    past = pd.DataFrame(FLOWS[:9], pd.Index(300 * np.arange(-12, -3), name="time"), FLOW_NAMES)
    past.to_csv("past.csv")
    arguments = "links.csv counts.csv --history past.csv --period 6 -o out.csv"
    assert "1 (a->b)" in run_cli("monitor", *arguments.split()).stdout
    counts[[7, 8]], history = np.nan, np.vstack([FLOWS[:9], np.full((3, 16), np.nan)])
    expected = monitor.track(NETWORK, counts, history=history, period=6).flows
    table = pd.read_csv("out.csv")
    assert_allclose(table[FLOW_NAMES], np.delete(expected, [7, 8], axis=0), rtol=1e-6)
    assert table["faulty_links"].fillna("").tolist() == [""] * 28 + ["a->b"] * 10
