"""Weighted means and totals, with standard errors."""

import statistics

import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import as_float, require_concrete
from jaxent.models.labels import RowValues
from jaxent.models.weights.rows import Sample
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array
from jaxent.validation import require_finite


class Estimate(Record):
    """An estimate of a population mean or total, from `Weights` or `Replicates`.

    Attributes:
        value: The point estimate.
        standard_error: Its standard error.

    Example:
        >>> import jaxent
        >>> result = jaxent.rake({"sex": list("ffmm")}, {"sex": {"f": 60, "m": 40}})
        >>> estimate = result.mean([1, 3, 5, 7])
        >>> round(float(estimate.value), 3), round(float(estimate.standard_error), 3)
        (3.6, 0.589)
        >>> [round(float(limit), 2) for limit in estimate.interval(0.95)]
        [2.45, 4.75]
    """

    value: Float[Array, ""]
    standard_error: Float[Array, ""]

    def interval(self, level: float = 0.95) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Compute a two-sided confidence interval from the normal distribution.

        Args:
            level: The confidence level, strictly between 0 and 1.

        Returns:
            The lower and upper limits.
        """
        require_concrete(level, "level")
        probability = as_float(level, "level")
        if probability.ndim or not 0 < probability < 1:
            raise ValueError(f"level must be a number between 0 and 1, not {level}")
        quantile = statistics.NormalDist().inv_cdf((1 + float(probability)) / 2)
        half_width = quantile * self.standard_error
        return self.value - half_width, self.value + half_width


class Replicates(Record):
    """The result of `Weights.replicates`: resampled weights, each calibrated to the same targets.

    The variance of an estimate is `coefficients @ (replicate_estimates - estimate) ** 2`, where
    `estimate` uses the weights of the full sample.

    Attributes:
        weights: The weights of each replicate, shape `(replicates, rows)`.
        coefficients: Each replicate's coefficient in the variance, shape `(replicates,)`.
        full: The weights of the full sample, shape `(rows,)`.

    Example:
        >>> import jaxent
        >>> result = jaxent.rake({"sex": list("ffmm")}, {"sex": {"f": 60, "m": 40}})
        >>> replicates = result.replicates("jackknife")
        >>> replicates.weights[0].round(3).tolist()
        [0.0, 60.0, 20.0, 20.0]
        >>> round(float(replicates.mean([1, 3, 5, 7]).standard_error), 3)
        0.883
    """

    weights: Float[Array, "replicates rows"] = array_field(2)
    coefficients: Float[Array, " replicates"] = array_field(1)
    full: Float[Array, " rows"] = array_field(1)
    sample: Sample = static_field()

    def mean(self, values: RowValues, *, where: RowValues | None = None) -> Estimate:
        """Estimate the population mean of a variable.

        Args:
            values: One number for each row. A Series is matched to the rows by its index.
            where: A boolean mask of the rows in a subpopulation. Other rows' values may be missing.

        Returns:
            The weighted mean, and its standard error from the replicates.
        """
        outcome, mask = read_outcome(self.sample, values, where)
        return self._build_estimate(
            compute_weighted_mean(np.asarray(self.full), outcome, mask),
            compute_weighted_mean(np.asarray(self.weights), outcome, mask),
        )

    def total(self, values: RowValues, *, where: RowValues | None = None) -> Estimate:
        """Estimate the population total of a variable.

        Args:
            values: One number for each row. A Series is matched to the rows by its index.
            where: A boolean mask of the rows in a subpopulation. Other rows' values may be missing.

        Returns:
            The weighted total, and its standard error from the replicates.
        """
        outcome, _ = read_outcome(self.sample, values, where)
        return self._build_estimate(
            np.asarray(self.full) @ outcome, np.asarray(self.weights) @ outcome
        )

    def _build_estimate(self, value: np.ndarray, replicate_values: np.ndarray) -> Estimate:
        variance = np.asarray(self.coefficients) @ (replicate_values - value) ** 2
        return Estimate(value, np.sqrt(variance))

    def __repr__(self) -> str:
        return self._format_fields("weights")


def read_outcome(
    sample: Sample, values: RowValues, where: RowValues | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `values` with 0 where the mask `where` is False, and that mask as 0.0 or 1.0."""
    if isinstance(values, str):
        raise ValueError(f"values must be the column itself, such as frame[{values!r}], not a name")
    outcome = sample.read_concrete_vector(values, "values")
    mask = np.ones(len(outcome)) if where is None else sample.read_concrete_vector(where, "where")
    if not np.isin(mask, (0, 1)).all():
        raise ValueError("where must be True or False for each row")
    outcome = np.where(mask, outcome, 0)
    require_finite(outcome, "values (pass where= to exclude rows)", sample.describe_row)
    return outcome, mask


def compute_weighted_mean(weights: np.ndarray, outcome: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute the mean of `outcome` over the rows in `mask`, for each vector in `weights`."""
    weight_sums = weights @ mask
    if not np.all(weight_sums > 0):
        detail = "" if weights.ndim == 1 else " in some replicate, as when all are in one cluster"
        raise ValueError(f"the rows that where selects have no weight{detail}")
    return weights @ outcome / weight_sums
