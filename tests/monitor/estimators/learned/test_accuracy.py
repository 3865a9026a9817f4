"""The default monitor's accuracy on recorded traffic."""

import functools

import numpy as np
import pytest

from jaxent.monitor import Monitor, interval_scores, nmae, replay, top80_error
from tests import shared

pytestmark = pytest.mark.slow

# The scored rows, and the published randomized rule's top-80 error and NMAE on them.
REFERENCE = {
    "abilene": (slice(288, 2016), 0.173, 0.188),
    "geant": (slice(96, 672), 0.181, 0.263),
    "cmu": (slice(50, 473), 0.0258, 0.059),
    "bell_labs": (slice(30, 287), 0.0075, 0.014),
}


@functools.cache
def load_traffic(name):
    data = np.load(shared.get_path(f"data/traffic/{name}.npz"))
    return data["routing"], data["flows"]


@functools.cache
def replay_exact_counts(name):
    routing, flows = load_traffic(name)
    flows = flows[: REFERENCE[name][0].stop]
    return flows, replay(routing, flows, seeds=range(5 if name in ("cmu", "bell_labs") else 2))


def compute_relative_errors(name, flows, run):
    rows, top80, nmae_error = REFERENCE[name]
    scored = run.estimates[:, rows], flows[rows]
    return top80_error(*scored).mean() / top80, nmae(*scored).mean() / nmae_error


def test_errors_are_below_published_estimator():
    top80, nmae_error = np.transpose(
        [compute_relative_errors(name, *replay_exact_counts(name)) for name in REFERENCE]
    )
    assert np.exp(np.log(top80).mean()) <= 0.75
    assert top80.max() <= 0.85
    assert nmae_error.max() < 1


@pytest.mark.parametrize("name", REFERENCE)
def test_exact_counts_are_satisfied(name):
    (flows, run), routing = replay_exact_counts(name), load_traffic(name)[0]
    counts = flows @ routing.T
    assert (abs(run.estimates @ routing.T - counts).max(-1) <= 1e-6 * counts.max(-1)).all()


@pytest.mark.parametrize("name", REFERENCE)
def test_credible_intervals_have_target_coverage_and_score(name):
    coverage, score = interval_scores(
        replay_exact_counts(name)[1], replay_exact_counts(name)[0], REFERENCE[name][0]
    )
    assert 0.85 <= coverage <= 0.95
    assert score <= 0.9


@pytest.mark.parametrize("name", REFERENCE)
def test_noisy_and_missing_counts_give_finite_estimates(name):
    flows, routing, rng = (
        replay_exact_counts(name)[0],
        load_traffic(name)[0],
        np.random.default_rng(1),
    )
    counts = flows @ routing.T * rng.normal(1, 0.02, (len(flows), len(routing)))
    counts[rng.random(counts.shape) < 0.05] = np.nan
    run = replay(routing, flows, link_counts=counts, seeds=[0])
    assert np.isfinite([run.estimates, run.lower, run.upper]).all()
    if name in ("abilene", "geant"):
        assert max(compute_relative_errors(name, flows, run)) < 1


def test_corrupt_geant_interval_is_flagged_and_excluded_from_memory():
    routing, flows = load_traffic("geant")
    flows = flows[1600 : 1600 + 672]
    run, corrupt_index = replay(routing, flows), 2187 - 1600
    assert np.flatnonzero(run.corrupt).tolist() == [corrupt_index - 2, corrupt_index]
    before, after = (
        slice(corrupt_index - 30, corrupt_index - 2),
        slice(corrupt_index + 1, corrupt_index + 20),
    )
    baseline_error = nmae(run.estimates[before], flows[before])
    assert nmae(run.estimates[after], flows[after]) < 1.25 * baseline_error


def test_recovery_from_a_mild_dip_is_not_flagged():
    routing, flows = load_traffic("geant")
    flagged = set(2016 + np.flatnonzero(replay(routing, flows[2016:]).corrupt))
    assert {2185, 2187, 2562, 2567} <= flagged <= {2185, 2187, 2562, 2564, 2567, 2570}


def test_cmu_outages_are_flagged():
    corrupt = replay_exact_counts("cmu")[1].corrupt
    assert corrupt[:, [52, 53, 271, 272, 408, 445, 469]].all()
    assert corrupt.sum(axis=1).max() <= 10


def test_estimates_do_not_drift_without_measurements():
    routing, flows = load_traffic("geant")
    live = Monitor(routing, k=0)
    estimates = np.array([live.update(routing @ truth).flows for truth in flows[:400]])
    # The published recursion's error is 0.38 here.
    assert top80_error(estimates[200:], flows[200:400]) < 0.3
