"""Benchmarks of sampled Ising and Potts fits, against adabmDCA.

Each implementation takes symbol indices and row weights, and returns fields `(sites, symbols)` and
couplings `(sites, symbols, sites, symbols)`. A Gibbs sampler in NumPy scores them from fresh
chains. A job's residual is 1 minus the Pearson correlation. Run this module for every score, with
each fit in a new process, or with `sweeps` for the time of a sweep.
"""

import argparse
import functools
import importlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxent
from experiments.benchmarks.harness import Job
from experiments.common import DATA_DIRECTORY

Parameters = tuple[np.ndarray, np.ndarray]

# With 2 sweeps for each update, fresh chains were far from the data. The peer's own test reads its
# persistent chains, and may never pass, so `max_epochs` also limits the updates.
PEER_SETTINGS = {
    "n_chains": 2000,
    "n_sweeps": 10,
    "learning_rate": 0.03,
    "anchor": "low-rank",
    "max_epochs": 400,
}
PEER_TARGET_PEARSON = 0.98


class Case(NamedTuple):
    """Rows of symbol indices, their weights, and the length of the chains that score a fit."""

    symbols: np.ndarray
    weights: np.ndarray
    chain_count: int
    sweep_count: int

    @property
    def symbol_count(self) -> int:
        return int(self.symbols.max()) + 1


def load_case(name: str) -> Case:
    """Load `rna-N` or `retina-N`, the first N sites of that data set, or `random-N`."""
    source, site_count = name.split("-")[0], int(name.split("-")[1])
    if source == "retina":
        bits = np.load(DATA_DIRECTORY / "spins/retina.npz")["bits"]
        symbols = np.unpackbits(bits, axis=1, count=site_count).astype(np.int8)
        return Case(symbols, np.ones(len(symbols)), 2000, 2400)
    if source == "rna":
        symbols = load_rna("train", site_count)
    else:
        symbols = np.random.default_rng(0).integers(5, size=(1000, site_count))
        symbols[:500, 1::2] = symbols[:500, :-1:2]
    return Case(symbols, jaxent.compute_sequence_weights(symbols), 256, 1200)


def load_rna(split: str, site_count: int) -> np.ndarray:
    """Return the distinct rows of the first sites of RF00379."""
    path = DATA_DIRECTORY / f"spins/RF00379_{split}.fasta"
    path.stat()  # The harness reports a FileNotFoundError as missing data.
    sequences = jaxent.files.read_fasta(path)
    return np.unique([["-ACGU".index(c) for c in s[:site_count]] for s in sequences], axis=0)


def fit_model(case: Case, seed: int) -> jaxent.PairwiseModel:
    if case.symbol_count == 2:
        return jaxent.ising(2 * case.symbols - 1, method="sampled", seed=seed)
    return jaxent.fit_potts(case.symbols, weights=case.weights, seed=seed)


def get_parameters(model: Any) -> Parameters:
    if isinstance(model, jaxent.Potts):
        return model.fields, model.couplings.swapaxes(1, 2)
    signs = np.array([-1, 1])
    return np.outer(model.fields, signs), np.einsum("ij,a,b->iajb", model.couplings, signs, signs)


def fit_jaxent(case: Case, seed: int = 0) -> Parameters:
    return get_parameters(fit_model(case, seed))


def fit_adabmdca(case: Case, seed: int = 0, thread_count: int = 1) -> Parameters:
    import numba
    import torch
    from adabmDCA import Alignment, train_model

    # Numba's initialisation overwrites the OpenMP thread count, so it must come first.
    numba.set_num_threads(thread_count)
    torch.set_num_threads(thread_count)
    sequences = tuple("".join(row) for row in np.array(list("-ACGU"))[case.symbols])
    params = train_model(
        Alignment(names=tuple(map(str, range(len(sequences)))), sequences=sequences),
        alphabet="rna",
        weights_path=case.weights.astype(np.float32),
        target_pearson=PEER_TARGET_PEARSON,
        seed=seed,
        device="cpu",
        **PEER_SETTINGS,
    ).model.params
    return params["bias"].numpy(), params["coupling_matrix"].numpy()


IMPLEMENTATIONS: dict[str, Callable[..., Parameters]] = {
    "jaxent": fit_jaxent,
    "adabmDCA": fit_adabmdca,
    "adabmDCA, 2 threads": functools.partial(fit_adabmdca, thread_count=2),
}


def sample_moments(case: Case, parameters: Parameters) -> np.ndarray:
    """Estimate `E[x xᵀ]` of the one-hot code, from the last two thirds of fresh chains."""
    fields, couplings = (np.asarray(values, np.float32) for values in parameters)
    (site_count, symbol_count), rng = fields.shape, np.random.default_rng(1234)
    # With symbol 0 as the reference, only the other symbols need an indicator.
    fields, couplings = (
        fields + couplings[..., 0].sum(axis=2),
        couplings[..., 1:] - couplings[..., :1],
    )
    fields, couplings = fields[:, 1:] - fields[:, :1], couplings[:, 1:] - couplings[:, :1]
    couplings = couplings.reshape(site_count, symbol_count - 1, -1)
    ranks = np.arange(symbol_count - 1)[:, None]
    states = rng.integers(symbol_count, size=(site_count, 1, case.chain_count)) == ranks
    states = states.astype(np.float32)
    columns, products, draw_count = states.reshape(-1, case.chain_count), 0.0, 0
    for sweep in range(case.sweep_count):
        for site, uniforms in enumerate(rng.random((site_count, case.chain_count), np.float32)):
            bounds = np.exp(couplings[site] @ columns + fields[site, :, None])
            for rank in range(1, symbol_count - 1):
                bounds[rank] += bounds[rank - 1]
            states[site] = (bounds <= uniforms * (1 + bounds[-1])).sum(axis=0) == ranks
        if 3 * sweep >= case.sweep_count and sweep % 4 == 0:
            # One factor is replaced by its conditional mean, which reduces the noise.
            odds = np.exp(
                (np.vstack(couplings) @ columns).reshape(states.shape) + fields[..., None]
            )
            conditionals = odds / (1 + odds.sum(axis=1, keepdims=True))
            left, right = (
                np.vstack(np.concatenate([1 - a.sum(axis=1, keepdims=True), a], axis=1))
                for a in (conditionals, states)
            )
            products, draw_count = products + (left @ right.T).astype(float), draw_count + 1
    return (products + products.T) / (2 * draw_count * case.chain_count)


