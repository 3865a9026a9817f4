"""The result of a fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.driver.interior import restrict_to_face
from jaxent.driver.status import is_success
from jaxent.execution.precision import as_float, entry_point
from jaxent.fitting.dispatch import map_elements
from jaxent.problem.curvature import Curvature
from jaxent.problem.dual import Dual
from jaxent.problem.features.layouts import describe_workload
from jaxent.problem.problem import Problem
from jaxent.problem.pseudo_inverse import build_pseudo_inverse
from jaxent.pytree import Record, array_field
from jaxent.typing import Array, ArrayLike
from jaxent.validation import broadcast_shapes


class Solution(Record):
    """The result of `fit`, `project` or `solve`. Each array has the batch's leading axes.

    Attributes:
        masses: The mass of each state, `support · prior · exp(features @ params)`, normalised
            except in `project`. `probs` and `x` are other names for it.
        params: The Lagrange multipliers, in the units of the features as given. If features are
            redundant, these are the multipliers of minimum norm.
        support: The mask of states that have mass.
        status: The `Status` of the fit.
        steps: The number of solver steps.
        residual: The largest error of a constraint, relative to the spread of its feature; or, in
            `project`, to the magnitude of its total.
        problem: The `Problem` that was solved.

    Example:
        >>> import jaxent
        >>> solution = jaxent.fit([1, 2, 3, 4, 5, 6], 4.5)
        >>> print(solution.status, solution.params.round(4), solution.entropy.round(4))
        CONVERGED [0.371] 1.6136
    """

    masses: Float[Array, "*batch states"] = array_field(1)
    params: Float[Array, "*batch features"] = array_field(1)
    support: Bool[Array, "*batch states"] = array_field(1)
    status: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    residual: Float[Array, "*batch"]
    problem: Problem

    @property
    def probs(self) -> Float[Array, "*batch states"]:
        """The probability of each state, for a result of `fit`."""
        return self.masses

    @property
    def x(self) -> Float[Array, "*batch states"]:
        """The value of each unknown, for a result of `project`."""
        return self.masses

    @property
    def success(self) -> Bool[Array, "*batch"]:
        """Whether the constraints hold to the tolerance."""
        return is_success(self.status)

    @property
    def entropy(self) -> Float[Array, "*batch"]:
        """The entropy `-Σ masses log masses`, in nats."""
        return self.problem.family.compute_entropy(self.masses)

    @property
    def divergence(self) -> Float[Array, "*batch"]:
        """The Kullback-Leibler divergence from the normalised prior; generalised for `project`."""
        return self.problem.family.compute_divergence(self.masses, self.problem.prior)

    @entry_point
    def standard_errors(
        self, sample_size: Float[ArrayLike, "*batch"]
    ) -> Float[Array, "*batch features"]:
        """Compute the standard errors of `params`, if the targets are means of a sample.

        The sample is assumed to come from the fitted model.

        Args:
            sample_size: The number of independent observations in the sample. An array broadcasts
                against the batch.

        Returns:
            The asymptotic standard error of each multiplier.

        Raises:
            ValueError: `sample_size` is not positive, or the targets are totals, as in `project`.

        Example:
            >>> import jaxent
            >>> print(jaxent.fit([1, 2, 3, 4, 5, 6], 4.5).standard_errors(200).round(4))
            [0.0466]
        """
        if not self.problem.family.is_normalised:
            raise ValueError("standard_errors needs targets that are means, as in fit, not totals")
        size = as_float(sample_size, "sample_size")
        if not isinstance(size, jax.core.Tracer) and not (size > 0).all():
            raise ValueError(f"sample_size must be positive, not {sample_size!s}")
        broadcast_shapes("sample_size and the batch", size.shape, np.shape(self.status))
        workload = describe_workload(self.problem.features)
        variances = map_elements(_compute_variances, self, workload)
        return (variances / size[..., None]) ** 0.5

    def __repr__(self) -> str:
        masses_name = "probs" if self.problem.family.is_normalised else "x"
        return self._format_fields("status", "steps", "residual", masses_name)


def _compute_variances(solution: Solution) -> Float[Array, " features"]:
    """Compute the multipliers' variances for one observation: the diagonal of `H⁺ cov(f) H⁺`."""
    dual, point = restrict_to_face(
        Dual.from_problem(solution.problem, solution.support), solution.params
    )
    apply_pseudo_inverse = build_pseudo_inverse(dual, point)
    hessian_weights = Curvature.from_point(dual, point, False).hessian_weights

    def compute_variance(index: Int[Array, ""]) -> Float[Array, ""]:
        unit_vector = jax.nn.one_hot(index, len(point.params), dtype=point.params.dtype)
        scores = dual.features.compute_scores(apply_pseudo_inverse(unit_vector))
        return dual.family.compute_variance(hessian_weights, scores)

    return jax.lax.map(compute_variance, jnp.arange(len(point.params)), batch_size=16)
