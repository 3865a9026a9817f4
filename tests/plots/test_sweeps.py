import numpy as np
import pandas as pd
import pytest

from jaxent import Rate, plots


@pytest.mark.parametrize(
    ("values", "expected_scale"),
    [
        ([16, 32, 64, 128], "log"),
        (np.geomspace(1e-4, 1, 9), "log"),
        ([1e-12, 1e-6, 0.5, 0.7, 1], "log"),
        ([0, 0.001, 0.01, 0.1, 1], "symlog"),
        ([1, 2, 4], "linear"),
        (range(1, 1000), "linear"),
        (np.linspace(0, 1, 30), "linear"),
        ([-1, 1, 100, 10_000], "linear"),
        ([5, 5], "linear"),
    ],
)
def test_scale_suits_the_values(values, expected_scale):
    (axes,) = plots.sweep(pd.DataFrame({"x": values, "y": values}), "x", "y").axes
    assert axes.get_xscale() == axes.get_yscale() == expected_scale


@pytest.mark.parametrize("x_values", [[1, 2, 3], [1, 10, 100], ["weak", "medium", None]])
def test_failed_and_undefined_settings_stay_visible(x_values, tmp_path):
    frame = pd.DataFrame(
        {
            "solver": np.repeat(["adam", "gis", "sgd"], 3),
            "x": x_values * 3,
            "rate": [np.nan] * 3 + [0.5, 0.7, 9.0] + [9.0] * 3,
            "success": [True] * 5 + [False] * 4,
        }
    )
    figure = plots.sweep(frame, "x", "rate", by="solver")
    plots.save(figure, tmp_path / "figure.png")
    (axes,) = figure.axes
    labels = [text.get_text() for text in axes.get_legend().texts]
    assert labels == ["adam (undefined)", "gis", "sgd (failed)"]
    positions, rates = axes.lines[1].get_data()
    np.testing.assert_array_equal(rates, [0.5, 0.7, np.nan])
    gis_crosses, sgd_crosses = (item.get_offsets()[:, 0] for item in axes.collections[-2:])
    assert (list(gis_crosses), list(sgd_crosses)) == ([positions[2]], list(positions))
    assert axes.get_xlim()[0] < positions[0] < positions[2] < axes.get_xlim()[1]
    assert 0.7 < axes.get_ylim()[1] < 1


def test_few_sizes_are_the_ticks_of_a_logarithmic_axis():
    (axes,) = plots.sweep(pd.DataFrame({"size": [8, 64, 4096], "y": 1}), "size", "y").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["8", "64", "4096"]


def test_column_of_arrays_is_rejected():
    frame = pd.DataFrame({"probs": list(np.eye(2)), "steps": [1, 2]})
    with pytest.raises(ValueError, match="x must name a column of single values"):
        plots.sweep(frame, "probs", "steps")


def test_spectrum_marks_each_rate():
    def make_rate(gap):
        return Rate(1 - gap, gap, 0, np.array([1 - gap, 0.5]), None, 0, None, None, 1)

    (axes,) = plots.spectrum({"gis": make_rate(2.5e-7), "iis": make_rate(0.25)}).axes
    labels = [text.get_text() for text in axes.get_legend().texts]
    assert labels == ["gis, ρ = 1 − 2.50e-07", "iis, ρ = 0.7500"]
    assert [item.get_offsets().tolist() for item in axes.collections] == [
        [[1, 2.5e-7]],
        [[1, 0.25]],
    ]
    assert plots.spectrum(make_rate(0.25)).axes[0].get_legend().texts[0].get_text() == "ρ = 0.7500"
