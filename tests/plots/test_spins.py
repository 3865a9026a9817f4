import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxent
from jaxent import plots


def build_model(model_class, symbol_count, param_count, **fields):
    params = np.random.default_rng(0).normal(size=param_count)
    frequencies = np.full((3, symbol_count), 1 / symbol_count)
    names = "a", "$b$", "c"
    return model_class(
        params, frequencies, jaxent.Status.CONVERGED, 0, 0.0, None, None, names, **fields
    )


def test_couplings_shows_couplings_or_contact_scores():
    ising = build_model(jaxent.ApproximateIsing, 2, 6)
    potts = build_model(jaxent.Potts, 3, 36, alphabet=tuple("ABC"))
    for model, expected in ((ising, ising.couplings), (potts, potts.compute_contact_scores())):
        axes = plots.couplings(model).axes[0]
        assert_allclose(axes.images[0].get_array(), expected)
        assert axes.get_xticklabels()[1].get_text() == r"\$b\$"


def test_moments_keeps_largest_of_many_correlations():
    correlations, frequencies = np.linspace(0, 0.1, 100_000), np.full((3, 2), 0.5)
    comparison = jaxent.MomentComparison(
        frequencies, frequencies, correlations, correlations / 2, 1.0, 0.1, 1.0, 384
    )
    axes = plots.moments(comparison).axes[1]
    assert "Pearson 1.000, slope 0.50" in axes.get_title()
    data = axes.lines[-1].get_xdata()
    assert len(data) <= 40_000
    assert np.isin(correlations[-20_000:], data).all()


def test_invalid_argument_raises():
    with pytest.raises(TypeError, match="compare_moments"):
        plots.moments(build_model(jaxent.ApproximateIsing, 2, 6))
    with pytest.raises(TypeError, match="an Ising or Potts model"):
        plots.couplings(np.eye(2))
