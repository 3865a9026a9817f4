"""A mistaken call raises a `ValueError` that names the argument and shows no tracer."""

import jax
import numpy as np
import pandas as pd
import pytest

from jaxent import ipf, loglinear

TABLE = np.array([[1.0, 2], [3, 4]])
MARGINS = {0: [5, 5], 1: [5, 5]}
FRAME = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv"), "n": [1, 2, 3, 4]})
LABELLED_MARGINS = {"a": {"x": 5, "y": 5}}

INVALID_CALLS = [
    (lambda: ipf(MARGINS, TABLE), "margins must be"),
    (lambda: ipf(None, MARGINS), "seed has shape"),
    (lambda: ipf("seed.csv", MARGINS), "seed must be"),
    (lambda: ipf([], MARGINS), "seed has shape"),
    (lambda: ipf([[1, 2], [3]], MARGINS), "seed must be"),
    (lambda: ipf(pd.DataFrame, MARGINS), "seed must be"),
    (lambda: ipf(TABLE, {0: None}), "margin of axis 0"),
    (lambda: ipf(TABLE, {0: {"x": 5, "y": 5}}), "margin of axis 0"),
    (lambda: ipf(TABLE, {"rows": [5, 5]}), "a margin names 'rows'"),
    (lambda: ipf(TABLE, {0: np.ones((3, 2)), 1: np.ones((4, 2))}), "batch axes of the targets"),
    (lambda: ipf(TABLE, MARGINS, "a"), "batch_ndim"),
    (lambda: ipf(TABLE, MARGINS, 2), "batch_ndim"),
    (lambda: ipf(FRAME, LABELLED_MARGINS, value=["n"]), r"no column \['n'\]"),
    (lambda: ipf(FRAME, {("a", "b"): {"x": 5}}), "one label for each variable"),
    (lambda: ipf(TABLE, MARGINS).integers("a"), "seed must be an integer"),
    (lambda: ipf(TABLE, MARGINS).integers(-1), "seed must be an integer"),
    (lambda: jax.jit(lambda t: ipf(t, MARGINS).integers())(TABLE), "integers.* must be concrete"),
    (lambda: jax.jit(lambda n: ipf(TABLE, MARGINS, n))(0), "batch_ndim must be concrete"),
    (lambda: jax.jit(lambda r: ipf(TABLE, MARGINS, rescale=r))(True), "rescale must be concrete"),
    (lambda: jax.jit(lambda b: ipf(TABLE, MARGINS, bounds=b))(2.0), "bounds must be"),
    (lambda: ipf(FRAME.assign(b=[["u"]] * 4), LABELLED_MARGINS), "seed must contain labels"),
    (lambda: loglinear([TABLE] * 3, [0, 1], 1, start=[TABLE] * 4), "axes of counts and start"),
    (lambda: loglinear(TABLE, None), "margins must be"),
    (lambda: loglinear([(0,), (1,)], TABLE), "a margin names"),
    (lambda: loglinear(FRAME, [{"a", "b"}]), "no column"),
    (lambda: loglinear(TABLE, [0, 1], start="exposure"), "start must be"),
    (lambda: loglinear(TABLE, [0, 1], start=[1, 1]), "start has shape"),
    (lambda: loglinear(FRAME, ["a", "b"], start=np.ones((2, 4))), "start has shape"),
    (lambda: loglinear(TABLE, [0, 1]).residuals("raw"), "kind must be"),
    (lambda: jax.jit(loglinear)(TABLE, [(0,), (1,)]), "margins must be concrete"),
    (
        lambda: jax.jit(lambda start: loglinear(FRAME, ["a", "b"], start=start))(np.ones(4)),
        "start .* must be concrete",
    ),
]


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS)
def test_invalid_call_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message) as error:
        call()
    assert "Tracer" not in str(error.value)
