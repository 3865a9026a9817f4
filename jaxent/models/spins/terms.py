"""The linear and quadratic terms of a pairwise model, and the changes of variables between codes.

A row has one of `symbol_count` symbols at each site, and is written in three ways:

- as *indicators* of every symbol but the site's most frequent one, which the sampler uses;
- as a *one-hot* vector of all symbols, in which moments are compared;
- as a *zero-sum code*, ±1 for a spin and one-hot minus its mean for a Potts symbol. The public
  `params` and the penalties refer to this code.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.execution.precision import get_array_namespace
from jaxent.linalg.products import matmul
from jaxent.pytree import Record
from jaxent.typing import Array

SPIN_CODE = np.array([[-1.0], [1.0]])


class Terms(NamedTuple):
    """The moments `E[x]` and `E[x xᵀ]`, or the parameters of `linear · x + x · quadratic x / 2`.

    `quadratic` is symmetric. In parameters, its blocks within a site are 0.
    """

    linear: Float[Array, " size"]
    quadratic: Float[Array, "size size"]


class SiteMap(Record):
    """The affine map `y[i] = offsets[i] + x[i] @ matrices[i]` between two codes of each site i."""

    matrices: Float[Array, "sites source target"]
    offsets: Float[Array, "sites target"]

    def pull_params(self, params: Terms) -> Terms:
        """Convert parameters of y to those of x that give the same distribution."""
        shifted = params.linear + _multiply(params.quadratic, self.offsets.ravel())
        return _transform_terms(self.matrices, Terms(shifted, params.quadratic))

    def push_moments(self, moments: Terms, total_mass: float = 1.0) -> Terms:
        """Convert moments of x to those of y. `total_mass` is 0 for a difference of moments."""
        linear, quadratic = _transform_terms(self.matrices.mT, moments)
        offsets = self.offsets.ravel()
        cross_terms = offsets[:, None] * (linear + total_mass / 2 * offsets)[None]
        return Terms(linear + total_mass * offsets, quadratic + cross_terms + cross_terms.T)

    def invert(self) -> "SiteMap":
        """Return the map from y to x that has the least norm."""
        inverses = np.linalg.pinv(self.matrices)
        return SiteMap(inverses, -np.einsum("ia,iab->ib", self.offsets, inverses))


class Indicators(Record):
    """The indicator code of each site.

    Attributes:
        symbol_order: Each site's reference symbol, followed by the symbols that have an indicator.
    """

    symbol_order: Int[np.ndarray, "sites symbols"]

    @classmethod
    def from_frequencies(cls, frequencies: Float[Array, "sites symbols"]) -> Self:
        """Make the most frequent symbol of each site its reference."""
        return cls(np.argsort(-np.asarray(frequencies), axis=1, kind="stable"))

    @property
    def site_count(self) -> int:
        """The number of sites."""
        return len(self.symbol_order)

    def encode(self, symbols: Int[np.ndarray, "rows sites"]) -> Float[np.ndarray, "rows size"]:
        """Convert symbol indices to float32 indicators."""
        is_present = symbols[:, :, None] == self.symbol_order[:, 1:].astype(symbols.dtype)
        return is_present.reshape(len(symbols), -1).astype(np.float32)

    def decode(self, indicators: Float[np.ndarray, "rows size"]) -> Int[np.ndarray, "rows sites"]:
        """Invert `encode`."""
        by_site = indicators.reshape(len(indicators), self.site_count, -1)
        ranks = (by_site * np.arange(1, by_site.shape[-1] + 1)).sum(axis=-1).astype(int)
        return self.symbol_order[np.arange(self.site_count), ranks]

    def select(self, values: Float[Array, "sites symbols"]) -> Float[np.ndarray, " size"]:
        """Return the entries of `values` for the symbols that have an indicator."""
        return np.take_along_axis(np.asarray(values), self.symbol_order[:, 1:], axis=1).ravel()

    def map_to(self, code: Float[np.ndarray, "symbols width"]) -> SiteMap:
        """Return the map from the indicators to the code that has a row for each symbol."""
        ordered = code[self.symbol_order]
        return SiteMap(ordered[:, 1:] - ordered[:, :1], ordered[:, 0])

    def build_independent_params(self, frequencies: Float[Array, "sites symbols"]) -> Terms:
        """Return the parameters of independent sites with these positive `frequencies`."""
        frequencies = np.asarray(frequencies)
        fields = self.select(np.log(frequencies / frequencies.max(axis=1, keepdims=True)))
        return Terms(fields, np.zeros((len(fields), len(fields))))


class Coordinates(Record):
    """Converts between the public `params`, a flat vector, and the terms of the indicators."""

    to_code: SiteMap
    from_code: SiteMap

    @classmethod
    def from_code_matrix(
        cls, indicators: Indicators, code: Float[np.ndarray, "symbols width"]
    ) -> Self:
        """Build the conversions for the zero-sum `code`."""
        to_code = indicators.map_to(code)
        return cls(to_code, to_code.invert())

    @property
    def code_shape(self) -> tuple[int, int]:
        """The number of sites, and the number of entries in the code of one."""
        site_count, width = self.to_code.offsets.shape
        return site_count, width

    def convert_to_terms(self, params: Float[Array, " params"]) -> Terms:
        """Convert `params` to the parameters of the indicators."""
        return self.to_code.pull_params(unflatten_terms(params, *self.code_shape))

    def convert_to_params(self, terms: Terms) -> Float[Array, " params"]:
        """Convert parameters of the indicators to `params` in the zero-sum gauge."""
        return flatten_terms(self.from_code.pull_params(terms), self.code_shape[0])

    def convert_to_gradient(self, errors: Terms) -> Float[Array, " params"]:
        """Convert a difference of the indicators' moments to one for each entry of `params`."""
        return flatten_terms(self.to_code.push_moments(errors, 0), self.code_shape[0])

    def convert_to_errors(self, gradient: Float[Array, " params"]) -> Terms:
        """Invert `convert_to_gradient`. The blocks within a site are 0."""
        errors = self.from_code.push_moments(unflatten_terms(gradient, *self.code_shape), 0)
        return errors._replace(quadratic=clear_site_blocks(errors.quadratic, self.code_shape[0]))


