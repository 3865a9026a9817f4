"""Hand-written PyTorch for the GPU jobs: float64 tensors in and out, with no input checks."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from experiments.benchmarks.fit_peers import TOL

# Each stopping test waits for the GPU, so a loop of cheap steps tests only this often.
STEPS_PER_TEST = 20
# cuSOLVER rejects a larger batch of symmetric eigenvalue problems.
MAX_EIGH_BATCH = 16_384


def compute_covariances(features: Tensor, probs: Tensor, means: Tensor) -> Tensor:
    products = torch.einsum("si,sj->sij", features, features).flatten(1)
    second_moments = (probs @ products).unflatten(1, (features.shape[1], -1))
    return second_moments - means.unsqueeze(2) * means.unsqueeze(1)


def fit_batch(features: Tensor, targets: Tensor) -> Tensor:
    """Run undamped Newton on all batch elements at once."""
    params, limits = torch.zeros_like(targets), TOL * (features.amax(0) - features.amin(0))
    while True:
        probs = (params @ features.T).softmax(1)
        means = probs @ features
        if ((means - targets).abs() <= limits).all():
            return probs
        params -= torch.linalg.solve(compute_covariances(features, probs, means), means - targets)


def fit_batch_by_gis(features: Tensor, targets: Tensor) -> Tensor:
    params, limits = torch.zeros_like(targets), TOL * (features.amax(0) - features.amin(0))
    step_size = 1 / features.sum(1).max()
    while True:
        for _ in range(STEPS_PER_TEST):
            probs = (params @ features.T).softmax(1)
            means = probs @ features
            params += step_size * (targets / means).log()
        if ((means - targets).abs() <= limits).all():
            return probs


def compute_rates(features: Tensor, targets: Tensor) -> Tensor:
    """Compute the rate of GIS from its closed form. `features` must be non-negative."""
    covariances = compute_covariances(features, fit_batch(features, targets), targets)
    scales = (targets * features.sum(1).max()).rsqrt()
    scaled = scales.unsqueeze(2) * covariances * scales.unsqueeze(1)
    return 1 - torch.cat([torch.linalg.eigvalsh(a)[:, 0] for a in scaled.split(MAX_EIGH_BATCH)])


def fit_dense(features: Tensor, targets: Tensor) -> Tensor:
    params, limits = torch.zeros_like(targets), TOL * (features.amax(0) - features.amin(0))
    while True:
        probs = (features @ params).softmax(0)
        means = probs @ features
        if ((means - targets).abs() <= limits).all():
            return probs
        hessian = (features.T * probs) @ features - means.outer(means)
        params -= torch.linalg.solve(hessian, means - targets)


def scale_until_converged(
    values: Tensor, steps: Sequence[tuple[Callable[..., Tensor], Callable[..., Tensor]]]
) -> Tensor:
    """Multiply `values` in place by each step's factors, until all the factors are 1."""
    while True:
        errors = []
        for compute_factors, expand in steps:
            factors = compute_factors(values)
            values *= expand(factors)
            errors.append((factors - 1).abs().max())
        if torch.stack(errors).max() <= TOL:
            return values


def fit_table(seed: Tensor, margins: Mapping[int, Tensor]) -> Tensor:
    """Scale `seed` to `margins`, which maps each summed axis to the totals over it."""
    steps = [
        (lambda table, a=axis, m=margin: m / table.sum(a), lambda f, a=axis: f.unsqueeze(a))
        for axis, margin in margins.items()
    ]
    return scale_until_converged(seed.clone(), steps)


def rake_weights(
    weights: Tensor, all_codes: Sequence[Tensor], all_totals: Sequence[Tensor]
) -> Tensor:
    steps = [
        (lambda w, c=codes, t=totals: t / c.bincount(w), lambda f, c=codes: f[c])
        for codes, totals in zip(all_codes, all_totals, strict=True)
    ]
    return scale_until_converged(weights.clone(), steps)


def replay_flows(routing: Tensor, flows: Tensor, run_count: int) -> Tensor:
    """Run the published recursion with one random measurement, for all runs at once."""
    unit = flows.mean()
    identity = torch.eye(len(routing), dtype=flows.dtype, device=flows.device)

    def solve_gram(masses: Tensor, rhs: Tensor) -> Tensor:
        gram = (routing * masses.unsqueeze(1)) @ routing.T
        return torch.linalg.solve(gram + identity * (1e-10 * gram + 1e-14), rhs)

    history = [flows.new_ones(run_count, flows.shape[1])]
    for true_flows in flows / unit:
        prior = history[-1].clamp(min=1e-4)
        covariances = routing * prior.unsqueeze(1)
        variances = prior - (covariances * solve_gram(prior, covariances)).sum(1)
        indices = variances.clamp(min=0).sqrt().multinomial(1)
        is_free = torch.ones_like(prior).scatter_(1, indices, 0)
        counts, masses = (true_flows * is_free) @ routing.T, prior * is_free
        for _ in range(60):
            errors = counts - masses @ routing.T
            if errors.abs().max() <= TOL * counts.max():
                break
            change = is_free * (solve_gram(masses, errors) @ routing)
            masses = masses * (change * (2 / change.abs().amax(1, True)).clamp(max=1)).exp()
        history.append(masses + (1 - is_free) * true_flows)
    return unit * torch.stack(history[1:], 1)
