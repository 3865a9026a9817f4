import numpy as np
import pandas as pd
import pytest

from jaxent import Comparison, Trace, plots


def make_trace(residuals):
    steps = np.arange(len(residuals))
    return Trace(None, residuals, residuals, 1.0 + 2 * steps, steps, residuals**2, 0.5 + steps)


SLOW = make_trace(0.9 ** np.arange(50))


def test_each_metric_is_plotted_against_each_cost(tmp_path):
    traces = {"$fast_": make_trace(np.array([1, 0.1, 0])), "slow": SLOW}
    traces["solved"] = make_trace(np.zeros(1))
    table = pd.DataFrame({"converged": [True, False, True]}, list(traces))
    figure = plots.convergence(Comparison(table, traces, {}, pd.DataFrame()))
    last_points = [tuple(axes.lines[1].get_xydata()[-1]) for axes in figure.axes]
    expected = [(x, y) for y in (0.9**49, 0.9**98) for x in (49, 99, 49.5)]
    np.testing.assert_allclose(last_points, expected)
    assert figure.legends[0].texts[1].get_text() == "slow (not converged)"
    plots.save(figure, tmp_path / "figure.png")
    assert [path.name for path in tmp_path.iterdir()] == ["figure.png"]


def test_equal_lines_have_decreasing_widths_and_separate_markers():
    (axes,) = plots.convergence({"a": SLOW, "b": SLOW}, "residual", "steps").axes
    under, over = axes.lines
    assert under.get_linewidth() > over.get_linewidth()
    assert under.get_marker() != over.get_marker()
    assert set(under.get_markevery()) - set(over.get_markevery())


def test_diverging_line_does_not_set_the_axis_limit():
    diverging = make_trace(np.array([1, 1e20, 1e100, np.inf, np.nan]))
    (axes,) = plots.convergence({"a": SLOW, "b": diverging}, "residual", "steps").axes
    assert axes.get_ylim() == pytest.approx((0.9**49 / 2, 1e3))


def test_trace_is_plotted_with_only_its_recorded_fields():
    path = SLOW.replace(steps=None, objective_gap=None, time=None)
    assert [axes.get_xlabel() for axes in plots.convergence(path).axes] == ["steps", "passes"]
    with pytest.raises(ValueError, match="costs must be among the recorded fields"):
        plots.convergence(path, costs="time")
    with pytest.raises(ValueError, match="trace of one problem"):
        plots.convergence(path.replace(residual=np.ones((2, 50))))
