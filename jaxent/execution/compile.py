"""Compiles eager calls: XLA's options, and a bounded cache of executables."""

import enum
import functools
import importlib
import os
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import jax
from jaxtyping import PyTree

from jaxent.execution.devices import is_cpu
from jaxent.execution.precision import is_traced
from jaxent.typing import Array

_Executable = TypeVar("_Executable")

MAX_EXECUTABLES = 64
"""The number of executables that stay in memory. Each takes several megabytes."""

# In jaxlib 0.10, reductions in XLA's kernel library can be wrong, so only matrix products use it.
_LIBRARY_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_NO_LIBRARY = {"xla_cpu_experimental_ynn_fusion_type": ""}
# The older code generator compiles in half the time, but its scatters are slower.
_OLD_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
# These reduce the copies that XLA inserts around a loop's buffers.
_IN_PLACE = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
_ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
}


class CompilerOptions(enum.Enum):
    """XLA's CPU options for each kind of program. A GPU uses its defaults."""

    PARALLEL = _IN_PLACE
    """Large operations, each of which XLA divides among threads."""
    SERIAL = _IN_PLACE | _ONE_THREAD
    """Operations that fit one core's cache, which are faster without other threads."""
    LONG_PARALLEL = PARALLEL | _OLD_EMITTERS
    """As `PARALLEL`, for so many operations that the newer code generator would need 1 GB."""
    QUICK = _IN_PLACE | _ONE_THREAD | _OLD_EMITTERS | _NO_LIBRARY
    """A small problem, whose cost is mostly compilation."""
    UNOPTIMIZED = QUICK | {"xla_backend_optimization_level": 0}
    """Too little arithmetic for optimised code to be faster."""


def jit_with_options(
    function: Callable[..., Any],
    options: CompilerOptions,
    extra_options: dict[str, Any] | None = None,
    **jit_kwargs: Any,
) -> jax.stages.Wrapped:
    """Apply `jax.jit` with the options that XLA accepts. The result cannot be called in a trace."""
    requested = _LIBRARY_PRODUCTS | options.value | (extra_options or {}) if is_cpu() else {}
    accepted = requested
    if requested and not are_options_supported(*requested.items()):
        accepted = dict(filter(are_options_supported, requested.items()))
    return jax.jit(function, compiler_options=accepted or None, **jit_kwargs)


def get_executable(
    key: Hashable, leaves: Sequence[object], build: Callable[[], _Executable]
) -> _Executable:
    """Return the cached result of `build()` for `key` and the shapes and types of `leaves`.

    JAX keeps an executable for every shape that a jitted function has seen. Here each shape gets
    a separate jitted function, so that evicting the function frees its executable.
    """
    signature: list[Hashable] = [
        (getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))) for leaf in leaves
    ]
    slot = _get_cache_slot(key, tuple(signature), is_cpu())
    if not slot:
        slot.append(build())
    return slot[0]


def call_compiled(
    function: Callable[..., Any], options: CompilerOptions, *arguments: PyTree, static: tuple = ()
) -> PyTree:
    """Call `function(*static, *arguments)`, compiled, outside any trace."""
    leaves, structure = jax.tree.flatten(arguments)

    def build() -> Callable[..., PyTree]:
        @functools.wraps(function, assigned=("__name__",), updated=())
        def call_flat(*leaves: Array) -> PyTree:
            return function(*static, *jax.tree.unflatten(structure, leaves))

        return jit_with_options(call_flat, options)

    return get_executable((function, options, static, structure), leaves, build)(*leaves)


def jit_nestable(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Callable[..., Any]:
    """Apply `jax.jit`, with compiler options only when the call is not inside another trace.

    Args:
        function: A function of positional arguments.
        static: The positions of its static arguments.
    """
    nested = jax.jit(function, static_argnums=static)

    def call_with_constants(constants: tuple, *arguments: PyTree) -> PyTree:
        return function(*(dict(constants).get(i, value) for i, value in enumerate(arguments)))

    @functools.wraps(function)
    def wrapper(*arguments: PyTree) -> PyTree:
        if is_traced(arguments):
            return nested(*arguments)
        constants = tuple((index, arguments[index]) for index in static)
        dynamic = (None if index in static else value for index, value in enumerate(arguments))
        options = CompilerOptions.PARALLEL
        return call_compiled(call_with_constants, options, *dynamic, static=(constants,))

    return wrapper


@functools.cache
def are_options_supported(*options: tuple[str, Any]) -> bool:
    """Return True if this release of XLA accepts every `(name, value)` in `options`."""
    try:
        jax.jit(lambda: ()).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


@functools.cache
def load_unstable() -> ModuleType | None:
    """Return the module `unstable`, or None if it is disabled or fails its probe."""
    if os.environ.get("JAXENT_UNSTABLE_API") == "0":
        return None
    try:
        module = importlib.import_module("jaxent.execution.unstable")
        return module if module.check_support() else None
    except (ImportError, AttributeError, TypeError):
        return None


@functools.lru_cache(maxsize=MAX_EXECUTABLES)
def _get_cache_slot(*key: Hashable) -> list:
    """Return the list that stores the executable for `key`. It is empty until one is built."""
    return []
