"""Sets the precision and the device of a public call, and converts its arguments and results."""

import contextlib
import functools
import operator
import string
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, Sharding
from jaxtyping import PyTree

from jaxent.execution.devices import find_sharding, is_cpu, iterate_arrays, list_devices
from jaxent.execution.fork import require_original_process
from jaxent.execution.transfer import copy_as_float
from jaxent.typing import Array
from jaxent.validation import require_untraced

_P = ParamSpec("_P")
_R = TypeVar("_R")

with jax.core.eval_context():
    _OUTSIDE_TRANSFORMS = get_opaque_trace_state()


class _EagerCall(threading.local):
    """The state of this thread's outermost eager call."""

    is_active = False
    returns_jax = False


_eager_call = _EagerCall()
_NO_CONTEXT = contextlib.nullcontext()


def entry_point(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorate a public function to set the precision and the device that it uses.

    An eager call computes in float64, on the device of its arguments. If JAX's float64 is on, it
    returns JAX arrays on that device. If not, it returns NumPy arrays, because JAX would round a
    float64 array at its next use. Under a transform, the function runs unchanged.
    """

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        require_original_process()
        if _eager_call.is_active or is_traced((args, kwargs)):
            return function(*args, **kwargs)
        has_several_devices = _has_several_devices()
        sharding = find_sharding((args, kwargs)) if has_several_devices else None
        _eager_call.is_active, _eager_call.returns_jax = True, jax.config.jax_enable_x64  # type: ignore[attr-defined]
        try:
            with (
                jax.enable_x64(True),
                _set_default_device(sharding) if has_several_devices else _NO_CONTEXT,
            ):
                result = function(*args, **kwargs)
                leaves, structure = jax.tree.flatten(result)
                if _eager_call.returns_jax:
                    converted = [_convert_to_jax(leaf, sharding) for leaf in leaves]
                else:
                    converted = list(map(_convert_to_numpy, leaves))
                is_unchanged = all(map(operator.is_, leaves, converted))
                return result if is_unchanged else structure.unflatten(converted)  # type: ignore[attr-defined]
        finally:
            _eager_call.is_active = _eager_call.returns_jax = False

    return wrapper


def is_traced(tree: PyTree) -> bool:
    """Return True if a call on `tree` is being traced, and so cannot read values."""
    if get_opaque_trace_state() == _OUTSIDE_TRANSFORMS:
        return False
    # Inside `jit` even work on constants is traced; under `grad` or `vmap` alone it is not.
    return _contains_tracer(tree) or _contains_tracer(jax.lax.add(np.int32(0), np.int32(0)))


def require_concrete(tree: PyTree, name: str) -> None:
    """Raise `ValueError` if the argument `name` contains a JAX tracer."""
    if get_opaque_trace_state() != _OUTSIDE_TRANSFORMS:
        for array in iterate_arrays(tree):
            require_untraced(array, name)


def get_array_namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any of `values` is a JAX array, else NumPy, which keeps float64."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def get_working_dtype() -> np.dtype:
    """Return the floating-point type of the current call."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_float(values: Any, name: str) -> Array:
    """Convert the argument `name` to a float64 NumPy copy, or to a traced array if it is traced.

    Raises:
        ValueError: `values` is not a rectangular array of real numbers.
    """
    try:
        if get_opaque_trace_state() != _OUTSIDE_TRANSFORMS and _contains_tracer(values):
            if any(map(jnp.iscomplexobj, iterate_arrays(values))):
                raise ValueError("it contains complex values")
            return jnp.array(values, get_working_dtype())
        if type(values) is not np.ndarray and np.ma.is_masked(values):
            raise ValueError("it has masked entries")
        source = np.asarray(values)
        if source.dtype.kind not in "biufO":
            raise ValueError(f"it contains {source.dtype.name.rstrip(string.digits)} values")
        return copy_as_float(source)
    except (TypeError, ValueError) as error:
        is_array_like = isinstance(values, Sequence) or hasattr(values, "__array__")
        reason = error if is_array_like else f"its type is {type(values).__name__}"
        raise ValueError(f"{name} must be an array of real numbers, but {reason}") from None


def as_device_float(values: Any, name: str) -> Array:
    """Convert like `as_float`, but leave a JAX array on its device. For a problem's bulk data."""
    if type(values) is np.ndarray or not isinstance(values, jax.Array):
        return as_float(values, name)
    # Reading a CPU array costs nothing, and the results are going to be NumPy arrays.
    stays_on_device = _eager_call.is_active and (_eager_call.returns_jax or not is_cpu())
    if not stays_on_device or isinstance(values, jax.core.Tracer) or jnp.iscomplexobj(values):
        return as_float(values, name)
    if isinstance(values.sharding, NamedSharding) and values.sharding.mesh.explicit_axes:
        # Indexing an array on explicit mesh axes would need a sharding for every result.
        mesh = values.sharding.mesh
        values = _move_to_mesh(values, Mesh(mesh.devices, mesh.axis_names))
    return values if values.dtype == np.float64 else values.astype(np.float64)


def _contains_tracer(tree: PyTree) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in iterate_arrays(tree))


@functools.cache
def _has_several_devices() -> bool:
    return jax.local_device_count() > 1 or jax.default_backend() != "cpu"


def _set_default_device(sharding: Sharding | None) -> contextlib.AbstractContextManager:
    """Make the first device of `sharding` the default, overriding any mesh that the user set."""
    stack = contextlib.ExitStack()
    stack.enter_context(jax.set_mesh(None))
    if sharding is not None:
        stack.enter_context(jax.default_device(list_devices(sharding)[0]))
    return stack


def _convert_to_numpy(leaf: Any) -> Any:
    if type(leaf) is not np.ndarray:
        if isinstance(leaf, np.generic) or not isinstance(leaf, jax.Array):
            return leaf
        leaf = np.array(leaf)
    return leaf if leaf.ndim else leaf[()]


def _convert_to_jax(leaf: Any, sharding: Sharding | None) -> Any:
    # A subclass of `ndarray`, such as an array of statuses, keeps its type.
    is_numpy = type(leaf) is np.ndarray or isinstance(leaf, np.generic)
    is_numeric = is_numpy and leaf.dtype.kind in "biufc"
    if not (is_numeric or isinstance(leaf, jax.Array)):
        return leaf
    if sharding is None:
        return jax.device_put(leaf) if is_numeric else leaf
    if not isinstance(sharding, NamedSharding):
        return leaf if getattr(leaf, "committed", False) else jax.device_put(leaf, sharding)
    return _move_to_mesh(leaf, sharding.mesh)


def _move_to_mesh(array: Array, mesh: Mesh | AbstractMesh) -> Array:
    """Keep the partitioning of `array` if it has the axes of `mesh`, and else replicate it."""
    current = getattr(array, "sharding", None)
    has_same_axes = isinstance(current, NamedSharding) and current.mesh.shape == mesh.shape
    spec = current.spec if has_same_axes else PartitionSpec()  # type: ignore[union-attr]
    return jax.device_put(array, NamedSharding(mesh, spec))
