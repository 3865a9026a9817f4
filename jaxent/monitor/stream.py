"""The monitor as a mutable object that processes one interval at a time."""

import functools
import numbers
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeGuard, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxent.driver.status import Status
from jaxent.execution.compile import call_compiled
from jaxent.execution.fork import require_original_process
from jaxent.execution.precision import entry_point, require_concrete
from jaxent.execution.transfer import Packed
from jaxent.monitor import checkpoint, recursion
from jaxent.monitor.estimators.base import Estimate
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.monitor.network.topology import Network
from jaxent.monitor.recursion import State
from jaxent.monitor.validation import validate_noise, validate_volumes
from jaxent.serialization.storage import PathLike
from jaxent.typing import Array, ArrayLike
from jaxent.validation import validate_integer

ValuesByKey: TypeAlias = Mapping[Any, float | None]
"""Values by the name or the index of a link or flow."""

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _synchronize(method: _Method) -> _Method:
    @functools.wraps(method)
    def wrapper(self: "Monitor", *args: Any, **kwargs: Any) -> Any:
        require_original_process()
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(_Method, wrapper)


class Monitor:
    """A monitor for live data. With the same seed, it gives the same estimates as `replay`.

    Its size does not grow with the number of intervals, and a call that raises leaves it
    unchanged. It is thread-safe: concurrent calls take effect one after another.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        **settings: `estimator`, `policy`, `k`, `seed` and the other arguments of `init`.

    Attributes:
        network: The current routing, with the names of the links and flows.
        notes: A dictionary for your own JSON-serialisable data, which checkpoints include.

    Example:
        >>> from jaxent import monitor
        >>> live = monitor.Monitor([[1, 0, 1], [0, 1, 1]], estimator="published")
        >>> flows = [1, 2, 5]
        >>> estimate = live.update([6, 7], {index: flows[index] for index in live.choose()})
        >>> estimate.flows.round(3).tolist(), live.intervals
        ([1.0, 2.0, 5.0], 1)
    """

    _lock: threading.RLock
    _device_state: State
    _routing: Routing

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        monitor = super().__new__(cls)
        monitor._lock = threading.RLock()
        return monitor

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __init__(self, routing: RoutingLike, **settings: Any) -> None:
        require_concrete(routing, "routing")
        for name, value in settings.items():
            require_concrete(value, name)
        self.state = state = recursion.init(routing, **settings)
        if isinstance(routing, Network):
            self.network = routing
        else:
            self.network = Network.from_routing(state.setup.routing.matrix)
        self.notes: dict[str, Any] = {}

    @property
    def state(self) -> State:
        """The current `State`, with NumPy arrays, for the pure functions `choose` and `update`."""
        return jax.device_get(self._device_state)

    @state.setter
    def state(self, state: State) -> None:
        # The state stays on the device, because transferring it costs more than one update.
        with jax.enable_x64(True):
            self._device_state = jax.device_put(jax.tree.map(np.array, state))
        self._routing = state.setup.routing

    @property
    def intervals(self) -> int:
        """The number of intervals processed so far."""
        return int(self._device_state.interval)

    @property
    def period(self) -> int | None:
        """The number of intervals in a cycle, or None if the monitor was given none."""
        return self._device_state.setup.period

    def choose(self) -> Int[np.ndarray, " measurements"]:
        """Select the flows to measure in the next interval.

        Returns:
            Their indices, which stay the same until the next `update` or `reroute`.
        """
        require_original_process()
        indices = np.asarray(self._call_compiled(recursion.choose))
        return indices[indices >= 0]

    @_synchronize
    def choose_names(self) -> list[str]:
        """Select the same flows as `choose`.

        Returns:
            Their names in `network.flow_names`.
        """
        return [self.network.flow_names[index] for index in self.choose()]

    @_synchronize
    def update(
        self,
        link_counts: Float[ArrayLike, " links"] | ValuesByKey,
        measured: ValuesByKey | None = None,
    ) -> Estimate:
        """Process one interval, and estimate its flows.

        Args:
            link_counts: A count for each link, or a mapping from link names or indices to counts.
                A count that is None, NaN or omitted is missing.
            measured: A mapping from flow names or indices to measured values. The flows can differ
                from those that `choose` returned.

        Returns:
            The interval's estimate. Check its `success`, since a failed projection does not raise.

        Raises:
            ValueError: A name or index is unknown, or a value is negative or infinite.
        """
        require_concrete(link_counts, "link_counts")
        link_names, flow_names = self.network.link_names, self.network.flow_names
        routing = self._routing
        if _is_mapping(link_counts):
            link_counts = _convert_to_vector(link_counts, link_names, "link", routing.is_signed)
        if not (measured is None or _is_mapping(measured)):
            raise ValueError("measured must map each measured flow to its value, as in {3: 12.5}")
        flows = _convert_to_vector({} if measured is None else measured, flow_names, "flow")
        counts = routing.validate_counts(link_counts, "link_counts")
        memory, interval, packed_estimate = self._call_compiled(_update_and_pack, counts, flows)
        estimate = packed_estimate.unpack(np)
        self._device_state = self._device_state.replace(memory=memory, interval=interval)
        return estimate.replace(status=Status(int(estimate.status))).with_routing(routing)

    @_synchronize
    def skip(self, interval_count: int) -> None:
        """Pass over intervals that have no data, so that the phase of `period` stays right.

        Args:
            interval_count: The number of intervals, which is added to `intervals`.
        """
        interval = np.int32(self.intervals + validate_integer(interval_count, "interval_count"))
        self._device_state = self._device_state.replace(interval=jax.device_put(interval))

    @_synchronize
    def reroute(
        self, routing: RoutingLike, noise: Float[ArrayLike, " links"] | float | None = None
    ) -> None:
        """Change the routing from the next `update` on, and keep the estimator's memory.

        Args:
            routing: A `Network` with the same flows, in any order, and any links. Counts that are
                passed as a list then follow its order of links. A matrix must keep the order of
                the flows, and keeps the link names if it has the same number of links.
            noise: As in `init`, for the new links. By default, each link keeps its current noise.

        Raises:
            ValueError: The flows differ, or the noise of a new link is unknown.
        """
        network = _align_flows(routing, self.network)
        state = self.state
        if noise is None and state.setup.noise is not None:
            noise = _reindex_noise(np.asarray(state.setup.noise), self.network, network)
        setup = state.setup.replace(
            routing=Routing.from_network(network),
            noise=validate_noise(noise, len(network.link_names)),
        )
        estimator = entry_point(state.estimator.checked)(network)
        recursion.require_supported_routing(estimator, setup.routing)
        memory = entry_point(estimator.reroute)(setup, state.memory)
        self.state = state.replace(setup=setup, estimator=estimator, memory=memory)
        self.network = network

    @_synchronize
    def save(self, path: PathLike) -> None:
        """Write a checkpoint of the monitor, atomically and without pickle.

        Args:
            path: The file to write.

        Raises:
            ValueError: A setting contains a function, as an `Optax` solver does.
        """
        checkpoint.save(path, self.state, self.network, self.notes)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Restore a monitor from a checkpoint.

        Args:
            path: A file that `save` wrote.

        Returns:
            A monitor that continues exactly as the saved one would have.

        Raises:
            ValueError: The file is damaged, is not a checkpoint, or comes from a newer jaxent.
        """
        monitor = cls.__new__(cls)
        monitor.state, monitor.network, monitor.notes = checkpoint.load(path)
        return monitor

    def _call_compiled(self, function: Callable[..., PyTree], *arguments: Array) -> PyTree:
        """Call `function(state, *arguments)`, compiled in float64."""
        state = self._device_state
        with jax.enable_x64(True):
            return call_compiled(function, recursion.select_options(state), state, *arguments)

    def __repr__(self) -> str:
        return repr(self.state).replace("State", "Monitor", 1)


def _update_and_pack(
    state: State, counts: Array, flows: Array
) -> tuple[PyTree, Array | np.int32, Packed]:
    # `flows` has an entry for every flow, so one executable serves any number of measurements.
    state, estimate = recursion.update(state, counts, np.arange(len(flows)), flows)
    return state.memory, state.interval, Packed.pack(estimate, jnp)


def _is_mapping(value: object) -> TypeGuard[ValuesByKey]:
    """Return True for a dictionary, and also for a pandas `Series`, which is not a `Mapping`."""
    return hasattr(value, "items")


def _convert_to_vector(
    values_by_key: ValuesByKey, names: Sequence[str], noun: str, is_signed: bool = False
) -> np.ndarray:
    """Return a value for each of `names`, NaN where neither the name nor its index is a key."""
    vector, assigned_indices = np.full(len(names), np.nan), set()
    index_by_name: dict[str, int] = {}
    for key, raw_value in values_by_key.items():
        if isinstance(key, str):
            index_by_name = index_by_name or {name: index for index, name in enumerate(names)}
            index = index_by_name.get(key, -1)
        else:
            index = int(key) if _is_number(key, numbers.Integral) else -1
        if not 0 <= index < len(names):
            raise ValueError(
                f"there is no {noun} {key!r}; give a name such as {names[0]!r}, or an index "
                f"below {len(names)}"
            )
        if index in assigned_indices:
            raise ValueError(f"the {noun} {names[index]!r} is given twice")
        assigned_indices.add(index)
        value = np.asarray(raw_value).tolist() if hasattr(raw_value, "dtype") else raw_value
        if value is None:
            continue
        if (
            not _is_number(value, numbers.Real)
            or (value < 0 and not is_signed)
            or abs(value) > sys.float_info.max
        ):
            raise ValueError(
                f"the {noun} {names[index]!r} has {value!r:.40}, and must have a finite number "
                "that is not negative"
            )
        vector[index] = value
    return vector


def _is_number(value: object, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


def _align_flows(routing: RoutingLike, current: Network) -> Network:
    """Convert `routing` to a network with the flows of `current`, in the same order."""
    flow_names = current.flow_names
    if not isinstance(routing, Network):
        matrix = Routing.from_network(routing).matrix
        validate_volumes(abs(matrix), "routing", link=None, flow=len(flow_names))
        if len(matrix) != len(current.link_names):
            return Network.from_routing(matrix, flow_names=flow_names)
        return Network.from_routing(matrix, current.link_names, flow_names, current.capacities)
    if unmatched_names := set(flow_names) ^ set(routing.flow_names):
        raise ValueError(
            "routing must have the same flows as the current network, but only one of them has "
            f"{min(unmatched_names)!r}"
        )
    index_by_name = {name: index for index, name in enumerate(routing.flow_names)}
    matrix = routing.routing[:, [index_by_name[name] for name in flow_names]]
    return Network.from_routing(matrix, routing.link_names, flow_names, routing.capacities)


def _reindex_noise(noise: np.ndarray, old: Network, new: Network) -> ArrayLike:
    """Match each link's noise by name. A noise that all links have applies to new links too."""
    if np.ptp(noise) == 0:
        return noise[0]
    noise_by_name = dict(zip(old.link_names, noise, strict=True))
    if added_names := set(new.link_names) - set(noise_by_name):
        raise ValueError(f"the link {min(added_names)!r} is new, so pass noise for the new links")
    return [noise_by_name[name] for name in new.link_names]
