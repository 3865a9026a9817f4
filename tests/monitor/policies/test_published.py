import jax
import numpy as np
import pytest

from jaxent import monitor
from tests.monitor.small_network import FLOW_COUNT, MEAN, ROUTING, replay_published


@pytest.mark.parametrize(("policy", "k"), [("src", 0), ("greedy", 3), ("randomized", FLOW_COUNT)])
def test_any_number_of_distinct_flows_is_measured(flows, policy, k):
    run = replay_published(flows, policy=policy, k=k)
    assert all(len(set(row)) == k for row in run.measured.tolist())
    np.testing.assert_allclose(run.estimates @ ROUTING.T, flows @ ROUTING.T, atol=1e-4)


@pytest.mark.parametrize("policy", ["randomized", "src", "greedy"])
def test_selection_frequencies_match_documented_probabilities(policy):
    state = monitor.init(ROUTING, estimator="published", policy=policy, start=MEAN)
    selected = jax.vmap(lambda t: monitor.choose(state.replace(interval=t)))(np.arange(20_000))
    stds = np.sqrt(monitor.conditional_variance(ROUTING, MEAN))
    counts = np.bincount(selected.ravel(), minlength=FLOW_COUNT)
    if policy == "greedy":
        assert stds[counts.argmax()] == pytest.approx(stds.max())
        assert counts.max() == 20_000
    else:
        weights = stds if policy == "randomized" else np.ones(FLOW_COUNT)
        np.testing.assert_allclose(counts / 20_000, weights / weights.sum(), atol=0.01)


def test_joint_selection_skips_redundant_flows():
    # Within each pair of flows that share a link, measuring one determines the other.
    routing, start = np.kron(np.eye(2), [1, 1]), [100, 100, 1, 1]

    def select_flows(jointly):
        policy = monitor.Greedy(jointly=jointly)
        return monitor.choose(
            monitor.init(routing, estimator="published", policy=policy, k=2, start=start)
        )

    assert (select_flows(False) // 2).tolist() == [0, 0]
    assert (select_flows(True) // 2).tolist() == [0, 1]


def test_costs_and_groups_restrict_selection(flows):
    groups, costs = np.minimum(np.arange(FLOW_COUNT) // 3, 2), [np.inf, 1, 1e9]
    run = replay_published(flows, groups=groups, costs=costs)
    assert set(run.measured.ravel()) == {3, 4, 5, -1}
    assert np.array_equal(run.estimates[:, 3:6], flows[:, 3:6])
