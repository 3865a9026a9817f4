import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from jaxent.models.spins import gibbs
from jaxent.models.spins.terms import (
    SPIN_CODE,
    Coordinates,
    Indicators,
    Terms,
    build_potts_code,
    clear_site_blocks,
    count_params,
)
from tests.models.spins.enumeration import SITE_COUNT, SPIN_COUNT, SYMBOL_COUNT, list_states


@pytest.fixture(params=[(SPIN_COUNT, 2), (SITE_COUNT, SYMBOL_COUNT), (3, 8)], ids=str)
def random_model(request):
    """A sampler, random parameters, and the indicators and probabilities of all states."""
    (site_count, symbol_count), rng = request.param, np.random.default_rng(0)
    sampler = gibbs.Sampler(rng.dirichlet(np.ones(symbol_count), site_count))
    couplings = clear_site_blocks(rng.normal(0, 0.4, 2 * (sampler.size,)), site_count)
    params = Terms(rng.normal(0, 0.5, sampler.size), couplings + couplings.T)
    states = sampler.indicators.encode(list_states(site_count, range(symbol_count))).astype(float)
    probs = softmax(states @ params.linear + (states @ params.quadratic * states).sum(axis=1) / 2)
    with jax.enable_x64(True):
        yield sampler, gibbs.to_device(params), states, probs


def test_sampler_matches_enumeration(random_model):
    sampler, params, _, probs = random_model
    rng, symbol_count = np.random.default_rng(1), sampler.indicators.symbol_order.shape[1]
    chains, samples = sampler.start_uniform_chains(rng), []
    for _ in range(100):
        chains = sampler.run_sweeps(chains, params, 12, rng)
        samples.append(sampler.indicators.decode(np.asarray(chains).T))
    symbols = np.concatenate(samples)
    indices = np.ravel_multi_index(tuple(symbols.T), symbols.shape[1] * (symbol_count,))
    counts, expected = np.bincount(indices, minlength=len(probs)), probs * len(indices)
    # Pool the rare states, for which the chi-squared approximation fails.
    is_rare = expected <= max(5, expected.min())
    counts, expected = (np.append(a[~is_rare], a[is_rare].sum()) for a in (counts, expected))
    assert stats.chisquare(counts, expected).pvalue > 0.001


def test_rao_blackwellised_moments_match_enumeration(random_model):
    sampler, params, states, probs = random_model
    rng, site_count = np.random.default_rng(2), sampler.indicators.site_count
    chains = sampler.run_sweeps(sampler.start_uniform_chains(rng), params, 20, rng)
    totals = sampler.draw(chains, params, 200, rng)[1]
    moments = gibbs.average_totals(site_count, gibbs.to_host(totals), 200)
    assert_allclose(moments.linear, probs @ states, atol=0.006)
    expected = clear_site_blocks(states.T * probs @ states, site_count)
    assert_allclose(moments.quadratic, expected, atol=0.006)


def test_extreme_fields_do_not_overflow(random_model):
    sampler, params, _, _ = random_model
    rng, width = np.random.default_rng(3), sampler.size // sampler.indicators.site_count
    fields = np.resize(500.0 + 100 * np.arange(width), sampler.size)
    params = params._replace(linear=gibbs.to_device(fields))
    chains, totals = sampler.draw(sampler.start_uniform_chains(rng), params, 1, rng)
    assert_allclose(np.asarray(chains).mean(axis=1), fields == fields.max())
    assert_allclose(totals.linear, fields == fields.max(), atol=1e-6)


def test_hashed_uniforms_are_uniform_and_independent():
    keys = np.random.default_rng(0).integers(2**32, size=512, dtype=np.uint32)
    uniforms = gibbs.generate_uniforms(keys, np.arange(2048, dtype=np.uint32)[:, None])
    assert 0 < uniforms.min() < uniforms.max() < 1
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 0.001
    bins = (16 * uniforms).astype(int)
    for first, second in ((bins[::2], bins[1::2]), (bins[:, ::2], bins[:, 1::2])):
        assert stats.chisquare(np.bincount((16 * first + second).ravel())).pvalue > 0.001
    correlations = np.corrcoef(uniforms.T)[np.triu_indices(512, 1)]
    assert stats.kstest(correlations * 2048**0.5, "norm").pvalue > 0.001


@given(st.integers(2, 5), st.integers(1, 4), st.integers(0, 2**32))
def test_coordinates_preserve_energies_and_inner_products(site_count, width, seed):
    rng, code = np.random.default_rng(seed), SPIN_CODE if width == 1 else build_potts_code(width)
    indicators = Indicators.from_frequencies(rng.random((site_count, len(code))))
    coordinates = Coordinates.from_code_matrix(indicators, code)
    params = rng.normal(size=count_params(site_count, width))
    terms = coordinates.convert_to_terms(params)
    restored = coordinates.convert_to_terms(coordinates.convert_to_params(terms))
    assert_allclose(restored.linear, terms.linear, atol=1e-9)
    assert_allclose(restored.quadratic, terms.quadratic, atol=1e-9)

    symbols = rng.integers(len(code), size=(2, site_count))
    x, y = indicators.encode(symbols).astype(float)
    np.testing.assert_array_equal(indicators.decode(np.stack([x, y])), symbols)
    errors = Terms(x - y, clear_site_blocks(np.outer(x, x) - np.outer(y, y), site_count))
    gradient = coordinates.convert_to_gradient(errors)
    expected = terms.linear @ errors.linear + np.vdot(terms.quadratic, errors.quadratic) / 2
    assert_allclose(gradient @ params, expected, atol=1e-9)
    assert_allclose(coordinates.convert_to_errors(gradient).quadratic, errors.quadratic, atol=1e-9)


@pytest.mark.parametrize("symbol_count", [2, 5])
def test_sweeps_lower_for_cuda_in_constant_size(symbol_count):
    def lower(site_count):
        size = site_count * (symbol_count - 1)
        chains, params = gibbs.to_device((np.zeros((size, 4)), Terms(np.zeros(size), np.eye(size))))
        arguments = site_count, chains, params, np.zeros(4, np.uint32), np.int32(1)
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            traced = jax.jit(gibbs.run_sweeps, static_argnums=0).trace(*arguments)
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    small, large = lower(64), lower(256)
    assert small.count("\n") == large.count("\n")
    assert "custom_call" not in large
