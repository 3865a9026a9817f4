import gc
import itertools
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxent
from jaxent.execution import compile as compilation
from jaxent.execution.compile import CompilerOptions, call_compiled, jit_nestable
from jaxent.execution.devices import is_cpu
from tests.compilation import record_compilations
from tests.promotion import use_standard_promotion

# jaxlib 0.10's default options get some of these rows' sums wrong.
ROWS = np.random.default_rng(0).normal(size=(40_000, 3))
MATRIX = ROWS[:3]
EXPECTED = ((ROWS @ MATRIX.T) ** 2).sum(axis=1)


def compute_squared_norms(matrix, rows):
    return jax.vmap(lambda row: jnp.sum((matrix @ row) ** 2))(rows)


@pytest.mark.parametrize("options", CompilerOptions)
def test_compiler_options_give_correct_reductions(options):
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            call_compiled(compute_squared_norms, options, MATRIX, ROWS), EXPECTED
        )


def test_jit_nestable_gives_correct_reductions_inside_and_outside_jit():
    with jax.enable_x64(True):
        np.testing.assert_allclose(jit_nestable(compute_squared_norms)(MATRIX, ROWS), EXPECTED)
        np.testing.assert_allclose(
            jax.jit(jit_nestable(compute_squared_norms))(MATRIX, ROWS[:9]), EXPECTED[:9]
        )


def test_sweep_gives_correct_reductions():
    def compute_total(shift):
        return compute_squared_norms(MATRIX, ROWS + shift) @ ROWS[:, 0]

    total = jaxent.sweep(compute_total, {"shift": [0.0]}, progress=False).iloc[0, 1]
    assert total == pytest.approx(EXPECTED @ ROWS[:, 0], rel=1e-9)


@pytest.mark.parametrize("by_name", [True, False])
def test_default_device_selects_cpu(by_name):
    with jax.default_device("cpu" if by_name else jax.devices("cpu")[0]):
        assert is_cpu()
        solution = jaxent.fit(np.arange(1, 7), [4.5, 3.5])
    np.testing.assert_allclose(solution.params[:, 0], [0.3710489, 0], atol=1e-7)


def test_similar_state_counts_share_an_executable():
    rng = np.random.default_rng(0)
    jaxent.fit(rng.random((130, 3)), np.full(3, 0.5))
    with record_compilations() as compiled:
        for state_count in range(131, 250, 17):
            features = rng.random((state_count, 3))
            solution = jaxent.fit(features, np.full(3, 0.5))
            assert solution.support.shape == (state_count,)
            np.testing.assert_allclose(solution.probs @ features, 0.5, atol=1e-9)
    assert not compiled


def test_evicted_executable_is_freed():
    def build():
        return jax.jit(lambda value: value + 1)

    reference = weakref.ref(compilation.get_executable("first", [], build))
    assert reference() is compilation.get_executable("first", [], build)
    for size in range(compilation.MAX_EXECUTABLES):
        compilation.get_executable("other", [np.zeros(size)], build)
    gc.collect()
    assert reference() is None


def count_equations(jaxpr):
    inner = (part for equation in jaxpr.eqns for part in jaxprs_in_params(equation.params))
    return len(jaxpr.eqns) + sum(map(count_equations, inner))


def count_table_equations(variable_count):
    pairs = itertools.combinations(range(variable_count), 2)
    margins = dict.fromkeys(pairs, np.ones((2, 2)))
    traced = jax.make_jaxpr(lambda seed: jaxent.ipf(seed, margins).values)
    return count_equations(traced(np.ones((2,) * variable_count)).jaxpr)


def count_raking_equations(variable_count):
    frame = dict(enumerate(np.random.default_rng(0).integers(3, size=(variable_count, 300))))
    targets = {name: {0: 1, 1: 1, 2: 1} for name in frame}
    traced = jax.make_jaxpr(lambda weights: jaxent.rake(frame, targets, weights).values)
    return count_equations(traced(np.ones(300)).jaxpr)


@pytest.mark.parametrize(
    ("count_model_equations", "small_size", "large_size"),
    [(count_table_equations, 7, 14), (count_raking_equations, 10, 30)],
)
def test_program_size_does_not_grow_with_the_variables(
    count_model_equations, small_size, large_size
):
    use_standard_promotion()
    # Padding the widths adds a few equations for some sizes.
    assert count_model_equations(large_size) < 1.05 * count_model_equations(small_size)
