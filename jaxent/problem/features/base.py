"""The interface of a feature matrix F, states × features, in any storage format."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float

from jaxent.problem.shapes import (
    FeatureVector,
    FloatScalar,
    IntScalar,
    SquareMatrix,
    StateMask,
    StateVector,
)
from jaxent.pytree import Record
from jaxent.typing import Array

# SciPy's sparse module is slow to import.
if TYPE_CHECKING:
    from scipy.sparse import sparray as SparseMatrix
else:
    SparseMatrix = object

HostMatrix: TypeAlias = np.ndarray | SparseMatrix

Term: TypeAlias = Callable[..., Array]
"""An elementwise function of an entry of F, then its state's values, then its feature's values."""

Index: TypeAlias = IntScalar | int

_Result = TypeVar("_Result")


class Features(Record):
    """The base class of a feature matrix F, states × features, that need not be stored as one.

    A subclass must define `shape`, `compute_scores` and `to_scipy`. The other methods have defaults
    that are derived from `compute_scores`, most of them one column at a time; override them for
    speed. A subclass is a frozen dataclass and a pytree. Declare its arrays with `array_field`, and
    its sizes with `static_field`. Except for `to_scipy`, the methods must be traceable by JAX, and
    they see one problem, with no batch axes.

    Example:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> import jaxent
        >>> class TailIndicators(jaxent.Features):
        ...     # Feature i is 1 in the states after state i.
        ...     state_count: int = jaxent.static_field()
        ...
        ...     @property
        ...     def shape(self):
        ...         return self.state_count, self.state_count - 1
        ...
        ...     def compute_scores(self, params):
        ...         return jnp.pad(jnp.cumsum(params), (1, 0))
        ...
        ...     def to_scipy(self):
        ...         return np.tri(*self.shape, k=-1)
        >>> jaxent.fit(TailIndicators(3), [0.5, 0.2]).probs.round(3)
        array([0.5, 0.3, 0.2])
    """

    is_signed: ClassVar[bool] = True
    """Whether an entry can be negative."""

    is_shiftable: ClassVar[bool] = True
    """Whether `sum_entries` includes the zero entries, so that its `term` may be non-zero there."""

    is_binary: ClassVar[bool] = False
    """Whether every feature takes at most two values, and so has no outliers."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of states and the number of features."""
        raise NotImplementedError(f"{type(self).__name__} must define the property shape")

    @property
    def prefers_direct_solve(self) -> bool:
        """Whether forming and factoring the Hessian is faster than conjugate gradients."""
        return self.shape[1] <= 64

    @property
    def entry_count(self) -> int:
        """The number of values that `to_scipy` would store."""
        return self.shape[0] * self.shape[1]

    @property
    def is_disjoint(self) -> bool:
        """Whether the features are indicators of disjoint sets, which can be scaled together."""
        return False

    def compute_scores(self, params: FeatureVector) -> StateVector:
        """Compute the score of each state. The function must be linear in `params`.

        Args:
            params: The multipliers.

        Returns:
            `F @ params`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_scores(params)")

    def to_scipy(self) -> HostMatrix:
        """Build F on the host, for the linear programs that classify boundary and infeasible cases.

        Returns:
            A NumPy array or a SciPy sparse array, states × features.
        """
        raise NotImplementedError(f"{type(self).__name__} must define to_scipy()")

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        """Compute the total of each feature. The default transposes `compute_scores`.

        Args:
            masses: A weight for each state.

        Returns:
            `masses @ F`.
        """
        params = jax.ShapeDtypeStruct(self.shape[1:], masses.dtype)
        return jax.linear_transpose(self.compute_scores, params)(masses)[0]

    def get_column(self, index: Index) -> StateVector:
        """Return the values of one feature.

        Args:
            index: The index of the feature, which may be traced.

        Returns:
            `F[:, index]`.
        """
        column = self.compute_scores(jax.nn.one_hot(index, self.shape[1], dtype=float))
        if (shape := getattr(column, "shape", None)) != (self.shape[0],):
            raise ValueError(
                f"{type(self).__name__}.compute_scores must return an array of shape "
                f"({self.shape[0]},), with one score for each state, not of shape {shape}"
            )
        return column

    def compute_masses(self, base: StateVector, params: FeatureVector) -> StateVector:
        """Compute unnormalised masses.

        Args:
            base: A non-negative weight for each state.
            params: The multipliers.

        Returns:
            `base * exp(F @ params)`, which is 0 wherever `base` is 0.
        """
        return base * jnp.exp(jnp.where(base > 0, self.compute_scores(params), 0))

    def compute_masses_and_totals(
        self, base: StateVector, params: FeatureVector
    ) -> tuple[FloatScalar, StateVector, FeatureVector]:
        """Compute unnormalised masses and their totals, for formats that can share the work.

        Args:
            base: A non-negative weight for each state.
            params: The multipliers.

        Returns:
            `masses.sum()`, `masses` and `masses @ F`, for `masses = compute_masses(base, params)`.
        """
        masses = self.compute_masses(base, params)
        return masses.sum(), masses, self.compute_totals(masses)

    def compute_scores_and_means(
        self, logits: StateVector, params: FeatureVector
    ) -> tuple[StateVector, FeatureVector | None]:
        """Compute the scores and, if that is faster than `compute_totals`, the features' means.

        Args:
            logits: The log prior.
            params: The multipliers.

        Returns:
            `F @ params`, and either `softmax(logits + F @ params) @ F` or None.
        """
        return self.compute_scores(params), None

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        """Compute the weighted Gram matrix, from which Newton's method forms the Hessian.

        Args:
            masses: A weight for each state.

        Returns:
            `F.T @ diag(masses) @ F`.
        """
        return self._map_columns(lambda column: self.compute_totals(masses * column))

    def compute_float32_gram(self, masses: StateVector, spans: FeatureVector) -> SquareMatrix:
        """Compute the weighted Gram matrix with float32 accuracy, if that is faster.

        Args:
            masses: A non-negative weight for each state.
            spans: The approximate magnitude of each feature, to avoid overflow.

        Returns:
            An approximation of `compute_gram(masses)`, in the dtype of `masses`.
        """
        return self.compute_gram(masses)

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        """Compute the diagonal of the weighted Gram matrix.

        Args:
            masses: A weight for each state.

        Returns:
            `masses @ F**2`.
        """
        return self.sum_entries(lambda entry, mass: entry**2 * mass, (masses,))

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        """Sum an elementwise function of the entries of F over the states.

        Args:
            term: Called as `term(F[x, i], *state_values, *feature_values)` on arrays that
                broadcast. Unless `is_shiftable`, it must be 0 where `F[x, i]` is 0.
            by_state: Arrays whose entries `x` are the `state_values`.
            by_feature: Arrays whose entries `i` are the `feature_values`.

        Returns:
            For each feature `i`, the sum of `term` over the states `x`.
        """
        return self._map_columns(
            lambda column, *values: term(column, *by_state, *values).sum(), by_feature
        )

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        """Compute the range of each feature.

        Args:
            support: The states to include.

        Returns:
            The minimum and the maximum of each feature on `support`.
        """
        return self._map_columns(lambda column: compute_masked_extremes(column, support))

    def compute_row_norms(self) -> StateVector:
        """Compute the L1 norm of each state's features, which limits a scaling step.

        Returns:
            `abs(F).sum(axis=1)`.
        """
        state_count, feature_count = self.shape
        if not self.is_signed:
            return self.compute_scores(jnp.ones(feature_count))

        def add_column(index: IntScalar, norms: StateVector) -> StateVector:
            return norms + jnp.abs(self.get_column(index))

        return lax.fori_loop(0, feature_count, add_column, jnp.zeros(state_count))

    def compute_correction_bound(self, errors: FeatureVector) -> FloatScalar | None:
        """Bound the change of the masses that would correct the totals.

        If every mass is well above the bound, the solution is interior and needs no further test.

        Args:
            errors: Each total minus its target.

        Returns:
            An upper bound on the change of any one mass, or None if no bound is known.
        """
        return None

    def subtract_centre(self, centre: FeatureVector) -> tuple["Features", FeatureVector]:
        """Subtract an offset from each feature, to avoid cancellation. The default subtracts 0.

        Args:
            centre: The requested offsets.

        Returns:
            The shifted features, and the offsets that were subtracted.
        """
        return self, jnp.zeros_like(centre)

    def split_blocks(self) -> tuple["Features", ...]:
        """Split the columns into the blocks that `Sequential` updates one after another.

        Returns:
            Consecutive groups of columns. By default, one group of all of them.
        """
        return (self,)

    def _map_columns(
        self, function: Callable[..., _Result], by_feature: tuple[FeatureVector, ...] = ()
    ) -> _Result:
        """Stack `function(column, *feature_values)` over the features."""

        def apply_to_column(item: tuple[Array, ...]) -> _Result:
            index, *values = item
            return function(self.get_column(index), *values)

        return lax.map(apply_to_column, (np.arange(self.shape[1]), *by_feature))


def compute_masked_extremes(
    values: Float[Array, " states *rest"], mask: Bool[Array, "states *#rest"]
) -> tuple[Float[Array, "*rest"], Float[Array, "*rest"]]:
    """Compute the minimum and maximum of `values` along the first axis, where `mask` is True."""
    # XLA fuses an addition with the reduction, but not a `where`.
    offsets = jnp.where(mask, 0, jnp.inf).astype(values.dtype)
    return (values + offsets).min(axis=0), (values - offsets).max(axis=0)
