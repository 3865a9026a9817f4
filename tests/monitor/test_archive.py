import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxent import monitor
from tests.line import COUNTS, FLOWS, NETWORK

SETTINGS = {"estimator": "published"}


@pytest.fixture(scope="module")
def run():
    return monitor.replay(NETWORK, FLOWS, seeds=[0], **SETTINGS)


def test_track_matches_monitor_across_segments():
    live, measured, estimates = monitor.Monitor(NETWORK, **SETTINGS), [], []
    rows = np.arange(150) % len(FLOWS)
    for row in rows:
        measured.append(live.choose())
        estimates.append(live.update(COUNTS[row], {j: FLOWS[row, j] for j in measured[-1]}).flows)
    tracked = monitor.track(
        NETWORK, COUNTS[rows], monitor.revealed(FLOWS[rows], measured), **SETTINGS
    )
    assert_allclose(tracked.flows, estimates, rtol=1e-6)


def test_smooth_reduces_error_and_satisfies_observations(run):
    measured, progress_counts = monitor.revealed(FLOWS, run.measured[0]), []
    smoothed = monitor.smooth(
        NETWORK, COUNTS, measured, progress=progress_counts.append, **SETTINGS
    ).flows
    assert monitor.nmae(smoothed, FLOWS) < 0.7 * monitor.nmae(run.estimates[0], FLOWS)
    assert_allclose(smoothed @ NETWORK.routing.T, COUNTS, rtol=1e-6)
    assert_allclose(smoothed[~np.isnan(measured)], measured[~np.isnan(measured)])
    assert progress_counts == sorted(progress_counts)
    assert progress_counts[-1] == len(FLOWS)


def test_failed_interval_does_not_affect_others():
    counts = COUNTS.copy()
    counts[7, -1] *= 2
    smoothed = monitor.smooth(NETWORK, counts, **SETTINGS)
    assert list(np.flatnonzero(~smoothed.success)) == [7]
    assert list(np.flatnonzero(np.isnan(smoothed.flows).any(axis=1))) == [7]


def test_revealed_ignores_padding():
    assert_allclose(monitor.revealed([[1, 2, 3]], [[1, -1]]), [[np.nan, 2, np.nan]])
