import jax
import numpy as np
import pandas as pd
import pytest

from jaxent import Rate, monitor, plots
from tests.line import FLOWS, NETWORK

RUN = monitor.Run(FLOWS, np.zeros((40, 1), int), np.zeros(40), np.zeros(40, bool), None, None)
SMALL_NETWORK = monitor.Network.from_links([("a", "b")], directed=False)
FRAME = pd.DataFrame({"k": [1, 2], "error": [0.2, 0.1], "policy": ["a", "b"]})
BATCHED_RATE = Rate(*[np.full(2, 0.5)] * 9)
FIGURE = plots.distribution([1.0])


@pytest.mark.parametrize(
    ("function_name", "arguments", "message"),
    [
        ("distribution", [None], "probs must be a non-empty 1-D array, not None"),
        ("distribution", [[]], "probs must be a non-empty"),
        ("distribution", [np.ones((2, 3))], r"probs .* not shape \(2, 3\)"),
        ("distribution", ["abc"], "probs must be an array"),
        ("distribution", [[[1], [1, 2]]], "probs must be an array"),
        ("distribution", [RUN], "probs must be an array"),
        ("distribution", [[0.5, 0.5], ["a", "b"]], "labels must map names to columns"),
        ("distribution", [[0.5, 0.5], {"a": 1}], "labels must map names to columns"),
        ("distribution", [[0.5, 0.5], {"a": [1]}], r"labels\['a'\] has 1 entries for 2 states"),
        ("spectrum", [0.9], "rates must be a Rate"),
        ("spectrum", [Rate], "rates must be a Rate"),
        ("spectrum", [{"gis": None}], "rates must be a Rate"),
        ("spectrum", [{}], "rates must not be empty"),
        ("spectrum", [BATCHED_RATE], "rates must be of single problems"),
        ("weights", [[1, 2], None], "design must be a non-empty array"),
        ("weights", [[1, 2], [1, 2, 3]], "values has shape"),
        ("weights", [[1, 2], [0, 0]], "design must have at least one positive"),
        ("weights", [[1, np.nan], [1, 1]], "values has nan at index 1"),
        ("cells", [[1, 2], [1, 2, 3]], "given has 2 cells, but fitted has 3"),
        ("cells", [[1, 2], FRAME], "fitted must be an array"),
        ("convergence", [FRAME], "comparison must be the result of jaxent.compare"),
        ("sweep", [None, "k", "error"], "frame must be the DataFrame"),
        ("sweep", [FRAME, ["k"], "error"], "x must name a column"),
        ("sweep", [FRAME, "k", "policy"], "y must name a column with one number"),
        ("sweep", [FRAME, "k", "error", 3], "by must name a column"),
        ("error_cdf", [FLOWS, FLOWS], "estimates must be a mapping"),
        ("error_cdf", [{}, FLOWS], "estimates must not be empty"),
        ("error_cdf", [{"a": RUN}, FLOWS], r"estimates\['a'\] must be an array"),
        ("error_cdf", [{"a": FLOWS}, FLOWS.T], "estimates has shape"),
        ("flow", [FLOWS, 0], "run must be the result of replay"),
        ("flow", [RUN, None], "which must be an integer"),
        ("flow", [RUN, 1.5], "which must be an integer"),
        ("flow", [RUN, 16], "no flow 16"),
        ("flow", [RUN, 0, NETWORK], "truth must be an array"),
        ("flow", [RUN, 0, FLOWS[:5]], "truth has shape"),
        ("flow", [RUN, 0, None, NETWORK.routing], "network must be a Network"),
        ("flow", [RUN, 9, None, SMALL_NETWORK], "network has 4 flows, but run has 16"),
        ("traffic_matrix", [NETWORK, FLOWS[0]], "network must be a Network"),
        ("traffic_matrix", [FLOWS, NETWORK], "flows has shape"),
        ("error_against_k", [[0.3, 0.2]], "curves must be a Requirement"),
        ("save", ["plot.png", FIGURE], "figure must be a matplotlib Figure"),
        ("save", [FIGURE, None], "path must be a file name"),
    ],
)
def test_invalid_argument_is_named(function_name, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(plots, function_name)(*arguments)


def test_traced_argument_is_rejected():
    with pytest.raises(TypeError, match="probs is a traced value"):
        jax.jit(plots.distribution)(np.ones(2))
