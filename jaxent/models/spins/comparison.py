"""Compares a model's moments with the data's, on the scale of the data's sampling error."""

from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import get_array_namespace
from jaxent.models.spins.fresh_chains import FreshEstimate
from jaxent.models.spins.terms import (
    Indicators,
    SiteMap,
    Terms,
    build_pair_mask,
    compute_covariance,
)
from jaxent.pytree import Record
from jaxent.typing import Array


class ErrorScale(Record):
    """Measures errors of the indicators' moments in units of the data's standard errors.

    Attributes:
        to_one_hot: The map from the indicators to all symbols.
        indicator_weights: The weights of the squared errors in the mean squared z-score.
        one_hot_weights: The same, for all symbols.
    """

    to_one_hot: SiteMap
    indicator_weights: Terms
    one_hot_weights: Terms

    @classmethod
    def from_targets(cls, targets: Terms, indicators: Indicators, sample_size: float) -> Self:
        """Use the binomial standard errors of `targets`, with a minimum of one observation."""
        site_count, symbol_count = indicators.symbol_order.shape

        def build_weights(moments: Terms) -> Terms:
            is_pair = build_pair_mask(len(moments.linear), site_count)
            factor = sample_size / (len(is_pair) + is_pair.sum())
            linear, quadratic = (factor / (f * (1 - f)).clip(1 / sample_size) for f in moments)
            return Terms(linear, quadratic * is_pair)

        to_one_hot = indicators.map_to(np.eye(symbol_count))
        return cls(to_one_hot, *map(build_weights, (targets, to_one_hot.push_moments(targets))))

    def compute_rms_z(self, errors: Terms) -> Float[Array, ""]:
        """Return the larger RMS z-score: of all symbols, or of all but each site's most frequent.

        In either set alone, the majority of the moments could hide large errors of the others.
        """

        def compute_mean_square(errors: Terms, weights: Terms) -> Array:
            return sum((w * e * e).sum() for e, w in zip(errors, weights, strict=True))  # type: ignore[return-value]

        one_hot_errors = self.to_one_hot.push_moments(errors, 0)
        return (
            get_array_namespace(*errors).maximum(
                compute_mean_square(errors, self.indicator_weights),
                compute_mean_square(one_hot_errors, self.one_hot_weights),
            )
            ** 0.5
        )


class MomentComparison(Record):
    """The moments of a pairwise model beside those of data.

    A moment is the frequency of a symbol at a site, or of two symbols at two sites. Its *z-score*
    is the model's value minus the data's, divided by the data's standard error.

    Attributes:
        data_frequencies: The frequency of each symbol at each site in the data.
        model_frequencies: The same in the model.
        data_correlations: The connected correlation `f(a, b) - f(a) f(b)` of each pair of symbols
            at different sites, in the data.
        model_correlations: The same in the model.
        residual: The root mean square of the z-scores. It includes `noise`.
        noise: The part of `residual` that is the chains' own error, including any drift.
        r_hat: The chains' potential scale reduction factor. It is 1 if they mix perfectly.
        sweep_count: The number of Gibbs sweeps of each chain.

    Example:
        >>> import jaxent
        >>> spins = [[1, 1], [1, -1], [-1, 1], [-1, -1], [1, 1]]
        >>> comparison = jaxent.compare_moments(jaxent.ising(spins), spins)
        >>> comparison.model_frequencies.round(3)
        array([[0.4, 0.6],
               [0.4, 0.6]])
    """

    data_frequencies: Float[Array, "sites symbols"]
    model_frequencies: Float[Array, "sites symbols"]
    data_correlations: Float[Array, " pairs"]
    model_correlations: Float[Array, " pairs"]
    residual: float
    noise: float
    r_hat: float
    sweep_count: int

    @classmethod
    def from_estimate(
        cls,
        estimate: FreshEstimate,
        observed: Terms,
        targets: Terms,
        indicators: Indicators,
        sample_size: float,
    ) -> Self:
        """Compare `estimate` with moments of the indicators.

        The z-scores refer to `targets`, which a penalty moves away from `observed`.
        """
        site_count, symbol_count = indicators.symbol_order.shape
        scale = ErrorScale.from_targets(targets, indicators, sample_size)
        data, model = map(scale.to_one_hot.push_moments, (observed, estimate.moments))
        is_pair = build_pair_mask(len(data.linear), site_count)
        return cls(
            data.linear.reshape(site_count, symbol_count),
            model.linear.reshape(site_count, symbol_count),
            compute_covariance(data)[is_pair].astype(np.float32),
            compute_covariance(model)[is_pair].astype(np.float32),
            float(scale.compute_rms_z(jax.tree.map(np.subtract, estimate.moments, targets))),
            float(scale.compute_rms_z(estimate.deviations)),
            estimate.r_hat,
            estimate.sweep_count,
        )

    @property
    def pearson(self) -> float:
        """The Pearson correlation of the model's connected correlations with the data's."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(np.corrcoef(self.data_correlations, self.model_correlations)[0, 1])

    @property
    def slope(self) -> float:
        """The least-squares slope of the model's connected correlations against the data's."""
        data = np.asarray(self.data_correlations, float)
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(data @ np.asarray(self.model_correlations) / (data @ data))

    def __repr__(self) -> str:
        return self._format_fields("residual", "noise", "r_hat", "pearson", "slope")
