"""Runs a resumable loop, with a batching rule that makes it fast under `vmap`.

The default `vmap` of a `while_loop` steps the whole batch until its slowest element stops. The rule
here keeps a queue of unfinished elements instead. It takes a tile that fits the cache from the
queue, steps the tile until a quarter of it has finished, and appends the rest to the queue. No
element repeats a step, and no element's result depends on the other elements.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, PyTree

from jaxent.execution.batch import Batch
from jaxent.execution.lockstep import average_over_batch, get_step_mask, select_tree
from jaxent.execution.plan import Tiling, Workload, plan_tiles
from jaxent.execution.tiles import call_with_rule
from jaxent.typing import Array

# A tile stops when the fraction of its elements that are still running falls to this value.
_MIN_OCCUPANCY = 0.75


class Loop(Protocol):
    """One element's loop, split so that it can stop after any step and resume."""

    def init_state(self) -> PyTree:
        """Return the state before the first step."""

    def is_running(self, state: PyTree) -> Bool[Array, ""]:
        """Return True if `state` needs another step."""

    def step(self, state: PyTree) -> PyTree:
        """Return the next state. A constant leaf must be returned as the same object."""

    def verify_state(self, state: PyTree) -> PyTree:
        """Apply a stopping test that is too costly for every step. It may restart the loop."""

    def finalize(self, state: PyTree) -> PyTree:
        """Return the result at `state`."""


class LoopOutput(NamedTuple):
    """The output of `_advance_loop`.

    Attributes:
        result: What `Loop.finalize` returned.
        state: The last state, with None for the constant leaves, which `init_state` rebuilds.
        is_running: Whether the loop stopped only because its tile was mostly finished.
    """

    result: PyTree
    state: PyTree
    is_running: Array


def _advance_loop(
    loop: Loop,
    saved_state: PyTree = None,
    is_new: Array | bool = False,
    min_occupancy: Array | float = 0,
    steps_per_test: int = 1,
) -> LoopOutput:
    """Step `loop` until it stops, in lockstep with any enclosing `vmap`.

    Args:
        loop: The loop.
        saved_state: The `state` of an earlier output to resume from, or None to start.
        is_new: Whether to ignore `saved_state`.
        min_occupancy: The fraction of running elements at which the whole `vmap` stops.
        steps_per_test: The steps between two tests of that fraction.
    """
    state = loop.init_state()
    if saved_state is not None:

        def restore_leaf(initial: Array, saved: Array | None) -> Array:
            return initial if saved is None else jnp.where(is_new, initial, saved)

        state = jax.tree.map(restore_leaf, state, saved_state)
    is_constant = None

    def step(carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        nonlocal is_constant
        (state, is_running), next_state = carry, loop.step(carry[0])
        is_constant = jax.tree.map(lambda old, new: old is new, state, next_state)
        state = select_tree(get_step_mask(is_running), next_state, state)
        return state, loop.is_running(state)

    def step_repeatedly(carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        return lax.fori_loop(0, steps_per_test, lambda _, carry: step(carry), carry)

    def should_continue(carry: tuple[PyTree, Array]) -> Array:
        return average_over_batch(carry[1].astype(jnp.float32)) > min_occupancy

    def run_and_verify(outer_carry: tuple) -> tuple:
        body = step_repeatedly if steps_per_test > 1 else step
        state = loop.verify_state(lax.while_loop(should_continue, body, outer_carry[0])[0])
        carry = state, loop.is_running(state)
        return carry, should_continue(carry)

    init = (state, loop.is_running(state)), jnp.bool_(True)
    (state, is_running), _ = lax.while_loop(
        lambda outer_carry: outer_carry[1], run_and_verify, init
    )
    varying_state = jax.tree.map(
        lambda leaf, constant: None if constant else leaf, state, is_constant
    )
    return LoopOutput(loop.finalize(state), varying_state, is_running)


def run_loop(
    make_loop: Callable[[PyTree], Loop],
    arguments: PyTree,
    workload: Workload,
    saved_state: PyTree = None,
) -> LoopOutput:
    """Run `make_loop(arguments)` to its end. Under `vmap`, at any depth, it runs in tiles."""

    def run_element(element: tuple[PyTree, PyTree]) -> LoopOutput:
        return _advance_loop(make_loop(element[0]), element[1])

    def run_queue(batch: Batch, _: Callable, template: LoopOutput) -> LoopOutput:
        return _run_queue(make_loop, batch, plan_tiles(workload, batch.size), template)

    return call_with_rule(run_element, (arguments, saved_state), run_queue)


def _run_queue(
    make_loop: Callable[[PyTree], Loop], batch: Batch, tiling: Tiling, template: LoopOutput
) -> LoopOutput:
    """Return the outputs of a batch of `(arguments, saved_state)`, with a row for each element."""
    size, tile_size = batch.size, tiling.tile_size
    in_axes = jax.tree.unflatten(batch.structure, batch.in_axes)

    def advance_element(
        arguments: PyTree, state: PyTree, is_new: Array | bool, occupancy: Array | float
    ) -> LoopOutput:
        return _advance_loop(make_loop(arguments), state, is_new, occupancy, tiling.steps_per_test)

    if size <= tile_size:
        advance_all = functools.partial(advance_element, is_new=False, occupancy=0)
        return jax.vmap(advance_all, in_axes)(*batch.take(jnp.arange(size)))

    outputs = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), template)
    is_resumed = batch.tree[1] is not None
    if is_resumed:
        states = batch.take(jnp.arange(size))[1]
        broadcast = jax.tree.map(lambda a, b: jnp.broadcast_to(a, b.shape), states, outputs.state)
        outputs = outputs._replace(state=broadcast)

    def run_tile(carry: tuple) -> tuple:
        # The queue is a ring buffer. `head` and `tail` only increase, so a position below `size`
        # is an element's first entry in the queue.
        queue, head, tail, outputs = carry
        positions = head + jnp.arange(tile_size, dtype=head.dtype)
        is_valid = positions < tail
        positions = jnp.where(is_valid, positions, head)
        indices = queue[positions % size]
        is_new = (positions < size) & (not is_resumed)

        def take_states() -> PyTree:
            return Batch.from_rows(outputs.state, None).take(indices)[0]

        def make_zeros() -> PyTree:
            return jax.tree.map(lambda a: jnp.zeros((tile_size, *a.shape), a.dtype), template.state)

        tile = jax.vmap(advance_element, (in_axes[0], 0, 0, None))(
            batch.take(indices)[0],
            lax.cond(is_new.all(), make_zeros, take_states),
            is_new,
            jnp.where(tail - head > tile_size, _MIN_OCCUPANCY, 0).astype(jnp.float32),
        )
        # The index `size` is out of bounds, so the scatters below drop those writes.
        rows = jnp.where(is_valid, indices, size)
        outputs = jax.tree.map(lambda a, b: a.at[rows].set(b, mode="drop"), outputs, tile)
        is_queued = tile.is_running & is_valid
        ranks = jnp.cumsum(is_queued, dtype=head.dtype)
        slots = jnp.where(is_queued, (tail + ranks - 1) % size, size)
        queue = queue.at[slots].set(indices, mode="drop")
        return queue, jnp.minimum(head + tile_size, tail), tail + ranks[-1], outputs

    init = jnp.arange(size, dtype=jnp.int32), jnp.int32(0), jnp.int32(size), outputs
    return lax.while_loop(lambda carry: carry[1] < carry[2], run_tile, init)[3]
