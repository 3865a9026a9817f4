import pandas as pd
import pytest

from jaxent import plots


def test_sweep_averages_over_seeds_and_counts_failures():
    frame = pd.DataFrame(
        {
            "policy": ["a", "a", "a", "a", "b", "b"],
            "k": [1, 1, 2, 2, 1, 2],
            "error": [1.0, 3.0, 5.0, 99.0, 7.0, 8.0],
            "success": [True, True, True, False, True, True],
        }
    )
    (axes,) = plots.sweep(frame, "k", "error", by="policy").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 5], [7, 8]]
    assert axes.get_title("left") == "1 of 6 grid points failed"
    (axes,) = plots.sweep(frame, "policy", "error").axes
    assert list(axes.lines[0].get_ydata()) == [3, 7.5]
    with pytest.raises(ValueError, match="no column 'loss'"):
        plots.sweep(frame, "k", "loss")
