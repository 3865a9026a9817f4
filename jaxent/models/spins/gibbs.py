"""A Gibbs sampler for pairwise models, and estimates of their moments from its chains.

The chains are float32 indicators of shape `(size, chain_count)`, so that the fields on a block of
sites in all chains are one matrix product. Gathering the couplings by index is ten times slower.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, PyTree, UInt32

from jaxent.execution.compile import CompilerOptions, call_compiled
from jaxent.execution.devices import is_cpu
from jaxent.linalg.products import matmul
from jaxent.models.spins.terms import Indicators, Terms, clear_site_blocks
from jaxent.typing import Array, Scalar

SWEEPS_PER_DRAW = 3
"""The Gibbs sweeps between two estimates of the moments, each of which costs about two sweeps."""

# The number of indicators, and the maximum number of sites, that share one large matrix product.
_BLOCK_WIDTH, _MAX_BLOCK_SITES = 16, 8
# With more indicators, the matrix products are large enough to divide among threads.
_MAX_SERIAL_SIZE = 1024


class Totals(NamedTuple):
    """Sums over draws: of the estimates of the moments, and of each chain's indicators."""

    linear: Float[Array, " size"]
    quadratic: Float[Array, "size size"]
    by_chain: Float[Array, "size chains"]


class Sampler:
    """Calls the compiled kernels for one indicator code.

    Attributes:
        indicators: The code.
        chain_count: The number of chains. A CPU has few, which fit its cache and run for longer.
        size: The number of indicators of all sites together.
    """

    def __init__(self, frequencies: Float[Array, "sites symbols"]) -> None:
        self.indicators = Indicators.from_frequencies(frequencies)
        cpu_chain_count = 512 if frequencies.shape[1] == 2 else 256
        self.chain_count = cpu_chain_count if is_cpu() else 4096
        self._centre = to_device(self.indicators.select(frequencies))
        self.size = len(self._centre)
        shapes = (self.size,), (self.size, self.size), (self.size, self.chain_count)
        self._zero_totals = to_device(Totals(*map(np.zeros, shapes)))

    def call(self, function: Callable[..., Any], *arguments: PyTree) -> Any:
        """Call `function(site_count, *arguments)`, compiled with the options for this size."""
        # XLA's older code generator makes the sweeps twice as fast, and the other kernels slower.
        options = CompilerOptions.QUICK if function is run_sweeps else CompilerOptions.SERIAL
        if self.size > _MAX_SERIAL_SIZE:
            options = CompilerOptions.PARALLEL
        return call_compiled(function, options, *arguments, static=(self.indicators.site_count,))

    def start_chains(self, symbols: np.ndarray) -> Float[Array, "size chains"]:
        """Return the chains whose states are the rows of `symbols`."""
        return to_device(self.indicators.encode(symbols).T)

    def start_uniform_chains(self, rng: np.random.Generator) -> Float[Array, "size chains"]:
        """Return chains in uniformly random states."""
        site_count, symbol_count = self.indicators.symbol_order.shape
        return self.start_chains(rng.integers(symbol_count, size=(self.chain_count, site_count)))

    def run_sweeps(
        self, chains: Array, params: Terms, sweep_count: int, rng: np.random.Generator
    ) -> Float[Array, "size chains"]:
        """Resample every site of every chain `sweep_count` times."""
        keys = rng.integers(2**32, size=self.chain_count, dtype=np.uint32)
        return self.call(run_sweeps, chains, params, keys, np.int32(sweep_count))

    def draw(
        self,
        chains: Array,
        params: Terms,
        draw_count: int,
        rng: np.random.Generator,
        totals: Totals | None = None,
    ) -> tuple[Float[Array, "size chains"], Totals]:
        """Advance the chains by `draw_count` draws, and add each draw to `totals`."""
        totals = totals or self._zero_totals
        for _ in range(draw_count):
            chains = self.run_sweeps(chains, params, SWEEPS_PER_DRAW, rng)
            totals = self.call(_add_draw, totals, chains, params, self._centre)
        return chains, totals


def to_device(tree: PyTree) -> PyTree:
    """Copy the arrays of `tree` to the device, as float32."""
    return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, np.float32, "C")), tree)


def to_host(tree: PyTree) -> PyTree:
    """Copy the arrays of `tree` to the host, as float64."""
    return jax.tree.map(lambda leaf: np.array(leaf, float), tree)


def average_totals(site_count: int, totals: Totals, draw_count: Scalar) -> Terms:
    """Return the moments that `totals` estimate, with zeros in the blocks within a site."""
    quadratic = clear_site_blocks(totals.quadratic + totals.quadratic.T, site_count)
    return Terms(totals.linear / draw_count, quadratic / (2 * draw_count))


