import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxent
from jaxent import monitor
from jaxent.execution import runner
from tests.compilation import record_compilations

DIE = np.arange(1.0, 7.0)


def fit_die(mean, solver="gis"):
    return jaxent.fit(DIE, mean, solver=solver)


def test_each_grid_point_has_row_and_status():
    grid = {"mean": [4.5, 6, 7, np.nan] * 16, "solver": ["gis", "unknown"]}
    frame = jaxent.sweep(fit_die, grid, chunk_size=8)
    assert list(frame.status[:8:2]) == ["CONVERGED", "BOUNDARY", "INFEASIBLE", "INVALID"]
    assert list(frame.success[:8]) == [True, False, True] + [False] * 5
    assert set(frame.status[1::2]) == {"INVALID"}
    assert "'unknown'" in frame.message[1]
    assert frame.probs[0].dtype == np.float64
    np.testing.assert_allclose(frame.probs[0] @ DIE, 4.5, atol=1e-9)
    np.testing.assert_allclose(frame.probs[0][0], 0.0543531678, atol=1e-9)
    assert np.isnan(frame.probs[4]).all()
    assert not jax.config.jax_enable_x64


def test_slow_grid_point_is_independent_of_chunk():
    means = np.full(128, 3.6)
    means[::16] = 5.95
    frame = jaxent.sweep(fit_die, {"mean": means})
    uniform = jaxent.sweep(fit_die, {"mean": np.full(128, 5.95)})
    assert frame.success.all()
    assert frame.steps[0] == uniform.steps[0] > 5 * frame.steps[1]
    np.testing.assert_allclose(frame.probs[0], uniform.probs[0], atol=1e-14)


def test_status_reports_failed_fit_when_nan_is_masked():
    def compute_eigenvalue(mean):
        return jnp.nan_to_num(jaxent.rate(DIE, mean).eigenvalue)

    frame = jaxent.sweep(compute_eigenvalue, {"mean": [4.5, 7]}, chunk_size=1)
    assert frame.value[0] == pytest.approx(0.914882, abs=1e-6)
    assert list(frame.status) == ["CONVERGED", "INFEASIBLE"]


def test_fit_inside_user_jit_converges():
    compute_residual = jax.jit(lambda mean: fit_die(mean).residual)
    frame = jaxent.sweep(compute_residual, {"mean": [5.95] + [3.6] * 63}, chunk_size=8)
    assert (frame.value <= 1e-10).all()


def test_monitor_runs_equal_replay():
    network = monitor.Network.random(5)
    flows = np.random.default_rng(0).lognormal(5, 1, (6, 20))

    def replay_flows(seed):
        return monitor.replay(network, flows, estimator="published", policy="randomized", seed=seed)

    frame = jaxent.sweep(replay_flows, seeds=[3, 4], chunk_size=1)
    assert frame.success.all()
    np.testing.assert_array_equal(frame.measured[1], replay_flows(4).measured)
    np.testing.assert_allclose(frame.estimates[1], replay_flows(4).estimates, rtol=1e-6)
    assert (frame.measured[0] != frame.measured[1]).any()


@settings(max_examples=8)
@given(
    xs=st.lists(st.floats(-9, 9, allow_subnormal=False), min_size=1, max_size=5),
    powers=st.lists(st.integers(0, 2), min_size=1, max_size=3),
    chunk_size=st.sampled_from([1, 3]),
)
def test_rows_are_in_grid_order_for_any_chunk_size(xs, powers, chunk_size):
    grid = {"power": powers, "x": xs}
    frame = jaxent.sweep(
        lambda power, x, seed: x + 10**-power + seed, grid, seeds=2, chunk_size=chunk_size
    )
    rows = list(itertools.product(powers, xs, range(2)))
    assert list(zip(frame.power, frame.x, frame.seed, strict=True)) == rows
    np.testing.assert_allclose(frame.value, [x + 10**-p + s for p, x, s in rows], atol=1e-14)


