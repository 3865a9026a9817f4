import numpy as np
import pytest

from jaxent import monitor
from tests.compilation import record_compilations
from tests.monitor.small_network import FLOW_COUNT, MEAN, ROUTING, replay_published


def test_monitor_matches_replay(flows):
    run, stream = (
        replay_published(flows, seed=3),
        monitor.Monitor(ROUTING, estimator="published", seed=3),
    )
    for truth, measured, expected in zip(flows, run.measured, run.estimates, strict=True):
        assert stream.choose().tolist() == stream.choose().tolist() == measured.tolist()
        estimate = stream.update(ROUTING @ truth, {j: truth[j] for j in measured})
        np.testing.assert_allclose(estimate.flows, expected, rtol=1e-9)
        assert estimate.lower is None


def test_seeds_add_an_axis_and_progress_changes_nothing():
    flows, progress_counts = monitor.simulate(monitor.Dynamics(MEAN), 299), []
    runs = replay_published(flows, seeds=[4, 5, 6], progress=progress_counts.append)
    assert progress_counts == [100, 200, 299]
    assert np.array_equal(runs.measured[1], replay_published(flows, seed=5).measured)
    assert not np.array_equal(runs.measured[0], runs.measured[1])


def test_second_replay_compiles_nothing(flows):
    replay_published(flows)
    with record_compilations() as compiled:
        replay_published(flows[::-1] * 2, seed=9)
    assert not compiled


def test_estimates_ignore_later_intervals_and_unmeasured_flows(flows):
    run, other = replay_published(flows), flows.copy()
    other[20:] *= 3
    null_vector = np.linalg.svd(np.vstack([ROUTING, np.eye(FLOW_COUNT)[run.measured[10]]]))[2][-1]
    other[10] += 5 * null_vector
    np.testing.assert_allclose(
        replay_published(other).estimates[:20], run.estimates[:20], rtol=1e-7
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": FLOW_COUNT + 1}, "only 16 measurements"),
        ({"k": -1}, "k must be"),
        ({"policy": "best"}, "policy must be one of"),
        ({"routing": ROUTING[:, 1:]}, "flows has shape"),
        ({"routing": np.nan * ROUTING}, "routing has nan at link 0"),
        ({"flows": np.full((2, FLOW_COUNT), np.nan)}, "flows has nan at interval 0, flow 0"),
    ],
)
def test_error_names_malformed_argument(flows, settings, message):
    with pytest.raises(ValueError, match=message):
        replay_published(**{"flows": flows, **settings})
