import functools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from hypothesis import given, settings

from jaxent.problem.families.tree import Tree
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.trees.elimination import build_tree
from jaxent.problem.trees.junction_tree import JunctionTree
from jaxent.problem.trees.overlaps import Overlaps
from tests.joint_tables import CYCLE, build_features, make_scopes, seeds

SHAPE = (5, 4, 6, 3)


def compute_joint_scores(tree, scores):
    axes = tuple(range(len(tree.sizes)))
    tables = (tree.get_table(scores, index) for index in range(len(tree.cliques)))
    return sum(map(functools.partial(tree.align_table, target_scope=axes), tables, tree.cliques))


@settings(max_examples=100)
@given(seeds)
def test_tree_has_running_intersection_property(seed):
    rng = np.random.default_rng(seed)
    sizes, scopes = rng.integers(1, 6, 12).tolist(), make_scopes(seed, 12)
    tree = build_tree(sizes, scopes)
    graph = nx.empty_graph(len(tree.cliques))
    graph.add_edges_from(list(enumerate(tree.parents))[1:])
    assert all(parent < child for child, parent in enumerate(tree.parents))
    assert all(nx.is_connected(graph.subgraph(group)) for group in tree.cliques_by_attribute)
    assert all(set(s) <= set(tree.cliques[i]) for s, i in zip(scopes, tree.owners, strict=True))
    for clique, separator in zip(tree.cliques, tree.separators, strict=True):
        assert clique[len(clique) - len(separator) :] == separator
        assert sum(set(clique) <= set(other) for other in tree.cliques) == 1


@given(seeds)
def test_max_marginals_match_enumeration(seed):
    tree, rng = build_tree((2, 3, 2, 3, 2), make_scopes(seed, 5)), np.random.default_rng(seed)
    scores = np.where(
        rng.random(tree.state_count) < 0.2, -np.inf, rng.normal(size=tree.state_count)
    )
    joint, actual = compute_joint_scores(tree, scores), tree.compute_max_marginals(scores)
    for index, clique in enumerate(tree.cliques):
        expected = np.moveaxis(joint, clique, range(len(clique))).max(tuple(range(len(clique), 5)))
        np.testing.assert_allclose(tree.get_table(actual, index), expected)


def test_family_matches_enumeration_across_chunks():
    # Each clique has several chunks, and the separator several windows.
    tree = JunctionTree(SHAPE, CYCLE, ((0, 1, 2), (3, 0, 2)), (-1, 0), 16, 16)
    family, features, matrix = Tree(tree), CliqueMarginals(tree), build_features(SHAPE, CYCLE)
    params, direction = np.random.default_rng(0).normal(size=(2, matrix.shape[1]))

    def compute_on_tree(params):
        prior = jnp.ones(tree.state_count)
        return family.compute_moments(family.prepare_prior(prior, prior > 0), features, params)[0]

    def compute_by_enumeration(params):
        return jax.nn.logsumexp(matrix @ params)

    @functools.partial(jax.jit, static_argnums=0)
    def compute_derivatives(function, params):
        return jax.jvp(jax.value_and_grad(function), (params,), (direction,))

    with jax.enable_x64(True):
        # The offset would overflow outside the log domain.
        actual = compute_derivatives(compute_on_tree, params + 1000)
        expected = compute_derivatives(compute_by_enumeration, params + 1000)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-10), actual, expected)


def test_projection_is_weighted_least_squares():
    scopes = [(0, 1, 2), (3, 2, 1), (0, 3), (2, 0), (1,), (1, 0, 3)]
    tree, rng = build_tree((2, 3, 2, 3), scopes), np.random.default_rng(0)
    matrix, variances = build_features(tree.sizes, scopes).T, rng.uniform(0.1, 5, len(scopes))
    blocks = np.split(rng.normal(size=len(matrix)), tree.feature_starts[1:-1])
    tables = np.concatenate([block - block.mean() for block in blocks])
    weights = np.repeat(variances, np.diff(tree.feature_starts)) ** -0.5
    expected = matrix @ np.linalg.lstsq(weights[:, None] * matrix, weights * tables)[0]
    with jax.enable_x64(True):
        actual = jax.jit(Overlaps.project_tables)(Overlaps.from_tree(tree), tables, variances)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
