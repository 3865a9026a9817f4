"""The Ising model, which is fitted exactly if its states can be enumerated."""

from typing import cast

import numpy as np
from jaxtyping import Float, Int

from jaxent.execution.precision import as_float, entry_point, get_array_namespace, require_concrete
from jaxent.fitting.inputs import build_distribution_problem
from jaxent.models.argument_checks import make_rng
from jaxent.models.fitted import Fitted, solve_model
from jaxent.models.observations import (
    ColumnLabels,
    broadcast_batch_shapes,
    get_column_labels,
    order_by_labels,
    read_finite,
    read_normalised_weights,
    require_all,
)
from jaxent.models.spins.approximate_ising import ApproximateIsing
from jaxent.models.spins.dataset import Dataset, read_pseudocount, require_size_within_limits
from jaxent.models.spins.estimation import (
    FitOptions,
    fit_pairwise,
    require_eager_call,
    validate_method,
)
from jaxent.models.spins.symbols import read_spin_indices
from jaxent.models.spins.terms import SPIN_CODE
from jaxent.problem.features.spins import Spins, decode_states
from jaxent.problem.penalties import Penalty
from jaxent.pytree import static_field
from jaxent.serialization.storage import PathLike
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike
from jaxent.validation import validate_integer

MAX_SPINS = 24
"""The maximum number of spins in an exact fit. Time and memory double with each spin."""


class Ising(Fitted):
    """A fitted Ising model `p(s) ∝ exp(Σ h_i s_i + Σ J_ij s_i s_j)`, summed over pairs i < j.

    An exact `ising` and `ising_from_moments` return it.
    Every array has the leading axes of the batch.

    Attributes:
        solution: The underlying `Solution`.
        params: The fields h, then the couplings J in the order of `numpy.triu_indices(n, 1)`. If
            the status is `BOUNDARY`, the size of those that diverge is determined by `tol`.
        names: The column labels of the spins if they were a data frame, or else None.

    Example:
        >>> import jaxent
        >>> model = jaxent.ising_from_moments([0, 0], [[1, 0.5], [0.5, 1]])
        >>> model.prob([[1, 1], [1, -1]]).round(3)
        array([0.375, 0.125])
        >>> model.sample(5, seed=0).shape
        (5, 2)
    """

    names: ColumnLabels | None = static_field(default=None)

    @property
    def fields(self) -> Float[Array, "*batch spins"]:
        """The field h of each spin."""
        return self._features.split_params(self.params)[0]

    @property
    def couplings(self) -> Float[Array, "*batch spins spins"]:
        """The couplings J, as a symmetric matrix with a zero diagonal."""
        upper = self._features.split_params(self.params)[1]
        return upper + upper.mT

    @property
    def probs(self) -> Float[Array, "*batch states"]:
        """The probability of each state, in the order of `itertools.product((-1, 1), repeat=n)`."""
        return self.solution.probs

    @property
    def entropy(self) -> Float[Array, "*batch"]:
        """The entropy of the model, in nats."""
        return self.solution.entropy

    @entry_point
    def prob(self, spins: Float[ArrayLike, "*rows spins"]) -> Float[Array, "..."]:
        """Look up the probabilities of given states.

        Args:
            spins: States as rows of -1 and 1. A data frame's columns are matched by label.

        Returns:
            The probability of each row. The model's batch axes come before those of `spins`.
        """
        values = _read_spins(order_by_labels(spins, self.names, "spins"))
        spin_count = self._features.spin_count
        if values.shape[-1:] != (spin_count,):
            raise ValueError(
                f"spins has shape {values.shape}, but the model has {spin_count} spins"
            )
        indices = ((values > 0) << np.arange(spin_count)[::-1]).sum(axis=-1)
        xp = get_array_namespace(values, self.probs)
        # The factor is 1, or NaN for a traced row that has an invalid value.
        return xp.take(self.probs, indices, -1) * xp.abs(values).prod(axis=-1)

    @entry_point
    def compute_log_prob(self, spins: Float[ArrayLike, "*rows spins"]) -> Float[Array, "..."]:
        """Compute the log-probabilities of given states.

        Args:
            spins: States, as in `prob`.

        Returns:
            The logarithm of `prob(spins)`.
        """
        probs = self.prob(spins)
        with np.errstate(divide="ignore"):
            return get_array_namespace(probs).log(probs)

    def sample(
        self, size: int, seed: int | np.random.Generator | None = None
    ) -> Int[np.ndarray, "size spins"]:
        """Draw exact, independent samples.

        Args:
            size: The number of samples.
            seed: A seed or a generator, as for `numpy.random.default_rng`.

        Returns:
            A row of -1 and 1 for each sample.

        Raises:
            ValueError: The model is a batch, is traced, or comes from a failed fit.
        """
        require_concrete(self.probs, "model")
        require_concrete(size, "size")
        probs = np.asarray(self.probs, float)
        if probs.ndim > 1:
            raise ValueError(f"sample needs one model, not a batch of shape {probs.shape[:-1]}")
        generator = make_rng(seed)
        size = validate_integer(size, "size")
        indices = generator.choice(len(probs), size, p=probs / probs.sum())
        return decode_states(indices, self._features.spin_count)

    @property
    def _features(self) -> Spins:
        return cast(Spins, self.problem.features)

    def __repr__(self) -> str:
        return self._format_fields("status", "entropy", "fields", "couplings")