def run_sweeps(
    site_count: int,
    chains: Float[Array, "size chains"],
    params: Terms,
    keys: UInt32[Array, " chains"],
    sweep_count: Scalar,
) -> Float[Array, "size chains"]:
    """Resample the sites in order, `sweep_count` times. `keys` must be new random bits."""
    size, chain_count = chains.shape
    site_width = size // site_count
    block_sites = min(max(_BLOCK_WIDTH // site_width, 1), _MAX_BLOCK_SITES)
    block_count, block_width = -(-site_count // block_sites), block_sites * site_width
    # The sites that fill the last block have no couplings, so they do not affect the others.
    padding = block_count * block_width - size
    fields = jnp.pad(params.linear, (0, padding)).reshape(block_count, block_width, 1)
    couplings = jnp.pad(params.quadratic, (0, padding))
    external = clear_site_blocks(couplings, block_count).reshape(block_count, block_width, -1)
    block_indices = np.arange(block_count)
    internal = couplings.reshape(2 * (block_count, block_width))[block_indices, :, block_indices]

    def update_block(iteration: Array, chains: Array) -> Array:
        index = iteration % block_count
        outer_logits = matmul(external[index], chains) + fields[index]
        outer_logits = outer_logits.reshape(block_sites, site_width, chain_count)
        inner_couplings = internal[index].reshape(block_sites, site_width, block_width)

        def update_site(site: Array, block: Array) -> Array:
            logits = outer_logits[site] + matmul(inner_couplings[site], block)
            counter = iteration.astype(np.uint32) * np.uint32(block_sites) + site.astype(np.uint32)
            sampled = _sample_indicators(logits, generate_uniforms(keys, counter))
            return lax.dynamic_update_slice_in_dim(block, sampled, site * site_width, 0)

        block = lax.dynamic_slice_in_dim(chains, index * block_width, block_width)
        block = lax.fori_loop(np.int32(0), np.int32(block_sites), update_site, block)
        return lax.dynamic_update_slice_in_dim(chains, block, index * block_width, 0)

    padded = jnp.pad(chains, ((0, padding), (0, 0)))
    return lax.fori_loop(np.int32(0), sweep_count * block_count, update_block, padded)[:size]


def generate_uniforms(
    keys: UInt32[Array, " chains"], counter: UInt32[Array, "..."]
) -> Float[Array, "... chains"]:
    """Hash each chain's random key and a `counter` to a float32 in (0, 1).

    With `jax.random.uniform` instead, a sweep of spins takes twice as long on a CPU.
    """
    bits = _mix_bits(keys ^ _mix_bits(counter)) >> 9
    return (bits.astype(np.int32).astype(np.float32) + 0.5) * 2.0**-23


def _mix_bits(bits: Array) -> Array:
    """Apply the 32-bit finaliser of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _compute_odds(logits: Float[Array, " width *rest"]) -> tuple[Array, Array]:
    """Return the unnormalised probabilities of the reference symbol, and of the other symbols."""
    if len(logits) == 1:
        return jnp.exp(-logits[0]), jnp.ones_like(logits)
    maximum = functools.reduce(jnp.maximum, logits, jnp.zeros_like(logits[0]))
    return jnp.exp(-maximum), jnp.exp(logits - maximum[None])


def _sample_indicators(
    logits: Float[Array, "width chains"], uniforms: Float[Array, " chains"]
) -> Float[Array, "width chains"]:
    """Sample one site of each chain, by inverting its conditional distribution function."""
    reference_odds, odds = _compute_odds(logits)
    bounds = [jnp.zeros_like(uniforms)]
    for row in odds:
        bounds.append(bounds[-1] + row)
    threshold = uniforms * (bounds[-1] + reference_odds)
    rank = sum((bound <= threshold).astype(np.int32) for bound in bounds[1:])
    return (jnp.arange(len(logits), dtype=np.int32)[:, None] == rank[None]).astype(np.float32)  # type: ignore[index]


def _add_draw(
    site_count: int, totals: Totals, chains: Array, params: Terms, centre: Float[Array, " size"]
) -> Totals:
    """Add Rao-Blackwellised moments, in which one factor is replaced by its conditional mean."""
    size, chain_count = chains.shape
    logits = matmul(params.quadratic, chains) + params.linear[:, None]
    reference_odds, odds = _compute_odds(logits.reshape(site_count, -1, chain_count).swapaxes(0, 1))
    conditionals = odds / functools.reduce(jnp.add, odds, reference_odds)[None]
    conditionals = conditionals.swapaxes(0, 1).reshape(size, chain_count)
    means = conditionals.mean(axis=1)
    # The indicators and their conditional means have the same expectation, so replacing the first
    # by the second where they multiply `centre` adds no bias, and removes noise.
    products = matmul(conditionals - centre[:, None], chains.T) / chain_count
    products += centre[:, None] * means[None]
    return Totals(totals.linear + means, totals.quadratic + products, totals.by_chain + chains)
