"""Traces the swept function once for each group of grid points."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Var

from jaxent.fitting.statuses import collect_statuses
from jaxent.fitting.undefined import is_undefined_marker
from jaxent.sweeps.columns import extract_columns
from jaxent.sweeps.digests import hash_jaxpr
from jaxent.sweeps.grid import Group
from jaxent.typing import Array

_CONCRETIZATION_ERRORS = jax.errors.JAXTypeError, jax.errors.JAXIndexError


@dataclasses.dataclass(frozen=True)
class Program:
    """The computation of one grid point. Programs with equal digests share a compilation.

    Attributes:
        digest: The hash of `jaxpr`, which does not depend on the values of `constants`.
        jaxpr: Maps the inputs of a grid point to the `Ambiguity` of its fits, and its columns.
        constants: The arrays that the swept function closes over.
        columns: The shape and dtype of each column, by name.
        undefined_names: The columns that depend on an undefined result, such as the rate of Adam.
    """

    digest: str
    jaxpr: Jaxpr = dataclasses.field(compare=False)
    constants: list[Array] = dataclasses.field(compare=False)
    columns: dict[str, jax.ShapeDtypeStruct] = dataclasses.field(compare=False)
    undefined_names: frozenset[str] = dataclasses.field(compare=False)

    def __call__(self, element: tuple[list[Array], list[Array]]) -> list[Array]:
        """Compute the outputs from a grid point's inputs and the constants."""
        inputs, constants = element
        return jax.core.eval_jaxpr(self.jaxpr, constants, *inputs)


def trace_group(
    function: Callable[..., object], group: Group, probes: bool = False
) -> Program | ValueError:
    """Return the group's program, or the error with which `function` rejects its settings.

    With `probes`, each fit is repeated by Newton's method to resolve `Ambiguity.NEEDS_PROBE`, and
    the program outputs only the resulting `Ambiguity`.
    """
    program = _trace_program(function, group, probes, frozenset())
    if isinstance(program, ValueError) or probes:
        return program
    jaxpr = program.jaxpr
    _require_prior_use(jaxpr, group)
    markers = [equation.outvars[0] for equation in jaxpr.eqns if is_undefined_marker(equation)]
    if not markers:
        return program
    # The status must ignore the undefined columns, which are known only after a first trace.
    is_undefined = _find_dependent_outputs(jaxpr, markers)[1:]
    undefined_names = frozenset(itertools.compress(program.columns, is_undefined))
    return _trace_program(function, group, probes, undefined_names)


def _trace_program(
    function: Callable[..., object], group: Group, probes: bool, undefined_names: frozenset[str]
) -> Program | ValueError:
    column_names: list[str] = []

    def evaluate_grid_point(inputs: list[list[Array]]) -> list[Array]:
        with collect_statuses(probes) as collector:
            result = function(**group.build_arguments(inputs))
        columns = {} if probes else extract_columns(result, collector.status, undefined_names)
        column_names.extend(columns)
        return [jnp.int8(collector.ambiguity), *columns.values()]

    trace = jax.make_jaxpr(evaluate_grid_point, return_shape=True)
    try:
        closed, shapes = trace(group.take_inputs(0))
    except ValueError as error:
        return error
    except _CONCRETIZATION_ERRORS as error:
        traced = [name for name, variant in group.variants.items() if variant.traced_leaf_indices]
        raise ValueError(
            f"the swept function needs the concrete value of a traced array. The settings {traced} "
            "are traced, and so is every result of a JAX operation: use jax.numpy on them, or "
            "list a setting in static=[...]. To generate problems with NumPy, use PaddedProblems"
        ) from error
    columns = dict(zip(column_names, shapes[1:], strict=True))
    digest = hash_jaxpr(closed.jaxpr)
    return Program(digest, closed.jaxpr, list(closed.consts), columns, undefined_names)


def _require_prior_use(jaxpr: Jaxpr, group: Group) -> None:
    """Raise `ValueError` if `jaxpr` reads a padded matrix without the prior that masks its rows."""
    variables = iter(jaxpr.invars)
    for name, variant in group.variants.items():
        leaves = list(itertools.islice(variables, len(variant.stacked_leaves)))
        if variant.problem_shapes is None:
            continue
        problem: Any = jax.tree.unflatten(jax.tree.structure(variant.template), leaves)
        uses_matrix, uses_prior = (
            any(_find_dependent_outputs(jaxpr, [variable]))
            for variable in (problem.features.matrix, problem.prior)
        )
        if uses_matrix and not uses_prior:
            raise ValueError(
                f"the swept function uses {name}.features without {name}.prior, which is 0 at the "
                f"padded states. Call jaxent.solve({name}), or pass {name}.prior too"
            )


def _find_dependent_outputs(jaxpr: Jaxpr, sources: Iterable[Var]) -> list[bool]:
    """Return whether each output of `jaxpr` is computed from any of `sources`."""
    dependents = set(sources)

    def is_dependent(atom: object) -> bool:
        return isinstance(atom, Var) and atom in dependents

    for equation in jaxpr.eqns:
        if any(map(is_dependent, equation.invars)):
            dependents.update(equation.outvars)
    return list(map(is_dependent, jaxpr.outvars))
