"""A routing matrix in the forms that compiled code needs."""

from typing import ClassVar, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import issparse, sparray, spmatrix

from jaxent.execution.devices import is_cpu
from jaxent.execution.precision import as_float, get_array_namespace
from jaxent.linalg import lapack
from jaxent.linalg.products import matmul
from jaxent.monitor.network.topology import Network
from jaxent.monitor.validation import require_volumes
from jaxent.problem.features.base import Features, Term
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array, ArrayLike

MAX_LINKS = 5000
"""The limit on the number of links, because each interval factors a links × links matrix."""


class Routing(Record):
    """A routing matrix A as a pytree, which estimators and policies get as `Setup.routing`.

    The link counts of flows x are `A @ x`. Build one with `from_network`.

    Attributes:
        matrix: A, the fraction of each flow that crosses each link, shape `(links, flows)`.
        paths: The transpose of A as `Features`, for fast products. `paths.compute_totals(x)` is
            `A @ x`, `paths.compute_scores(y)` is `A.T @ y`, and `paths.compute_gram(v)` is
            `A @ diag(v) @ A.T`. It is sparse on a CPU, unless A is traced or has long paths.
        basis: The routing of a maximal set of linearly independent links, whose exact counts
            determine all the others. None if no link is redundant, or if A is traced.
        left_null_space: Orthonormal rows N with `N @ A = 0`, shape `(redundant links, links)`, so
            that `N @ counts` is zero for consistent counts. None if no link is redundant. If A is
            traced, it is square, and its other rows are zero.
        is_signed: Whether A has a negative entry. A traced A must not have one.

    Example:
        >>> from jaxent import monitor
        >>> routing = monitor.Routing.from_network([[1, 0], [0, 1], [1, 1]])
        >>> routing.shape, routing.basis.shape, routing.left_null_space.shape
        ((3, 2), (2, 2), (1, 3))
    """

    matrix: Float[Array, "links flows"] = array_field(2)
    paths: Features
    basis: "Routing | None" = None
    left_null_space: Float[Array, "redundant_links links"] | None = array_field(2, default=None)
    is_signed: bool = static_field(default=False)

    @classmethod
    def from_network(cls, routing: "RoutingLike") -> Self:
        """Prepare a routing for compiled code.

        Args:
            routing: A `Network`, or a dense or SciPy sparse matrix of shape `(links, flows)`.

        Returns:
            The prepared routing. A `Routing` is returned unchanged.

        Raises:
            ValueError: The matrix is empty, has a non-finite entry, or has over 5,000 links.
        """
        if isinstance(routing, cls):
            return routing
        matrix = _validate_matrix(routing.routing if isinstance(routing, Network) else routing)
        if not isinstance(matrix, np.ndarray):
            values, vectors = lapack.eigh(lax.stop_gradient(matmul(matrix, matrix.T)))
            is_null = values <= 4 * len(values) * jnp.finfo(values.dtype).eps * values.max()
            return cls(matrix, Dense(matrix.T), None, jnp.where(is_null[:, None], vectors.T, 0))
        factor, pivots, rank, _ = dpstrf(matrix @ matrix.T)
        if not 0 < rank < len(matrix):
            return cls._from_concrete_matrix(matrix)
        # Each redundant link is a linear combination of the links in the basis.
        coefficients = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
        null_vectors = np.linalg.qr(np.vstack([coefficients, -np.eye(len(matrix) - rank)]))[0]
        return cls._from_concrete_matrix(matrix).replace(
            basis=cls._from_concrete_matrix(matrix[np.sort(pivots[:rank] - 1)]),
            left_null_space=null_vectors[np.argsort(pivots)].T,
        )

    @classmethod
    def _from_concrete_matrix(cls, matrix: np.ndarray) -> Self:
        is_signed = bool(matrix.min() < 0)
        # A GPU's scatter-add is not deterministic, so a sparse run would not be reproducible.
        if is_signed or not is_cpu():
            return cls(matrix, Dense(matrix.T), is_signed=is_signed)
        paths = Sparse.from_scipy(matrix.T, max_direct_features=MAX_LINKS)
        return cls(matrix, paths if paths.pairs is not None else Dense(matrix.T))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of links and the number of flows."""
        return self.matrix.shape[-2], self.matrix.shape[-1]

    def count_links(self, link_mask: Float[Array, " links"]) -> Float[Array, " flows"]:
        """Sum the absolute entries of each flow's column, over the links where `link_mask` is 1."""
        if self.is_signed:
            return matmul(link_mask, jnp.abs(self.matrix))
        return self.paths.compute_scores(link_mask)

    def validate_counts(self, counts: object, name: str, **axes: int | None) -> Array:
        """Convert the argument `name` to counts, with NaN where missing and `axes` before links."""
        return self.require_counts(as_float(counts, name), name, **axes)

    def require_counts(self, counts: Array, name: str, **axes: int | None) -> Array:
        """Apply the checks of `validate_counts` to a float array, which stays on its device."""
        magnitudes = get_array_namespace(counts).abs(counts) if self.is_signed else counts
        require_volumes(magnitudes, name, True, **axes, link=self.shape[0])
        return counts