def test_values_differing_only_in_floats_use_one_program():
    traces = []

    def compute_total(penalty, vector):
        traces.append(penalty)
        return {"total": sum(jax.tree.leaves(penalty)) * vector.sum()}

    penalties = {"weak": jaxent.L2(0.1), "none": None, "strong": jaxent.L2(3.0)}
    frame = jaxent.sweep(
        compute_total, {"penalty": penalties, "vector": np.array([[1.0, 2], [3, 4]])}
    )
    assert len(traces) == 2
    assert list(frame.penalty[::2]) == list(penalties)
    assert list(frame.vector[:2]) == [0, 1]
    np.testing.assert_allclose(frame.total, [0.3, 0.7, 0, 0, 9, 21])


def test_new_constants_reuse_compilation_and_change_results():
    def run_sweep(data):
        return jaxent.sweep(lambda x: jnp.dot(data, data) * x, {"x": [1.0, 2.0]}).value.tolist()

    assert run_sweep(np.ones(100)) == [100, 200]
    with record_compilations() as compiled:
        assert run_sweep(np.full(100, 2.0)) == [400, 800]
    assert not compiled


def test_chunks_respect_memory_limit(monkeypatch):
    chunk_bytes, call_chunk = [], runner.call_chunk

    def record_chunk(*arguments):
        output = call_chunk(*arguments)
        chunk_bytes.append(sum(leaf.nbytes for leaf in jax.tree.leaves(output)))
        return output

    monkeypatch.setattr(runner, "call_chunk", record_chunk)

    def build_wide_result(x):
        return {str(i): jnp.full(1000, x + i) for i in range(20)}

    frame = jaxent.sweep(build_wide_result, {"x": np.arange(64.0)}, memory=2e6)
    assert 160_000 <= min(chunk_bytes) <= max(chunk_bytes) <= 2e6
    assert frame["19"][63][0] == 82


def test_nan_result_without_failed_fit_has_failed_status():
    frame = jaxent.sweep(lambda x: jnp.sqrt(x), {"x": [4.0, -1.0]})
    assert list(frame.status) == ["CONVERGED", "FAILED"]


def test_static_setting_is_passed_as_concrete_value():
    def draw_uniform(seed):
        return np.random.default_rng(int(seed)).random()

    with pytest.raises(ValueError, match="static="):
        jaxent.sweep(draw_uniform, seeds=2)
    assert list(jaxent.sweep(draw_uniform, seeds=2, static="seed").value) == [
        draw_uniform(0),
        draw_uniform(1),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {}}, "nothing to sweep"),
        ({"grid": {"x": []}}, "needs a list"),
        ({"grid": {"x": 1.0}}, "needs a list"),
        ({"grid": {"x": "gis"}}, "needs a list"),
        ({"grid": {"x": range(10**9)}}, "limit"),
        ({"grid": {"x": range(5000)}}, "as floats"),
        ({"grid": {"value": [1.0]}}, "both a setting and a result"),
        ({"grid": {"success": [1.0]}}, "reserved"),
        ({"seeds": [-1]}, "seeds must be integers"),
        ({"seeds": [[1], [2, 3]]}, "seeds must be integers"),
        ({"seeds": 0}, "seeds must be a positive count"),
        ({"seeds": 1, "static": None}, "static must be a list"),
        ({"seeds": 1, "static": [["seed"]]}, "static contains"),
        ({"seeds": 1, "static": ["y"]}, "'y'"),
        ({"seeds": 1, "memory": -1}, "memory"),
        ({"seeds": 1, "devices": ["gpu"]}, "devices"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxent.sweep(lambda **_: 1.0, **arguments)


def test_sweep_raises_if_every_grid_point_is_rejected():
    with pytest.raises(ValueError, match="solver must be"):
        jaxent.sweep(fit_die, {"mean": [4.5], "solver": ["unknown"]})


def test_argument_of_wrong_type_raises():
    with pytest.raises(TypeError, match="function must be callable"):
        jaxent.sweep({"mean": [4.5]}, fit_die)
    with pytest.raises(TypeError, match="folder must be the path"):
        jaxent.sweep(fit_die, {"mean": [4.5]}, folder=True)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
@pytest.mark.parametrize(
    "run_sweep",
    [
        lambda traced: jaxent.sweep(lambda x: x, {"x": [traced]}),
        lambda traced: jaxent.sweep(lambda x: x * traced, {"x": [1.0]}),
    ],
)
def test_sweep_under_transform_raises(transform, run_sweep):
    with pytest.raises(ValueError, match="outside jit, vmap or grad"):
        transform(run_sweep)(1.0)
