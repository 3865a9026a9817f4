import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from jaxent import monitor
from tests.line import FLOWS, NETWORK


def compute_requirement(precision, **options):
    options = {"estimator": "published", "unscored": 10, "max_k": 8, **options}
    return monitor.required_measurements(NETWORK, FLOWS, precision, **options)


def test_errors_match_separate_replays():
    result = compute_requirement(0.5)
    for seed in range(5):
        run = monitor.replay(NETWORK, FLOWS, estimator="published", k=1, seeds=[seed])
        assert_allclose(
            result.errors[1, seed], monitor.top80_error(run.estimates[0, 10:], FLOWS[10:])
        )
    band = scipy.stats.t.interval(0.95, 4, result.mean[1], scipy.stats.sem(result.errors[1]))
    assert_allclose([result.lower[1], result.upper[1]], band)


def test_bisection_finds_smallest_k_between_powers_of_two():
    powers_of_two = compute_requirement(1)
    result = compute_requirement(np.sqrt(powers_of_two.mean[2] * powers_of_two.mean[3]) * 1.3)
    means = dict(zip(result.ks, result.mean, strict=True))
    assert result.k in (3, 4)
    assert means[result.k] <= result.precision < means[result.k - 1]
    assert result.safe_k >= result.k
    assert (powers_of_two.k, compute_requirement(0).k) == (0, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 5}, "seeds"),
        ({"k": 2}, "swept"),
        ({"unscored": 40}, "none"),
        ({"max_k": 17}, "16"),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(ValueError, match=message):
        compute_requirement(0.1, **options)
