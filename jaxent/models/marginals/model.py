"""The result of `fit_marginals`."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxent.execution.precision import entry_point, is_traced, require_concrete
from jaxent.models import labels
from jaxent.models.argument_checks import make_rng
from jaxent.models.fitted import Fitted
from jaxent.models.marginals import queries
from jaxent.models.marginals.domain import Attributes, Domain
from jaxent.models.marginals.sampling import ALLOCATORS, sample_codes
from jaxent.models.marginals.size import TreeSize
from jaxent.models.tables.layout import MarginKey
from jaxent.problem.families.tree import Tree
from jaxent.problem.trees.junction_tree import JunctionTree
from jaxent.pytree import static_field
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_type, validate_integer

_MAX_SAMPLE_VALUES = 2**29


class MarginalModel(Fitted):
    """A joint distribution over discrete attributes, as `fit_marginals` returns it.

    Attributes:
        solution: The underlying `Solution`, whose states are the cells of the tree's cliques.
        params: The Lagrange multipliers: each marginal's table in C order, in the order given.
        total: The number of rows that the marginals count, as given or estimated.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_marginals({"sex": {"f": 60, "m": 40}, "age": [50, 50]})
        >>> model.attributes, float(model.total), round(float(model.entropy), 3)
        (('sex', 'age'), 100.0, 1.366)
    """

    total: Float[Array, "*batch"]
    domain: Domain = static_field()

    @property
    def attributes(self) -> Attributes:
        """The names of the attributes."""
        return self.domain.names

    @property
    def levels(self) -> dict[Hashable, pd.Index]:
        """The labels of each attribute, in the order of the axes of `compute_marginal`."""
        return dict(zip(self.domain.names, self.domain.levels, strict=True))

    @property
    def entropy(self) -> Float[Array, "*batch"]:
        """The entropy of the joint distribution, in nats."""
        return self.solution.entropy

    @property
    def tree_size(self) -> TreeSize:
        """The cliques of the junction tree, and their sizes."""
        return TreeSize.from_tree(self.tree, self.domain)

    @property
    def tree(self) -> JunctionTree:
        """The structure of the junction tree.

        :meta private:
        """
        return cast(Tree, self.problem.family).get_tree()

    @entry_point
    def compute_marginal(
        self, attributes: MarginKey, *, given: Mapping[Any, Any] | None = None
    ) -> Float[Array, "..."]:
        """Compute the exact distribution of some attributes, whether or not they were measured.

        Args:
            attributes: An attribute's name, or a tuple of names.
            given: The condition. Maps attributes to a label, or to a list of allowed labels.

        Returns:
            The probabilities, with an axis for each of `attributes` after any batch axes. `levels`
            has their labels.

        Raises:
            ValueError: A name or a label is unknown, `given` has probability 0, or a table would
                have more than 2²⁸ cells.

        Example:
            >>> import jaxent
            >>> model = jaxent.fit_marginals({("age", "sex"): [[30, 20], [10, 40]]})
            >>> model.compute_marginal("age", given={"sex": 0}).round(3).tolist()
            [0.75, 0.25]
        """
        scope = self.domain.resolve_scope(attributes, "attributes")
        # A table within one clique could be a view of the model's masses.
        return queries.compute_marginal(self.tree, self._compute_masses(given), scope).copy()

    def tabulate_marginal(
        self, attributes: MarginKey, *, given: Mapping[Any, Any] | None = None
    ) -> pd.Series:
        """Compute the result of `compute_marginal` with its labels. It takes one concrete model.

        Args:
            attributes: An attribute's name, or a tuple of names.
            given: The condition, as in `compute_marginal`.

        Returns:
            The probability of each combination of labels.

        Example:
            >>> import jaxent
            >>> model = jaxent.fit_marginals({"sex": {"f": 60, "m": 40}})
            >>> model.tabulate_marginal("sex").round(3).to_dict()
            {'f': 0.6, 'm': 0.4}
        """
        self._require_single_model("tabulate_marginal")
        scope = self.domain.resolve_scope(attributes, "attributes")
        probs = np.ravel(self.compute_marginal(attributes, given=given))
        levels = [self.domain.levels[attribute] for attribute in scope]
        index = pd.MultiIndex.from_product(levels, names=self.domain.get_names(scope))
        index = index if len(scope) > 1 else index.get_level_values(0)
        return pd.Series(probs, index, name="probability")

    @entry_point
    def compute_log_prob(self, rows: pd.DataFrame | ArrayLike) -> Float[Array, "*batch rows"]:
        """Compute the log-probability of each row, which is `-inf` for an impossible one.

        Args:
            rows: A DataFrame with a column for every attribute; other columns are ignored. Or an
                array of labels, with its columns in the order of `attributes`.

        Returns:
            The natural logarithm of each row's probability.

        Raises:
            ValueError: A column is missing, or a label is not among the attribute's `levels`.

        Example:
            >>> import jaxent
            >>> model = jaxent.fit_marginals({("age", "sex"): [[30, 20], [10, 40]]})
            >>> model.compute_log_prob([[0, 0], [1, 1]]).round(3).tolist()
            [-1.204, -0.916]
        """
        require_concrete(rows, "rows")
        names = self.domain.names
        if isinstance(rows, pd.DataFrame):
            columns = [labels.get_column(rows, name) for name in names]
        else:
            array = np.asarray(rows, None if hasattr(rows, "dtype") else object)
            if array.ndim != 2 or array.shape[1] != len(names):
                raise ValueError(
                    f"rows has shape {array.shape}, but must be a DataFrame, or have one column "
                    f"for each of the attributes {labels.format_labels(names)}"
                )
            columns = list(array.T)
        codes = [self.domain.encode_labels(a, column, "rows") for a, column in enumerate(columns)]
        return queries.compute_log_probs(self.tree, self.solution.masses, codes)

    def sample(
        self,
        row_count: int | None = None,
        seed: int | np.random.Generator | None = 0,
        *,
        method: str = "round",
        given: Mapping[Any, Any] | None = None,
    ) -> pd.DataFrame:
        """Draw synthetic rows. It takes one model, and works outside `jit`, `vmap` and `grad`.

        Args:
            row_count: The number of rows. By default, `total` rounded to an integer.
            seed: A random seed or a NumPy generator. With None, each call gives different rows.
            method: `"round"` rounds the expected counts at random, so that the rows follow the
                model's marginals closely. `"independent"` draws the rows independently, as a
                simulation of sampling error needs. With both, each row has the model's
                distribution.
            given: A condition that every row satisfies, as in `compute_marginal`.

        Returns:
            A DataFrame with a column for each attribute. Its rows are in random order.

        Raises:
            ValueError: An argument is malformed, the fit failed, or the result would have more than
                2²⁹ values.

        Example:
            >>> import jaxent
            >>> model = jaxent.fit_marginals({"sex": {"f": 60, "m": 40}})
            >>> model.sample(10, seed=0)["sex"].value_counts().to_dict()
            {'f': 6, 'm': 4}
        """
        self._require_single_model("sample")
        if not np.isfinite(self.solution.masses).all() or not self.solution.masses.any():
            raise ValueError(f"sample needs a successful fit, but the status is {self.status}")
        if not isinstance(method, str) or method not in ALLOCATORS:
            raise ValueError(f"method must be one of {tuple(ALLOCATORS)}, not {method!r}")
        if row_count is None and (row_count := round(float(self.total))) <= 1:
            raise ValueError("the marginals are proportions, so give the number of rows to draw")
        row_count, names = validate_integer(row_count, "row_count"), self.domain.names
        if row_count * len(names) > _MAX_SAMPLE_VALUES:
            raise ValueError(
                f"a sample may have at most {_MAX_SAMPLE_VALUES // len(names):,} rows of "
                f"{len(names)} attributes, not {row_count:,}; draw several with different seeds"
            )
        masses = np.asarray(self._compute_masses(given), float)
        codes = sample_codes(self.tree, masses, row_count, ALLOCATORS[method], make_rng(seed))
        columns = (
            levels.take(c.astype(int)) for levels, c in zip(self.domain.levels, codes, strict=True)
        )
        frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = pd.Index(names, tupleize_cols=False)
        return frame

    @entry_point
    def _compute_masses(self, given: Mapping[Any, Any] | None) -> Array:
        """Return the masses of the cliques' cells, conditional on `given`."""
        if given is None:
            return self.solution.masses
        require_type(given, "given", Mapping, "a dict from attributes to labels")
        require_concrete(given, "given")
        tree = self.tree
        is_allowed = np.ones(tree.state_count, bool)
        for name, value in given.items():
            (attribute,) = scope = self.domain.resolve_scope((name,), "given")
            values = list(value) if pd.api.types.is_list_like(value) else [value]
            codes = self.domain.encode_labels(attribute, values, "given")
            is_selected = np.bincount(codes, minlength=tree.sizes[attribute]) > 0
            clique = tree.cliques_by_attribute[attribute][0]
            table = tree.get_table(is_allowed, clique)
            table &= tree.align_table(is_selected, scope, tree.cliques[clique])
        family = self.problem.family.replace(tree=None)
        masses = queries.condition_masses(family, self.solution.masses, is_allowed)
        if is_traced(masses):
            return masses
        masses = np.asarray(masses)
        if masses.ndim == 1 and self.success and np.isnan(masses[0]):
            raise ValueError(f"given={dict(given)!r} has probability 0 under the model")
        return masses

    def _require_single_model(self, name: str) -> None:
        if is_traced(self) or np.ndim(self.status):
            raise ValueError(
                f"{name} takes one model, not a batch, and cannot run under jit or vmap"
            )

    def __repr__(self) -> str:
        return self._format_fields("status", "steps", "residual", "total")
