"""Selection of the fastest storage format for a loop, and the size of one pass over it."""

from jaxent.execution.devices import is_cpu
from jaxent.execution.plan import Workload
from jaxent.problem.features import slabs
from jaxent.problem.features.base import Features
from jaxent.problem.features.blocked import BlockedDense, count_block_rows
from jaxent.problem.features.by_class import ByClass
from jaxent.problem.features.categories import Categories
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.features.dense import Dense, TransposedDense
from jaxent.problem.features.margins import Margins
from jaxent.problem.features.stacked import Stacked

_MAX_FUSED_STATES, _MAX_FUSED_FEATURES = 1024, 16
_MAX_SERIAL_CELLS = 2**16
# A step on a junction tree reads each entry, and its index, in about four passes.
_READS_PER_TREE_ENTRY = 8


def select_layout(features: Features) -> Features:
    """Return `features` in the fastest format for a loop that is not differentiated."""
    if type(features) is ByClass:
        return features.replace(inputs=select_layout(features.inputs))
    if type(features) is Dense and _is_tall(features) and is_cpu():
        return BlockedDense.from_dense(features)
    if type(features) is Margins and is_cpu() and slabs.is_suitable(features):
        return slabs.SlabMargins(features.sizes, features.margin_axes)
    return features


def select_fused_layout(features: Features) -> Features:
    """Return `features` in the fastest format for a loop that compiles to one CPU kernel."""
    return TransposedDense.from_dense(features) if type(features) is Dense else features


def describe_workload(features: Features) -> Workload:
    """Describe one pass over `features`."""
    state_count, feature_count = features.shape
    is_small = state_count <= _MAX_FUSED_STATES and 0 < feature_count <= _MAX_FUSED_FEATURES
    entry_count = max(features.entry_count, state_count)
    if type(features) is Dense:
        return Workload(entry_count, is_fusible=is_small)
    if isinstance(features, CliqueMarginals):
        return Workload(_READS_PER_TREE_ENTRY * entry_count, is_indexed=True, is_sliced=True)
    if isinstance(features, Margins):
        is_sliced = slabs.is_suitable(features) or state_count <= _MAX_SERIAL_CELLS
        return Workload(entry_count, is_indexed=not features.is_unrolled, is_sliced=is_sliced)
    return Workload(entry_count, is_indexed=isinstance(features, Categories | Stacked))


def _is_tall(features: Dense) -> bool:
    state_count, feature_count = features.shape
    return state_count > count_block_rows(feature_count)
