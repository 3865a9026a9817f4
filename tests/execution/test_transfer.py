import numpy as np

from jaxent.execution.transfer import Packed, copy_as_float


def test_packing_keeps_shapes_and_types():
    tree = {"a": np.eye(2, dtype=bool), "b": np.int32(2**31 - 1), "c": np.array([np.pi, np.inf])}
    for name, leaf in Packed.pack(tree, np).unpack(np).items():
        np.testing.assert_array_equal(leaf, tree[name], strict=True)


def test_multithreaded_copy_matches_source():
    source = np.arange(3 * 2**20 + 3, dtype=np.int32).reshape(3, -1).T
    np.testing.assert_array_equal(copy_as_float(source), source)
