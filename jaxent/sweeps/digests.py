"""Hashes arrays and traced programs. Checkpoints store these digests, so they must be stable."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var


def hash_values(values: Iterable[object]) -> str:
    """Hash arrays and Python values. The digest is the same in every process."""
    return _hash_tokens(token for value in values for token in _tokenize_value(value))


def hash_jaxpr(jaxpr: Jaxpr) -> str:
    """Hash the operations of `jaxpr`, but not its constants or the names of its functions."""
    return _hash_tokens(_tokenize_jaxpr(jaxpr))


def iterate_subjaxprs(params: Iterable[object]) -> Iterator[Jaxpr]:
    """Yield the jaxprs among the parameters of an equation."""
    for param in params:
        if isinstance(param, tuple):
            yield from iterate_subjaxprs(param)
        elif isinstance(param, Jaxpr | ClosedJaxpr):
            yield param if isinstance(param, Jaxpr) else param.jaxpr


def _hash_tokens(tokens: Iterable[str | bytes]) -> str:
    hasher = hashlib.sha256()
    for token in tokens:
        hasher.update(token.encode() + b"\0" if isinstance(token, str) else token)
    return hasher.hexdigest()


def _tokenize_value(value: Any) -> Iterator[str | bytes]:
    # From JAX 0.12, `ClosedJaxpr` and `Jaxpr` are one class, so test for the closed form first.
    if isinstance(value, ClosedJaxpr):
        yield from _tokenize_jaxpr(value.jaxpr)
        yield from _tokenize_value(value.consts)
    elif isinstance(value, Jaxpr):
        yield from _tokenize_jaxpr(value)
    elif isinstance(value, tuple | list):
        yield f"[{len(value)}"
        for item in value:
            yield from _tokenize_value(item)
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _tokenize_value(jax.random.key_data(value))
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}"
        yield np.ascontiguousarray(array).tobytes()
    else:
        yield repr(value)


def _tokenize_jaxpr(jaxpr: Jaxpr) -> Iterator[str | bytes]:
    variable_ids: dict[Var, int] = {}

    def tokenize_atoms(atoms: Iterable[Var | Literal]) -> Iterator[str | bytes]:
        for atom in atoms:
            dtype, shape = getattr(atom.aval, "dtype", None), getattr(atom.aval, "shape", None)
            if isinstance(atom, Literal):
                yield from _tokenize_value(np.asarray(atom.val, dtype))
            else:
                yield f"{variable_ids.setdefault(atom, len(variable_ids))} {dtype} {shape}"

    yield from tokenize_atoms([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from tokenize_atoms([*equation.invars, *equation.outvars])
        # Custom derivative and batching rules are new objects in every trace, so only the jaxprs
        # of such an equation are hashed.
        has_rules = equation.primitive.name.startswith("custom_")
        is_call = any(iterate_subjaxprs(equation.params.values()))
        for key, param in sorted(equation.params.items()):
            if key == "name" and is_call:
                continue  # The Python name of a jitted function, which does not affect results.
            if key == "impl":
                yield str(param)  # A PRNG implementation, whose `repr` has memory addresses.
            elif param is not None and (not has_rules or any(iterate_subjaxprs([param]))):
                yield from _tokenize_value((key, param))
    yield from tokenize_atoms(jaxpr.outvars)
