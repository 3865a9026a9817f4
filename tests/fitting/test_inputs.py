import jax
import numpy as np
import pytest
from scipy import sparse

import jaxent
from tests.problems import MOMENT_TARGETS, MOMENTS


def replace_entry(values, index, value):
    values = np.array(values, float)
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"features": replace_entry(MOMENTS, (1, 1), np.nan)},
            "features has nan at state 1, feature 1",
        ),
        ({"features": replace_entry(MOMENTS, (4, 0), -np.inf)}, "-inf at state 4, feature 0"),
        (
            {"features": replace_entry(MOMENTS, (0, 1), np.inf), "prior": [0, 1, 1, 1, 1, 1]},
            "inf at state 0, feature 1",
        ),
        (
            {"features": sparse.csr_array(replace_entry(MOMENTS, (2, 1), np.nan))},
            "state 2, feature 1",
        ),
        ({"features": np.zeros((0, 2))}, "features has no states"),
        ({"features": MOMENTS.astype(int) + 2**60}, "subtract their offset"),
        ({"features": 3.0}, "features must be an array"),
        ({"features": [[1, 2], [3]]}, "features must be an array of real numbers"),
        ({"features": [["1", "2"]]}, "features must be an array of real numbers"),
        ({"features": MOMENTS * 1j}, "complex"),
        ({"features": np.ma.masked_equal(MOMENTS, 4)}, "masked"),
        ({"features": np.broadcast_to(0.0, (2**20, 2**12))}, "the limit"),
        ({"targets": [4.0]}, r"targets has shape \(1,\).* 2 features"),
        ({"targets": [4, np.inf]}, "targets has inf at feature 1"),
        ({"targets": jaxent.Interval([3, 20], [4, 10])}, "interval in targets .* feature 1"),
        ({"targets": np.ones((3, 2)), "prior": np.ones((4, 6))}, r"targets \(3,\), prior \(4,\)"),
        ({"prior": [1.0]}, r"prior has shape \(1,\).* 6 states"),
        ({"prior": [1, 1, -1, 1, 1, 1]}, "prior has -1.0 at state 2"),
        ({"prior": [1, 1, np.nan, 1, 1, 1]}, "prior has nan at state 2"),
        ({"prior": np.zeros(6)}, "prior has no mass"),
        ({"penalty": 0.1}, "penalty must be L2"),
        ({"penalty": jaxent.L2([1, 2, 3])}, "penalty has shape"),
        ({"penalty": jaxent.L2([1, -2])}, "penalty has -2.0 at feature 1"),
        ({"solver": "gls"}, "solver must be one of"),
        ({"solver": jaxent.Anderson(jaxent.Newton())}, r"Anderson takes GIS\(\)"),
        ({"solver": jaxent.Sequential(blocks=[[0]])}, "each of the 2 features once"),
        ({"tol": -1}, "tol must be"),
        ({"max_steps": 2.5}, "max_steps must be an integer"),
        ({"init": [0.0]}, "init has shape"),
        ({"init": [0, np.nan]}, "init has nan at feature 1"),
        ({"on_failure": "ignore"}, "on_failure must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_argument_raises_value_error(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxent.fit(**{"features": MOMENTS, "targets": MOMENT_TARGETS, **changes})


def test_project_errors_use_its_argument_names():
    with pytest.raises(ValueError, match="matrix has nan at unknown 2, constraint 0"):
        jaxent.project([[1, 0, np.nan], [0, 1, 1]], [6, 6], [1, 1, 1])


def test_problem_with_extra_targets_is_rejected():
    with pytest.raises(ValueError, match="has its own targets"):
        jaxent.rate(jaxent.fit(MOMENTS, MOMENT_TARGETS).problem, MOMENT_TARGETS)


def fit_moments(targets=MOMENT_TARGETS, **options):
    return jaxent.fit(MOMENTS, targets, **options)


def solve_with_fields(**fields):
    return jaxent.solve(jaxent.Problem(MOMENTS, MOMENT_TARGETS, np.ones(6)).replace(**fields))


def call_with_tracer(function):
    return lambda: jax.eval_shape(function, 1.0)


def compare_solvers(solvers):
    return jaxent.compare(MOMENTS, MOMENT_TARGETS, solvers=solvers)


BATCH_OF_3, BATCH_OF_4 = np.ones((3, 2)), np.ones((4, 2))
INVALID_CALLS = [
    ("is features transposed", lambda: jaxent.fit(MOMENTS.T, MOMENT_TARGETS)),
    ("is matrix transposed", lambda: jaxent.project(MOMENTS, MOMENT_TARGETS)),
    ("features must be an array .* not None", lambda: jaxent.fit(None, MOMENT_TARGETS)),
    ("totals must be an array .* not None", lambda: jaxent.project(MOMENTS.T, None)),
    ("targets must be .* its type is dict", lambda: fit_moments({"mean": 4.5})),
    ("prior must be .* it contains str values", lambda: fit_moments(prior="gis")),
    ("init must be .* its type is Solution", lambda: fit_moments(init=fit_moments())),
    ("targets has a bound of None", lambda: fit_moments(jaxent.Interval(0, None))),
    (
        "bounds of targets do not broadcast",
        lambda: fit_moments(jaxent.Interval(BATCH_OF_3, BATCH_OF_4)),
    ),
    (
        "targets and penalty do not broadcast",
        lambda: fit_moments(jaxent.Interval(0, BATCH_OF_3), penalty=jaxent.L1(BATCH_OF_4)),
    ),
    ("below and above", lambda: fit_moments(penalty=jaxent.Penalty(below=1.0))),
    ("on_failure must be one of", lambda: fit_moments(on_failure=np.ones(2))),
    (r"targets must be given.*\.problem", lambda: jaxent.rate(fit_moments())),
    (r"problem must be.*\.problem", lambda: jaxent.solve(fit_moments())),
    ("problem.family must be", lambda: solve_with_fields(family=jaxent.L2(1.0))),
    ("scale has shape", lambda: solve_with_fields(scale=[1, 2, 3])),
    (
        "sample_size and the batch",
        lambda: fit_moments([MOMENT_TARGETS] * 2).standard_errors([1, 2, 3]),
    ),
    ("matrix_free must be", lambda: jaxent.rate(MOMENTS, MOMENT_TARGETS, matrix_free="no")),
    ("solvers must be a non-empty list", lambda: compare_solvers(None)),
    ("solvers must be a non-empty list", lambda: compare_solvers([])),
    ("solvers must be a non-empty list", lambda: compare_solvers(jaxent.GIS)),
    (
        "solvers must not be batched",
        lambda: compare_solvers(jaxent.Relaxed(jaxent.GIS(), np.ones(2))),
    ),
    ("targets must be an array of real", call_with_tracer(lambda x: fit_moments([x, [x, x]]))),
    (
        "targets must be .* complex",
        call_with_tracer(lambda x: fit_moments([x, jax.lax.complex(x, x)])),
    ),
    ("tol must be one number", call_with_tracer(lambda x: fit_moments(tol=[x]))),
    ("solver must be concrete", call_with_tracer(lambda x: fit_moments(solver=x))),
    ("penalty must be concrete", call_with_tracer(lambda x: fit_moments(penalty=x))),
    ("on_failure must be concrete", call_with_tracer(lambda x: fit_moments(on_failure=x))),
    (
        "matrix_free must be concrete",
        call_with_tracer(lambda x: jaxent.rate(MOMENTS, MOMENT_TARGETS, matrix_free=x)),
    ),
    (
        "steps must be concrete",
        call_with_tracer(lambda x: jaxent.trace(MOMENTS, MOMENT_TARGETS, solver="gis", steps=x)),
    ),
]


@pytest.mark.parametrize(("message", "call"), INVALID_CALLS, ids=[row[0] for row in INVALID_CALLS])
def test_invalid_call_raises_value_error_that_names_the_argument(message, call):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert "Tracer" not in str(caught.value)