def build_potts_code(symbol_count: int) -> Float[np.ndarray, "symbols symbols"]:
    """Return the zero-sum code of each Potts symbol, as a row."""
    return np.eye(symbol_count) - 1 / symbol_count


def count_params(site_count: int, width: int) -> int:
    """Return the length of `params` for a code with `width` entries."""
    return site_count * width + site_count * (site_count - 1) // 2 * width**2


def flatten_terms(terms: Terms, site_count: int) -> Float[Array, " params"]:
    """Concatenate the linear terms and the blocks of the pairs in `numpy.triu_indices` order."""
    width, (first, second) = len(terms.linear) // site_count, np.triu_indices(site_count, 1)
    blocks = terms.quadratic.reshape(site_count, width, site_count, width).swapaxes(1, 2)
    xp = get_array_namespace(*terms)
    return xp.concatenate([terms.linear, blocks[first, second].ravel()])


def unflatten_terms(params: Float[Array, " params"], site_count: int, width: int) -> Terms:
    """Invert `flatten_terms`."""
    size, is_upper = site_count * width, ~np.tri(site_count, dtype=bool)
    pair_indices = np.where(is_upper, is_upper.cumsum().reshape(is_upper.shape) - 1, 0)
    blocks = params[size:].reshape(-1, width, width)[pair_indices.astype(np.int32)]
    upper = get_array_namespace(params).where(is_upper[:, :, None, None], blocks, 0)
    upper = upper.swapaxes(1, 2).reshape(size, size)
    return Terms(params[:size], upper + upper.T)


def clear_site_blocks(
    matrix: Float[Array, "size size"], site_count: int
) -> Float[Array, "size size"]:
    """Set the entries of `matrix` whose row and column belong to one site to 0."""
    xp = get_array_namespace(matrix)
    sites = xp.arange(len(matrix)) // (len(matrix) // site_count)
    return xp.where(sites[:, None] == sites[None], 0, matrix)


def build_pair_mask(size: int, site_count: int) -> Bool[np.ndarray, "size size"]:
    """Return True for the entries whose row belongs to an earlier site than their column."""
    sites = np.arange(size) // (size // site_count)
    return sites[:, None] < sites


def compute_covariance(moments: Terms) -> Float[np.ndarray, "size size"]:
    """Compute `E[x xᵀ] - E[x] E[x]ᵀ` on the host."""
    return np.asarray(moments.quadratic) - np.outer(moments.linear, moments.linear)


def _transform_terms(matrices: Float[Array, "sites a b"], terms: Terms) -> Terms:
    """Multiply each axis of `terms` by the block-diagonal matrix with these blocks."""
    site_count, _, width = matrices.shape

    def multiply_rows(values: Array) -> Array:
        product = _multiply(matrices, values.reshape(site_count, width, -1))
        return product.reshape(-1, *values.shape[1:])

    return Terms(multiply_rows(terms.linear), multiply_rows(multiply_rows(terms.quadratic).T))


def _multiply(left: Array, right: Array) -> Array:
    return left @ right if get_array_namespace(left, right) is np else matmul(left, right)
