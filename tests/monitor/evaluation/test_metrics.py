import numpy as np
import pytest

from jaxent import monitor

FLOWS = np.array([[10, 60, 30, 0], [90, 5, 5, 0], [0, 0, 0, 0]])
ESTIMATES = np.array([[20, 66, 21, 1], [45, 5, 5, 0], [0, 0, 0, 0]])


def test_top80_takes_the_fewest_largest_flows():
    assert monitor.top80_error(ESTIMATES, FLOWS) == pytest.approx(((0.1 + 0.3) / 2 + 0.5) / 2)


def test_nmae_divides_total_error_by_total_traffic():
    assert monitor.nmae([ESTIMATES, FLOWS], FLOWS) == pytest.approx([71 / 200, 0])


def test_error_cdf_weights_flows_by_traffic():
    _, fractions = monitor.error_cdf(ESTIMATES, FLOWS, [0, 0.2, 0.4, 0.6, 1])
    assert fractions * 200 == pytest.approx([10, 70, 100, 190, 200])


def test_failed_interval_makes_every_metric_nan():
    failed = ESTIMATES * [[1], [np.nan], [1]]
    assert np.isnan([monitor.top80_error(failed, FLOWS), monitor.nmae(failed, FLOWS)]).all()
    assert np.isnan(monitor.error_cdf(failed, FLOWS)[1]).all()
