"""Stochastic gradient methods, on random subsets of a conditional model's contexts."""

from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int

from jaxent.execution.plan import Workload
from jaxent.linalg.permutations import generate_permutation
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.conditional import Choice, Conditional
from jaxent.problem.features.base import Features
from jaxent.problem.features.layouts import describe_workload
from jaxent.problem.features.subsets import ContextFeatures, RowIndex
from jaxent.problem.problem import Problem
from jaxent.problem.shapes import FeatureVector, FloatScalar, IntScalar
from jaxent.problem.subset_objective import SubsetObjective
from jaxent.pytree import array_field, static_field
from jaxent.solvers.base import Solver, SolverState, format_setting
from jaxent.solvers.optax import Optax
from jaxent.typing import Array
from jaxent.validation import validate_flag, validate_integer

# A difference of totals is round-off if it is below this power of epsilon, times their magnitude.
_ROUND_OFF_EXPONENT = 0.75
_MAX_SEED = 2**31 - 1
# The fixed cost of an update, as a number of array entries.
_MIN_UPDATE_ENTRIES = 2**14
# An update of at most this many array entries is faster on one thread.
_MAX_SERIAL_UPDATE_ENTRIES = 2**17


class _State(NamedTuple):
    """The state between two epochs. With variance reduction, each builds its own `objective`."""

    optimiser_state: SolverState
    epoch: IntScalar
    features: ContextFeatures
    objective: SubsetObjective | None


class _Carry(NamedTuple):
    """The state between two updates. `passes` counts the passes over one batch."""

    params: FeatureVector
    optimiser_state: SolverState
    passes: FloatScalar


