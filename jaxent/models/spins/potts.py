"""The Potts model: a pairwise model of rows of symbols, such as aligned sequences."""

import functools
from collections.abc import Hashable, Iterable

import numpy as np
from jaxtyping import Float, Int

from jaxent.execution.precision import entry_point, get_array_namespace, require_concrete
from jaxent.models.observations import get_column_labels, order_by_labels
from jaxent.models.spins.dataset import Dataset
from jaxent.models.spins.estimation import (
    FitOptions,
    fit_pairwise,
    require_eager_call,
    validate_method,
)
from jaxent.models.spins.model import PairwiseModel
from jaxent.models.spins.symbols import GAP, Alphabet, Rows, read_symbol_indices, read_training_rows
from jaxent.models.spins.terms import build_potts_code
from jaxent.problem.penalties import Penalty
from jaxent.pytree import static_field
from jaxent.serialization.storage import PathLike
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike


class Potts(PairwiseModel):
    """A fitted Potts model `p(x) ∝ exp(Σ h_i(x_i) + Σ J_ij(x_i, x_j))`, summed over pairs i < j.

    `fit_potts` returns it. It has the attributes and methods of `PairwiseModel`.

    Attributes:
        alphabet: The symbols, in the order of the last axes of `fields` and `couplings`.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_potts(["AA", "AA", "AB", "BA", "BB", "BB"] * 100)
        >>> model.alphabet, model.couplings.shape
        (('A', 'B'), (2, 2, 2, 2))
        >>> model.sample(5, seed=0).shape
        (5, 2)
    """

    alphabet: Alphabet = static_field()

    @property
    def fields(self) -> Float[Array, "sites symbols"]:
        """The fields h, in the zero-sum gauge, where those of a site sum to 0."""
        fields = self.params[: self.frequencies.size].reshape(self.frequencies.shape)
        return fields - fields.mean(axis=1, keepdims=True)

    @property
    def couplings(self) -> Float[Array, "sites sites symbols symbols"]:
        """The couplings J, in the zero-sum gauge, where rows and columns of `[i, j]` sum to 0."""
        by_site = self._get_terms().quadratic.reshape(2 * self.frequencies.shape)
        return _centre_blocks(by_site.swapaxes(1, 2))

    @entry_point
    def compute_contact_scores(self, *, include_gaps: bool = False) -> Float[Array, "sites sites"]:
        """Score each pair of sites by its couplings' norm, with the average-product correction.

        Args:
            include_gaps: Whether the norm includes the symbol `"-"`. It always does if there is
                only one other symbol.

        Returns:
            A symmetric matrix with a zero diagonal. A high score predicts a contact.

        References:
            Dunn, Wahl and Gloor, "Mutual information without the influence of phylogeny or entropy
            dramatically improves residue contact prediction", Bioinformatics 24, 2008.
        """
        couplings, site_count = self.couplings, len(self.frequencies)
        if not include_gaps and GAP in self.alphabet and len(self.alphabet) > 2:
            indices = np.delete(np.arange(len(self.alphabet)), self.alphabet.index(GAP))
            couplings = _centre_blocks(couplings[:, :, indices[:, None], indices])
        xp = get_array_namespace(couplings)
        norms = xp.sqrt((couplings**2).sum(axis=(2, 3)))
        means = norms.sum(axis=1) / (site_count - 1)
        corrections = xp.outer(means, means) / xp.where(means.any(), means.mean(), 1)
        return xp.where(np.eye(site_count, dtype=bool), 0, norms - corrections)

    @entry_point
    def compute_mutation_effects(self, row: Rows) -> Float[np.ndarray, "sites symbols"]:
        """Compute the change of the log-probability for each substitution of one symbol.

        Args:
            row: One row, such as a wild-type sequence.

        Returns:
            `log p(mutant) - log p(row)` for each site and each symbol of `alphabet`. It is 0 for
            the symbols of `row`, and negative for a mutant that is less probable.
        """
        require_concrete((self.params, row), "row")
        symbols = np.asarray(self._read_rows(row))
        if symbols.size != len(self.frequencies):
            raise ValueError(f"row must be one row, but has shape {symbols.shape}")
        (fields, couplings), code, symbols = self._get_terms(), self._get_code(), symbols.ravel()
        scores = (fields + couplings @ code[symbols].ravel()).reshape(self.frequencies.shape)
        return scores - np.take_along_axis(scores, symbols[:, None], axis=1)

    def _get_code(self) -> np.ndarray:
        return build_potts_code(len(self.alphabet))

    def _get_symbols(self) -> np.ndarray:
        has_one_type = len(set(map(type, self.alphabet))) == 1 and np.isscalar(self.alphabet[0])
        return np.array(self.alphabet) if has_one_type else np.fromiter(self.alphabet, object)

    def _read_symbols(self, rows: Rows) -> Int[Array, "*rows sites"]:
        if get_column_labels(rows) is not None:
            rows = order_by_labels(rows, self.names, "rows")
        elif self.names and hasattr(rows, "iloc") and set(rows.index) == set(self.names):  # type: ignore[union-attr, arg-type]
            rows = rows[list(self.names)]  # type: ignore[index, call-overload]
        return read_symbol_indices(rows, self.alphabet)


