import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxent import monitor, plots
from tests.line import FLOWS, NETWORK

INVALID_MATHTEXT = r"_$\oops$"


def render_axes(figure):
    """Render `figure`, which raises if a label is invalid, and return its first axes."""
    figure.savefig(io.BytesIO(), dpi=30)
    return figure.axes[0]


def test_error_cdf_increases_at_each_seed_error():
    axes = render_axes(
        plots.error_cdf({INVALID_MATHTEXT: np.stack([FLOWS * 1.105, FLOWS * 1.305])}, FLOWS)
    )
    assert_allclose(axes.lines[0].get_ydata()[[10, 11, 31]], [0, 0.5, 1])
    assert "oops" in axes.get_legend().get_texts()[0].get_text()


def test_flow_marks_measured_intervals():
    measured = np.arange(40)[:, None] % 16
    run = monitor.Run(FLOWS, measured, np.zeros(40), np.zeros(40, bool), FLOWS / 2, FLOWS * 2)
    axes = render_axes(plots.flow(run, "a->c", FLOWS, NETWORK))
    assert list(axes.lines[-1].get_xdata()) == [2, 18, 34]
    assert len(axes.collections) == 1
    with pytest.raises(ValueError, match="no flow 'a->z'"):
        plots.flow(run, "a->z", network=NETWORK)


@pytest.mark.parametrize("flows", [[1, 2, 3, 4], [0, 0, 0, 0], [5, 5, 5, 5]])
def test_traffic_matrix_has_origins_in_rows(flows):
    network = monitor.Network.from_links([(INVALID_MATHTEXT, "b")], directed=False)
    axes = render_axes(plots.traffic_matrix(flows, network))
    assert_allclose(axes.images[0].get_array(), np.reshape(flows, (2, 2)))


def test_error_against_k_plots_mean_error_and_target():
    mean = np.array([0.3, 0.2, 0.05])
    requirement = monitor.Requirement(
        2, 2, 0.1, np.arange(3), mean[:, None], mean, mean / 2, mean * 2
    )
    curve, target_line = render_axes(plots.error_against_k({INVALID_MATHTEXT: requirement})).lines
    assert_allclose(curve.get_ydata(), mean)
    assert_allclose(target_line.get_ydata(), 0.1)
