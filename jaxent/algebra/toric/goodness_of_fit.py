"""The exact conditional test of fit, by Markov chain Monte Carlo over tables with equal margins."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Bool, Float, Int

from jaxent.algebra.inputs import ExactArrayLike, parse_rational_array, parse_weights
from jaxent.algebra.solving.solution import solve
from jaxent.algebra.timeout import DEFAULT_TIMEOUT_SECONDS
from jaxent.algebra.toric.margins import Margins, margin_features
from jaxent.algebra.toric.model import toric_ideal
from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import entry_point
from jaxent.validation import validate_integer

# The current table, the number of extreme samples and the number of accepted proposals.
_ChainState: TypeAlias = tuple[jax.Array, jax.Array, jax.Array]

# Each function gives a statistic's term for each cell; a larger sum means a worse fit. `expected`
# is log-linear, so "probability" is the table's negative log-probability plus a constant.
STATISTICS: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "probability": lambda table, expected: gammaln(table + 1) - table * jnp.log(expected),
    "g2": lambda table, expected: 2 * xlogy(table, table / expected),
    "x2": lambda table, expected: (table - expected) ** 2 / expected,
}
# With a larger total count, float64 is too coarse to compare the probabilities of two tables.
MAX_TOTAL_COUNT = 10**9
PROPOSALS_PER_SAMPLE = 8


@dataclass(frozen=True)
class ConditionalTest:
    """The result of `exact_test`.

    Attributes:
        p_value: The estimated probability, given the margins, of a table at least as extreme as
            the observed one.
        standard_error: The Monte Carlo standard error of `p_value`, from its variation between
            chains.
        samples: The number of sampled tables that were compared with the observed one.
        acceptance: The fraction of proposed moves that were accepted.

    Example:
        >>> from jaxent import algebra
        >>> algebra.exact_test([[3, 0], [4, 0]])  # no other table has these margins
        ConditionalTest(p_value=1.0, standard_error=0.0, samples=0, acceptance=0.0)
    """

    p_value: float
    standard_error: float
    samples: int
    acceptance: float


def exact_test(
    counts: ExactArrayLike,
    margins: Margins | None = None,
    *,
    features: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    statistic: str = "probability",
    chains: int = 256,
    steps: int | None = None,
    seed: int = 0,
    budget: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> ConditionalTest:
    """Test the fit of a log-linear model to a table, with no large-sample approximation.

    Markov chains sample the tables that have the observed margins, using the moves of a Markov
    basis. With the defaults and a two-way table, this estimates Fisher's exact test.

    Args:
        counts: The table, as non-negative integers with a total of at most 10⁹.
        margins: The axes of each margin that the model preserves. By default all axes are
            independent.
        features: Exact numbers, shape `(cells, features)`, in place of `margins`.
        prior: A non-negative weight for each cell, where 0 marks a structural zero.
        statistic: What makes a table extreme: a low `"probability"`, as in Fisher's test, a high
            likelihood ratio statistic `"g2"`, or a high Pearson statistic `"x2"`.
        chains: The number of independent chains, at least 2.
        steps: The number of proposals in each chain, of which the first half are discarded as
            burn-in. The default is 200 for each cell, and at least 4,000.
        seed: The random seed.
        budget: The timeout in seconds for computing the Markov basis, or None for no limit.

    Returns:
        The estimated p-value and its standard error.

    Raises:
        BudgetError: If the timeout expires.

    Example:
        >>> from jaxent import algebra
        >>> result = algebra.exact_test([[8, 2], [1, 5]])
        >>> abs(result.p_value - 0.03497) < 0.005  # Fisher's p-value
        True

    References:
        Diaconis and Sturmfels, "Algebraic algorithms for sampling from conditional distributions",
        Annals of Statistics, 1998.
    """
    if not isinstance(statistic, str) or statistic not in STATISTICS:
        raise ValueError(f"statistic must be one of {list(STATISTICS)}, not {statistic!r}.")
    if margins is not None and features is not None:
        raise ValueError("Pass either margins or features, and not both.")
    table = _parse_table(counts)
    chains = validate_integer(chains, "chains", 2)
    if not isinstance(seed, int | np.integer):  # A negative integer is a valid seed.
        seed = validate_integer(seed, "seed")
    steps = max(4000, 200 * table.size) if steps is None else steps
    min_steps = 2 * PROPOSALS_PER_SAMPLE
    samples_per_chain = validate_integer(steps, "steps", min_steps) // min_steps
    if features is None:
        features = margin_features(table.shape, range(table.ndim) if margins is None else margins)
    if prior is not None:
        is_structural_zero = np.array(parse_weights(prior, table.size, "prior")) == 0
        if table.ravel()[is_structural_zero].any():
            raise ValueError("counts is positive in a cell whose prior is 0.")
    solution = solve(features, prior=prior, counts=table, budget=0)
    # A cell whose fitted probability is zero is zero in every table with these margins.
    support = np.array(solution.support)
    expected = table.sum() * np.array([float(prob) for prob in solution.probs])[support]
    move_cells, move_deltas = _build_sparse_moves(table.shape, features, support, budget)
    if len(move_cells) == 0:
        return ConditionalTest(1.0, 0.0, 0, 0.0)
    observed = table.ravel()[support].astype(float)
    extreme_counts, accepted_counts = _run_chains(
        observed, expected, move_cells, move_deltas, seed, statistic, chains, samples_per_chain
    )
    fractions = np.asarray(extreme_counts) / samples_per_chain
    sample_count = chains * samples_per_chain
    # The observed table counts as a sample, so the estimate is never zero.
    p_value = float((fractions.mean() * sample_count + 1) / (sample_count + 1))
    standard_error = max(
        float(fractions.std(ddof=1)) / math.sqrt(chains), (1 - p_value) / (sample_count + 1)
    )
    acceptance = float(np.mean(accepted_counts)) / (PROPOSALS_PER_SAMPLE * samples_per_chain)
    return ConditionalTest(p_value, standard_error, sample_count, acceptance)


def _parse_table(counts: ExactArrayLike) -> Int[np.ndarray, "*shape"]:
    table = parse_rational_array(counts, "counts")
    if any(count.q != 1 or count < 0 for count in table.flat):
        raise ValueError("counts must be non-negative integers.")
    if not 0 < sum(table.flat) <= MAX_TOTAL_COUNT:
        raise ValueError(f"The total of counts must be between 1 and {MAX_TOTAL_COUNT:,}.")
    return np.array([int(count) for count in table.flat]).reshape(table.shape)


def _build_sparse_moves(
    shape: tuple[int, ...],
    features: ExactArrayLike,
    support: Bool[np.ndarray, " cells"],
    timeout_seconds: float | None,
) -> tuple[Int[np.ndarray, "moves entries"], Float[np.ndarray, "moves entries"]]:
    """Return a Markov basis on `support`, as each move's cell indices and its changes to them."""
    if len(shape) == 2 and np.array_equal(np.asarray(features), margin_features(shape, [0, 1])):
        mask = support.reshape(shape)
        row_count, column_count = mask.any(axis=1).sum(), mask.any(axis=0).sum()
        if row_count * column_count == support.sum():
            return _build_independence_moves(row_count, column_count)
    moves = toric_ideal(features, support, budget=timeout_seconds).moves[:, support]
    max_entry_count = np.count_nonzero(moves, axis=1).max(initial=0)
    cells = np.argsort(moves == 0, axis=1, kind="stable")[:, :max_entry_count]
    return cells, np.take_along_axis(moves, cells, axis=1).astype(float)


