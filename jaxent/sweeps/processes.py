"""Distributes a sweep over the processes of `jax.distributed`.

Grid points are independent, so the processes communicate only at the start and at the end. They use
the coordinator's key-value store, which needs no shared disk, no collectives and no extra socket.
"""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxent.sweeps.checkpoint import Identity, find_difference
from jaxent.sweeps.results import Chunk, GroupResults

_MAX_SEGMENT_BYTES = 2**21
# A blocking read cannot be interrupted, so it is retried with a short timeout to allow Ctrl-C.
_READ_TIMEOUT_MS = 2000
_sweep_ids = itertools.count()

_Message: TypeAlias = Mapping[str, np.ndarray]


class ProcessGroup:
    """The processes that run one sweep. With a single process, it does not communicate.

    Attributes:
        rank: The index of this process.
        size: The number of processes.
    """

    def __init__(self) -> None:
        self.rank, self.size = jax.process_index(), jax.process_count()
        self._key_prefix = f"jaxent/sweep/{next(_sweep_ids)}"
        self._message_count = 0
        # For each group, the grid points whose results this process sends to the others.
        self._indices_to_send: dict[int, np.ndarray] = {}

    def assign_grid_points(
        self, results: Mapping[int, GroupResults], identity: Identity
    ) -> list[tuple[GroupResults, np.ndarray]]:
        """Divide the grid points that no process has finished, and return those of this process.

        Raises:
            ValueError: Another process has a different `identity`.
        """
        bitmaps = {str(index): np.packbits(group.is_done) for index, group in results.items()}
        messages = self._gather_all({"identity": np.array(json.dumps(identity)), **bitmaps})
        for rank, message in enumerate(messages):
            if component := find_difference(identity, json.loads(message["identity"].item())):
                raise ValueError(
                    f"process {rank} runs a different sweep: it differs in its {component}"
                )
        assignments, assigned_count = [], 0
        for index, group in results.items():
            done_by_rank = [
                np.unpackbits(message[str(index)], count=len(group.is_done)) for message in messages
            ]
            pending = np.flatnonzero(~np.any(done_by_rank, axis=0))
            # The round robin continues across groups, so that small groups are balanced too.
            assigned = pending[(self.rank - assigned_count) % self.size :: self.size]
            assigned_count += len(pending)
            # A result that several processes loaded from checkpoints is sent by the lowest rank.
            is_sender = group.is_done & (np.argmax(done_by_rank, axis=0) == self.rank)
            self._indices_to_send[index] = np.concatenate([np.flatnonzero(is_sender), assigned])
            assignments.append((group, assigned))
        return assignments

    def gather_results(self, results: Mapping[int, GroupResults]) -> None:
        """Add the results of the other processes to `results`."""
        if self.size == 1:
            return
        outgoing = {}
        for index, group in results.items():
            chunk = group.take_chunk(self._indices_to_send[index])
            outgoing[str(index)] = chunk.indices
            outgoing |= {f"{index}/{name}": column for name, column in chunk.columns.items()}
        for message in self._gather_all(outgoing):
            for index, group in results.items():
                columns = {name: message[f"{index}/{name}"] for name in group.columns}
                group.add_chunk(Chunk(index, message[str(index)], columns))

    @contextlib.contextmanager
    def broadcast_errors(self) -> Iterator[None]:
        """Send any exception in the block to the other processes, so that they stop waiting."""
        try:
            yield
        except BaseException as error:
            if self.size > 1:
                self._send_message({"failure": np.array(f"{type(error).__name__}: {error}")})
            raise

    def _gather_all(self, outgoing: _Message) -> list[_Message]:
        """Send a message, and return the corresponding message of every process, by rank."""
        if self.size == 1:
            return [outgoing]
        key = self._send_message(outgoing)
        messages = [_fetch_message(f"{key}/{rank}") for rank in range(self.size)]
        for rank, message in enumerate(messages):
            if "failure" in message:
                raise RuntimeError(f"the sweep failed in process {rank}: {message['failure']}")
        return messages

    def _send_message(self, message: Mapping[str, Any]) -> str:
        """Write this process's next message, and return the key prefix that all ranks use."""
        self._message_count += 1
        key, buffer = f"{self._key_prefix}/{self._message_count}", io.BytesIO()
        np.savez(buffer, **message)
        payload, store = buffer.getvalue(), _get_store()
        offsets = range(0, len(payload), _MAX_SEGMENT_BYTES)
        for index, offset in enumerate(offsets):
            segment = payload[offset : offset + _MAX_SEGMENT_BYTES]
            store.key_value_set_bytes(f"{key}/{self.rank}/{index}", segment)
        store.key_value_set_bytes(f"{key}/{self.rank}/segment_count", b"%d" % len(offsets))
        return key


def _fetch_message(key: str) -> _Message:
    segment_count = int(_wait_for_value(f"{key}/segment_count"))
    payload = b"".join(_wait_for_value(f"{key}/{index}") for index in range(segment_count))
    return np.load(io.BytesIO(payload), allow_pickle=False)


def _wait_for_value(key: str) -> bytes:
    while True:
        try:
            return _get_store().blocking_key_value_get_bytes(key, _READ_TIMEOUT_MS)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


def _get_store() -> Any:
    from jaxent.execution.unstable import get_distributed_store

    return get_distributed_store()
