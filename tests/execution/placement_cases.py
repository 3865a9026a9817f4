"""Placement and sharding on four devices. `test_placement.py` runs this file in a new process."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from scipy.special import softmax

import jaxent
from jaxent import Status, monitor
from jaxent.execution import runner
from tests.promotion import use_standard_promotion

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.random((16, 3))
PROBS = softmax(RANDOM.normal(size=(64, 3)) @ FEATURES.T, axis=1)
TARGETS = PROBS @ FEATURES


@pytest.fixture(autouse=True)
def enable_float64():
    assert jax.device_count() == 4
    with jax.enable_x64(True):
        yield


@pytest.fixture
def host_sizes(monkeypatch):
    """The size of each floating-point JAX array that is converted to NumPy."""
    sizes = []

    def wrap_with_recorder(convert):
        def wrapper(value, *args, **kwargs):
            if isinstance(value, jax.Array) and value.dtype == np.float64:
                sizes.append(value.size)
            return convert(value, *args, **kwargs)

        return wrapper

    for module, name in [(np, "array"), (np, "asarray"), (runner, "to_numpy")]:
        monkeypatch.setattr(module, name, wrap_with_recorder(getattr(module, name)))
    return sizes


def shard_rows(values, axis_type=AxisType.Auto):
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(axis_type,))
    return jax.device_put(values, NamedSharding(mesh, PartitionSpec("rows")))


CALLS = {
    "fit": lambda to_device: jaxent.fit(to_device(FEATURES), to_device(TARGETS[0])),
    "batch": lambda to_device: jaxent.fit(FEATURES, to_device(TARGETS), solver="gis"),
    "table": lambda to_device: jaxent.ipf(to_device(FEATURES), {(1,): TARGETS[0]}),
    "balance": lambda to_device: jaxent.balance(to_device(FEATURES), TARGETS[0]),
    "rate": lambda to_device: jaxent.rate(to_device(FEATURES), to_device(TARGETS[0])),
    "monitor": lambda to_device: monitor.replay(
        np.eye(3), to_device(TARGETS), estimator="published"
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_stay_on_the_arguments_device(name, host_sizes):
    if name in ("table", "balance", "monitor"):
        use_standard_promotion()
    device = jax.devices()[2]
    result = CALLS[name](lambda values: jax.device_put(values, device))
    assert {d for leaf in jax.tree.leaves(result) for d in leaf.devices()} == {device}
    assert max(host_sizes, default=0) < len(FEATURES)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_batch_gives_sharded_results(axis_type, host_sizes):
    targets = shard_rows(TARGETS, axis_type)
    solution = jaxent.fit(FEATURES, targets)
    assert not host_sizes
    for field in (solution.probs, solution.params, solution.status):
        assert field.sharding.is_equivalent_to(targets.sharding, field.ndim)
    np.testing.assert_allclose(solution.probs, PROBS, atol=1e-8)


def test_hard_cases_keep_the_sharding():
    targets = TARGETS.copy()
    targets[5], targets[40] = 2, FEATURES[np.argsort(FEATURES[:, 0])[-1]]
    solution = jaxent.fit(FEATURES, shard_rows(targets))
    assert np.asarray(solution.status)[[4, 5, 40]].tolist() == [
        Status.CONVERGED,
        Status.INFEASIBLE,
        Status.BOUNDARY,
    ]
    assert solution.probs.sharding.is_equivalent_to(shard_rows(targets).sharding, 2)


def test_eager_call_works_inside_set_mesh():
    targets = shard_rows(TARGETS, AxisType.Explicit)
    with jax.set_mesh(targets.sharding.mesh):
        assert jaxent.fit(FEATURES, targets).probs.sharding.is_equivalent_to(targets.sharding, 2)
        assert jaxent.fit(FEATURES, TARGETS[0]).success


def test_jit_and_vmap_keep_the_sharding():
    targets = shard_rows(TARGETS)
    probs = jax.jit(jax.vmap(lambda row: jaxent.fit(FEATURES, row).probs))(targets)
    assert probs.sharding.is_equivalent_to(targets.sharding, 2)
    np.testing.assert_allclose(probs, PROBS, atol=1e-8)


def test_results_are_numpy_arrays_with_float64_off():
    with jax.enable_x64(False):
        solution = jaxent.fit(FEATURES, shard_rows(TARGETS.astype(np.float32)))
    assert type(solution.probs) is np.ndarray
    np.testing.assert_allclose(solution.probs, PROBS, atol=1e-5)
