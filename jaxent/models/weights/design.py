"""Stratified cluster sampling: the variance of a total, and replicate weight factors."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from jaxent.execution.precision import require_concrete
from jaxent.models import labels
from jaxent.models.argument_checks import make_rng
from jaxent.models.labels import RowValues
from jaxent.models.weights.rows import Sample


@dataclasses.dataclass(frozen=True)
class SamplingDesign:
    """A design in which clusters of rows are sampled at random within strata.

    Attributes:
        cluster_by_row: The cluster index of each row.
        stratum_by_cluster: The stratum index of each cluster.
        cluster_counts: The number of sampled clusters in each stratum.
        unsampled_fractions: The fraction of each stratum's clusters that were not sampled, which
            is its finite population correction.
    """

    cluster_by_row: np.ndarray
    stratum_by_cluster: np.ndarray
    cluster_counts: np.ndarray
    unsampled_fractions: np.ndarray

    @classmethod
    def from_columns(
        cls,
        sample: Sample,
        clusters: RowValues | None,
        strata: RowValues | None,
        fpc: RowValues | None,
    ) -> Self:
        """Validate the arguments of `Weights.total` that describe the design, and build it."""
        row_count = len(sample.index)
        stratum_by_row, stratum_names = np.zeros(row_count, np.int64), ["the sample"]
        if strata is not None:
            stratum_by_row, levels = _factorize_row_labels(sample, strata, "strata")
            stratum_names = [f"stratum {labels.format_label(level)}" for level in levels]
        if clusters is None:
            cluster_codes = np.arange(row_count)
        else:
            cluster_codes, _ = _factorize_row_labels(sample, clusters, "clusters")
        # The same cluster label in two strata denotes two clusters.
        cluster_by_row, cluster_keys = pd.factorize(stratum_by_row * row_count + cluster_codes)
        stratum_by_cluster = cluster_keys // row_count
        cluster_counts = np.bincount(stratum_by_cluster)
        unsampled_fractions = _compute_unsampled_fractions(
            sample, fpc, stratum_by_row, cluster_counts, stratum_names
        )
        if (is_singleton := (cluster_counts == 1) & (unsampled_fractions > 0)).any():
            raise ValueError(
                f"{stratum_names[is_singleton.argmax()]} has only one cluster, so its variance "
                "cannot be estimated; merge it with a similar stratum"
            )
        return cls(cluster_by_row, stratum_by_cluster, cluster_counts, unsampled_fractions)

    def estimate_variance(self, contributions: np.ndarray) -> float:
        """Estimate the variance of the sum of `contributions`, which has one entry for each row."""
        strata = self.stratum_by_cluster
        cluster_sums = np.bincount(self.cluster_by_row, contributions)
        stratum_means = np.bincount(strata, cluster_sums) / self.cluster_counts
        deviations = cluster_sums - stratum_means[strata]
        return float((self.unsampled_fractions * self._bessel_factors)[strata] @ deviations**2)

    def build_jackknife_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Build one replicate for each cluster that can be dropped.

        Returns:
            The factors for the design weights, of shape `(replicates, clusters)`, and each
            replicate's coefficient in the variance. Fully sampled strata have no replicates.
        """
        strata = self.stratum_by_cluster
        dropped_clusters = np.flatnonzero(self.unsampled_fractions[strata] > 0)
        dropped_strata = strata[dropped_clusters]
        is_same_stratum = dropped_strata[:, None] == strata
        factors = np.where(is_same_stratum, self._bessel_factors[dropped_strata, None], 1)
        factors[np.arange(len(dropped_clusters)), dropped_clusters] = 0
        return factors, (self.unsampled_fractions / self._bessel_factors)[dropped_strata]

    def draw_bootstrap_factors(
        self, replicate_count: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw Rao-Wu bootstrap replicates, each of n − 1 clusters from a stratum's n.

        Returns:
            The factors and coefficients, as from `build_jackknife_factors`.
        """
        strata, rng = self.stratum_by_cluster, make_rng(seed)
        draw_counts = np.empty((replicate_count, len(strata)))
        for stratum, size in enumerate(self.cluster_counts):
            probs = np.full(size, 1 / size)
            draw_counts[:, strata == stratum] = rng.multinomial(size - 1, probs, replicate_count)
        scales = np.sqrt(self.unsampled_fractions)[strata]
        factors = 1 + scales * (draw_counts * self._bessel_factors[strata] - 1)
        return factors, np.full(replicate_count, 1 / replicate_count)

    @property
    def _bessel_factors(self) -> np.ndarray:
        """n / (n − 1) for each stratum of n sampled clusters, or 1 if n is 1."""
        return self.cluster_counts / np.maximum(self.cluster_counts - 1, 1)


def _get_shape(values: RowValues) -> tuple[int, ...] | None:
    """Return the shape of `values`, or None if it is ragged."""
    try:
        return np.shape(values)
    except ValueError:
        return None


def _factorize_row_labels(
    sample: Sample, values: RowValues, name: str
) -> tuple[np.ndarray, pd.Index]:
    """Return an integer code for each row's label in `values`, and the label of each code."""
    require_concrete(values, name)
    if not isinstance(values, pd.Series) and _get_shape(values) != (len(sample.index),):
        raise ValueError(f"{name} must have a label for each row, such as a column of the sample")
    values = labels.align_to_index(values, sample.index if sample.labelled else None, name)
    with labels.reject_unhashable_labels(name):
        codes, levels = pd.factorize(pd.Series(values))
    if len(codes) != len(sample.index):
        raise ValueError(f"{name} has {len(codes):,} labels for {len(sample.index):,} rows")
    if codes.min() < 0:
        raise ValueError(f"{name} has no label for {sample.describe_row(int(codes.argmin()))}")
    return codes, levels


def _compute_unsampled_fractions(
    sample: Sample,
    fpc: RowValues | None,
    stratum_by_row: np.ndarray,
    cluster_counts: np.ndarray,
    stratum_names: list[str],
) -> np.ndarray:
    if fpc is None:
        return np.ones(len(cluster_counts))
    require_concrete(fpc, "fpc")
    if _get_shape(fpc) == ():
        fpc = np.full(len(stratum_by_row), fpc)
    fpc_by_row = sample.read_concrete_vector(fpc, "fpc")
    population_counts = np.empty(len(cluster_counts))
    population_counts[stratum_by_row] = fpc_by_row
    is_too_small = ~(fpc_by_row >= cluster_counts[stratum_by_row])  # Also True for NaN.
    if (is_invalid := is_too_small | (fpc_by_row != population_counts[stratum_by_row])).any():
        row_index = int(is_invalid.argmax())
        stratum = stratum_by_row[row_index]
        raise ValueError(
            f"fpc must be the number of clusters in the population, constant within "
            f"{stratum_names[stratum]} and at least the {cluster_counts[stratum]} sampled, but is "
            f"{fpc_by_row[row_index]:g} at {sample.describe_row(row_index)}"
        )
    return 1 - cluster_counts / population_counts