def _build_independence_moves(
    row_count: int, column_count: int
) -> tuple[Int[np.ndarray, "moves 4"], Float[np.ndarray, "moves 4"]]:
    """Return the Markov basis of two-way independence, which has a move for each 2 × 2 minor."""
    row_pairs, column_pairs = (
        np.array(list(itertools.combinations(range(size), 2)), dtype=int).reshape(-1, 2)
        for size in (row_count, column_count)
    )
    cells = (row_pairs[:, None, :, None] * column_count + column_pairs[:, None, :]).reshape(-1, 4)
    return cells, np.tile([1.0, -1.0, -1.0, 1.0], (len(cells), 1))


@entry_point
@partial(jit_nestable, static=(5, 6))
def _run_chains(
    observed: Float[jax.Array, " cells"],
    expected: Float[jax.Array, " cells"],
    move_cells: Int[jax.Array, "moves entries"],
    move_deltas: Float[jax.Array, "moves entries"],
    seed: int,
    statistic: str,
    chain_count: int,
    samples_per_chain: int,
) -> tuple[Int[jax.Array, " chains"], Int[jax.Array, " chains"]]:
    """Count each chain's extreme samples and accepted proposals, after as long a burn-in."""
    # A proposal is a multiple of a move, scaled to the tables' standard deviation along that move.
    step_scales = 2 / jnp.sqrt((move_deltas**2 / expected[move_cells]).sum(axis=1))
    compute_energy = STATISTICS["probability"]
    observed_terms = STATISTICS[statistic](observed, expected)
    # With this tolerance, a table that ties with the observed one is extreme despite rounding.
    threshold = observed_terms.sum() - 1e-9 - 1e-14 * jnp.abs(observed_terms).sum()
    move_count = len(move_cells)

    def propose_move(table: jax.Array, uniforms: jax.Array) -> tuple[jax.Array, jax.Array]:
        move = jnp.minimum((uniforms[0] * move_count).astype(int), move_count - 1)
        multiple = jnp.floor(jnp.abs(2 * uniforms[1] - 1) * (1 + 2 * step_scales[move])) + 1
        cells = move_cells[move]
        current, means = table[cells], expected[cells]
        proposed = current + jnp.where(uniforms[1] < 0.5, -multiple, multiple) * move_deltas[move]
        log_ratio = (compute_energy(current, means) - compute_energy(proposed.clip(0), means)).sum()
        # Barker's rule can reject an equally probable table, which makes the chain aperiodic.
        is_accepted = (proposed >= 0).all() & (uniforms[2] < jax.nn.sigmoid(log_ratio))
        return table.at[cells].set(jnp.where(is_accepted, proposed, current)), is_accepted

    def run_chain(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        def draw_sample(index: jax.Array, state: _ChainState) -> _ChainState:
            table, extreme_count, accepted_count = state
            uniforms = jax.random.uniform(jax.random.fold_in(key, index), (PROPOSALS_PER_SAMPLE, 3))
            table, is_accepted = jax.lax.scan(propose_move, table, uniforms)
            is_extreme = STATISTICS[statistic](table, expected).sum() >= threshold
            is_after_burn_in = index >= samples_per_chain
            return (
                table,
                extreme_count + (is_after_burn_in & is_extreme),
                accepted_count + is_after_burn_in * is_accepted.sum(),
            )

        return jax.lax.fori_loop(0, 2 * samples_per_chain, draw_sample, (observed, 0, 0))[1:]

    return jax.vmap(run_chain)(jax.random.split(jax.random.key(seed), chain_count))