@entry_point
def ising(
    spins: Float[ArrayLike, "*batch samples spins"],
    penalty: Penalty | None = None,
    *,
    weights: Float[ArrayLike, "*batch samples"] | None = None,
    method: str = "auto",
    seed: int | np.random.Generator | None = 0,
    pseudocount: float | None = None,
    sample_size: float | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
    checkpoint: PathLike | None = None,
) -> Ising | ApproximateIsing:
    """Fit the maximum-entropy distribution with a sample's means and pairwise correlations.

    In an exact fit, leading axes broadcast as a batch, and the function works under `jit`, `vmap`
    and `grad`. For the other methods, the arguments are as in `fit_potts`.

    Args:
        spins: An array or a data frame of -1 and 1, with a row for each sample and at most 2,048
            columns.
        penalty: `L2`, `L1` or their sum, added to the mean negative log-likelihood. It has one
            weight, or one for each field and then each coupling, as in `Ising.params`.
        weights: The non-negative weight of each sample. Equal by default.
        method: `"exact"`, for at most 24 spins; `"sampled"`; or `"pseudolikelihood"`. `"auto"` is
            exact where it can be, and sampled beyond that.
        seed: The seed of a sampled fit.
        pseudocount: The probability with which each spin is randomised in the moments. By default
            it is 0 for an exact fit, and otherwise `1 / (sample_size + 1)`.
        sample_size: The number of independent samples. An exact fit ignores it.
        solver: A solver or its name, as in `fit`. A sampled fit takes `"auto"` or an `Optax`.
        tol: The tolerance on the residual, as in `fit`. For a sampled fit it counts standard
            errors of the data, and is 1 by default.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: What a failed fit does, as in `fit`.
        checkpoint: A file in which a sampled fit saves its state, and from which it resumes. An
            exact fit ignores it.

    Returns:
        An `Ising` if the fit is exact, and otherwise an `ApproximateIsing`.

    Raises:
        ValueError: There are too many spins for `method`, or a value is not -1 or 1.
        ConvergenceError: The solver did not reach `tol`, or fresh chains do not mix.

    Example:
        >>> import jaxent
        >>> model = jaxent.ising([[1, 1], [1, -1], [-1, 1], [-1, -1]], weights=[3, 1, 1, 3])
        >>> print(model.couplings[0, 1].round(4))
        0.5493

    References:
        Schneidman, Berry, Segev and Bialek, "Weak pairwise correlations imply strongly correlated
        network states in a neural population", Nature 440, 2006.
    """
    # Validate the shape first, so that an oversized array is rejected before it is copied.
    shape = spins.shape if hasattr(spins, "shape") else as_float(spins, "spins").shape
    if len(shape) < 2 or 0 in shape[-2:]:
        raise ValueError(f"spins must be samples × spins, with one or more of each, not {shape}")
    method = validate_method(method, ("auto", "exact", "sampled", "pseudolikelihood"))
    if method == "auto":
        method = "exact" if shape[-1] <= MAX_SPINS else "sampled"
    names = get_column_labels(spins)
    if method != "exact":
        if len(shape) > 2:
            raise ValueError(f"spins has shape {shape}, but only an exact fit can be a batch")
        require_size_within_limits("spins", shape)
        options = FitOptions(method, penalty, seed, solver, tol, max_steps, on_failure, checkpoint)
        require_eager_call(method, (spins, weights, pseudocount, sample_size, options))
        symbols = np.asarray(read_spin_indices(spins))
        dataset = Dataset.from_arguments(symbols, 2, weights, sample_size, pseudocount)
        return fit_pairwise(ApproximateIsing, dataset, SPIN_CODE, names, options)

    _validate_spin_count(shape[-1])
    values = _read_spins(spins)
    sample_weights = read_normalised_weights(weights, shape[-2], "samples")
    broadcast_batch_shapes(spins=shape[:-2], weights=sample_weights.shape[:-1])
    means, products = _compute_moments(values, sample_weights)
    if pseudocount is not None:
        retained = 1 - read_pseudocount(pseudocount)
        means, products = retained * means, retained**2 * products
    return _fit_moments(means, products, names, penalty, solver, tol, max_steps, on_failure)


