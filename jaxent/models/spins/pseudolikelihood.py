"""Fits a pairwise model by maximum pseudolikelihood, as one conditional model.

Each site of each row is a context, whose class is the symbol at that site. All contexts share the
model's fields and couplings as their multipliers, so the couplings are symmetric.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.fitting.solution import Solution
from jaxent.linalg.products import matmul
from jaxent.models.fitted import solve_model
from jaxent.models.spins.dataset import Dataset
from jaxent.models.spins.terms import Terms, count_params, flatten_terms, unflatten_terms
from jaxent.problem.families.conditional import Conditional
from jaxent.problem.features.base import Features, HostMatrix
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem
from jaxent.problem.shapes import FeatureVector, StateMask, StateVector
from jaxent.pytree import array_field
from jaxent.solvers.base import Solver
from jaxent.typing import Array

MAX_STATES = 10**8
"""The limit on distinct rows × sites × symbols."""

# The default tolerance on the gradient, as a fraction of a moment's largest standard error.
_TOL_FRACTION = 0.01


class SiteConditionals(Features):
    """The terms of the energy that contain one site. The states are symbols × sites × rows.

    Attributes:
        code: The zero-sum code of each symbol.
        columns: The centred code of each row, as a column.
    """

    code: Float[Array, "symbols width"] = array_field(2)
    columns: Float[Array, "size rows"] = array_field(2)

    @property
    def site_count(self) -> int:
        """The number of sites."""
        return self.columns.shape[-2] // self.code.shape[-1]

    @property
    def shape(self) -> tuple[int, int]:
        symbol_count, width = self.code.shape[-2:]
        state_count = symbol_count * self.site_count * self.columns.shape[-1]
        return state_count, count_params(self.site_count, width)

    def compute_scores(self, params: FeatureVector) -> StateVector:
        fields, couplings = unflatten_terms(params, self.site_count, self.code.shape[1])
        # Each symbol gets its own rows before the large product, whose result then needs no copy.
        blocks = jnp.column_stack([fields, couplings]).reshape(self.site_count, -1, len(fields) + 1)
        terms = matmul(self.code, blocks).swapaxes(0, 1).reshape(-1, len(fields) + 1)
        return (terms[:, :1] + matmul(terms[:, 1:], self.columns)).ravel()

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        by_symbol = masses.reshape(-1, self.columns.shape[1])
        sums: Array = jnp.column_stack([by_symbol.sum(axis=1), matmul(by_symbol, self.columns.T)])
        sums = matmul(self.code.T, sums.reshape(len(self.code), self.site_count, -1).swapaxes(0, 1))
        sums = sums.reshape(len(self.columns), -1)
        return flatten_terms(Terms(sums[:, 0], sums[:, 1:] + sums[:, 1:].T), self.site_count)

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return SiteConditionals(self.code**2, self.columns**2).compute_totals(masses)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        # No target reaches these bounds, so they only set the scale of the multipliers.
        return jnp.full(self.shape[1], -2.0), jnp.full(self.shape[1], 2.0)

    def to_scipy(self) -> HostMatrix:
        return np.asarray(jax.vmap(self.compute_scores, out_axes=1)(jnp.eye(self.shape[1])))


def build_default_penalty(dataset: Dataset, width: int) -> Penalty:
    """Return a Gaussian prior: of variance 1 on a field, and 1 / (symbols - 1)² on a coupling."""
    ridge = np.full(count_params(dataset.site_count, width), (dataset.symbol_count - 1.0) ** 2)
    ridge[: dataset.site_count * width] = 1
    return Penalty(ridge / dataset.sample_size)


def fit_pseudolikelihood(
    dataset: Dataset,
    code: Float[np.ndarray, "symbols width"],
    penalty: Penalty,
    solver: Solver | str,
    tol: float | None,
    max_steps: int | None,
    on_failure: str,
) -> tuple[Solution, Array]:
    """Minimise the mean negative log-pseudolikelihood of a row plus `penalty`, by `solve_model`.

    The weights of the fields apply to the centred fields, `h + J @ mean`.
    """
    symbols, weights = _merge_equal_rows(dataset)
    site_count, symbol_count = dataset.site_count, dataset.symbol_count
    if symbols.size * symbol_count > MAX_STATES:
        raise ValueError(
            f"pseudolikelihood takes at most {MAX_STATES:,} distinct rows × sites × symbols, not "
            f'{len(symbols):,} × {site_count} × {symbol_count}. Use method="sampled"'
        )
    # With uncentred predictors, the solver would take ten times as many passes.
    predictors = code[symbols].reshape(len(symbols), -1)
    predictors -= (means := weights @ predictors)
    features = SiteConditionals(code, np.ascontiguousarray(predictors.T))
    covariance = (features.columns * weights) @ predictors
    # A uniformly random symbol has the mean code 0, so the pseudocount scales the targets. The
    # contexts' masses must sum to 1, so the whole objective is also divided by `site_count`.
    factor = (1 - dataset.pseudocount) / site_count
    targets = factor * flatten_terms(Terms(means, 2 * covariance), site_count)
    problem = Problem(
        features,
        targets,
        np.ones(features.shape[0]),
        Conditional(np.tile(weights / site_count, site_count)),
        jax.tree.map(lambda values: values / site_count, penalty),
        np.full(len(targets), 1 / site_count),
    )
    independent_fields = np.log(dataset.frequencies) @ np.linalg.pinv(code).T
    init = np.pad(independent_fields.ravel(), (0, len(targets) - len(means)))
    tol = _TOL_FRACTION / dataset.sample_size**0.5 if tol is None else tol
    solver = "lbfgs" if isinstance(solver, str) and solver == "auto" else solver
    solution, centred_params = solve_model(problem, solver, tol, max_steps, on_failure, init=init)
    fields, couplings = unflatten_terms(np.asarray(centred_params), site_count, code.shape[1])
    return solution, flatten_terms(Terms(fields - couplings @ means, couplings), site_count)


def _merge_equal_rows(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows that have a positive weight, and their total weights."""
    rows = np.ascontiguousarray(dataset.symbols[dataset.weights > 0], np.int8)
    keys = rows.view(f"V{dataset.site_count}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first_indices], np.bincount(inverse, dataset.weights[dataset.weights > 0])
