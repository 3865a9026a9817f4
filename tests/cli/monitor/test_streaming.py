import io
import json
import types
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from jaxent.cli.monitor import protocol, streaming
from jaxent.monitor import Monitor
from tests.line import COUNTS, FLOWS, NETWORK

LINES = [
    json.dumps(
        {
            "time": f"2024-03-01T00:{5 * t:02}",
            "counts": dict(zip(NETWORK.link_names, COUNTS[t], strict=True)),
            "measured": {NETWORK.flow_names[t]: FLOWS[t, t]},
        }
    )
    for t in range(5)
]
CHECKPOINT_OPTIONS = ("--checkpoint", "state", "--output", "log")


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def run_stream(run_cli, monkeypatch):
    """Return a function that streams lines, and returns the replies, or stderr on failure."""
    Path("links.csv").write_text("source,target\na,b\nb,c\nc,d\n")

    def run(lines, *options, exit_code=0):
        data = io.BytesIO("\n".join(lines).encode("latin-1"))
        monkeypatch.setattr("sys.stdin", types.SimpleNamespace(buffer=data))
        result = run_cli("monitor", "links.csv", "--stream", "--estimator", "published", *options)
        assert result.exit_code == exit_code, result.stderr
        return result.stderr if exit_code else parse_json_lines(result.stdout)

    return run


