"""Saves a running monitor as one file, without pickle.

The file contains every setting and parameter, so a change of defaults does not affect a restored
run. `serialization/schema.toml` gives the stored names of jaxent's classes and of their fields. A
user-defined estimator, policy or solver is stored under its module, class and field names.
"""

import dataclasses
import sys
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import PyTree

from jaxent.execution.precision import entry_point
from jaxent.monitor.estimators.base import Setup
from jaxent.monitor.estimators.learned.estimator import Learned
from jaxent.monitor.estimators.learned.layers import Parameters
from jaxent.monitor.estimators.learned.migration import (
    VERSION_1_MEMORY_FIELDS,
    migrate_memory,
    migrate_parameters,
)
from jaxent.monitor.network.routing import Routing
from jaxent.monitor.network.topology import Network
from jaxent.monitor.policies.base import Probes
from jaxent.monitor.recursion import State
from jaxent.pytree import Record
from jaxent.serialization import registry, storage
from jaxent.serialization.codec import Codec, UnknownClassError, translate_decode_errors
from jaxent.serialization.registry import StoredType
from jaxent.typing import Array

_FILE_KIND, _FORMAT_VERSION = "monitor checkpoint", 2


def save(path: storage.PathLike, state: State, network: Network, notes: dict[str, Any]) -> None:
    """Write a checkpoint atomically, so that a killed process leaves the old or the new file."""
    nonzero_indices = np.flatnonzero(network.routing)
    sparse_routing = nonzero_indices, network.routing.flat[nonzero_indices]
    fields = _get_stored_fields(state) | {
        "setup": _get_stored_fields(state.setup) | {"routing": sparse_routing},
        "probes": _get_stored_fields(state.probes),
        "memory": _flatten_by_stored_path(state.memory),
        "network": (np.array(network.link_names), np.array(network.flow_names), network.capacities),
    }
    codec = _CheckpointCodec()
    tree = codec.encode(fields)
    storage.save(path, _FILE_KIND, _FORMAT_VERSION, codec.arrays, {"tree": tree, "notes": notes})


def load(path: storage.PathLike) -> tuple[State, Network, dict[str, Any]]:
    """Read the state, the network and the notes that were passed to `save`."""
    version, arrays, metadata = storage.load_versioned(
        path, _FILE_KIND, range(1, _FORMAT_VERSION + 1)
    )
    with translate_decode_errors(path):
        fields = _CheckpointCodec(arrays).decode(metadata["tree"])
        link_names, flow_names, capacities = fields.pop("network")
        matrix = np.zeros((len(link_names), len(flow_names)))
        np.put(matrix, *fields["setup"]["routing"])
        network = Network.from_routing(matrix, link_names, flow_names, capacities)
        routing = Routing.from_network(network)
        fields["setup"] = _build_record(Setup, fields["setup"] | {"routing": routing})
        fields["probes"] = _build_record(Probes, fields["probes"])
        state = _build_record(State, fields)
        if version == 1 and isinstance(state.estimator, Learned):
            return _migrate_learned(state), network, metadata["notes"]
        return state.replace(memory=_restore_memory(state)), network, metadata["notes"]


def _get_stored_fields(record: Record) -> dict[str, Any]:
    return cast(StoredType, registry.find_by_class(type(record))).get_fields(record)


def _build_record(cls: type[Record], stored_fields: dict[str, Any]) -> Any:
    return cast(StoredType, registry.find_by_class(cls)).build(stored_fields)


def _flatten_by_stored_path(node: PyTree, prefix: str = "") -> dict[str, Array]:
    """Return the leaves of a pytree in order, keyed by their paths of stored field names."""
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    if len(children) == 1 and not children[0][0]:
        return {prefix: node}
    entry = registry.find_by_class(type(node))
    stored_keys = (
        {f".{attribute}": f".{name}" for name, attribute in entry.fields.items()} if entry else {}
    )
    leaves: dict[str, Array] = {}
    for path, child in children:
        key = jax.tree_util.keystr(path)
        leaves |= _flatten_by_stored_path(child, prefix + stored_keys.get(key, key))
    return leaves


def _restore_memory(state: State) -> PyTree:
    """Arrange the flat leaves in `state.memory` in the structure that `Estimator.init` returns."""
    template = jax.eval_shape(
        lambda estimator, setup: estimator.init(setup, None), state.estimator, state.setup
    )
    leaves = [
        state.memory[path].reshape(leaf.shape)
        for path, leaf in _flatten_by_stored_path(template).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


@entry_point
def _migrate_learned(state: State) -> State:
    """Convert a version 1 state of the learned estimator, whose memory is still flat."""
    estimator = cast(Learned, state.estimator)
    estimator = estimator.replace(
        parameters=migrate_parameters(cast(Parameters, estimator.parameters))
    )
    added_leaves = {
        path: leaf
        for path, leaf in _flatten_by_stored_path(estimator.init(state.setup, None)).items()
        if not path.startswith(VERSION_1_MEMORY_FIELDS)
    }
    state = state.replace(estimator=estimator, memory=added_leaves | state.memory)
    return state.replace(memory=migrate_memory(_restore_memory(state), state.setup.possible))


class _CheckpointCodec(Codec):
    """Also stores user-defined records and named tuples, but never imports their modules."""

    file_format = "checkpoint"

    def find_class(self, cls: type) -> StoredType | None:
        if (entry := super().find_class(cls)) or not _is_record_or_named_tuple(cls):
            return entry
        if getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls:
            raise ValueError(
                f"cannot save a {cls.__name__}: define it at the top level of a module"
            )
        names = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
        target = f"{cls.__module__}:{cls.__name__}"
        return StoredType(target, {self.file_format: target}, {name: name for name in names})

    def build_object(self, name: str, fields: dict[str, Any]) -> Any:
        if registry.find_by_name(self.file_format, name):
            return super().build_object(name, fields)
        module_name, _, class_name = name.partition(":")
        cls: Any = getattr(sys.modules.get(module_name), class_name, None)
        if cls is None and module_name.partition(".")[0] != "jaxent":
            raise UnknownClassError(f"it needs the class {name}, so import or define that first")
        if not _is_record_or_named_tuple(cls):
            raise ValueError(f"{name} is not a class that a checkpoint can contain")
        return cls(**fields)


def _is_record_or_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and (
        issubclass(cls, Record) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )
