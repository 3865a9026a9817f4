"""Small pairwise models whose states can be enumerated, as references."""

import itertools

import numpy as np
from scipy.special import logsumexp

import jaxent

# Tests share these shapes, so that they share compiled programs.
SPIN_COUNT, SITE_COUNT, SYMBOL_COUNT = 9, 5, 3


def list_states(site_count, symbols):
    return np.array(list(itertools.product(symbols, repeat=site_count)))


def compute_scores(model, states):
    """Sum the public fields and couplings over `states`, which are spins or symbol indices."""
    fields, couplings = np.asarray(model.fields), np.asarray(model.couplings)
    if fields.ndim == 1:
        return states @ fields + (states @ couplings * states).sum(axis=1) / 2
    sites = range(len(fields))
    pairs = itertools.combinations(sites, 2)
    return sum(fields[i, states[:, i]] for i in sites) + sum(
        couplings[i, j, states[:, i], states[:, j]] for i, j in pairs
    )


def enumerate_model(model):
    """Return all states, their log-probabilities, and the log-partition function."""
    symbols = range(len(model.alphabet)) if isinstance(model, jaxent.Potts) else (-1, 1)
    states = list_states(len(model.fields), symbols)
    scores = compute_scores(model, states)
    return states, scores - logsumexp(scores), logsumexp(scores)


def compute_divergence(exact, model):
    """Return the KL divergence of the Ising model `model` from `exact`."""
    scores = np.concatenate(
        [compute_scores(model, chunk) for chunk in _iterate_spin_states(len(model.fields))]
    )
    return exact.probs @ (np.log(exact.probs) - scores + logsumexp(scores))


def compute_pair_frequencies(states, weights):
    """Return the matrix of `E[x xᵀ]` for the one-hot code x of symbol indices."""
    one_hot = np.eye(SYMBOL_COUNT)[states].reshape(len(states), -1)
    return one_hot.T * weights @ one_hot / weights.sum()


def generate_spins(row_count=2000, loading=0.6, seed=0):
    """Return spins that share one Gaussian factor."""
    rng = np.random.default_rng(seed)
    factor = loading * rng.normal(size=(row_count, 1))
    return np.where(factor + rng.normal(size=(row_count, SPIN_COUNT)) > 0.2 * loading, 1, -1)


def generate_symbols(row_count=4000, seed=0):
    """Return symbol indices in which site 3 often copies site 0, and the others are independent."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(SYMBOL_COUNT, (row_count, SITE_COUNT), p=[0.2, 0.5, 0.3])
    rows[:, 3] = np.where(rng.random(row_count) < 0.5, rows[:, 0], rows[:, 3])
    return rows


def _iterate_spin_states(spin_count):
    for indices in np.array_split(np.arange(2**spin_count), 16):
        yield 2.0 * (indices[:, None] >> np.arange(spin_count)[::-1] & 1) - 1
