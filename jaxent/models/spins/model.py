"""The base class of pairwise models that are too large to enumerate."""

import functools

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxent.driver.status import Status, is_success
from jaxent.errors import Advice, ConvergenceError
from jaxent.execution.fork import require_original_process
from jaxent.execution.precision import (
    entry_point,
    get_array_namespace,
    is_traced,
    require_concrete,
)
from jaxent.linalg.products import matmul
from jaxent.models.argument_checks import make_rng
from jaxent.models.observations import ColumnLabels
from jaxent.models.spins import annealing
from jaxent.models.spins.annealing import PartitionEstimate
from jaxent.models.spins.comparison import MomentComparison
from jaxent.models.spins.fresh_chains import FreshEstimate, describe_mixing, run_until_mixed
from jaxent.models.spins.gibbs import Sampler, to_device
from jaxent.models.spins.symbols import Rows
from jaxent.models.spins.terms import Coordinates, Indicators, Terms, unflatten_terms
from jaxent.progress import open_progress_bar
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array
from jaxent.validation import validate_integer

_CHUNK_ROWS = 4096


class PairwiseModel(Record):
    """The base class of `ApproximateIsing` and `Potts`, in which `p(row) ∝ exp(-energy)`.

    Attributes:
        params: The fields, then the couplings of the pairs of sites in the order of
            `numpy.triu_indices(n, 1)`. A penalty has a weight for each entry.
        frequencies: The frequency of each symbol at each site in the data, with the pseudocount.
        status: The `Status` of the fit: `CONVERGED` or `NOT_CONVERGED`.
        steps: The number of steps.
        residual: For a sampled fit, the root mean square z-score of the moments of fresh chains.
            For pseudolikelihood, the largest entry of its gradient.
        comparison: The `MomentComparison` of the fit's last check. None for pseudolikelihood.
        history: The RMS z-score of the persistent chains after each step, smoothed over about 20
            steps. None for pseudolikelihood.
        names: The column labels of the data if they were a data frame, or else None.

    Example:
        >>> import jaxent
        >>> isinstance(jaxent.fit_potts(["AA", "AB", "BB"] * 100), jaxent.PairwiseModel)
        True
    """

    params: Float[Array, " params"] = array_field(1)
    frequencies: Float[Array, "sites symbols"] = array_field(2)
    status: Status
    steps: int
    residual: float
    comparison: MomentComparison | None
    history: Float[Array, " steps"] | None = array_field(1)
    names: ColumnLabels | None = static_field()

    @property
    def success(self) -> bool:
        """True if the fit converged."""
        return is_success(self.status)  # type: ignore[arg-type, return-value]

    @property
    def entropy(self) -> float:
        """The entropy in nats, from `partition`."""
        return self.partition.entropy

    @property
    def log_partition(self) -> float:
        """The log-partition function, from `partition`."""
        return self.partition.log_partition

    @functools.cached_property
    def partition(self) -> PartitionEstimate:
        """The result of `estimate_partition()`, which is computed once, when it is first read."""
        require_concrete(self.params, "model")
        # The estimate is a constant, even if it is first read under a transform.
        with jax.core.eval_context():
            estimate = self.estimate_partition()
        return PartitionEstimate(*(np.asarray(value).item() for value in estimate))

    @entry_point
    def estimate_partition(
        self, temperature_count: int | None = None, seed: int | np.random.Generator | None = 0
    ) -> PartitionEstimate:
        """Estimate the log-partition function and the entropy by annealed importance sampling.

        Args:
            temperature_count: The number of distributions between independent sites and the model.
                By default, the first of 256, 1,024, 4,096 and 16,384 that gives even weights.
            seed: A seed or a generator, as for `numpy.random.default_rng`.

        Returns:
            The estimates and their standard errors.

        References:
            Neal, "Annealed Importance Sampling", Statistics and Computing 11, 2001.
        """
        if temperature_count is not None:
            temperature_count = validate_integer(temperature_count, "temperature_count", 1)
        indicators, params = self._get_indicator_params()
        with open_progress_bar("Annealing") as report:
            estimate = annealing.estimate_partition(
                np.asarray(self.frequencies), params, temperature_count, make_rng(seed), report
            )
        # The indicators' energy is 0 in the row of reference symbols.
        offset = float(self._compute_energies(indicators.symbol_order[:, 0]))
        return estimate._replace(log_partition=estimate.log_partition - offset)

    @entry_point
    def compute_energy(self, rows: Rows) -> Float[Array, "*rows"]:
        """Compute the energy of each row: minus the sum of its fields and couplings.

        Args:
            rows: One row or several, in any form that the fit accepts. A data frame's columns are
                matched by label.

        Returns:
            The energies. A lower one is more probable.
        """
        symbols = self._read_rows(rows)
        if is_traced((self, symbols)) or symbols.ndim != 2 or not len(symbols):
            return self._compute_energies(symbols)
        return self._compute_energies(symbols, _CHUNK_ROWS)

    @entry_point
    def compute_log_prob(self, rows: Rows) -> Float[Array, "*rows"]:
        """Compute the log-probability of each row, with the estimate `log_partition`.

        Args:
            rows: One row or several, as in `compute_energy`.

        Returns:
            The log-probabilities, which share the error `partition.log_partition_error`.
        """
        return -self.compute_energy(rows) - self.log_partition

    @entry_point
    def prob(self, rows: Rows) -> Float[Array, "*rows"]:
        """Compute the probability of each row. For long rows, prefer `compute_log_prob`.

        Args:
            rows: One row or several, as in `compute_energy`.

        Returns:
            The probabilities.
        """
        log_probs = self.compute_log_prob(rows)
        return get_array_namespace(log_probs).exp(log_probs)

    def sample(
        self,
        size: int,
        seed: int | np.random.Generator | None = None,
        *,
        sweep_count: int | None = None,
    ) -> np.ndarray:
        """Draw nearly independent samples, by Gibbs sampling from uniformly random states.

        Args:
            size: The number of samples.
            seed: A seed or a generator, as for `numpy.random.default_rng`.
            sweep_count: The number of sweeps before each sample of a chain. By default the chains
                run until they mix, and their samples are three autocorrelation times apart.

        Returns:
            A row of spins or symbols for each sample.

        Raises:
            ConvergenceError: `sweep_count` is None, and the chains do not mix.
        """
        size, rng = validate_integer(size, "size"), make_rng(seed)
        indicators, params = self._get_indicator_params()
        sampler, params = Sampler(self.frequencies), to_device(params)
        if sweep_count is None:
            estimate = self._run_until_mixed(sampler, params, rng)
            chains, sweep_count = estimate.chains, estimate.decorrelation_sweeps
        else:
            sweep_count = validate_integer(sweep_count, "sweep_count", 1)
            chains = sampler.start_uniform_chains(rng)
        symbols = np.empty((size, indicators.site_count), np.int8)
        with open_progress_bar("Sampling", size) as report:
            for start in range(0, size, sampler.chain_count):
                chains = sampler.run_sweeps(chains, params, sweep_count, rng)
                states = np.asarray(chains).T[: size - start]
                symbols[start : start + len(states)] = indicators.decode(states)
                report(start + len(states))
        return self._get_symbols()[symbols]

    def _get_code(self) -> Float[np.ndarray, "symbols width"]:
        """Return the zero-sum code that `params` refer to."""
        raise NotImplementedError

    def _get_symbols(self) -> np.ndarray:
        """Return the symbols as an array."""
        raise NotImplementedError

    def _read_symbols(self, rows: Rows) -> Int[Array, "*rows sites"]:
        """Convert the user's rows to symbol indices, with -1 for an invalid traced symbol."""
        raise NotImplementedError

    def _read_rows(self, rows: Rows) -> Int[Array, "*rows sites"]:
        symbols, site_count = self._read_symbols(rows), len(self.frequencies)
        if symbols.shape[-1:] != (site_count,):
            raise ValueError(
                f"rows has shape {symbols.shape}, but the model has {site_count} sites"
            )
        return symbols

    def _get_terms(self) -> Terms:
        """Return the parameters of the zero-sum code, as NumPy arrays unless they are traced."""
        params = (
            self.params if isinstance(self.params, jax.core.Tracer) else np.asarray(self.params)
        )
        return unflatten_terms(params, len(self.frequencies), self._get_code().shape[1])

    def _get_indicator_params(self) -> tuple[Indicators, Terms]:
        """Return the code and the parameters that the sampler uses."""
        require_original_process()
        require_concrete(self.params, "model")
        if is_traced(()):
            raise ValueError("chains run step by step from Python, so call this outside jit")
        if not np.isfinite(params := np.asarray(self.params)).all():
            raise ValueError("the model comes from a failed fit, and its params are not finite")
        indicators = Indicators.from_frequencies(self.frequencies)
        coordinates = Coordinates.from_code_matrix(indicators, self._get_code())
        return indicators, coordinates.convert_to_terms(params)

    def _compute_energies(self, symbols: Array, chunk_rows: int | None = None) -> Array:
        fields, couplings = self._get_terms()
        xp = get_array_namespace(symbols, fields)
        # The index -1 selects NaN.
        code = xp.asarray(np.pad(self._get_code(), ((0, 1), (0, 0)), constant_values=np.nan))

        def compute_chunk(symbols: Array) -> Array:
            codes = code[symbols].reshape(*symbols.shape[:-1], len(fields))
            products = codes @ couplings if xp is np else matmul(codes, couplings)
            return -(codes * (xp.broadcast_to(fields, codes.shape) + products / 2)).sum(axis=-1)

        if chunk_rows is None:
            return compute_chunk(symbols)
        starts = range(0, len(symbols), chunk_rows)
        return np.concatenate([compute_chunk(symbols[i : i + chunk_rows]) for i in starts])

    def _run_until_mixed(
        self, sampler: Sampler, params: Terms, rng: np.random.Generator
    ) -> FreshEstimate:
        estimate = run_until_mixed(sampler, params, rng)
        if not estimate.has_mixed:
            advice = "Pass {sweep_count} to sample anyway, or fit with a stronger penalty."
            raise ConvergenceError(
                describe_mixing(estimate, len(self.frequencies), self.names),
                advice=Advice(advice, {"sweep_count": None}),
            )
        return estimate

    def __repr__(self) -> str:
        return self._format_fields("status", "steps", "residual", "params")