def compute_scores(case: Case, parameters: Parameters) -> dict[str, float]:
    """Compare the connected correlations, and the frequencies of pairs without symbol 0."""
    site_count, symbol_count = parameters[0].shape
    sample_size, observed = case.weights.sum(), 0.0
    for rows in np.array_split(np.arange(len(case.symbols)), 32):
        one_hot = np.eye(symbol_count, dtype=np.float32)[case.symbols[rows]].reshape(len(rows), -1)
        observed += (one_hot.T * case.weights[rows].astype(np.float32) @ one_hot) / sample_size
    sampled = sample_moments(case, parameters)
    sites, symbols = np.divmod(np.arange(site_count * symbol_count), symbol_count)
    is_pair = sites[:, None] < sites

    def compute_correlations(products: np.ndarray) -> np.ndarray:
        means = products.mean(axis=1) * symbol_count
        return (products - np.outer(means, means))[is_pair]

    data, model = compute_correlations(observed), compute_correlations(sampled)
    variances = np.maximum(observed * (1 - observed), 1 / sample_size) / sample_size
    squared_z = ((sampled - observed) ** 2 / variances)[is_pair & (np.outer(symbols, symbols) > 0)]
    return {
        "pearson": np.corrcoef(data, model)[0, 1],
        "slope": data @ model / (data @ data),
        "rms_z": squared_z.mean() ** 0.5,
    }


def make_fit_job(case_name: str = "rna-40", include_peers: bool = True) -> Job:
    case = load_case(case_name)
    names = list(IMPLEMENTATIONS) if include_peers else ["jaxent"]
    return Job(
        f"{case_name.split('-')[0]}, {case.symbols.shape[1]} sites",
        {name: functools.partial(IMPLEMENTATIONS[name], case) for name in names},
        lambda parameters: 1 - compute_scores(case, parameters)["pearson"],
    )


def measure_fit(case_name: str, implementation: str, seed: int, score: bool) -> dict[str, Any]:
    """Time the first fit in this process, after the imports, and score it."""
    import resource

    import jax

    case = load_case(case_name)
    if implementation == "jaxent":
        jax.jit(lambda x: x + 1)(0).block_until_ready()
    module = (
        "jaxent.models.spins.scoring" if implementation == "jaxent" else "adabmDCA.training.api"
    )
    importlib.import_module(module)
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    parameters = IMPLEMENTATIONS[implementation](case, seed)
    row = {
        "case": case_name,
        "implementation": implementation,
        "seed": seed,
        "first_s": time.perf_counter() - start_time,
        "cpu_s": time.process_time() - start_cpu_time,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
    }
    return row | compute_scores(case, parameters) if score else row


def measure_sweeps() -> pd.DataFrame:
    """Time a warm sweep, per chain and per entry of the (sites × symbols)² couplings."""
    from jaxent.models.spins.gibbs import Sampler, to_device
    from jaxent.models.spins.terms import Terms

    rng, rows = np.random.default_rng(0), []
    sizes = (40, 2), (160, 2), (640, 2), (40, 5), (160, 5), (640, 5), (40, 21), (160, 21)
    for site_count, symbol_count in sizes:
        for chain_count in (256, 1024):
            sampler = Sampler(np.full((site_count, symbol_count), 1 / symbol_count))
            sampler.chain_count, work = chain_count, chain_count * (site_count * symbol_count) ** 2
            params = to_device(Terms(np.zeros(sampler.size), np.zeros(2 * (sampler.size,))))
            chains = sampler.run_sweeps(sampler.start_uniform_chains(rng), params, 1, rng)
            sweep_count = max(2, int(2e9 / work))
            chains.block_until_ready()
            start_time = time.process_time()
            sampler.run_sweeps(chains, params, sweep_count, rng).block_until_ready()
            seconds = (time.process_time() - start_time) / sweep_count
            rows.append(
                (site_count, symbol_count, chain_count, 1e3 * seconds, 1e12 * seconds / work)
            )
    return pd.DataFrame(rows, columns=["sites", "symbols", "chains", "cpu_ms", "ps_per_entry"])


def main() -> None:
    from experiments.benchmarks.__main__ import run_in_new_process

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="rna-N, retina-N or random-N, or only sweeps")
    parser.add_argument("--peer", action="append", default=[], choices=list(IMPLEMENTATIONS)[1:])
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    parser.add_argument("--no-scores", action="store_true", help="measure only time and memory")
    options = parser.parse_args()
    if options.cases == ["sweeps"]:
        table = measure_sweeps()
    else:
        table = pd.DataFrame(
            run_in_new_process(measure_fit, case_name, name, seed, not options.no_scores)
            for case_name in options.cases
            for name in ["jaxent", *options.peer]
            for seed in range(options.seeds)
        )
    print(table.to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    # Workers must find the functions above under this module's importable name.
    importlib.import_module("experiments.benchmarks.pairwise").main()
