"""The only module that uses JAX's and XLA's internals. `compile.load_unstable` imports it.

`compile_fused` makes one small fit, loops included, a single CPU kernel. XLA otherwise dispatches
each operation separately, which costs more than the arithmetic. The results are the same.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.lax import optimization_barrier
from jax.sharding import Sharding
from jaxtyping import PyTree

from jaxent.execution.compile import CompilerOptions, are_options_supported, jit_with_options

# A change in XLA can abort the process, which no probe can catch, so later releases are excluded.
_LAST_TESTED_VERSION = (0, 12)

_FUSED_OPTIONS = CompilerOptions.QUICK.value | {
    "xla_cpu_prefer_vector_width": 512,
    # A maximum may then lose a NaN, which `compute_max_abs` allows for.
    "xla_cpu_enable_fast_min_max": True,
}
_REQUIRED_OPTIONS = ("xla_cpu_experimental_ynn_fusion_type", "xla_disable_hlo_passes")

# The primitives that a kernel can contain. Scatters, sorts and LAPACK calls need XLA's runtime.
_ELEMENTWISE = """
    abs add add_any and clamp convert_element_type copy div eq exp expm1 ge gt integer_pow is_finite
    le log log1p lt max min mul ne neg not or pow rem rsqrt select_n sign sqrt square sub xor
"""
_STRUCTURAL = """
    broadcast_in_dim concatenate dot_general dynamic_slice dynamic_update_slice empty gather iota
    pad reduce_and reduce_max reduce_min reduce_or reduce_sum reshape rev slice split squeeze stack
    transpose unstack
"""
_CONTROL = """
    closed_call cond custom_jvp_call custom_linear_solve custom_vmap_call jit platform_index scan
    optimization_barrier stop_gradient while
"""
_FUSIBLE = frozenset((_ELEMENTWISE + _STRUCTURAL + _CONTROL).split())


def check_support() -> bool:
    """Return True if the installed JAX has the internals that this module uses."""
    if jax.__version_info__[:2] > _LAST_TESTED_VERSION:
        return False
    jax.eval_shape(functools.partial(_call_as_kernel, jnp.negative), 0.0)
    _get_synchronous_sharding()
    return are_options_supported(*((name, _FUSED_OPTIONS[name]) for name in _REQUIRED_OPTIONS))


def compile_fused(
    function: Callable[..., Any], options: CompilerOptions, is_host: bool
) -> jax.stages.Wrapped:
    """Compile `function` as one kernel if its primitives allow that.

    Args:
        function: A function of arrays.
        options: The options for its size.
        is_host: Whether its arguments are NumPy arrays. It then runs in the caller's thread.
    """

    def call_fused(*arguments: PyTree) -> PyTree:
        traced_once = jax.jit(function)
        primitives = set(_list_primitives(jax.make_jaxpr(traced_once)(*arguments).jaxpr))
        # XLA removes every use of an empty argument, even the one in `_call_as_kernel`.
        if primitives <= _FUSIBLE and all(map(jnp.size, jax.tree.leaves(arguments))):
            return _call_as_kernel(traced_once, *arguments)
        return traced_once(*arguments)

    placement = {"out_shardings": _get_synchronous_sharding()} if is_host else {}
    return jit_with_options(call_fused, options, _FUSED_OPTIONS, **placement)


def get_distributed_store() -> Any:
    """Return the key-value store of `jax.distributed`, which has no public name."""
    from jax._src.distributed import global_state

    return global_state.client


def _call_as_kernel(function: Callable[..., Any], *arguments: PyTree) -> PyTree:
    from jax.experimental.xla_metadata import set_xla_metadata

    # XLA aborts on a kernel that ignores an argument, so the kernel returns all of them.
    outputs = jax.jit(lambda *inputs: (function(*inputs), optimization_barrier(inputs)))(*arguments)
    marked = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
    return optimization_barrier(marked)[0]


def _list_primitives(jaxpr: Jaxpr) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from _list_primitives(inner)


@functools.cache
def _get_synchronous_sharding() -> Sharding:
    """Return a sharding on a CPU client that runs each call in the caller's thread.

    JAX's own client passes each call to another thread, which takes longer than a small fit.
    """
    from jaxlib.xla_client import make_cpu_client

    client: Any = make_cpu_client(asynchronous=False)
    return jax.sharding.make_single_device_sharding(client.devices()[0])