class MiniBatch(Solver):
    """A solver that runs an optax optimiser on random subsets of a conditional model's rows.

    It solves the problems of `MaxEntClassifier` and `fit_conditional`. One step is an epoch: it
    shuffles the rows, divides them into batches of nearly equal size, and updates the multipliers
    once for each batch. So `steps`, `max_steps` and `passes` count epochs, and the stopping test
    runs on all the rows once in each epoch. An update reads only the rows of its batch.

    With a constant learning rate, the noise of the gradients usually keeps the residual far above
    the default `tol`. Set `max_steps` and `on_failure="last"`, or use `variance_reduction`.

    Args:
        solver: An `Optax` solver. Its schedules count updates, not epochs.
        batch_size: The maximum number of rows in a batch. Each new value is compiled again.
        seed: The seed of the shuffles, from 0 to 2³¹ − 1. An array is a batch of solvers.
        variance_reduction: Whether to correct each batch's gradient by its error at the start of
            the epoch, as in SVRG. A constant learning rate can then reach any `tol`. The correction
            uses the stopping test's gradient, so an epoch then counts as two passes.

    Raises:
        ValueError: An argument is malformed. A problem that is not conditional raises when a fit
            starts.

    Example:
        >>> import optax
        >>> import jaxent
        >>> sgd = jaxent.Optax(optax.sgd, learning_rate=1.0)
        >>> solver = jaxent.MiniBatch(sgd, batch_size=2, variance_reduction=True)
        >>> model = jaxent.fit_conditional([[[0], [1]]] * 4, labels=[0, 1, 1, 1], solver=solver)
        >>> model.probs[0].round(3)
        array([0.25, 0.75])

    References:
        Johnson and Zhang, "Accelerating Stochastic Gradient Descent using Predictive Variance
        Reduction", 2013.
    """

    max_steps: ClassVar[int] = 1000

    solver: Optax
    batch_size: int = static_field(default=256)
    seed: Int[Array, "*batch"] | int = 0
    variance_reduction: bool = static_field(default=False)

    def __post_init__(self) -> None:
        if not isinstance(self.solver, Optax):
            raise ValueError(
                "the solver of MiniBatch must be an Optax, such as Optax(optax.adam, "
                f"learning_rate=0.01), not a {type(self.solver).__name__}"
            )
        validate_flag(self.variance_reduction, "variance_reduction")
        object.__setattr__(self, "batch_size", validate_integer(self.batch_size, "batch_size", 1))
        object.__setattr__(self, "seed", _validate_seed(self.seed))

    def __repr__(self) -> str:
        option = ", variance_reduction=True" * bool(self.variance_reduction)
        seed = format_setting(self.seed)
        return f"MiniBatch({self.solver!r}, batch_size={self.batch_size}, seed={seed}{option})"

    def index_rows(self, features: Features) -> "MiniBatch":
        """Return this solver with the row index of `features`, so that the loop does not sort."""
        if type(self) not in (MiniBatch, _IndexedMiniBatch):
            return self
        settings = self.solver, self.batch_size, self.seed, self.variance_reduction
        return _IndexedMiniBatch(*settings, RowIndex.from_features(features))

    def describe_epoch(self, problem: Problem) -> Workload:
        """Describe the cost of one epoch, in which each update writes all the multipliers."""
        workload, batch_count = describe_workload(problem.features), self._count_batches(problem)
        update_entries = workload.entry_count // batch_count + problem.features.shape[1]
        is_sliced = update_entries <= _MAX_SERIAL_UPDATE_ENTRIES
        entry_count = batch_count * max(update_entries, _MIN_UPDATE_ENTRIES)
        return Workload(entry_count, is_long=True, is_sliced=is_sliced)

    def uses_masses(self, dual: Dual) -> bool:
        return self.variance_reduction

    def init(self, dual: Dual, point: Point) -> _State:
        context_count, row_index = _count_contexts(dual.problem), self._get_row_index()
        features = ContextFeatures.from_features(dual.problem.features, context_count, row_index)
        objective = None if self.variance_reduction else _build_label_objective(dual, features)
        return _State(self.solver.init(dual, point), jnp.int32(0), features, objective)

    def step(self, dual: Dual, point: Point, state: _State) -> tuple[Point, _State]:
        objective = state.objective or SubsetObjective.from_dual(
            dual, state.features, point.masses, dual.targets - point.moments
        )
        batch_count = self._count_batches(dual.problem)
        row_count = -(-state.features.context_count // batch_count)
        key = jax.random.fold_in(jax.random.key(self.seed), state.epoch)
        batches = generate_permutation(key, batch_count * row_count).reshape(batch_count, row_count)

        def apply_update(carry: _Carry, indices: Int[Array, " rows"]) -> tuple[_Carry, None]:
            batch = cast(Dual, objective.select_contexts(indices, batch_count))
            # `Optax` counts its evaluation at the new multipliers, which XLA removes. So this
            # evaluation is not counted.
            start = batch.evaluate(carry.params, carry.passes - 1)
            end, optimiser_state = self.solver.step(batch, start, carry.optimiser_state)
            return _Carry(end.params, optimiser_state, end.passes), None

        carry = _Carry(point.params, state.optimiser_state, jnp.zeros_like(point.passes))
        carry, _ = lax.scan(apply_update, carry, batches)
        # The last evaluation counts as a pass only if the next epoch uses it, as its baseline.
        passes = point.passes + carry.passes / batch_count - int(not self.variance_reduction)
        # The rearranged features are also faster for the stopping test. They are not centred.
        uncentred_dual = dual.replace(features=state.features, targets=dual.problem.targets)
        point = uncentred_dual.evaluate(carry.params, passes)
        state = state._replace(optimiser_state=carry.optimiser_state, epoch=state.epoch + 1)
        return point._replace(moments=point.moments - dual.centre), state

    def _count_batches(self, problem: Problem) -> int:
        return -(-_count_contexts(problem) // self.batch_size)

    def _get_row_index(self) -> RowIndex | None:
        return None


class _IndexedMiniBatch(MiniBatch):
    """A `MiniBatch` for one feature matrix."""

    row_index: RowIndex | None = array_field(1, default=None)

    def _get_row_index(self) -> RowIndex | None:
        return self.row_index


def _validate_seed(seed: Any) -> Array | int:
    """Return `seed` as an integer or an integer array, or raise `ValueError`."""
    seeds = seed if isinstance(seed, jax.Array) else np.asarray(seed)
    is_integer = jnp.issubdtype(seeds.dtype, jnp.integer)
    if is_integer and isinstance(seeds, jax.core.Tracer):
        return seeds
    if not is_integer or not np.all((np.asarray(seeds) >= 0) & (np.asarray(seeds) <= _MAX_SEED)):
        raise ValueError(f"seed must be an integer from 0 to {_MAX_SEED:,}, not {seed!r}")
    return np.asarray(seeds, np.int32) if seeds.ndim else int(seeds)


def _count_contexts(problem: Problem) -> int:
    """Return the number of contexts of a conditional `problem`, or raise `ValueError`."""
    if not isinstance(problem.family, Conditional):
        raise ValueError(
            "MiniBatch needs a conditional model, from MaxEntClassifier or fit_conditional. This "
            "problem is not a sum over rows, so use its Optax solver without MiniBatch"
        )
    return problem.family.context_masses.shape[-1]


def _build_label_objective(dual: Dual, features: ContextFeatures) -> SubsetObjective:
    """Return the objective whose baseline has each context's mass on its observed class."""
    family = dual.family
    if not isinstance(family, Choice) or family.labels is None:
        raise ValueError(
            "MiniBatch needs the problem's labels, and it has none. Set variance_reduction=True "
            "or, if jaxent 0.1.0 saved the problem, build it again"
        )
    classes = np.arange(features.class_count, dtype=family.labels.dtype)
    is_label = family.labels[None] == classes[:, None]
    masses = jnp.where(is_label, family.context_masses[None], 0).ravel()
    targets = dual.problem.targets - features.compute_totals(masses)
    # These are round-off, unless the user has replaced the problem's targets.
    magnitudes = dual.problem.features.sum_entries(lambda f, mass: jnp.abs(f) * mass, (masses,))
    is_round_off = jnp.abs(targets) <= dual.eps**_ROUND_OFF_EXPONENT * magnitudes
    return SubsetObjective.from_dual(dual, features, masses, jnp.where(is_round_off, 0, targets))
