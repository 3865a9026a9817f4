import numpy as np
import pytest

import jaxent
from jaxent import Status, monitor
from tests import shared
from tests.monitor.small_network import FLOW_COUNT, ROUTING, replay_published


def test_each_estimate_projects_the_last_with_the_measured_flow_fixed(flows):
    run = replay_published(flows)
    (selected,), prior = run.measured[5], run.estimates[4]
    matrix = np.vstack([ROUTING, np.eye(FLOW_COUNT)[selected]])
    assert run.estimates[5, selected] == flows[5, selected]
    np.testing.assert_allclose(
        run.estimates[5], jaxent.project(matrix, matrix @ flows[5], prior).x, 1e-5
    )


def test_failed_projection_is_reported_and_excluded_from_memory(flows):
    counts = flows @ ROUTING.T
    counts[7, -1] *= 2
    run = replay_published(flows, link_counts=counts)
    assert np.flatnonzero(~run.success).tolist() == [7]
    assert np.isnan(run.estimates).any(axis=1).tolist() == (np.arange(40) == 7).tolist()


def test_gis_projection_matches_newton(flows):
    truncated = replay_published(flows, solver="gis", policy="src", max_steps=3)
    assert (truncated.status == Status.NOT_CONVERGED).all()
    run = replay_published(flows, solver="gis", policy="src")
    np.testing.assert_allclose(
        run.estimates, replay_published(flows, policy="src").estimates, rtol=1e-3
    )


# Rows, unscored rows, and top-80 errors: k = 0, greedy 1, SRC 1, SRC 3, randomized 1 and 3.
REFERENCE = {
    "abilene": (2016, 288, 0.2401, 0.363, 0.177, 0.158, 0.173, 0.149),
    "geant": (672, 96, 0.3824, 0.389, 0.259, 0.174, 0.181, 0.122),
    "cmu": (None, 50, 0.2546, 0.016, 0.060, 0.030, 0.026, 0.012),
    "bell_labs": (None, 30, 0.5255, 0.007, 0.010, 0.006, 0.0075, 0.0036),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCE)
def test_reference_errors_on_real_traffic(name):
    data = np.load(shared.get_path(f"data/traffic/{name}.npz"))
    rows, unscored, *expected = REFERENCE[name]
    truth = data["flows"][:rows]

    def compute_error(policy, k, seeds=range(5)):
        run = replay_published(truth, data["routing"], policy=policy, k=k, seeds=seeds)
        return monitor.top80_error(run.estimates[:, unscored:], truth[unscored:]).mean()

    assert compute_error("src", 0, [0]) == pytest.approx(expected[0], rel=0.01)
    assert compute_error("greedy", 1, [0]) == pytest.approx(expected[1], rel=0.05)
    errors = [compute_error(policy, k) for policy in ("src", "randomized") for k in (1, 3)]
    assert errors == pytest.approx(expected[2:], rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCE)
def test_estimates_satisfy_counts_on_real_traffic(name):
    data = np.load(shared.get_path(f"data/traffic/{name}.npz"))
    residuals = (replay_published(data["flows"], data["routing"]).estimates - data["flows"]) @ data[
        "routing"
    ].T
    largest = (data["flows"] @ data["routing"].T).max(axis=1, keepdims=True)
    assert (np.abs(residuals) <= 1e-6 * largest).all()
