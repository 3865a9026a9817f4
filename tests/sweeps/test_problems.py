import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import jaxent
from jaxent import PaddedProblems
from jaxent.fitting.padding import pad_problem
from jaxent.sweeps import problems
from tests.compilation import record_compilations

DIE = np.arange(1.0, 7.0)


def generate_problem(size, seed=0):
    rng = np.random.default_rng([size, seed])
    features, prior = rng.random((size, 1 + size // 8)) + 1, rng.random(size)
    return features, rng.dirichlet(np.ones(size)) @ features, prior


def summarise_problem(problem, **_):
    """Return arrays by state and by feature. Unlike a fit, this compiles quickly."""
    return {"prior": problem.prior, "totals": problem.prior @ problem.features.matrix}


def test_rows_match_unpadded_fits():
    def solve_problem(problem, seed):
        return jaxent.solve(problem, solver="gis")

    grid = {"problem": PaddedProblems([5, 12, 20], generate_problem)}
    frame = jaxent.sweep(solve_problem, grid, seeds=[3, 1])
    assert list(frame.problem) == [5, 5, 12, 12, 20, 20]
    for row in frame.itertuples():
        features, targets, _ = arguments = generate_problem(row.problem, row.seed)
        assert row.params.shape == targets.shape
        np.testing.assert_allclose(row.probs @ features, targets, atol=1e-9)
        if row.problem == 12:
            expected = jaxent.fit(*arguments, solver="gis")
            assert row.steps == expected.steps
            assert row.divergence == pytest.approx(expected.divergence)
            np.testing.assert_allclose(row.probs, expected.probs, atol=1e-12)


@pytest.mark.slow
def test_four_sizes_and_four_solvers_compile_at_most_eight_executables():
    def count_steps(problem, solver, seed):
        return jaxent.solve(problem, solver=solver).steps

    sizes = PaddedProblems([6, 12, 24, 48], generate_problem)
    grid = {"problem": sizes, "solver": ["gis", "iis", "newton", "lbfgs"]}
    with record_compilations() as compiled:
        frame = jaxent.sweep(count_steps, grid, seeds=16)
    assert frame.success.sum() == 256
    assert 4 <= len(compiled) <= 8


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["iis", "sequential", "anderson", "newton-cg", "lbfgs"])
def test_padding_does_not_change_the_iterates(solver):
    problem = jaxent.fit(*generate_problem(12), penalty=jaxent.L2(0.01)).problem
    expected, padded = (
        jaxent.trace(p, solver=solver, steps=3).params
        for p in (problem, pad_problem(problem, 20, 4))
    )
    np.testing.assert_allclose(padded, np.pad(expected, [(0, 0), (0, 2)]), atol=1e-9)


@settings(max_examples=8)
@given(
    sizes=st.lists(st.integers(1, 16), min_size=1, max_size=3),
    order=st.permutations(["problem", "seed", "x"]),
    static=st.sampled_from([(), "seed"]),
)
def test_each_row_has_the_problem_of_its_size_and_seed(sizes, order, static):
    values = {"problem": PaddedProblems(sizes, generate_problem), "seed": [7, 2], "x": [1.0, 2.0]}
    frame = jaxent.sweep(summarise_problem, {name: values[name] for name in order}, static=static)
    assert len(frame) == 4 * len(sizes)
    for row in frame.itertuples():
        features, _, prior = generate_problem(row.problem, row.seed)
        np.testing.assert_array_equal(row.prior, prior, strict=True)
        np.testing.assert_allclose(row.totals, prior @ features, strict=True)


def test_listed_problems_keep_their_labels_statuses_and_penalties():
    penalised = jaxent.Problem(DIE[:3], 9.0, None, penalty=jaxent.L2(1.0))
    values = {"edge": (DIE[:4], 4.0), "beyond": (DIE, 7.0), "penalised": penalised}
    frame = jaxent.sweep(lambda die: jaxent.solve(die), {"die": PaddedProblems(values)})
    assert list(frame.die) == list(values)
    assert list(frame.status) == ["BOUNDARY", "INFEASIBLE", "CONVERGED"]
    assert list(frame.probs[0]) == [0, 0, 0, 1]
    assert frame.probs[2] @ DIE[:3] == pytest.approx(9 - frame.params[2][0])


def test_large_and_small_problems_get_separate_shapes(monkeypatch):
    def get_state_count(problem):
        return len(problem.prior)

    grid = {"problem": PaddedProblems([90, 5, 100, 9], generate_problem)}
    assert list(jaxent.sweep(get_state_count, grid).value) == [100] * 4
    monkeypatch.setattr(problems, "_MIN_SAVED_ENTRIES", 1000)
    assert list(jaxent.sweep(get_state_count, grid).value) == [100, 9, 100, 9]


def test_reordered_result_keeps_all_its_entries():
    grid = {"problem": PaddedProblems([(DIE[:4], 2.0), (DIE, 2.0)])}
    frame = jaxent.sweep(lambda problem: jnp.sort(problem.prior), grid)
    assert list(frame.problem) == [0, 1]
    assert list(frame.value[0]) == [0, 0, 1, 1, 1, 1]


def test_saved_sweep_has_no_padding_and_detects_other_problems(tmp_path):
    def run_sweep(build):
        grid = {"problem": PaddedProblems([5, 12], build)}
        return jaxent.sweep(summarise_problem, grid, seeds=2, folder=tmp_path)

    first = run_sweep(generate_problem)
    for frame in (first, run_sweep(generate_problem), jaxent.read_sweep(tmp_path)):
        assert list(frame.columns) == ["problem", "seed", "prior", "totals", "status", "success"]
        assert list(map(len, frame.prior)) == [5, 5, 12, 12]
    with pytest.raises(ValueError, match="different sweep"):
        run_sweep(lambda size, seed: generate_problem(size, seed + 1))


def test_fit_without_the_padded_prior_raises():
    grid = {"problem": PaddedProblems([5, 12], generate_problem)}
    with pytest.raises(ValueError, match=r"without problem\.prior"):
        jaxent.sweep(lambda problem: jaxent.fit(problem.features, problem.targets), grid)


def test_undefined_rate_is_nan_and_other_nan_is_a_failure():
    adam = jaxent.Optax(optax.adam, learning_rate=0.1)

    def summarise_rate(mean):
        rate = jaxent.rate(DIE, mean, solver=adam)
        return {"rate": rate, "steps": rate.steps_to(1e-8), "root": jnp.sqrt(mean - 3)}

    frame = jaxent.sweep(summarise_rate, {"mean": [4.0, 2.0, 6.0, 7.0]})
    assert list(frame.status) == ["CONVERGED", "FAILED", "BOUNDARY", "INFEASIBLE"]
    assert frame[["rate.eigenvalue", "steps"]].isna().all(axis=None)
    assert list(frame.root[[0, 3]]) == [1, 2]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (PaddedProblems([]), "needs a list"),
        (PaddedProblems([4, 8]), "needs the function build"),
        (PaddedProblems([(DIE, 2.0), (DIE, [[2.0, 3.0]])]), "index 1 .* not a batch"),
        (PaddedProblems([(np.eye(3), [0.5, 0.5])]), "index 0 of 'problem': targets has shape"),
        (PaddedProblems([(sparse.eye_array(2), [0.5, 0.5])]), "toarray"),
        (PaddedProblems(range(10**5), generate_problem), "200,000 problems"),
    ],
)
def test_invalid_setting_raises(setting, message):
    with pytest.raises(ValueError, match=message):
        jaxent.sweep(summarise_problem, {"problem": setting}, seeds=2)


def test_problems_beyond_the_memory_limit_are_rejected_before_all_are_built():
    calls = []

    def build_problem(size, seed):
        calls.append(seed)
        return generate_problem(size, seed)

    with pytest.raises(ValueError, match="entries, and the limit"):
        jaxent.sweep(summarise_problem, {"p": PaddedProblems([1000], build_problem)}, seeds=10_000)
    assert calls == [0]


def test_misplaced_setting_raises():
    setting = PaddedProblems([5], generate_problem)
    with pytest.raises(ValueError, match="only one setting"):
        jaxent.sweep(summarise_problem, {"problem": setting, "other": setting})
    with pytest.raises(ValueError, match="cannot be static"):
        jaxent.sweep(summarise_problem, {"problem": setting}, static="problem")
    with pytest.raises(TypeError, match="comes after values"):
        PaddedProblems(generate_problem, [5])