def parse_json_lines(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def test_replies_match_monitor_updates(run_stream):
    reference_monitor = Monitor(NETWORK, estimator="published")
    for t, reply in enumerate(run_stream(LINES)):
        assert_allclose(
            list(reply["flows"].values()),
            reference_monitor.update(COUNTS[t], {t: FLOWS[t, t]}).flows,
        )
        assert reply["measure"] == reference_monitor.choose_names()
    assert reference_monitor.intervals == 5


def test_malformed_lines_are_reported_and_do_not_change_state(run_stream, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_LINE_BYTES", 5000)
    prefix = '{"time": "2024-03-01T00:01", '
    expected_errors = {
        "{": "not JSON",
        "\xff": "not JSON",
        "[" * 4000: "not JSON",
        "[]": "must be an object",
        "0" * 20_000: "longer than",
        '{"counts": {}}': "must be present",
        '{"time": "soon", "counts": {}}': "ISO date",
        '{"interval": 9e99, "counts": {}}': 'ordered by "time"',
        prefix + '"counts": [1]}': "1 entries for 14 links",
        prefix + '"counts": {"a->b": Infinity}}': "finite",
        prefix + '"counts": {"a->b": 1, "a->b": 2}}': "twice",
        prefix + '"counts": {"a->b": "many"}}': "a->b",
        prefix + '"counts": {"a->b": [1, 2]}}': "a->b",
        prefix + '"counts": {}, "measured": {"a->c": {}}}': "a->c",
        prefix + '"counts": {}, "measures": {}}': "'measures'",
        prefix + '"counts": {}, "measured": {"16": 1}}': "no flow 16",
        prefix + '"counts": {}, "topology": "none.csv"}': "none.csv",
    }
    replies = run_stream([LINES[0], *expected_errors, "", *LINES[1:]], *CHECKPOINT_OPTIONS)
    for number, message in enumerate(expected_errors.values(), 2):
        assert replies[number - 1]["line"] == number
        assert message in replies[number - 1]["error"]
    assert [reply for reply in replies if "error" not in reply] == run_stream(LINES)


@pytest.mark.parametrize("step", ["save", "_append_log", "_send_reply"])
def test_crash_before_any_step_loses_and_repeats_no_interval(run_stream, monkeypatch, capsys, step):
    expected_replies = run_stream(LINES)
    owner = Monitor if step == "save" else streaming
    original, allowed_calls = getattr(owner, step), iter(range(3))

    def crash_on_fourth_call(*arguments):
        if next(allowed_calls, None) is None:
            raise SimulatedCrash
        original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, crash_on_fourth_call)
        with pytest.raises(SimulatedCrash):
            run_stream(LINES, *CHECKPOINT_OPTIONS)
    replies = parse_json_lines(capsys.readouterr().out)
    replies += run_stream(LINES[len(replies) :], *CHECKPOINT_OPTIONS)
    assert [reply["flows"] for reply in replies] == [reply["flows"] for reply in expected_replies]
    assert parse_json_lines(Path("log").read_text()) == expected_replies


def test_truncated_log_is_completed_and_old_lines_are_skipped(run_stream):
    run_stream(LINES[:3], *CHECKPOINT_OPTIONS)
    Path("log").write_bytes(Path("log").read_bytes()[:-50])
    replies = run_stream(LINES, *CHECKPOINT_OPTIONS)
    assert ["skipped" in reply for reply in replies] == [True, True, False, False, False]
    assert replies[2]["repeated"]
    assert parse_json_lines(Path("log").read_text()) == run_stream(LINES)


def test_new_routing_persists_after_restart(run_stream):
    Path("new.csv").write_text("source,target\nd,c\nc,b\nb,a\n")
    run_stream([LINES[0], LINES[1][:-1] + ', "topology": "new.csv"}'], *CHECKPOINT_OPTIONS)
    (reply,) = run_stream(LINES[2:3], *CHECKPOINT_OPTIONS)
    assert Monitor.load("state").network.link_names[0] == "d->c"
    assert_allclose(*(list(a["flows"].values()) for a in (reply, run_stream(LINES)[2])), rtol=1e-6)


def test_incompatible_checkpoint_is_rejected_and_unchanged(run_stream):
    run_stream(LINES[:1], *CHECKPOINT_OPTIONS)
    saved_bytes = Path("state").read_bytes()
    assert "--k 1, not 2" in run_stream(LINES, *CHECKPOINT_OPTIONS, "-k", "2", exit_code=2)
    Path("links.csv").write_text("source,target\na,b\n")
    assert "same flows" in run_stream(LINES, *CHECKPOINT_OPTIONS, exit_code=2)
    assert Path("state").read_bytes() == saved_bytes
    Path("state").write_bytes(saved_bytes[:100])
    assert "damaged" in run_stream(LINES, *CHECKPOINT_OPTIONS, exit_code=2)


def format_lines(timestamps, key="time"):
    return [json.dumps({key: timestamp, "counts": {"a->b": 10}}) for timestamp in timestamps]


@pytest.mark.parametrize(
    ("key", "timestamps"),
    [
        ("time", [1_700_000_000, 1_700_000_300_000, 1_700_000_600, 1_700_000_900]),
        ("time", ["2999-01-01", "2024-01-01", "2024-01-02", "2024-01-03"]),
        ("time", [0, 300, 86_400, 86_700, 1200, 1500]),
        ("interval", [1, 2, 9e99, 4, 5]),
    ],
)
def test_future_timestamp_neither_blocks_nor_counts_twice(run_stream, key, timestamps):
    lines = format_lines(timestamps, key)
    assert all("flows" in run_stream([line], *CHECKPOINT_OPTIONS)[0] for line in lines)
    assert all(
        "skipped" in reply or reply["repeated"] for reply in run_stream(lines, *CHECKPOINT_OPTIONS)
    )
    assert (
        Monitor.load("state").intervals
        == len(parse_json_lines(Path("log").read_text()))
        == len(lines)
    )


def test_replay_across_an_outage_counts_nothing_twice(run_stream):
    lines = format_lines([0, 300, 600, 10**6, 10**6 + 300])
    assert sum("skipped" in reply for reply in run_stream(lines + lines)) == 4


def test_checkpoint_without_order_history_recovers(run_stream):
    run_stream(format_lines([1, 10**9], "interval"), *CHECKPOINT_OPTIONS)
    monitor = Monitor.load("state")
    del monitor.notes["recent"], monitor.notes["outliers"]
    monitor.save("state")
    replies = run_stream(format_lines([3, 4, 5], "interval"), *CHECKPOINT_OPTIONS)
    assert ["flows" in reply for reply in replies] == [False, True, True]


def test_checkpoint_is_locked_against_a_second_writer(run_stream):
    Path("alias").symlink_to("state")
    with streaming._lock_checkpoint(Path("alias")):
        assert "state is locked" in run_stream(LINES, *CHECKPOINT_OPTIONS, exit_code=2)
    assert not Path("log").exists()
    assert len(run_stream(LINES, *CHECKPOINT_OPTIONS)) == len(LINES)


@pytest.mark.parametrize("option", ["--checkpoint", "--output"])
def test_unwritable_path_is_reported_before_the_monitor_starts(run_stream, option):
    Path("directory").mkdir()
    Path("links.csv").unlink()
    assert "Cannot write directory" in run_stream(LINES, option, "directory", exit_code=2)


def test_corrupt_interval_has_no_flows(run_stream):
    counts = COUNTS[:8] * [[10**6 if t == 6 else 1] for t in range(8)]
    lines = [json.dumps({"counts": row}) for row in counts.tolist()]
    replies = run_stream(lines, "--estimator", "learned")
    assert [t for t, reply in enumerate(replies) if reply["flows"] is None] == [6]
    assert (replies[6]["status"], replies[6]["upper"]) == ("corrupt", None)


def test_repeated_local_hour_is_counted_once_per_pass(run_stream):
    local_times = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    lines = [
        json.dumps({"time": f"2025-10-26 {local_time}", "counts": {"a->b": 10 + i}})
        for i, local_time in enumerate(local_times)
    ]
    for count in range(1, len(lines) + 1):
        run_stream(lines[:count], *CHECKPOINT_OPTIONS, "--time-zone", "Europe/Berlin")
        assert Monitor.load("state").intervals == count


def test_missed_intervals_advance_the_phase(run_stream):
    Path("past.csv").write_text("time,a->b\n2024-02-29T23:45,3\n2024-02-29T23:50,4\n")
    options = ("--history", "past.csv", "--period", "12", *CHECKPOINT_OPTIONS)
    replies = run_stream([LINES[0], LINES[1], LINES[4]], *options)
    assert [reply["faulty_links"] for reply in replies] == [[], [], []]
    # One interval is missed after the history, and two before the last line.
    assert Monitor.load("state").intervals == 6
