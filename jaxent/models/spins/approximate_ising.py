"""The Ising model that a sampled or pseudolikelihood fit returns."""

import numpy as np
from jaxtyping import Float, Int

from jaxent.models.observations import order_by_labels
from jaxent.models.spins.model import PairwiseModel
from jaxent.models.spins.symbols import Rows, read_spin_indices
from jaxent.models.spins.terms import SPIN_CODE
from jaxent.typing import Array


class ApproximateIsing(PairwiseModel):
    """An Ising model `p(s) ∝ exp(Σ h_i s_i + Σ J_ij s_i s_j)` whose states are not enumerated.

    `ising` returns it unless the fit is exact. It has the attributes and methods of
    `PairwiseModel`, whose symbols are -1 and 1.

    Example:
        >>> import jaxent
        >>> spins = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> model = jaxent.ising(spins, weights=[3e4, 1e4, 1e4, 3e4], method="sampled")
        >>> print(model.couplings[0, 1].round(2))
        0.55
    """

    @property
    def fields(self) -> Float[Array, " spins"]:
        """The field h of each spin."""
        return self.params[: len(self.frequencies)]

    @property
    def couplings(self) -> Float[Array, "spins spins"]:
        """The couplings J, as a symmetric matrix with a zero diagonal."""
        return self._get_terms().quadratic

    def _get_code(self) -> np.ndarray:
        return SPIN_CODE

    def _get_symbols(self) -> np.ndarray:
        return np.array([-1, 1])

    def _read_symbols(self, rows: Rows) -> Int[Array, "*rows sites"]:
        return read_spin_indices(order_by_labels(rows, self.names, "spins"))