@entry_point
def fit_potts(
    rows: Rows,
    penalty: Penalty | None = None,
    *,
    weights: Float[ArrayLike, " rows"] | None = None,
    method: str = "auto",
    seed: int | np.random.Generator | None = 0,
    alphabet: str | Iterable[Hashable] | None = None,
    pseudocount: float | None = None,
    sample_size: float | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
    checkpoint: PathLike | None = None,
) -> Potts:
    """Fit the maximum-entropy distribution with the frequencies of symbols and of their pairs.

    Args:
        rows: A list of strings of equal length, an alignment from `files.read_fasta`, or a 2-D
            array or data frame of symbols. The limits are 2,048 sites, 64 symbols, and 8,192 for
            sites × (symbols - 1).
        penalty: `L2`, `L1` or their sum, added to the mean negative log-likelihood of a row. It has
            one weight, or one for each entry of `Potts.params`. For pseudolikelihood, None selects
            a weak `L2`.
        weights: The non-negative weight of each row, such as `compute_sequence_weights(rows)`.
            Equal by default.
        method: `"sampled"`, which `"auto"` selects, or `"pseudolikelihood"`.
        seed: The seed of the chains, as for `numpy.random.default_rng`.
        alphabet: `"protein"`, `"rna"`, `"dna"`, or a string or list of the symbols. By default, an
            alignment's alphabet, or else the sorted symbols of `rows`.
        pseudocount: The data's moments are smoothed as if each symbol were replaced by a uniformly
            random one with this probability. By default, `1 / (sample_size + 1)`.
        sample_size: The number of independent rows, which sets the sampling error. By default, the
            larger of `sum(weights)` and `sum(weights)**2 / sum(weights**2)`.
        solver: For a sampled fit, `"auto"` or an `Optax`. For pseudolikelihood, as in `fit`.
        tol: The tolerance on `PairwiseModel.residual`. By default it is 1 standard error for a
            sampled fit, and `0.01 / sqrt(sample_size)` for pseudolikelihood.
        max_steps: The maximum number of steps. A sampled fit has four rounds by default.
        on_failure: What a failed fit does, as in `fit`.
        checkpoint: A file in which a sampled fit saves its state, every minute and on Ctrl-C. If
            the file exists, the fit resumes from it.

    Returns:
        The fitted model.

    Raises:
        ValueError: The rows differ in length, contain an unknown symbol, or exceed a limit.
        ConvergenceError: Fresh chains do not mix, or do not reproduce the moments to `tol`. The
            error's `solution` is the last model.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_potts(["AA", "AA", "AB", "BA", "BB", "BB"] * 100)
        >>> print(model.status, model.residual < 1)
        CONVERGED True

    References:
        Cocco, Feinauer, Figliuzzi, Monasson and Weigt, "Inverse statistical physics of protein
        sequences: a key issues review", Reports on Progress in Physics 81, 2018.
    """
    method = validate_method(method, ("auto", "sampled", "pseudolikelihood"))
    method = "sampled" if method == "auto" else method
    require_eager_call(
        method, (rows, penalty, weights, seed, pseudocount, sample_size, solver, tol)
    )
    symbols, alphabet = read_training_rows(rows, alphabet)
    return fit_pairwise(
        functools.partial(Potts, alphabet=alphabet),
        Dataset.from_arguments(symbols, len(alphabet), weights, sample_size, pseudocount),
        build_potts_code(len(alphabet)),
        get_column_labels(rows),
        FitOptions(method, penalty, seed, solver, tol, max_steps, on_failure, checkpoint),
    )


def _centre_blocks(blocks: Float[Array, "sites sites a b"]) -> Float[Array, "sites sites a b"]:
    blocks = blocks - blocks.mean(axis=2, keepdims=True)
    return blocks - blocks.mean(axis=3, keepdims=True)
