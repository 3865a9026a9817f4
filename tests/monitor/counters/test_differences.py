import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from jaxent.monitor.counters import Span, increments, regular_edges

WRAP, RESET = [4294967000, 704], [3000000000, 5000]


@pytest.mark.parametrize(
    ("readings", "options", "count", "status"),
    [
        (WRAP, {"uptime": [900, 1200]}, 1000, Span.WRAPPED),
        (WRAP, {"capacity": 1e7}, 1000, Span.WRAPPED),
        (WRAP, {}, nan, Span.AMBIGUOUS),
        (RESET, {"uptime": [900, 20]}, nan, Span.RESET),
        (RESET, {"uptime": [10, 20]}, nan, Span.RESET),
        ([5, 9], {"uptime": [900, 20]}, nan, Span.RESET),
        (RESET, {"capacity": 1e7}, nan, Span.RESET),
        (RESET, {"bits": 64}, nan, Span.RESET),
        ([0, 1000], {"capacity": 1e9}, nan, Span.AMBIGUOUS),
        ([0, 1000], {"capacity": 1e9, "bits": 64}, 1000, Span.COUNTED),
        ([0, 10**9], {"capacity": 1e7}, nan, Span.OVER_CAPACITY),
        ([2**60, 2**60 + 100], {"bits": 64}, 100, Span.COUNTED),
        (np.array([2**64 - 101, 2**64 - 1], np.uint64), {"bits": 64}, 100, Span.COUNTED),
    ],
)
def test_single_span_has_expected_count_and_status(readings, options, count, status):
    result = increments([0, 300], readings, **{"bits": 32} | options)
    assert_array_equal(result.counts, [count])
    assert result.status == (status,)


def test_counting_resumes_after_reset():
    result = increments([0, 300, 600], [*RESET, 8000], bits=32, uptime=[900, 20, 320])
    assert_array_equal(result.counts, [nan, 3000])
    assert_array_equal(result.resample([0, 300, 450, 600, 900]), [nan, 1500, 1500, nan])


@pytest.mark.parametrize("missed", [None, nan])
def test_span_extends_across_missed_poll(missed):
    result = increments([0, 300, 600], [2**60, missed, 2**60 + 6000], bits=64)
    assert_array_equal(result.rates, [10])
    assert_array_equal(result.resample([-300, 0, 300, 600]), [nan, 3000, 3000])


def test_rates_handle_duplicate_and_unsorted_times():
    times = np.datetime64("2024-01-01", "ms") + np.array([0, 610, 290, 290], "m8[s]")
    assert_array_equal(increments(times, [0, 6100, 2900, 2900], bits=32).rates, [10, 10])
    assert_array_equal(regular_edges([10, 310, 650], 300), [10, 310, 610])


def test_counter_without_readings_gives_nan():
    assert_array_equal(increments([0, 300], [None, None], bits=32).resample([0, 300]), [nan])


@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 2**32 - 1)), min_size=1))
def test_wraps_and_resampling_conserve_bytes(spans):
    times, totals = np.cumsum([(0, 0), *spans], axis=0).T
    totals += 1
    assume(((totals + 1) % 2**32 > 1).all())  # 0 and all ones may be failed polls.
    result = increments(times, totals % 2**32, bits=32, uptime=times + 50)
    assert_array_equal(result.counts, np.diff(totals))
    edges = np.linspace(0, times[-1], 5)
    assert_allclose(result.resample(edges), np.diff(np.interp(edges, times, totals)), atol=1e-3)


@pytest.mark.parametrize(
    ("reading", "bits", "message"),
    [(2.0**60, 64, "lost digits"), (2**32, 32, "no 32-bit"), (-1, 64, "-1"), (0.5, 64, "0.5")],
)
def test_invalid_reading_raises(reading, bits, message):
    with pytest.raises(ValueError, match=f"Reading 1 .*{message}"):
        increments([0, 300], [0, reading], bits=bits)


@settings(derandomize=True, max_examples=60)
@given(st.sampled_from([32, 64]), st.lists(st.sampled_from([None, 0, -1]), min_size=9, max_size=9))
def test_failed_polls_never_change_a_count(bits, failures):
    assume(failures.count(None) >= 2)
    times = 300 * np.arange(9)
    readings = [
        3 * 10**9 + 3000 * i if failure is None else failure % 2**bits
        for i, failure in enumerate(failures)
    ]
    valid = np.flatnonzero([failure is None for failure in failures])
    counts = increments(times, readings, bits=bits, uptime=times + 10**6).resample(times)
    assert_allclose(counts[valid[0] : valid[-1]], 3000)
    assert np.isnan(np.delete(counts, range(valid[0], valid[-1]))).all()


@pytest.mark.parametrize(
    ("readings", "uptime", "expected"),
    [
        ([0, 0, 0, 0], None, [0, 0, 0]),
        ([0, 0, 3000, 6000], None, [0, 3000, 3000]),
        ([2**32 - 3000, 0, 2000, 6000], [900, 1200, 1500, 1800], [3000, 2000, 4000]),
        ([2000, 0, 3000, 6000], [900, 10, 310, 610], [nan, 3000, 3000]),
        ([10**9, 0, 10**9 + 6000, 10**9 + 9000], [900, 0, 1500, 1800], [3000] * 3),
        ([2**32 - 1] * 4, None, [nan] * 3),
    ],
)
def test_context_distinguishes_zero_from_failed_poll(readings, uptime, expected):
    times = [0, 300, 600, 900]
    assert_allclose(increments(times, readings, bits=32, uptime=uptime).resample(times), expected)


@settings(derandomize=True, max_examples=60)
@given(st.integers(1, 2399), st.lists(st.booleans(), min_size=9, max_size=9))
def test_reboot_is_never_counted_when_uptime_has_gaps(boot_time, has_uptime):
    assume(any(has_uptime))
    times = 300 * np.arange(9)
    uptime = np.where(times < boot_time, times + 10**6, times - boot_time)
    readings = np.where(times < boot_time, 4 * 10**9 + 10 * times, 1 + 10 * uptime)
    counts = increments(
        times, readings, bits=32, uptime=np.where(has_uptime, uptime, nan), capacity=1e8
    ).counts
    assert_array_equal(counts, np.where(np.diff(uptime) < 0, nan, 3000))


@pytest.mark.parametrize(("offset", "expected"), [(0, 3000), (2, 3000), (-90, nan)])
def test_uptime_rollover_is_distinguished_from_reboot(offset, expected):
    uptime = [2**32 / 100 - 100, 200 + offset, 500 + offset]
    result = increments([0, 300, 600], [2**32 - 10, 2990, 5990], bits=32, uptime=uptime)
    assert_array_equal(result.counts, [expected, 3000])


def test_clock_step_has_no_count():
    result = increments([0, 300, 4200], [1, 11, 21], bits=64, uptime=[9000, 9300, 9600])
    assert result.status == (Span.COUNTED, Span.AMBIGUOUS)


@pytest.mark.parametrize(
    ("markers", "expected"), [([0, 0, 7, 7], [10, nan, 10]), ([0, nan, 7, 7], [nan, nan, 10])]
)
def test_discontinuity_has_no_count(markers, expected):
    result = increments([0, 1, 2, 3], [1, 11, 21, 31], bits=64, discontinuity_time=markers)
    assert_array_equal(result.counts, expected)
