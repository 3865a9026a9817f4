"""The result of feature induction."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxent.execution.precision import entry_point
from jaxent.models.array_ops import SparseMatrix
from jaxent.models.induction.inputs import read_candidates
from jaxent.models.observations import ColumnLabels, get_column_labels
from jaxent.models.samples import Density
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array, ArrayLike


class Induction(Record):
    """The features that `induce_features` selected, and the model that has them.

    Attributes:
        selected: The column index of each selected candidate, in the order of selection.
        gains: The gain of each when it was selected, in nats for each observation.
        model: The `Density` whose features are the selected columns, in that order.
        log_likelihoods: The mean log-probability of `observed` under each model that was fitted.
            Entry k is that of the first k features. With `held_out`, it continues past `selected`.
        held_out_log_likelihoods: The same for `held_out`, or None without it.
        stop_reason: The argument that ended the search: `"max_features"`, `"min_gain"` or
            `"held_out"`.
        candidate_count: The number of candidates.

    Example:
        >>> import jaxent
        >>> candidates = [[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 1, 1]]
        >>> result = jaxent.induce_features(candidates, [0, 2, 2, 3, 3], max_features=1)
        >>> result.selected, result.predict([[1, 0, 0]]).round(3)
        (array([0]), array([0.4]))
    """

    selected: Int[Array, " selected"] = array_field(1)
    gains: Float[Array, " selected"] = array_field(1)
    model: Density
    log_likelihoods: Float[Array, " models"] = array_field(1)
    held_out_log_likelihoods: Float[Array, " models"] | None = array_field(1)
    stop_reason: str = static_field()
    candidate_count: int = static_field()

    @property
    def names(self) -> ColumnLabels | None:
        """The labels of the selected columns if the candidates were a data frame, or else None."""
        return self.model.names

    @entry_point
    def predict(
        self,
        candidates: Float[ArrayLike, "points candidates"] | SparseMatrix,
        prior: Float[ArrayLike, " points"] | None = None,
    ) -> Float[Array, " points"]:
        """Evaluate the model at any points, as `Density.predict` does.

        Args:
            candidates: Every candidate at the points. A data frame's columns are matched by label,
                and it needs only the selected ones.
            prior: The prior at the points. Required if the induction had a prior.

        Returns:
            The density at each point, with the normalising constant of the fit.

        Raises:
            ValueError: `candidates` does not have the expected columns.
        """
        if self.names is not None and (labels := get_column_labels(candidates)) is not None:
            if missing := [name for name in self.names if name not in labels]:
                raise ValueError(
                    f"candidates lacks the selected column {missing[0]!r}. For new sites, call "
                    "build_candidates with the training covariates as reference"
                )
            frame: Any = candidates
            return self.model.predict(frame[list(self.names)], prior)
        matrix = read_candidates(candidates)
        if matrix.shape[1] != self.candidate_count:
            raise ValueError(
                f"candidates has {matrix.shape[1]} columns, not {self.candidate_count} as fitted; "
                "for the selected columns alone, call model.predict"
            )
        selected = np.asarray(self.selected) if sparse.issparse(matrix) else self.selected
        return self.model.predict(matrix[:, selected], prior)

    def __repr__(self) -> str:
        return self._format_fields("selected", "gains", "stop_reason")
