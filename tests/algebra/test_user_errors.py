"""Each plausible mistake raises a `ValueError` or `TypeError` that names the argument."""

import jax
import numpy as np
import pytest

import jaxent
from jaxent import algebra
from tests.algebra.problems import DIE, SQUARE

TABLE = [[3, 1], [1, 3]]


def solve_die():
    return algebra.solve(DIE, "9/2", budget=0)


def certify_under_jit():
    return jax.jit(algebra.certify)(jaxent.fit(DIE, 4.5))


USER_ERRORS = [
    ("features", lambda: algebra.solve(None, 4)),
    ("features", lambda: algebra.solve("9/2", DIE)),
    ("features", lambda: algebra.solve({"a": DIE}, 4)),
    ("features", lambda: algebra.solve([[[1]]], 1)),
    ("features", lambda: algebra.solve([np.ones((2, 2), int), np.ones((2, 3), int)], 1)),
    ("features", lambda: algebra.solve(iter(DIE), 4)),
    ("targets", lambda: algebra.solve(DIE, [])),
    ("targets", lambda: algebra.solve(DIE, "mean")),
    ("targets", lambda: algebra.solve(DIE, 4, counts=DIE)),
    ("targets", lambda: jax.jit(lambda target: algebra.solve(DIE, target))(4)),
    ("targets", lambda: jax.vmap(lambda target: algebra.solve(DIE, [target]))(np.arange(2))),
    ("prior", lambda: algebra.solve(DIE, 4, "uniform")),
    ("counts", lambda: algebra.solve(DIE, counts=[0] * 6)),
    ("budget", lambda: algebra.solve(DIE, 4, budget="60")),
    ("digits", lambda: solve_die().probs[0].digits(0)),
    ("digits", lambda: solve_die().theta[0].interval(None)),
    ("margins", lambda: algebra.solve_table(TABLE, None)),
    ("margins", lambda: algebra.solve_table(TABLE, 0)),
    ("margins", lambda: algebra.solve_table(TABLE, ["row", "column"])),
    ("margins", lambda: algebra.solve_table(TABLE, [[(0, 1), 1]])),
    ("margins", lambda: algebra.solve_table([0, 1], TABLE)),
    ("shape", lambda: algebra.solve_table([], [0])),
    ("shape", lambda: algebra.margin_features(3, [0])),
    ("shape", lambda: algebra.margin_features(np.array(TABLE), [0, 1])),
    ("solution", lambda: algebra.certify(None)),
    ("solution", lambda: algebra.certify(DIE, 4.5)),
    ("solution", lambda: algebra.certify(solve_die())),
    ("solution", lambda: algebra.certify(jaxent.Solution)),
    ("solution", certify_under_jit),
    ("prior", lambda: algebra.ml_degree(DIE, "9/2")),
    ("features", lambda: algebra.toric_ideal(algebra.ToricModel(DIE))),
    ("probs", lambda: algebra.ToricModel(DIE).contains(solve_die())),
    ("probs", lambda: algebra.ToricModel(SQUARE).contains([0.25] * 4)),
    ("probs", lambda: algebra.ToricModel(SQUARE).contains([])),
    ("targets", lambda: algebra.direct_system(SQUARE, 1)),
    ("order", lambda: algebra.direct_system(DIE, 4).groebner(["lex"])),
    ("digits", lambda: algebra.direct_system(DIE, 4).solutions("many")),
    ("observations", lambda: algebra.sample_sum_system(DIE, 4, observations=DIE)),
    ("sweeps", lambda: algebra.kullback_csiszar(DIE, 4, sweeps=None)),
    ("counts", lambda: algebra.exact_test([[1, 2], [3]])),
    ("counts", lambda: algebra.exact_test([])),
    ("counts", lambda: algebra.exact_test(TABLE, features=DIE)),
    ("margins", lambda: algebra.exact_test(TABLE, "g2")),
    ("statistic", lambda: algebra.exact_test(TABLE, statistic=["g2"])),
    ("seed", lambda: algebra.exact_test(TABLE, seed=None)),
    ("seed", lambda: algebra.exact_test(TABLE, seed=jax.random.key(0))),
    ("chains", lambda: algebra.exact_test(TABLE, chains=1)),
]


@pytest.mark.parametrize(("argument", "call"), USER_ERRORS)
def test_error_message_names_the_argument(argument, call):
    with pytest.raises((ValueError, TypeError), match=argument) as error_info:
        call()
    assert "tracer" not in str(error_info.value).lower()
