"""Every compiled entry point lowers for CUDA, without a GPU, and never calls the host."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

import jaxent
from jaxent import monitor
from jaxent.execution.devices import is_cpu
from jaxent.linalg import lapack
from jaxent.monitor.network.routing import Routing
from jaxent.monitor.registry import ESTIMATORS
from jaxent.problem.features.dense import Dense
from jaxent.solvers.registry import SOLVERS_BY_NAME
from jaxent.sweeps.grid import list_groups, read_grid
from jaxent.sweeps.program import trace_group
from tests.promotion import use_standard_promotion

FEATURES = np.array([[1.0, 0], [2, 1], [3, 0], [4, 1]])
TARGETS = np.array([2.7, 0.6])
NETWORK = monitor.Network.random(3)
FLOWS = np.ones((2, len(NETWORK.flow_names)))
SAMPLE = {"sex": ["f", "m", "f", "m"], "age": [1.0, 2, 3, 4]}

# Kernels that run on the GPU, and annotations that only the compiler reads. A call named "hybrid"
# may compute the eigenvalues of a non-symmetric matrix on the host.
ON_DEVICE = re.compile(r"cu(?!hybrid)\w+|Sharding|ApproxTopK|xla\.sdy\..+")
TRANSFERS = re.compile(r"stablehlo\.(send|recv|infeed|outfeed)|device_host|pinned_host")


@pytest.fixture(autouse=True, scope="module")
def select_gpu_variants():
    """Make jaxent trace the code that it traces on a GPU, and discard the traces afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        jax.clear_caches()
        yield
    jax.clear_caches()


def lower_for_cuda(function, *arguments):
    with jax.enable_x64(True):
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def list_host_calls(function, *arguments):
    text = lower_for_cuda(function, *arguments)
    targets = re.findall(r'custom_call @"?([\w.]+)', text)
    return {name for name in targets if not ON_DEVICE.fullmatch(name)} | set(
        TRANSFERS.findall(text)
    )


def test_host_call_check_detects_callback():
    def call_numpy(x):
        return jax.pure_callback(np.sin, x, x)

    if jax.devices()[0].platform == "gpu":
        assert list_host_calls(call_numpy, TARGETS)
    else:
        with pytest.raises(ValueError, match="lowering platform cuda"):
            list_host_calls(call_numpy, TARGETS)


def test_host_call_check_detects_lapack_fallback():
    on_host = jax.lax.linalg.EigImplementation.LAPACK
    assert list_host_calls(lambda x: jax.lax.linalg.eig(x, implementation=on_host), np.eye(2))
    assert not list_host_calls(jnp.linalg.eigh, np.eye(2))


def test_gpu_code_paths_are_lowered():
    assert not is_cpu()
    assert isinstance(Routing.from_network(NETWORK).paths, Dense)
    # A CPU factors one matrix at a time, and a GPU the whole batch in one call.
    text = lower_for_cuda(jax.vmap(lapack.eigh), np.zeros((7, 3, 3)))
    assert re.search(r"cusolver_syevd.*tensor<7x3x3xf64>", text)
    assert "stablehlo.while" not in text


SOLVERS = {
    **SOLVERS_BY_NAME,
    "adam": jaxent.Optax(optax.adam, learning_rate=0.1),
    "whitened": jaxent.Whitened(jaxent.GIS()),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_fit_has_no_host_calls(name):
    assert not list_host_calls(
        lambda t: jaxent.fit(FEATURES, t, solver=SOLVERS[name]).probs, TARGETS
    )


ENTRY_POINTS = {
    "batch": lambda t: jaxent.fit(FEATURES, jnp.stack([t, t])).probs,
    "tiled batch": lambda t: jaxent.fit(FEATURES, jnp.tile(t, (2**23, 1)), solver="gis").status,
    "sparse": lambda t: jaxent.fit(sparse.csr_array(FEATURES), t).probs,
    "penalty": lambda t: jaxent.fit(FEATURES, t, penalty=jaxent.L1(0.1) + jaxent.L2(0.1)).probs,
    "project": lambda t: jaxent.project(FEATURES.T, t).x,
    "trace": lambda t: jaxent.trace(FEATURES, t, solver="iis", steps=3),
    "gis rate": lambda t: jaxent.rate(FEATURES, t),
    "iis rate": lambda t: jaxent.rate(FEATURES, t, solver="iis"),
    "matrix-free rate": lambda t: jaxent.rate(FEATURES, t, matrix_free=True),
    "gradient": jax.grad(lambda t: jaxent.fit(FEATURES, t).entropy),
}
MODEL_ENTRY_POINTS = {
    "ipf": lambda t: jaxent.ipf(np.ones((2, 2)), {(0,): t, (1,): t}).table,
    "loglinear": lambda t: jaxent.loglinear(jnp.outer(t, t), [(0,), (1,)]).g2,
    "rake": lambda t: jaxent.rake(SAMPLE, {"sex": {"f": t[0], "m": t[1]}}, bounds=(0, 2)).weights,
    "balance": lambda t: jaxent.balance(FEATURES, t).weights,
    "ising": lambda t: jaxent.ising_from_moments(t / 9, np.eye(2)).couplings,
    "conditional": lambda t: jaxent.fit_conditional(FEATURES * t[None, None], np.array([1])).params,
    "simulate": lambda t: monitor.simulate(monitor.Dynamics(t), 3),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_point_has_no_host_calls(name):
    assert not list_host_calls(ENTRY_POINTS[name], TARGETS)


@pytest.mark.parametrize("name", MODEL_ENTRY_POINTS)
def test_model_has_no_host_calls(name):
    use_standard_promotion()
    assert not list_host_calls(MODEL_ENTRY_POINTS[name], TARGETS)


def test_nonsymmetric_rate_calls_host_only_for_eigenvalues():
    calls = list_host_calls(lambda t: jaxent.rate(FEATURES, t, solver="sequential"), TARGETS)
    assert calls <= {"cuhybrid_eig_real"}
    text = lower_for_cuda(lambda t: jaxent.rate(FEATURES, t, solver="sequential"), TARGETS)
    assert re.search("cuhybrid_eig_real|cusolver_geev", text)


@pytest.mark.parametrize(
    "settings",
    [{"estimator": name} for name in ESTIMATORS]
    + [{"estimator": "published", "policy": name} for name in ("greedy", "src")],
    ids=lambda settings: "-".join(settings.values()),
)
def test_monitor_has_no_host_calls_or_scatter_adds(settings):
    use_standard_promotion()

    def replay(flows):
        return monitor.replay(NETWORK, flows, **settings)

    assert not list_host_calls(replay, FLOWS)
    # Scatter-adds are not deterministic on a GPU, and a restored monitor must reproduce its run.
    with jax.enable_x64(True):
        assert "scatter-add" not in str(jax.make_jaxpr(replay)(FLOWS))


def test_sweep_has_no_host_calls():
    (group,) = list_groups(read_grid({"targets": TARGETS[None]}, None, ()))
    with jax.enable_x64(True):
        program = trace_group(lambda targets: jaxent.fit(FEATURES, targets), group)
    chunk = jax.vmap(lambda targets: program(([targets], program.constants)))
    assert not list_host_calls(chunk, np.tile(TARGETS, (4, 1)))