@entry_point
def ising_from_moments(
    means: Float[ArrayLike, "*batch spins"],
    products: Float[ArrayLike, "*batch spins spins"],
    penalty: Penalty | None = None,
    *,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> Ising:
    """Fit the Ising model that has the given first and second moments.

    Leading axes broadcast as a batch. The function works under `jit`, `vmap` and `grad`.

    Args:
        means: `E[s_i]` for each of at most 24 spins.
        products: The symmetric matrix `E[s_i s_j]`, whose diagonal is 1. It is not the covariance.
        penalty: `L2`, `L1` or their sum, as in `ising`.
        solver: A solver or its name, as in `fit`.
        tol: The tolerance on the residual, as in `fit`.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: What a failed fit does, as in `fit`.

    Returns:
        The fitted model.

    Raises:
        ValueError: The shapes differ, or `products` is not symmetric with a unit diagonal.
        InfeasibleError: No distribution has these moments.
        ConvergenceError: The solver did not reach `tol`.

    Example:
        >>> import jaxent
        >>> model = jaxent.ising_from_moments([0, 0], [[1, 0.5], [0.5, 1]])
        >>> model.probs.round(3)
        array([0.375, 0.125, 0.125, 0.375])
    """
    means, products = read_finite(means, "means"), read_finite(products, "products")
    if not means.ndim or not means.shape[-1] or products.shape[-2:] != 2 * means.shape[-1:]:
        raise ValueError(
            f"means and products must have shapes (n,) and (n, n), not {means.shape} and "
            f"{products.shape}"
        )
    _validate_spin_count(means.shape[-1])
    is_diagonal = np.eye(means.shape[-1], dtype=bool)
    expected = get_array_namespace(products).where(is_diagonal, 1, products.mT)
    requirement = "part of a symmetric matrix of E[s_i s_j], whose diagonal is 1"
    require_all(abs(products - expected) <= 1e-6, products, "products", requirement)
    return _fit_moments(means, products, None, penalty, solver, tol, max_steps, on_failure)


def _fit_moments(
    means: Array,
    products: Array,
    names: ColumnLabels | None,
    penalty: Penalty | None,
    solver: Solver | str,
    tol: float | None,
    max_steps: int | None,
    on_failure: str,
) -> Ising:
    xp, spin_count = get_array_namespace(means, products), means.shape[-1]
    rows, columns = np.triu_indices(spin_count, 1)
    batch_shape = broadcast_batch_shapes(means=means.shape[:-1], products=products.shape[:-2])
    parts = means, products[..., rows, columns]
    targets = xp.concatenate([xp.broadcast_to(p, batch_shape + p.shape[-1:]) for p in parts], -1)
    labels = names or range(spin_count)

    def format_name(index: int) -> str:
        if index < spin_count:
            return f"spin {labels[index]!r}"
        pair_index = index - spin_count
        return f"the pair ({labels[rows[pair_index]]!r}, {labels[columns[pair_index]]!r})"

    problem = build_distribution_problem(Spins(spin_count), targets, None, penalty)
    solution, params = solve_model(problem, solver, tol, max_steps, on_failure, names=format_name)
    return Ising(solution, params, names)


def _compute_moments(spins: Array, sample_weights: Array) -> tuple[Array, Array]:
    """Compute `E[s_i]` and `E[s_i s_j]`. A moment that is constant in the sample is exactly ±1."""
    xp = get_array_namespace(spins, sample_weights)
    # With a leading column of ones, row 0 of the Gram matrix contains the means.
    padded = xp.concatenate([xp.ones_like(spins[..., :1]), spins], axis=-1)

    def compute_gram(weights: Array) -> Array:
        options = {} if xp is np else {"precision": "highest"}
        return xp.matmul(padded.mT * weights[..., None, :], padded, **options)

    # Weighted sums are rounded, but sums of ±1 are exact, so they identify the constant moments.
    moments, counts = compute_gram(sample_weights), compute_gram(sample_weights > 0)
    is_constant = abs(counts) == counts[..., :1, :1]
    # Adding `0 * moments` propagates the NaN of an invalid traced weight.
    moments = xp.where(is_constant, xp.sign(counts) + 0 * moments, moments)
    return moments[..., 0, 1:], moments[..., 1:, 1:]


def _validate_spin_count(spin_count: int) -> None:
    if spin_count > MAX_SPINS:
        raise ValueError(
            f"an exact fit sums over all 2ⁿ states, so it takes at most {MAX_SPINS} spins, not "
            f'{spin_count}. For more, call ising with samples as rows and method="sampled"'
        )


def _read_spins(spins: ArrayLike) -> Array:
    """Convert `spins` to floats of ±1. Any other traced value becomes NaN."""
    is_valid = read_spin_indices(spins) >= 0
    return get_array_namespace(is_valid).where(is_valid, as_float(spins, "spins"), np.nan)
