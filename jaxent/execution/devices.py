"""Finds the devices that a call runs on."""

import os
from collections.abc import Iterator

import jax
from jax.sharding import Sharding
from jaxtyping import PyTree


def is_cpu() -> bool:
    """Return True if the current call runs on a CPU.

    An eager call makes its arguments' device the default one. A trace cannot see its arguments'
    device, and assumes JAX's default.
    """
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return getattr(device, "platform", device) == "cpu"


def count_cores() -> int:
    """Return the number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def list_default_devices() -> list[jax.Device]:
    """Return the device set by `jax.default_device`, or else every local device."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    if device is None or isinstance(device, str):
        return jax.local_devices(backend=device)
    return [device]


def iterate_arrays(tree: PyTree) -> Iterator[jax.Array]:
    """Yield the JAX arrays and tracers in `tree`."""
    # Users' dictionaries may have keys that cannot be sorted, which flattening requires.
    for leaf in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, dict)):
        if isinstance(leaf, dict):
            yield from iterate_arrays(list(leaf.values()))
        elif isinstance(leaf, jax.Array):
            yield leaf


def find_sharding(tree: PyTree) -> Sharding | None:
    """Return the sharding of the committed array in `tree` that spans most devices, if any."""
    shardings = (array.sharding for array in iterate_arrays(tree) if array.committed)
    return max(shardings, key=lambda sharding: sharding.num_devices, default=None)


def list_devices(sharding: Sharding) -> list[jax.Device]:
    """Return the devices of `sharding`, in the order of its mesh."""
    mesh = getattr(sharding, "mesh", None)
    return list(sharding.device_set if mesh is None else mesh.devices.flat)
