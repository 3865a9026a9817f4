"""A mistaken call raises a `ValueError` that names the argument and shows no tracer."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxent import balance, rake

FRAME = pd.DataFrame({"sex": list("ffmm"), "x": [1.0, 3, 5, 7]})
TARGETS = {"sex": {"f": 60, "m": 40}}
VALUES = FRAME.x.to_numpy()


def rake_frame():
    return rake(FRAME, TARGETS)


INVALID_CALLS = [
    (lambda: rake(TARGETS, FRAME), "targets must be"),
    (lambda: rake(None, TARGETS), "frame must be"),
    (lambda: rake(pd.DataFrame, TARGETS), "frame must be"),
    (lambda: rake({"sex": "f"}, TARGETS), "frame must be"),
    (lambda: rake({"sex": ["f", "m"], "x": [1]}, TARGETS), "frame must be"),
    (lambda: rake(FRAME, {"sex": {}}), "margin of 'sex' has no levels"),
    (lambda: rake(FRAME, {"sex": {"f": "many", "m": 4}}), "margin of 'sex' must be"),
    (lambda: rake(FRAME, {"x": None}), "target of column 'x' is nan"),
    (lambda: rake(FRAME, TARGETS, ["x"]), "weights must be"),
    (lambda: rake(FRAME, TARGETS, (0.5, 2)), "weights has shape"),
    (lambda: rake(FRAME, TARGETS, total="all"), "total must be"),
    (lambda: jax.jit(lambda x: rake({"x": x}, {"x": 20}))(VALUES), "frame must be concrete"),
    (lambda: rake(FRAME.assign(sex=[["f"]] * 4), TARGETS), "column 'sex' must contain labels"),
    (
        lambda: rake(FRAME, TARGETS, np.ones((3, 4)), total=[1, 2]),
        "axes of the targets and weights",
    ),
    (lambda: balance(None, [1]), "covariates must be"),
    (lambda: balance({"x": VALUES}, {"x": 4}), "covariates must be"),
    (lambda: balance([], 4), "covariates has no rows"),
    (lambda: balance(VALUES, {"x": 4}), "target_means must be"),
    (lambda: balance(VALUES, None), "target_means has nan"),
    (lambda: balance(FRAME[["x"]], FRAME[["x"]]), "target_means is a DataFrame"),
    (lambda: balance(VALUES, 4, "x"), "weights must be"),
    (lambda: rake_frame().mean(None), "values has shape"),
    (lambda: rake_frame().mean(FRAME.sex), "values must contain numbers"),
    (lambda: rake_frame().total(np.ones((2, 4))), "values has shape"),
    (lambda: rake_frame().mean(VALUES, where=FRAME.x), "where must be True or False"),
    (lambda: rake_frame().mean(VALUES, strata=FRAME), "strata must have a label"),
    (lambda: rake_frame().mean(VALUES, fpc="population"), "fpc must be"),
    (lambda: rake_frame().mean(VALUES, fpc=np.full((2, 4), 9)), "fpc has shape"),
    (lambda: rake_frame().mean(VALUES).interval("95%"), "level must be"),
    (lambda: rake_frame().mean(VALUES).interval([0.9, 0.95]), "level must be"),
    (lambda: rake_frame().mean(VALUES, fpc=[[9], [9, 9]]), "fpc must be"),
    (lambda: rake_frame().mean(VALUES, clusters=[[1], [1, 2]]), "clusters must have a label"),
    (lambda: rake_frame().mean(VALUES, clusters=pd.Series([[1]] * 4)), "clusters must contain"),
    (lambda: rake_frame().report("all"), "extremes must be"),
    (lambda: rake_frame().replicates(FRAME.sex), "method must be"),
    (lambda: rake_frame().replicates("bootstrap", count=0), "count must be"),
    (lambda: rake_frame().replicates("bootstrap", seed="a"), "seed must be"),
    (lambda: jax.grad(rake_frame().total)(VALUES), "values must be concrete"),
    (lambda: jax.jit(rake_frame().mean)(VALUES), "mean.* outside jit"),
]


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS)
def test_invalid_call_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message) as error:
        call()
    assert "Tracer" not in str(error.value)


def test_invalid_design_weight_in_float64_jax_array_names_its_row():
    with jax.enable_x64(True), pytest.raises(ValueError, match=r"weights has -1\.0 at row 2"):
        rake(FRAME, TARGETS, jnp.array([1.0, 1, -1, 1]))
