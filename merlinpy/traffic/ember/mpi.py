"""The MPI calls of a motif. Each collective orders its sends, receives and waits as SST's Firefly library does."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.collectives.rank_cursor import RankCursor
from merlinpy.traffic.ember import schedules
from merlinpy.traffic.ember.core import Core, Steps
from merlinpy.traffic.ember.costs import NS
from merlinpy.traffic.ember.mpi_request import ANY, MpiRequest

type Call[Result] = Generator[None, None, Result]

_TAGS_PER_COLLECTIVE: Final = 64
_SIZE_ENTRY_BYTES: Final = 4  # bytes per rank in the size list that precedes the data of a scatter
_SPLIT_ENTRY_BYTES: Final = 8  # bytes per rank that a split gathers: the color and the key
_MAX_MESSAGE_SIZE: Final = 1 << 40


@final
class MPI:
    """One rank's handle to a communicator. Call its generators with `yield from`. Sizes are in bytes, and times in ns.

    A `payload` or `value` is a picklable object that travels with the messages and does not affect their size.
    """

    def __init__(self, core: Core, members: Sequence[int], job_id: int, write: Callable[[str], None]) -> None:
        self.rank: Final = members.index(core.rank)
        self.size: Final = len(members)
        self.job_id: Final = job_id
        self._members: Final = members  # the job's rank of each rank of this communicator
        self._is_identity: Final = members == range(len(members))
        self._core: Final = core
        self._costs: Final = core.costs
        self._write: Final = write
        self._context: i64 = 0  # messages match only within one motif and one communicator
        self._tag: i64 = 0  # base tag of the running collective; less than ANY, unlike the tags of motifs

    @property
    def now(self) -> int:
        return self._core.time // NS

    def compute(self, time: float) -> None:
        if not 0 <= time < 1e15:
            raise ConfigError(f"the compute time must be between 0 and 1,000,000 s, and is {time} ns.")
        self._core.compute_for(int(time) * NS)

    def synchronize_clock(self) -> Steps:
        """Yield until the event queue reaches this rank's local time."""
        if self._core.is_ahead():
            yield

    def print(self, text: str) -> Steps:
        yield from self.synchronize_clock()
        self._write(text)

    def charge_calls(self, *functions: str) -> None:
        """Charge a call of each of the local `functions`, such as "Rank" and "Size"."""
        for function in functions:
            return_time = self._enter_call(function)
            self._core.time += return_time

    def init(self) -> None:
        return_time = self._enter_call("Init")
        self._core.post_initial_buffers()
        self._core.time += return_time
        self.charge_calls("Rank", "Size")

    def finalize(self) -> Steps:
        return self._run_tree_collective("Fini", 0, 0, True, True, None)

    def send(self, dest: int, size: int, tag: int = 0, payload: Any = None) -> Steps:
        return_time = self._enter_call("Send")
        return self._complete_requests([self._start_send(dest, size, tag, payload)], return_time)

    def recv(self, src: int, size: int, tag: int = 0) -> Call[MpiRequest]:
        return_time = self._enter_call("Recv")
        receive_request = self._start_receive(src, size, tag)
        if not receive_request.is_complete:  # an immediate match has no completion cost
            self._core.add_awaited(receive_request)
        return self._return_request(receive_request, return_time)

    def isend(self, dest: int, size: int, tag: int = 0, payload: Any = None) -> Call[MpiRequest]:
        return_time = self._enter_call("Send")
        return self._return_request(self._start_send(dest, size, tag, payload), return_time)

    def irecv(self, src: int, size: int, tag: int = 0) -> Call[MpiRequest]:
        return_time = self._enter_call("Recv")
        return self._return_request(self._start_receive(src, size, tag), return_time)

    def sendrecv(self, dest: int, src: int, size: int, tag: int = 0) -> Steps:
        receive_request = yield from self.irecv(src, size, tag)
        yield from self.send(dest, size, tag)
        yield from self.wait(receive_request)

    def wait(self, *requests: MpiRequest) -> Steps:
        return self._complete_requests(list(requests), self._enter_call("Wait"))

    def waitall(self, requests: Sequence[MpiRequest]) -> Steps:
        return self._complete_requests(list(requests), self._enter_call("WaitAll"))

    def waitany(self, requests: Sequence[MpiRequest]) -> Call[int]:
        """Wait until one of `requests` is complete, and return the lowest index of a complete one."""
        if not requests:
            raise ConfigError("waitany needs at least one request.")
        self._core.awaits_any = True
        yield from self._complete_requests(list(requests), self._enter_call("WaitAny"))
        return self._core.completed_index

    def test(self, request: MpiRequest) -> Call[bool]:
        """Return whether `request` was complete at the start of the call, which then polls for arrivals."""
        is_complete = request.is_complete
        yield from self._complete_requests([request] if is_complete else [], self._enter_call("Test"))
        return is_complete

    def testany(self, requests: Sequence[MpiRequest]) -> Call[int]:
        """Like `test`, but return the lowest index of a complete request, or -1."""
        index = next((i for i, request in enumerate(requests) if request.is_complete), -1)
        yield from self._complete_requests([requests[index]] if index >= 0 else [], self._enter_call("Testany"))
        return index

    def cancel(self, request: MpiRequest) -> Steps:
        """Withdraw the receive `request`, unless it has matched a message."""
        self._core.cancel_receive(request)
        return self._complete_requests([], self._enter_call("Cancel"))

    def progress(self) -> Steps:
        return self._complete_requests([], self._enter_call("MakeProgress"))

    def create(self, ranks: Sequence[int]) -> Call[MPI]:
        """Return a communicator of `ranks`, which include the caller. All ranks call this, and it costs a barrier."""
        yield from self._run_tree_collective("CommCreate", 0, 0, True, True, None)
        return self._derive_communicator(ranks)

    def split(self, color: int, key: int) -> Call[MPI]:
        """Return a communicator of the ranks with the same `color`, ordered by `key`. It costs an all-gather."""
        entries = yield from self._run_allgather("CommSplit", _SPLIT_ENTRY_BYTES, {self.rank: (color, key)})
        keyed_ranks = sorted((entry[1], rank) for rank, entry in entries.items() if entry[0] == color)
        return self._derive_communicator([rank for _, rank in keyed_ranks])

    def free(self) -> Steps:
        return self._run_tree_collective("CommDestroy", 0, 0, True, True, None)

    def barrier(self) -> Steps:
        return self._run_tree_collective("Barrier", 0, 0, True, True, None)

    def allreduce(self, size: int, value: Any = None) -> Call[Any]:
        """Return the sum of all ranks' `value`."""
        return self._run_tree_collective("Allreduce", size, 0, True, True, value)

    def reduce(self, size: int, root: int = 0, value: Any = None) -> Call[Any]:
        """Return the sum of all ranks' `value` on `root`."""
        return self._run_tree_collective("Allreduce", size, root, True, False, value)

    def bcast(self, size: int, root: int = 0, value: Any = None) -> Call[Any]:
        """Return the `value` of `root`."""
        return self._run_tree_collective("Allreduce", size, root, False, True, value)

    def _run_tree_collective(
        self, function: str, message_size: int, root: int, has_reduce_phase: bool, has_broadcast_phase: bool, value: Any
    ) -> Call[Any]:
        return_time = self._enter_collective(function, root, message_size)
        parent, _, children = schedules.get_tree_node(schedules.build_binary_tree(self.size), self.rank, root)
        pending_requests: list[MpiRequest] = []
        if has_reduce_phase:
            for child, _ in children:
                yield from self._receive_in_collective(child, message_size, 0, pending_requests)
            child_receives = pending_requests.copy()
            yield from self._wait_in_collective(pending_requests)
            if value is not None:
                value = sum([request.payload for request in child_receives], value)
            if parent >= 0:
                yield from self._send_in_collective(parent, message_size, 0, None, value)
        if has_broadcast_phase:
            if parent >= 0:
                parent_receive = yield from self._receive_in_collective(parent, message_size, 0, None)
                value = parent_receive.payload
            for child, _ in children:
                yield from self._send_in_collective(child, message_size, 0, pending_requests, value)
            yield from self._wait_in_collective(pending_requests)
        self._core.time += return_time
        return value

    def scatter(self, size: int, root: int = 0) -> Steps:
        """Scatter `size` bytes to each rank. A list of the sizes precedes the data down the tree."""
        return_time = self._enter_collective("Scatterv", root, size * self.size)
        tree = schedules.build_scatter_tree(self.size)
        parent, subtree_size, children = schedules.get_tree_node(tree, self.rank, root)
        data_receives: list[MpiRequest] = []
        send_requests: list[MpiRequest] = []
        if parent >= 0:
            yield from self._receive_in_collective(parent, _SIZE_ENTRY_BYTES * subtree_size, 0, None)
            yield from self._receive_in_collective(parent, size * subtree_size, 1, data_receives)
        for child, rank_count in children:
            yield from self._send_in_collective(child, _SIZE_ENTRY_BYTES * rank_count, 0, send_requests, None)
        yield from self._wait_in_collective(send_requests)
        yield from self._wait_in_collective(data_receives)
        for child, rank_count in children:
            yield from self._send_in_collective(child, size * rank_count, 1, send_requests, None)
        yield from self._wait_in_collective(send_requests)
        self._core.time += return_time

    def allgather(self, size: int) -> Call[Any]:
        """Gather `size` bytes from each rank in Bruck's pattern, after an empty message to the next rank."""
        return self._run_allgather("Allgather", size, None)

    def _run_allgather(self, function: str, size: int, entries: Any) -> Call[Any]:
        """Return the union of all ranks' `entries`, which are dictionaries or None."""
        return_time = self._enter_collective(function, 0, size * self.size)
        rank, rank_count = self.rank, self.size
        cursor = RankCursor([schedules.build_bruck_allgather(rank_count)], rank_count, rank, size)
        rounds: list[tuple[int, int, int]] = []  # source, destination, size
        while cursor.advance_round():
            send_request = cursor.sends.get_message(0)
            rounds.append((cursor.receives.get_message(0).peer, send_request.peer, send_request.size))
        if rounds:
            rounds.insert(0, (rounds[0][0], rounds[0][1], 0))
        receive_requests: list[MpiRequest] = []
        for step_index, (src, _, message_size) in enumerate(rounds):
            yield from self._receive_in_collective(src, message_size, step_index, receive_requests)
        for step_index, (_, dest, message_size) in enumerate(rounds):
            yield from self._send_in_collective(dest, message_size, step_index, None, entries)
            yield from self._wait_in_collective([receive_requests[step_index]])
            if entries is not None:
                entries = entries | receive_requests[step_index].payload
        self._core.time += return_time
        return entries

    def alltoall(self, sent: list[int], received: list[int]) -> Steps:
        """Pairwise exchange, one distance per round. `sent` and `received` are the sizes by rank."""
        return_time = self._enter_collective("Alltoallv", 0, max(max(sent), max(received)))
        return self._core.run_call(self._exchange_pairwise(sent, received, return_time))

    def _exchange_pairwise(self, send_sizes: list[int], receive_sizes: list[int], return_time: i64) -> Steps:
        core, costs = self._core, self._costs
        rank, rank_count = i64(self.rank), i64(self.size)
        for distance in range(i64(1), rank_count):
            src, dest = (rank - distance) % rank_count, (rank + distance) % rank_count
            receive_request = core.start_receive(self._get_job_rank(src), receive_sizes[src], self._tag, self._context)
            if not core.complete_awaited():
                yield
            core.time += costs.after_receive
            send_request = self._start_collective_send(dest, send_sizes[dest], 0)
            core.add_awaited(send_request)
            # After an eager send, the wait for the receive polls at the same time, so one pause can be skipped.
            can_skip_wait = send_request.is_complete and not receive_request.is_complete and costs.after_send == 0
            if not can_skip_wait and not core.complete_awaited():
                yield
            core.time += costs.after_send
            core.add_awaited(receive_request)
            if not core.complete_awaited():
                yield
            core.time += costs.after_wait
        core.time += return_time

    def _start_motif(self, motif_index: i64) -> None:
        self._context = motif_index

    def _derive_communicator(self, ranks: Sequence[int]) -> MPI:
        """Create a communicator whose context is derived from that of the collective that has just ended."""
        members = ranks if self._is_identity else [self._members[rank] for rank in ranks]
        communicator = MPI(self._core, members, self.job_id, self._write)
        communicator._context = hash((self._context, self._tag))
        return communicator

    def _get_job_rank(self, rank: i64) -> i64:
        if self._is_identity or rank == ANY:
            return rank
        return self._members[rank]

    def _enter_call(self, function: str) -> i64:
        """Charge the time to enter `function`, and return the time to return from it."""
        cost = self._costs.calls[function]
        self._core.time += cost.entry_time
        return cost.return_time

    def _enter_collective(self, function: str, root: int, size_bytes: int) -> i64:
        self._check_arguments(root, size_bytes, 0)
        self._tag -= _TAGS_PER_COLLECTIVE
        return self._enter_call(function)

    def _check_arguments(self, peer: int, size_bytes: int, tag: int) -> None:
        if not 0 <= peer < self.size:
            raise ConfigError(f"there is no rank {peer}: the communicator's ranks are 0 to {self.size - 1}.")
        if not 0 <= size_bytes <= _MAX_MESSAGE_SIZE:
            raise ConfigError(f"a message cannot have {size_bytes:,} bytes. The maximum is {_MAX_MESSAGE_SIZE:,}.")
        if tag < 0:
            raise ConfigError(f"the tag {tag} must not be negative.")

    def _start_send(self, dest: int, size: int, tag: int, payload: Any) -> MpiRequest:
        self._check_arguments(dest, size, tag)
        send_request = self._core.start_send(self._get_job_rank(dest), size, tag, self._context, 0)
        send_request.payload = payload
        return send_request

    def _start_receive(self, src: int, size: int, tag: int) -> MpiRequest:
        self._check_arguments(0 if src == ANY else src, size, 0 if tag == ANY else tag)
        return self._core.start_receive(self._get_job_rank(src), size, tag, self._context)

    def _return_request(self, request: MpiRequest, return_time: i64) -> Call[MpiRequest]:
        """Complete the core's awaited requests, charge `return_time` picoseconds, and return `request`."""
        if not self._core.complete_awaited():
            yield
        self._core.time += return_time
        return request

    def _complete_requests(self, requests: list[MpiRequest], completion_delay: i64) -> Steps:
        """Wait for `requests`, clear that list, and then charge `completion_delay` picoseconds."""
        for request in requests:
            self._core.add_awaited(request)
        requests.clear()
        if not self._core.complete_awaited():
            yield
        self._core.time += completion_delay

    # Operations within a collective. Each blocks if `pending_requests` is None, and otherwise appends to that list.

    def _start_collective_send(self, dest: i64, message_size: i64, step_index: i64) -> MpiRequest:
        vn = self._costs.select_collective_vn(message_size)
        return self._core.start_send(self._get_job_rank(dest), message_size, self._tag + step_index, self._context, vn)

    def _send_in_collective(
        self, dest: int, message_size: int, step_index: int, pending_requests: list[MpiRequest] | None, payload: Any
    ) -> Steps:
        send_request = self._start_collective_send(dest, message_size, step_index)
        send_request.payload = payload
        if pending_requests is None:
            return self._complete_requests([send_request], self._costs.after_send)
        pending_requests.append(send_request)
        return self._complete_requests([], self._costs.after_send)

    def _receive_in_collective(
        self, src: int, message_size: int, step_index: int, pending_requests: list[MpiRequest] | None
    ) -> Call[MpiRequest]:
        core = self._core
        receive_request = core.start_receive(
            self._get_job_rank(src), message_size, self._tag + step_index, self._context
        )
        if pending_requests is not None:
            pending_requests.append(receive_request)
        elif not receive_request.is_complete:
            core.add_awaited(receive_request)
        return self._return_request(receive_request, self._costs.after_receive)

    def _wait_in_collective(self, pending_requests: list[MpiRequest]) -> Steps:
        if pending_requests:
            yield from self._complete_requests(pending_requests, self._costs.after_wait)