RoutingLike: TypeAlias = Network | Routing | ArrayLike | sparray | spmatrix
"""A `Network`, a `Routing`, or a dense or sparse matrix of shape `(links, flows)`."""


def _validate_matrix(routing: ArrayLike | spmatrix) -> Array:
    def require_link_limit(link_count: int) -> None:
        if link_count > MAX_LINKS:
            raise ValueError(f"routing has {link_count:,} links, and the limit is {MAX_LINKS:,}")

    # Check an array's size before it is copied or made dense.
    require_link_limit(next(iter(getattr(routing, "shape", ())), 0))
    dense = routing.toarray() if issparse(routing) else routing  # type: ignore[union-attr]
    matrix = as_float(dense, "routing")
    require_volumes(get_array_namespace(matrix).abs(matrix), "routing", link=None, flow=None)
    require_link_limit(len(matrix))
    if not matrix.size:
        raise ValueError(f"routing has shape {matrix.shape}, and needs a link and a flow")
    return matrix


class WeightedPaths(Features):
    """The features `diag(weights) @ paths @ diag(link_mask)`, without forming that matrix.

    Attributes:
        paths: The transposed routing matrix.
        weights: Each flow's weight.
        link_mask: 1.0 for a link that has a count, and 0.0 for one whose count is missing.
        has_negative_entry: Whether `paths` has a negative entry.
    """

    is_shiftable: ClassVar[bool] = False

    paths: Features
    weights: Float[Array, " flows"] = array_field(1)
    link_mask: Float[Array, " links"] = array_field(1)
    has_negative_entry: bool = static_field(default=False)

    @property
    def is_signed(self) -> bool:  # type: ignore[override]
        return self.has_negative_entry

    @property
    def shape(self) -> tuple[int, int]:
        return self.paths.shape

    @property
    def prefers_direct_solve(self) -> bool:
        return True

    def compute_scores(self, params: Array) -> Array:
        return self.weights * self.paths.compute_scores(self.link_mask * params)

    def to_scipy(self) -> np.ndarray | sparray:
        weights, link_mask = np.asarray(self.weights), np.asarray(self.link_mask)
        return self.paths.to_scipy() * weights[:, None] * link_mask

    def compute_totals(self, masses: Array) -> Array:
        return self.link_mask * self.paths.compute_totals(self.weights * masses)

    def compute_gram(self, masses: Array) -> Array:
        gram = self.paths.compute_gram(self.weights**2 * masses)
        return gram * self.link_mask * self.link_mask[:, None]

    def sum_entries(self, term: Term, by_state: tuple, by_feature: tuple = ()) -> Array:
        def compute_weighted_term(entry: Array, weight: Array, *values: Array) -> Array:
            *term_arguments, link_mask = values
            return term(entry * weight * link_mask, *term_arguments)

        return self.paths.sum_entries(
            compute_weighted_term, (self.weights, *by_state), (*by_feature, self.link_mask)
        )

    def compute_extremes(self, support: Array) -> tuple[Array, Array]:
        if self.is_signed:
            low, high = self.paths.compute_extremes(support)
            scales = self.link_mask * self.weights.max()
            return scales * jnp.minimum(low, 0), scales * jnp.maximum(high, 0)
        # Callers need only bounds, and these cost a single pass over the entries.
        is_used = self.compute_totals(support.astype(self.weights.dtype)) > 0
        return jnp.zeros_like(self.link_mask), jnp.where(is_used, self.weights.max(), 0)
