"""Saves the state of a sampled fit, so that an interrupted one can resume."""

import hashlib
import os
import time
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxent.serialization import storage
from jaxent.serialization.codec import translate_decode_errors

_FILE_KIND, _FORMAT_VERSION = "sampled fit checkpoint", 1
_INTERVAL_SECONDS = 60


class Checkpoint:
    """The checkpoint of one fit.

    Args:
        path: The file, or None to save nothing.
        inputs: The arrays, numbers and strings that determine the fit's steps.
    """

    def __init__(self, path: storage.PathLike | None, inputs: PyTree) -> None:
        self._path, self._last_save_time = path, time.monotonic()
        if path is not None:
            storage.require_path(path, "checkpoint")
            storage.require_writable(path)
            digest = hashlib.sha256()
            for leaf in map(np.ascontiguousarray, jax.tree.leaves(inputs)):
                digest.update(str(leaf.shape).encode() + leaf.tobytes())
            self._digest = digest.hexdigest()

    def restore(self, initial_state: PyTree) -> tuple[PyTree, list[float]]:
        """Return the saved state and history, or `initial_state` and none if there is no file."""
        if self._path is None or not os.path.exists(self._path):
            return initial_state, []
        arrays, metadata = storage.load(self._path, _FILE_KIND, _FORMAT_VERSION)
        if metadata.get("digest") != self._digest:
            raise ValueError(
                f"{self._path} is the checkpoint of a fit with other data or settings, or on "
                "another kind of device. Delete it, or use another path"
            )
        templates, structure = jax.tree.flatten(initial_state)
        with translate_decode_errors(self._path):
            leaves = [_decode_leaf(arrays[str(i)], leaf) for i, leaf in enumerate(templates)]
            return jax.tree.unflatten(structure, leaves), arrays["history"].tolist()

    @property
    def is_due(self) -> bool:
        """Whether the last save was long enough ago."""
        return time.monotonic() - self._last_save_time > _INTERVAL_SECONDS

    def save(self, state: PyTree, history: list[float]) -> None:
        """Write the state after `len(history)` steps, atomically."""
        if self._path is not None:
            arrays = {str(i): _encode_leaf(leaf) for i, leaf in enumerate(jax.tree.leaves(state))}
            arrays["history"] = np.array(history, float)
            storage.save(self._path, _FILE_KIND, _FORMAT_VERSION, arrays, {"digest": self._digest})
        self._last_save_time = time.monotonic()


def _is_key(leaf: Any) -> bool:
    """Return True for a random key, which an optax optimiser's state may contain."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _encode_leaf(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _decode_leaf(array: Any, template: Any) -> jax.Array:
    if _is_key(template):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(template))
    return jax.device_put(array)
