"""Weighted rows of symbols, their smoothed moments, and the limits on their size."""

import dataclasses
import functools
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from jaxent.execution.precision import as_float, require_concrete
from jaxent.models.observations import read_weights
from jaxent.models.spins.terms import Indicators, Terms, clear_site_blocks, compute_covariance
from jaxent.typing import ArrayLike

MAX_SITES, MAX_SYMBOLS, MAX_INDICATORS, MAX_CELLS = 2048, 64, 8192, 10**9
"""The limits on sites, symbols, sites × (symbols - 1), and rows × sites."""

_CHUNK_ENTRIES = 2**21


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The observations that a pairwise model is fitted to.

    Attributes:
        symbols: The index of the symbol in each row at each site.
        symbol_count: The size of the alphabet.
        weights: The weight of each row. They sum to 1.
        sample_size: The number of independent observations that the rows amount to.
        pseudocount: The probability with which each symbol is replaced by a uniformly random one.
    """

    symbols: Int[np.ndarray, "rows sites"]
    symbol_count: int
    weights: Float[np.ndarray, " rows"]
    sample_size: float
    pseudocount: float

    @classmethod
    def from_arguments(
        cls,
        symbols: Int[np.ndarray, "rows sites"],
        symbol_count: int,
        weights: ArrayLike | None,
        sample_size: float | None = None,
        pseudocount: float | None = None,
    ) -> Self:
        """Validate the user's `weights`, `sample_size` and `pseudocount`, and set the defaults."""
        row_weights = np.asarray(read_weights(weights, len(symbols), "weights", "rows"))
        if row_weights.ndim > 1:
            raise ValueError(
                f"weights has shape {row_weights.shape}, but only an exact fit can be a batch"
            )
        fractions = row_weights / row_weights.sum()
        if sample_size is None:
            # Weights may be counts, or may have an arbitrary scale. The larger size is stricter.
            sample_size = max(row_weights.sum(), 1 / (fractions @ fractions), 1)
        sample_size = read_number(sample_size, "sample_size")
        if not 1 <= sample_size < np.inf:
            raise ValueError(f"sample_size must be finite and 1 or more, not {sample_size:g}")
        pseudocount = read_pseudocount(
            1 / (sample_size + 1) if pseudocount is None else pseudocount
        )
        return cls(symbols, symbol_count, fractions, sample_size, pseudocount)

    @property
    def site_count(self) -> int:
        """The number of sites."""
        return self.symbols.shape[1]

    @functools.cached_property
    def frequencies(self) -> Float[np.ndarray, "sites symbols"]:
        """The smoothed frequency of each symbol. It is positive even if `pseudocount` is 0."""
        columns = np.ascontiguousarray(self.symbols.T)
        observed = np.array([np.bincount(c, self.weights, self.symbol_count) for c in columns])
        fraction = self.pseudocount or 1 / (self.sample_size + 1)
        return (1 - fraction) * observed + fraction / self.symbol_count

    def compute_moments(self, indicators: Indicators) -> Terms:
        """Compute the smoothed moments of the indicators."""
        size = self.site_count * (self.symbol_count - 1)
        products, chunk_size = np.zeros((size, size)), max(_CHUNK_ENTRIES // size, 1024)
        for start in range(0, len(self.symbols), chunk_size):
            rows = slice(start, start + chunk_size)
            scaled = indicators.encode(self.symbols[rows])
            scaled *= np.sqrt(self.weights[rows, None]).astype(np.float32)
            products += scaled.T @ scaled
        return add_pseudocount(
            Terms(products.diagonal(), products), self.site_count, self.pseudocount
        )


def add_pseudocount(moments: Terms, site_count: int, fraction: float) -> Terms:
    """Return the indicators' moments after each symbol is randomised with probability `fraction`.

    Sites are randomised independently. A mixture with uniformly random rows would instead correlate
    all unobserved symbols, and give the model a spurious mode.
    """
    symbol_count = len(moments.linear) // site_count + 1
    means = (1 - fraction) * moments.linear + fraction / symbol_count
    products = (1 - fraction) ** 2 * compute_covariance(moments) + np.outer(means, means)
    return Terms(means, clear_site_blocks(products, site_count) + np.diag(means))


def require_size_within_limits(name: str, shape: tuple[int, ...], symbol_count: int = 2) -> None:
    """Raise `ValueError` if the argument `name`, of rows × sites, is too large or too small."""
    row_count, site_count = shape
    layout = "Each row must be an observation, and each column a site"
    if site_count < 2:
        raise ValueError(f"{name} has {site_count} sites, and needs 2 or more. {layout}")
    if site_count > MAX_SITES:
        raise ValueError(
            f"{name} has {site_count:,} sites, and the limit is {MAX_SITES:,}. {layout}"
        )
    if row_count * site_count > MAX_CELLS:
        raise ValueError(
            f"{name} has {row_count:,} rows of {site_count} sites, and the limit is {MAX_CELLS:,} "
            "entries. Pass each distinct row once, with its count in weights"
        )
    if symbol_count > MAX_SYMBOLS:
        raise ValueError(
            f"{name} has {symbol_count:,} distinct symbols, and the limit is {MAX_SYMBOLS}. Drop "
            "any column of identifiers, and bin continuous values"
        )
    if site_count * (symbol_count - 1) > MAX_INDICATORS:
        raise ValueError(
            f"{name} has {site_count} sites, and the limit for {symbol_count} symbols is "
            f"{MAX_INDICATORS // (symbol_count - 1)}"
        )


def read_pseudocount(pseudocount: float) -> float:
    """Validate the argument `pseudocount`."""
    fraction = read_number(pseudocount, "pseudocount")
    if not 0 <= fraction < 1:
        raise ValueError(f"pseudocount is a fraction, at least 0 and below 1, not {fraction:g}")
    return fraction


def read_number(value: float, name: str) -> float:
    """Convert the argument `name` to one float, or raise `ValueError`."""
    require_concrete(value, name)
    number = as_float(value, name)
    if number.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {number.shape}")
    return float(number)
