"""The result of weighting a sample."""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxent.errors import InfeasibleError
from jaxent.execution.precision import entry_point, is_traced
from jaxent.fitting.solve import solve_problem
from jaxent.models.fitted import Fitted
from jaxent.models.labels import RowValues
from jaxent.models.weights.design import SamplingDesign
from jaxent.models.weights.encoding import select_solver
from jaxent.models.weights.estimates import (
    Estimate,
    Replicates,
    compute_weighted_mean,
    read_outcome,
)
from jaxent.models.weights.regression import compute_regression_residuals
from jaxent.models.weights.report import (
    Report,
    build_extremes_table,
    build_margin_table,
    compute_ratio_range,
)
from jaxent.models.weights.rows import Sample, States
from jaxent.pytree import array_field, static_field
from jaxent.typing import Array
from jaxent.validation import validate_integer

MAX_REPLICATE_WEIGHTS = 2**27


class Weights(Fitted):
    """The result of `rake` or `balance`: one weight for each row of a sample.

    The methods need an unbatched result, and work only outside `jit`, `vmap` and `grad`.

    Attributes:
        values: The weights as an array in row order, shape `(..., rows)`.
        design: The design weights. For `balance`, the base weights scaled to sum to 1.
        solution: The underlying `Solution`. For `rake`, its states are not the rows.
        params: The Lagrange multipliers, one for each target.

    Example:
        >>> import jaxent
        >>> result = jaxent.rake({"sex": list("ffmm")}, {"sex": {"f": 60, "m": 40}})
        >>> result.weights.round(3).tolist()
        [30.0, 30.0, 20.0, 20.0]
        >>> round(float(result.design_effect), 3)
        1.04
        >>> round(float(result.total([1, 3, 5, 7]).value), 3)
        360.0

    References:
        Kish, "Survey Sampling", 1965.
    """

    values: Float[Array, "*batch rows"] = array_field(1)
    design: Float[Array, "*batch rows"] = array_field(1)
    states: States
    sample: Sample = static_field()

    @property
    def weights(self) -> pd.Series | Float[Array, "*batch rows"]:
        """The weights as a Series with the sample's index.

        They are an array if the result is batched or traced, or if `balance` was given an array.
        """
        is_tracer = isinstance(self.values, jax.core.Tracer)
        if not self.sample.labelled or self.values.ndim > 1 or is_tracer:
            return self.values
        return pd.Series(np.array(self.values), self.sample.index, name="weight", copy=False)

    @property
    def effective_size(self) -> Float[Array, "*batch"]:
        """Kish's effective sample size, `(Σ w)² / Σ w²`."""
        return 1 / ((self.values / self.values.sum(axis=-1, keepdims=True)) ** 2).sum(axis=-1)

    @property
    def design_effect(self) -> Float[Array, "*batch"]:
        """Kish's design effect, the count of positive design weights over `effective_size`."""
        return (self.design > 0).sum(axis=-1) / self.effective_size

    @entry_point
    def report(self, extremes: int = 5) -> Report:
        """Summarise the weights.

        Args:
            extremes: How many of the smallest weights, and of the largest, to list.

        Returns:
            A `Report` of the margins before and after calibration, the effective sample size, and
            the extreme weights.
        """
        self._require_concrete_unbatched("report")
        extreme_count = validate_integer(extremes, "extremes")
        weights, design_weights = np.asarray(self.values), np.asarray(self.design)
        return Report(
            build_margin_table(self.problem, self.states, self.sample, weights, design_weights),
            build_extremes_table(self.sample, weights, design_weights, extreme_count),
            len(weights),
            float(self.effective_size),
            float(self.design_effect),
            compute_ratio_range(weights, design_weights),
        )

    @entry_point
    def total(
        self,
        values: RowValues,
        *,
        clusters: RowValues | None = None,
        strata: RowValues | None = None,
        fpc: RowValues | float | None = None,
        where: RowValues | None = None,
    ) -> Estimate:
        """Estimate the population total of a variable, with a linearised standard error.

        The standard error accounts for the calibration and the sampling design, and treats the
        targets as exact. For `rake`, it is that of `calibrate(calfun = "raking")` in R's `survey`
        package. Any argument that is a Series is matched to the rows by its index.

        Args:
            values: One number for each row.
            clusters: Each row's first-stage cluster. By default, each row is a separate cluster.
            strata: Each row's stratum. By default, there is one stratum.
            fpc: The number of clusters in the population, for the finite population correction.
                Either one number for every stratum, or for each row that of its stratum. By
                default, clusters are treated as sampled with replacement.
            where: A boolean mask of the rows in a subpopulation. Other rows' values may be missing.

        Returns:
            The weighted total and its standard error.

        Raises:
            ValueError: The fit failed, an argument is malformed, or a stratum that is not fully
                sampled has only one cluster.
        """
        self._require_success("total")
        outcome, _ = read_outcome(self.sample, values, where)
        design = SamplingDesign.from_columns(self.sample, clusters, strata, fpc)
        total = np.asarray(self.values) @ outcome
        return Estimate(total, self._compute_standard_error(outcome, design))

    @entry_point
    def mean(
        self,
        values: RowValues,
        *,
        clusters: RowValues | None = None,
        strata: RowValues | None = None,
        fpc: RowValues | float | None = None,
        where: RowValues | None = None,
    ) -> Estimate:
        """Estimate the population mean of a variable, with a standard error as in `total`.

        Args:
            values: One number for each row.
            clusters: Each row's first-stage cluster, as in `total`.
            strata: Each row's stratum, as in `total`.
            fpc: The number of clusters in the population, as in `total`.
            where: A boolean mask of the rows in a subpopulation. Other rows' values may be missing.

        Returns:
            The weighted mean and its standard error.

        Raises:
            ValueError: As in `total`, or the rows that `where` selects have no weight.
        """
        self._require_success("mean")
        outcome, mask = read_outcome(self.sample, values, where)
        weights = np.asarray(self.values)
        mean = compute_weighted_mean(weights, outcome, mask)
        design = SamplingDesign.from_columns(self.sample, clusters, strata, fpc)
        influence = (outcome - mean * mask) / (weights @ mask)
        return Estimate(mean, self._compute_standard_error(influence, design))

    @entry_point
    def replicates(
        self,
        method: str = "jackknife",
        *,
        clusters: RowValues | None = None,
        strata: RowValues | None = None,
        fpc: RowValues | float | None = None,
        count: int = 200,
        seed: int = 0,
    ) -> Replicates:
        """Resample the design weights, and calibrate all the replicates as one batch.

        Args:
            method: `"jackknife"`, which drops each cluster in turn, or `"bootstrap"`, which is Rao
                and Wu's rescaled bootstrap.
            clusters: Each row's first-stage cluster, as in `total`.
            strata: Each row's stratum, as in `total`.
            fpc: The number of clusters in the population, as in `total`.
            count: The number of bootstrap replicates. The jackknife ignores it.
            seed: The random seed of the bootstrap. The jackknife ignores it.

        Returns:
            The replicate weights, whose methods estimate means and totals.

        Raises:
            InfeasibleError: A replicate cannot satisfy the targets.
            ValueError: As in `total`, or replicates × rows exceeds 2²⁷.

        References:
            Rao and Wu, "Resampling Inference with Complex Survey Data", Journal of the American
            Statistical Association, 1988.
        """
        self._require_success("replicates")
        if not isinstance(method, str) or method not in ("jackknife", "bootstrap"):
            actual = repr(method) if isinstance(method, str) else type(method).__name__
            raise ValueError(f'method must be "jackknife" or "bootstrap", not {actual}')
        design = SamplingDesign.from_columns(self.sample, clusters, strata, fpc)
        if method == "jackknife":
            self._require_within_replicate_limit(len(design.stratum_by_cluster))
            factors, coefficients = design.build_jackknife_factors()
        else:
            count = validate_integer(count, "count", 1)
            self._require_within_replicate_limit(count)
            factors, coefficients = design.draw_bootstrap_factors(count, seed)
        design_weights = np.asarray(self.design) * factors[:, design.cluster_by_row]
        problem = self.problem.replace(prior=self.states.sum_by_state(design_weights))
        solver = select_solver("auto", problem.features)
        try:
            solution = solve_problem(
                problem, solver, None, None, self.params, "raise", self.sample.describe_target
            )
        except InfeasibleError as error:
            advice = "That replicate has too few rows; merge rare levels or widen any bounds"
            raise InfeasibleError(f"{error}. {advice}", error.conflict, error.certificate) from None
        weights = self.states.distribute_masses(solution.masses, problem, design_weights)
        return Replicates(weights, coefficients, self.values, self.sample)

    def _compute_standard_error(self, outcome: np.ndarray, design: SamplingDesign) -> Array:
        """Compute the linearised standard error of the weighted total of `outcome`."""
        weights = np.asarray(self.values)
        # Raking corrects sampling error, so the design weights already represent the population.
        # Balancing targets a different population, which only the final weights represent.
        is_balancing = self.problem.family.is_normalised
        regression_weights = weights if is_balancing else np.asarray(self.design) * (weights > 0)
        residuals = compute_regression_residuals(
            self.problem, self.states, regression_weights, outcome
        )
        return np.sqrt(design.estimate_variance(weights * np.asarray(residuals)))

    def _require_concrete_unbatched(self, method_name: str) -> None:
        if is_traced(self) or self.values.ndim > 1:
            raise ValueError(
                f"{method_name}() needs an unbatched result, and works only outside jit, vmap and "
                "grad"
            )

    def _require_success(self, method_name: str) -> None:
        self._require_concrete_unbatched(method_name)
        if not self.success:
            raise ValueError(f"{method_name}() needs a successful fit; check the result's status")

    def _require_within_replicate_limit(self, replicate_count: int) -> None:
        if replicate_count * len(self.values) > MAX_REPLICATE_WEIGHTS:
            raise ValueError(
                f"{replicate_count:,} replicates of {len(self.values):,} rows exceed the limit of "
                f'{MAX_REPLICATE_WEIGHTS:,} weights; use method="bootstrap" with a smaller count'
            )

    def __repr__(self) -> str:
        return self._format_fields("status", "steps", "residual", "effective_size", "values")
