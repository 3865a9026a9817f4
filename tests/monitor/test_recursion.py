import jax
import numpy as np
import pytest

from jaxent import monitor
from tests.monitor.small_network import ROUTING, replay_published


@pytest.mark.slow
def test_pure_functions_work_under_jit_vmap_and_scan(flows):
    def run_scan(seed):
        def step(state, truth):
            selected = monitor.choose(state)
            state, estimate = monitor.update(state, ROUTING @ truth, selected, truth[selected])
            return state, estimate.flows

        return jax.lax.scan(step, monitor.init(ROUTING, estimator="published", seed=seed), flows)[1]

    with jax.enable_x64(True):
        estimates = np.array(jax.jit(jax.vmap(run_scan))(np.arange(2)))
    np.testing.assert_allclose(
        estimates, replay_published(flows, seeds=range(2)).estimates, atol=1e-4
    )
