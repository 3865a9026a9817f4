import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from jaxent.models.classifier.design import Design, merge_equal_columns


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 1, -2])))
def test_merge_combines_exactly_the_equal_columns(matrix):
    merged, column_indices = merge_equal_columns(sparse.csc_array(matrix))
    np.testing.assert_array_equal(merged.toarray()[:, column_indices], matrix)
    assert merged.shape == np.unique(matrix, axis=1).shape


def test_columns_with_colliding_hashes_are_not_merged():
    matrix = np.array([[1e30, 1e30, 1e30, 1e30], [1, 2, 0, 0], [0, 0, 1, 0]])
    assert merge_equal_columns(sparse.csc_array(matrix))[0].shape == (3, 4)


def test_similar_sizes_are_padded_to_one_shape():
    matrix = sparse.random_array((3000, 900), density=0.01, format="csr", random_state=0)
    designs = [
        Design.from_matrix(
            matrix[:count], np.full(count, 1 / count), True, pad=True, precondition=True
        )
        for count in (2399, 2400, 2401)
    ]
    assert len({(design.inputs.shape, design.inputs.entry_count) for design in designs}) == 1
