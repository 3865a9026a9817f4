"""A user's mistake raises a `ValueError` or `TypeError` that names the argument."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxent import monitor
from jaxent.monitor import Monitor, Network, counters
from tests.line import COUNTS, FLOWS, NETWORK

PAIR = [("a", "b"), ("b", "a")]
RUN = monitor.Run(FLOWS, np.zeros((40, 1), int), 0, False, FLOWS / 2, FLOWS * 2)
OBSERVATION = monitor.Observation(COUNTS[0], FLOWS[0])


class FloatPolicy(monitor.Policy):
    def choose(self, setup, probes, estimator, memory, draws):
        return draws


class PerFlowScorePolicy(monitor.Policy):
    def choose(self, setup, probes, estimator, memory, draws):
        return probes.select(jnp.ones(16), draws)


class NoEstimate(monitor.Published):
    def update(self, setup, memory, seen):
        return memory


def init(routing=NETWORK, **settings):
    return monitor.init(routing, **{"estimator": "published"} | settings)


def replay(flows=FLOWS, **settings):
    return monitor.replay(NETWORK, flows, estimator="published", **settings)


def compute_requirement(precision=0.1, **settings):
    return monitor.required_measurements(NETWORK, FLOWS, precision, **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init(None), "routing"),
        (lambda: init("links.csv"), "routing"),
        (lambda: init(Network), "routing"),
        (lambda: init([[1, 0], [1]]), "routing"),
        (lambda: init(estimator=monitor.Published), "estimator"),
        (lambda: init(estimator=monitor.Published(0.5)), "dynamics"),
        (lambda: init(estimator=monitor.PseudoIPF(window=1)), "window"),
        (lambda: init(policy=monitor.Greedy), "policy"),
        (lambda: init(noise="low"), "noise"),
        (lambda: init(noise=[1, 2]), "noise"),
        (lambda: init(start=FLOWS), "start"),
        (lambda: init(costs="cheap"), "costs"),
        (lambda: init(groups=[None, "a"] * 8), "groups"),
        (lambda: init(groups=[[0, 1], [2]]), "groups"),
        (lambda: init(impossible=[3]), "impossible"),
        (lambda: init(seed=None), "seed"),
        (lambda: jax.jit(lambda k: init(k=k))(1), "k must be concrete"),
        (lambda: jax.jit(lambda groups: init(groups=groups))(np.arange(16)), "groups"),
        (lambda: jax.jit(lambda mask: init(impossible=mask))(np.ones(16, bool)), "impossible"),
        (lambda: jax.jit(lambda key: init(seed=key))(jax.random.key(0)), "seed"),
        (lambda: monitor.choose(NETWORK), "state"),
        (lambda: monitor.choose(init(policy=FloatPolicy())), "FloatPolicy.choose"),
        (
            lambda: monitor.choose(init(policy=PerFlowScorePolicy(), groups=NETWORK.origins)),
            "scores",
        ),
        (lambda: monitor.update(COUNTS[0], init(), [0], [1]), "state"),
        (lambda: monitor.update(init(), COUNTS[0], 3, 1.0), "measured"),
        (lambda: monitor.update(init(), COUNTS[0], None, None), "measured"),
        (lambda: monitor.update(init(), COUNTS[0], ["a->b"], [1]), "measured"),
        (lambda: monitor.update(init(), COUNTS[0], [16], [1]), "measured"),
        (lambda: monitor.update(init(), COUNTS[0], [0, 1], [1]), "values"),
        (lambda: monitor.update(init(estimator=NoEstimate()), COUNTS[0], [], []), "NoEstimate"),
        (lambda: monitor.replay(FLOWS, NETWORK), "flows"),
        (lambda: replay(FLOWS[0]), "flows"),
        (lambda: replay(seeds=5), "seeds"),
        (lambda: replay(seeds="ab"), "seeds"),
        (lambda: replay(progress=True), "progress"),
        (lambda: monitor.track(NETWORK, COUNTS, {0: 1.0}, estimator="published"), "measured"),
        (lambda: monitor.smooth(NETWORK, COUNTS, progress=True), "progress"),
        (lambda: monitor.revealed(FLOWS, FLOWS), "chosen"),
        (lambda: monitor.revealed(FLOWS, np.full((40, 1), 16)), "chosen"),
        (lambda: Monitor(NETWORK, estimator="published").update(None), "link_counts"),
        (lambda: Monitor(NETWORK, estimator="published").reroute(None), "routing"),
        (lambda: jax.jit(Monitor(NETWORK, estimator="published").update)(COUNTS[0]), "link_counts"),
        (lambda: monitor.project(init(), OBSERVATION, FLOWS[0]), "setup"),
        (lambda: monitor.project(init().setup, COUNTS[0], FLOWS[0]), "observation"),
        (lambda: monitor.project(init().setup, OBSERVATION, COUNTS[0]), "prior"),
        (lambda: monitor.nmae(RUN, FLOWS), "estimates"),
        (lambda: monitor.error_cdf(FLOWS, FLOWS, 0.1), "levels"),
        (lambda: monitor.interval_scores(FLOWS, RUN), "run"),
        (lambda: monitor.interval_scores(RUN, FLOWS[5:]), "flows"),
        (lambda: monitor.interval_scores(RUN, FLOWS, "all"), "rows"),
        (lambda: monitor.interval_scores(RUN, FLOWS, slice(50, None)), "rows"),
        (lambda: compute_requirement("10%"), "precision"),
        (lambda: compute_requirement(metric="nmae"), "metric"),
        (lambda: compute_requirement(confidence=None), "confidence"),
        (lambda: compute_requirement(seeds=[[0], [1]]), "seeds"),
        (lambda: monitor.simulate(FLOWS[0], 5), "dynamics"),
        (lambda: monitor.simulate(monitor.Dynamics(FLOWS[0]), 5, seed=None), "seed"),
        (lambda: monitor.simulate(monitor.Dynamics(FLOWS[0], [1, 1]), 5), "transition"),
        (lambda: jax.jit(monitor.learn_dynamics)(FLOWS), "history"),
        (lambda: monitor.train(NETWORK, FLOWS, estimator="learned"), "estimator"),
        (lambda: Network.from_links(None), "links"),
        (lambda: Network.from_links([1, 2]), "link 1"),
        (lambda: Network.from_links(PAIR, {"a->b": 1}), "weight"),
        (lambda: Network.from_links(PAIR, endpoints=2), "endpoints"),
        (lambda: Network.from_routing([[1, 0], [1]]), "routing"),
        (lambda: Network.from_routing(np.eye(2), 2), "link_names"),
        (lambda: Network.random("5"), "nodes"),
        (lambda: Network.random(5, degree=None), "degree"),
        (lambda: counters.increments(["noon"], [1], bits=64), "times"),
        (lambda: counters.increments([0], None, bits=64), "readings"),
        (lambda: counters.increments([0], [[1, 2]], bits=64), "Reading 0"),
        (lambda: counters.increments([0], [1], bits=64, capacity="1G"), "capacity"),
        (lambda: counters.increments([0], [1], bits=64, uptime=["3 days"]), "uptime"),
        (lambda: counters.regular_edges([0, 300], "5min"), "interval"),
    ],
)
def test_error_names_invalid_argument(call, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        call()
    assert "Tracer" not in str(caught.value)
