"""A problem's hard constraints as a well-scaled linear system, on the host."""

import dataclasses
import warnings
from typing import Any, Self, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.optimize import OptimizeResult, linprog

from jaxent.fitting.dispatch import call_on_host
from jaxent.problem.dual import Dual
from jaxent.problem.families.tree import Tree
from jaxent.problem.problem import Problem
from jaxent.problem.trees.junction_tree import JunctionTree
from jaxent.problem.trees.padding import pad_problem
from jaxent.typing import Array

Matrix: TypeAlias = np.ndarray | sparse.csr_array

MAX_POLYTOPE_ENTRIES = 20_000_000
"""The maximum number of feature entries for which a hard case is classified."""

MAX_LINEAR_PROGRAM_ENTRIES = 2_000_000
"""The maximum number of entries in one linear program."""

# A range beyond this multiple of a feature's typical deviation is due to outliers.
_MAX_RANGE_RATIO = 1000
_EPS = np.finfo(float).eps
_TIME_LIMIT_STATUS, _INFEASIBLE_STATUS = 1, 2


@dataclasses.dataclass(frozen=True)
class Polytope:
    """The vectors m with `lower ≤ m @ matrix ≤ upper` that satisfy the mass bounds and totals.

    Attributes:
        matrix: The features of the states with a positive prior, centred and scaled.
        lower: The lower bound of each constraint, on the same scale.
        upper: The upper bound of each constraint.
        units: The factor by which each constraint was divided.
        state_indices: The index of each row among the problem's states.
        mass_scales: The factor that converts each state's mass to its entry of m.
        mass_bounds: The minimum and maximum of each entry of m.
        normalisers: The group of each row and the total mass of each group, or None if the total
            is free.
        resolution: The relative error of a constraint that is due to rounding the input.
        tree: The junction tree whose cliques are the groups, or None. Adjacent cliques must agree
            on their separator.
    """

    matrix: Matrix
    lower: Float[np.ndarray, " constraints"]
    upper: Float[np.ndarray, " constraints"]
    units: Float[np.ndarray, " constraints"]
    state_indices: Int[np.ndarray, " rows"]
    mass_scales: Float[np.ndarray, " rows"]
    mass_bounds: tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " rows"]]
    normalisers: tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " groups"]] | None
    resolution: float
    tree: JunctionTree | None = None

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Build the polytope of one problem."""
        padded = pad_problem(problem) if isinstance(problem.family, Tree) else problem
        *vectors, resolution = call_on_host(_compute_bounds_and_scales, padded, problem.features)
        lower, upper, centre, units = (vector[: problem.features.shape[1]] for vector in vectors)
        prior = np.asarray(problem.prior)
        state_indices, tree = np.flatnonzero(prior > 0), None
        if isinstance(problem.family, Tree):
            tree = problem.family.get_tree()
            state_indices = np.flatnonzero(tree.propagate_zeros(prior > 0))
        matrix = problem.features.to_scipy()[state_indices]
        if problem.family.is_normalised and not problem.features.is_binary:
            magnitudes, deviations = _measure_typical_values(matrix)
            has_outliers = units > _MAX_RANGE_RATIO * deviations
            units = np.where(has_outliers, _MAX_RANGE_RATIO * deviations, units)
            resolution = np.max(_EPS * magnitudes / units, where=has_outliers, initial=resolution)
        if centre.any():
            matrix = matrix - centre
        normalisers = problem.family.get_normalisers(len(prior))
        if normalisers is not None:
            normalisers = normalisers[0][state_indices], np.asarray(normalisers[1])
        elif (totals := np.abs(problem.targets)).any():
            units = np.where(totals > 0, totals, units * (totals / units).max())
        matrix, mass_scales = _scale_matrix(matrix, 1 / units), np.ones(len(state_indices))
        if normalisers is None and len(units):
            row_maxima = to_dense(abs(matrix).max(axis=1))
            mass_scales = np.where(row_maxima > 0, row_maxima, 1)
            matrix = _scale_matrix(matrix.T, 1 / mass_scales).T
        min_masses, max_masses = problem.family.get_mass_bounds(prior[state_indices])
        return cls(
            matrix=matrix,
            lower=(lower - centre) / units,
            upper=(upper - centre) / units,
            units=units,
            state_indices=state_indices,
            mass_scales=mass_scales,
            mass_bounds=(min_masses * mass_scales, max_masses * mass_scales),
            normalisers=normalisers,
            resolution=float(resolution),
            tree=tree,
        )

    def build_equalities(self) -> tuple[sparse.csr_array, Float[np.ndarray, " equalities"]]:
        """Build the system `A @ m = b` of the groups' totals, and of a tree's separators."""
        assert self.normalisers is not None
        groups, totals = self.normalisers
        entries = np.ones(len(groups)), (groups, np.arange(len(groups)))
        matrix = sparse.csr_array(entries, (len(totals), len(groups)))
        if self.tree is None:
            return matrix, totals
        # The separators pass the root's total to every other clique.
        couplings = _build_couplings(self.tree)[:, self.state_indices]
        matrix = sparse.vstack([matrix[:1], couplings], format="csr")
        return matrix, np.pad(totals[:1], (0, couplings.shape[0]))

    def maximise_scores(self, scores: Float[np.ndarray, " rows"]) -> float:
        """Compute the maximum of `m @ scores` under the system of `build_equalities` alone."""
        assert self.normalisers is not None
        if self.tree is not None:
            cell_scores = np.full(self.tree.state_count, -np.inf)
            cell_scores[self.state_indices] = scores
            return self.tree.compute_max_marginals(cell_scores).max()
        groups, totals = self.normalisers
        max_scores = np.full(len(totals), -np.inf)
        np.maximum.at(max_scores, groups, scores)
        return totals @ max_scores


def solve_linear_program(
    cost: np.ndarray, may_be_infeasible: bool = False, **constraints: Any
) -> OptimizeResult | None:
    """Solve a linear program at HiGHS's tightest tolerances, or else at its default ones.

    Returns:
        SciPy's result; or None, with a warning, if HiGHS failed. If `may_be_infeasible`, an
        infeasible program gives None with no warning.
    """
    tight_tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    for tolerances in (tight_tolerances, {}):
        result = linprog(cost, **constraints, options={**tolerances, "time_limit": 60})
        if result.success:
            return result
        if result.status == _TIME_LIMIT_STATUS:
            break
    if may_be_infeasible and result.status == _INFEASIBLE_STATUS:
        return None
    message = (
        f"a linear program failed, so a boundary or a conflict may be missed: {result.message}"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return None


def to_dense(matrix: Matrix) -> np.ndarray:
    """Convert a sparse array to a dense one. A dense array is returned unchanged."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def count_nonzeros(matrix: Matrix) -> int:
    """Count the non-zero entries of a dense matrix, or the stored entries of a sparse one."""
    return int(np.count_nonzero(matrix)) if isinstance(matrix, np.ndarray) else matrix.nnz


