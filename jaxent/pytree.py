"""Records: frozen dataclasses that are JAX pytrees. Numbers are leaves, and settings static."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np
from jax.tree_util import GetAttrKey, register_pytree_with_keys


def static_field(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a static field of a solver, feature type or other record.

    A static field is part of the compiled program, so each new value triggers a compilation. Use it
    for a value that sets a shape or selects a Python branch. The value must be hashable.

    Args:
        default: The field's default value. Without one, the field is required.

    Returns:
        A dataclass field.

    Example:
        >>> import jax
        >>> import jaxent
        >>> class Momentum(jaxent.Solver):
        ...     learning_rate: float = 0.1
        ...     nesterov: bool = jaxent.static_field(default=False)
        >>> jax.tree.leaves(Momentum())
        [0.1]
    """
    return dataclasses.field(default=default, metadata={"static": True})


def array_field(ndim: int, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare an array field of a solver, feature type or other record.

    The last `ndim` axes are the core axes, which describe one problem. Any axes before those are
    batch axes. A field that is declared without this function has no core axes.

    Args:
        ndim: The number of core axes.
        default: The field's default value. Without one, the field is required.

    Returns:
        A dataclass field.

    Example:
        >>> import numpy as np
        >>> import jaxent
        >>> class Preconditioned(jaxent.Solver):
        ...     diagonal: np.ndarray = jaxent.array_field(1)
        >>> Preconditioned(np.ones((4, 2)))  # a batch of 4 solvers, for 2 features
        Preconditioned(diagonal=<float64 (4, 2)>)
    """
    return dataclasses.field(default=default, metadata={"ndim": ndim})


@dataclass_transform(frozen_default=True, field_specifiers=(static_field, array_field))
class Record:
    """The base of frozen dataclasses that are pytrees and have a short `repr`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        static_names = [field.name for field in fields if field.metadata.get("static")]
        leaf_names = [field.name for field in fields if field.name not in static_names]

        def flatten(record: Record) -> tuple[list, tuple]:
            values = record.__dict__
            return [values[name] for name in leaf_names], tuple(
                [values[name] for name in static_names]
            )

        def flatten_with_keys(record: Record) -> tuple[list, tuple]:
            children, static_values = flatten(record)
            return list(zip(map(GetAttrKey, leaf_names), children, strict=True)), static_values

        def unflatten(static_values: tuple, children: Iterable[object]) -> Record:
            record = object.__new__(cls)
            record.__dict__.update(zip(names, (*children, *static_values), strict=True))
            return record

        # `register_dataclass` treats two classes with the same fields as equal structures, so
        # `jit` could reuse the compiled program of GIS for IIS.
        names = leaf_names + static_names
        register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields named in `changes` have the given values."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def __repr__(self) -> str:
        return self._format_fields(*(field.name for field in dataclasses.fields(self)))  # type: ignore[arg-type]

    def _format_fields(self, *names: str) -> str:
        """Format the attributes with these `names` as a `repr`, omitting those that are None."""
        values = ((name, getattr(self, name)) for name in names)
        entries = (f"{name}={_format_value(value)}" for name, value in values if value is not None)
        return f"{type(self).__name__}({', '.join(entries)})"


def is_float_leaf(leaf: object) -> bool:
    """Return True if `leaf` is a Python float or an array of floats."""
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return jax.dtypes.issubdtype(leaf.dtype, np.floating)
    return isinstance(leaf, float)


def list_core_ndims(tree: object, ndim: int = 0) -> list[int]:
    """Return the number of core axes of each leaf of `tree`, in the order of `jax.tree.leaves`."""
    if isinstance(tree, Record):
        fields = dataclasses.fields(tree)  # type: ignore[arg-type]
        return [
            count
            for field in fields
            if not field.metadata.get("static")
            for count in list_core_ndims(getattr(tree, field.name), field.metadata.get("ndim", 0))
        ]
    if isinstance(tree, tuple):
        return [count for item in tree for count in list_core_ndims(item, ndim)]
    return [] if tree is None else [ndim] * len(jax.tree.leaves(tree))


def _format_value(value: object) -> str:
    """Format a field for a `repr`. A large or traced array is shown as its dtype and shape."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic | jax.Array | float):
        if isinstance(value, jax.core.Tracer) or np.size(value) > 6:
            return f"<{np.result_type(value.dtype)} {np.shape(value)}>"  # type: ignore[union-attr]
        if type(value) is not np.ndarray and isinstance(value, np.ndarray):
            return str(value)
        formatter: Any = {"float_kind": "{:.6g}".format}
        return np.array2string(np.asarray(value), separator=", ", formatter=formatter)
    return getattr(value, "__name__", None) or repr(value)
