"""Mistakes in the arguments of solvers, penalties and rates, and in users' subclasses."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxent
from jaxent import GIS
from tests.problems import MOMENT_TARGETS, MOMENTS


class ReturnsOnlyPoint(jaxent.Solver):
    def step(self, dual, point, state):
        return dual.evaluate(point.params)


class ReturnsParams(jaxent.Solver):
    def step(self, dual, point, state):
        return point.params, state


class ReturnsStateWithoutInit(jaxent.Solver):
    def step(self, dual, point, state):
        return point, point.gradient


class EvaluatesPoint(jaxent.Solver):
    def step(self, dual, point, state):
        return dual.evaluate(point), state


class ReturnsOnlyChange(jaxent.ScalingSolver):
    def increment(self, dual, point, constants):
        return -point.gradient


class ReturnsScalarChange(jaxent.ScalingSolver):
    def increment(self, dual, point, constants):
        return point.value, 0


class WrongScoreShape(jaxent.Features):
    @property
    def shape(self):
        return 6, 2

    def compute_scores(self, params):
        return params


def fit_with(solver, features=MOMENTS, **options):
    return jaxent.fit(features, MOMENT_TARGETS, solver=solver, **options)


def get_problem():
    return fit_with("newton").problem


def compute_rate(targets=MOMENT_TARGETS):
    return jaxent.rate(MOMENTS, targets)


CASES = [
    (lambda: jaxent.Anderson("gis"), "solver of Anderson must be an instance"),
    (lambda: jaxent.SQUAREM(GIS), "solver of SQUAREM must be an instance"),
    (lambda: jaxent.Whitened(None), "solver of Whitened must be an instance"),
    (lambda: jaxent.Relaxed(2.0, GIS()), "solver of Relaxed must be an instance"),
    (lambda: jaxent.Scaled([1, 2], GIS()), "solver of Scaled must be an instance"),
    (lambda: fit_with(jaxent.Anderson(jaxent.Whitened(GIS()))), "must wrap Anderson"),
    (lambda: jaxent.Anderson(GIS(), memory=0), "memory must be an integer"),
    (lambda: jaxent.Anderson(GIS(), memory=2.5), "memory must be an integer"),
    (lambda: jaxent.LBFGS("10"), "memory must be an integer"),
    (lambda: jax.jit(jaxent.LBFGS)(5), "memory must be concrete"),
    (lambda: jaxent.Relaxed(GIS(), "2"), "factor must be an array of real numbers"),
    (lambda: jaxent.Relaxed(GIS(), None), "factor"),
    (lambda: jaxent.Relaxed(GIS(), -1), "factor is -1"),
    (lambda: jaxent.Scaled(GIS(), [1, 0]), "scales has an entry of 0"),
    (lambda: jaxent.Scaled(GIS(), [1, np.nan]), "scales has nan at index 1"),
    (lambda: jaxent.Scaled(GIS(), [[1], [1, 2]]), "scales must be an array"),
    (lambda: fit_with(jaxent.Scaled(GIS(), 2.0)), "scales has shape"),
    (lambda: fit_with(jaxent.Scaled(GIS(), [1, 2, 3])), "scales has shape"),
    (lambda: fit_with(jaxent.Whitened(GIS()), penalty=jaxent.L2(1)), "takes no penalty"),
    (lambda: jaxent.Sequential([0, 1]), "blocks must be lists"),
    (lambda: jaxent.Sequential(2), "blocks must be lists"),
    (lambda: jaxent.Sequential([["a"]]), "blocks must be lists"),
    (lambda: jaxent.Sequential([[0.5, 1]]), "blocks must be lists"),
    (lambda: fit_with(jaxent.Sequential([[0], [0]])), "each of the 2 features once"),
    (lambda: jaxent.Optax("adam"), "optimiser must be"),
    (lambda: jaxent.Optax(optax.adam, 0.1), "settings by keyword"),
    (lambda: jaxent.Optax(optax.adam(0.1), b1=0.5), "takes no settings"),
    (lambda: jaxent.Update(None), "function must be"),
    (lambda: fit_with(jaxent.Update(lambda problem, params: None)), "not NoneType"),
    (lambda: fit_with(jaxent.Update(lambda problem, params: params[0])), r"not shape \(\)"),
    (lambda: fit_with(ReturnsOnlyPoint()), "ReturnsOnlyPoint.step must return"),
    (lambda: fit_with(ReturnsParams()), "ReturnsParams.step must return"),
    (lambda: fit_with(ReturnsStateWithoutInit()), "structure that init returns"),
    (lambda: fit_with(EvaluatesPoint()), "params must be an array"),
    (lambda: fit_with(ReturnsOnlyChange()), "must return a pair"),
    (lambda: fit_with(jaxent.Anderson(ReturnsScalarChange())), "the change that"),
    (lambda: fit_with("newton", WrongScoreShape()), "compute_scores must return"),
    (lambda: GIS().update(MOMENTS, [0, 0]), "problem must be a jaxent.Problem"),
    (lambda: GIS().update(get_problem(), [0, 0, 0]), "params must be an array of shape"),
    (lambda: GIS().update(get_problem().replace(targets=np.ones((3, 2))), [0, 0]), "not a batch"),
    (lambda: get_problem().masses(jnp.zeros(3)), "params must be an array of shape"),
    (lambda: get_problem().moments(None), "params must be an array of shape"),
    (lambda: jaxent.Penalty(below=1.0), "both below and above"),
    (lambda: compute_rate().explain(["x"]), "names must be a list of 2"),
    (lambda: compute_rate().explain("xy"), "names must be a list of 2"),
    (lambda: compute_rate().explain(1e-6), "names must be a list of 2"),
    (lambda: compute_rate().explain(tol="small"), "tol must be"),
    (lambda: compute_rate().steps_to(-1), "tol is -1"),
    (lambda: jax.jit(lambda rate: rate.explain())(compute_rate()), "outside jit"),
]


@pytest.mark.parametrize(("call", "message"), CASES, ids=[message for _, message in CASES])
def test_invalid_argument_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("solver", "method"), [(jaxent.Solver(), "step"), (jaxent.ScalingSolver(), "increment")]
)
def test_missing_method_is_named(solver, method):
    with pytest.raises(NotImplementedError, match=f"must define {method}"):
        fit_with(solver)


def test_adding_a_number_to_a_penalty_raises_type_error():
    with pytest.raises(TypeError, match="unsupported operand"):
        jaxent.L2(1.0) + 1.0