def compute_row_scales(matrix: Matrix) -> Float[np.ndarray, " rows"]:
    """Return each row's largest magnitude, but at least 1, which only an outlier exceeds."""
    if not matrix.shape[1]:
        return np.ones(matrix.shape[0])
    return np.maximum(to_dense(abs(matrix).max(axis=1)), 1)


def divide_rows(matrix: Matrix, divisors: Float[np.ndarray, " rows"]) -> Matrix:
    """Divide each row of a dense or sparse matrix by its divisor."""
    return _scale_matrix(matrix, 1 / divisors[:, None])


def _build_couplings(tree: JunctionTree) -> sparse.csr_array:
    """Build the map from the cells to each separator's sum in the child minus the parent's."""
    entries = [np.zeros((3, 0), int)]
    for child in range(1, len(tree.cliques)):
        for clique, sign in (child, 1), (tree.parents[child], -1):
            rows = tree.project_cells(tree.cliques[clique], tree.separators[child])
            columns = tree.chunk_starts[clique] * tree.chunk_size + np.arange(len(rows))
            entries.append(
                np.stack([np.full(len(rows), sign), tree.separator_starts[child] + rows, columns])
            )
    signs, rows, columns = np.hstack(entries)
    shape = tree.separator_starts[-1], tree.state_count
    return sparse.csr_array((signs.astype(float), (rows, columns)), shape)


def _measure_typical_values(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the magnitude of each column's median, and its lower quartile of deviations."""
    columns = sparse.csc_array(matrix)
    medians, deviations = np.zeros(matrix.shape[1]), np.full(matrix.shape[1], np.inf)
    for index in np.flatnonzero(np.diff(columns.indptr) > 1):
        values = columns.data[columns.indptr[index] : columns.indptr[index + 1]]
        if 2 * len(values) > matrix.shape[0]:
            medians[index] = np.partition(values, len(values) // 2)[len(values) // 2]
        distances = np.abs(values - medians[index])
        if len(distances := distances[distances > 1e-12 * abs(medians[index])]):
            deviations[index] = np.partition(distances, len(distances) // 4)[len(distances) // 4]
    return np.abs(medians), deviations


def _scale_matrix(matrix: Matrix, factors: np.ndarray) -> Matrix:
    return sparse.csr_array(matrix * factors) if sparse.issparse(matrix) else matrix * factors


def _compute_bounds_and_scales(problem: Problem) -> tuple[Array, ...]:
    dual = Dual.from_problem(problem)
    return *dual.get_target_bounds(), dual.centre, dual.span, dual.resolution
