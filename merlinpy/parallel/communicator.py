"""MPI communication between the processes of a run. Every wait yields the CPU and detects a peer's failure."""

import os
import pickle
import time
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NoReturn

from merlinpy.engine.errors import ConfigError
from merlinpy.parallel.installation import clear_launcher_variables, get_launched_size, load_mpi

if TYPE_CHECKING:
    from mpi4py import MPI
else:
    MPI = load_mpi()


_WORDS, _OBJECTS, _FAILURE = range(3)  # MPI message tags
# Before MPI 4, counts and displacements are 32-bit integers. Counted in blocks, they reach 512 GiB.
_BLOCK_BYTES = 256
_BLOCK = MPI.BYTE.Create_contiguous(_BLOCK_BYTES).Commit()
_SPIN_SECONDS = 0.001  # a shorter wait does not sleep, unless the CPU is contended
_CONTENDED_YIELD_SECONDS = 0.0005  # a yield this long shows that the CPU is contended
_BACKOFF_WAIT_COUNT = 50  # number of waits that skip spinning after CPU contention is detected
_MAX_SLEEP_SECONDS = 0.005


class PeerFailure(BaseException):
    """Another process has failed with the exit status `status` and the error `message`."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.message = message


class Communicator:
    """Every process of the communicator must make the same calls in the same order."""

    def __init__(self, comm: Any = MPI.COMM_WORLD) -> None:
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self.is_root = self.rank == 0
        self._comm = comm
        self._status = MPI.Status()
        self._receive_buffer = array("q")
        self._remaining_backoff_waits = 0

    @staticmethod
    def join_world(standalone_option: str) -> Communicator:
        """Join the launcher's processes. `standalone_option` is the option that runs each independently."""
        communicator = Communicator()
        if communicator.size == 1:
            raise ConfigError(
                f"{get_launched_size()} processes were started, but {MPI.get_vendor()[0]}, which mpi4py has loaded, "
                "has not joined them. Use its launcher (with srun, try --mpi=pmi2 or --mpi=pmix), or give "
                f"{standalone_option} to run each alone."
            )
        clear_launcher_variables()
        return communicator

    def split_first(self, count: int) -> Communicator:
        """Return a communicator of the first `count` processes. The other processes must not use theirs."""
        if count == self.size:
            return self
        self.allgather_values(None)  # synchronize first, since Split busy-waits
        return Communicator(self._comm.Split(int(self.rank >= count), self.rank))

    def _wait_until(self, is_ready: Callable[[], object]) -> None:
        """Poll `is_ready` until it is true. MPI's own waits spin, which starves a peer process on the same core."""
        if is_ready():
            return
        start_time = now = time.perf_counter()
        self._remaining_backoff_waits = max(self._remaining_backoff_waits - 1, 0)
        while not self._remaining_backoff_waits and now - start_time < _SPIN_SECONDS:
            os.sched_yield()
            previous_time, now = now, time.perf_counter()
            if now - previous_time > _CONTENDED_YIELD_SECONDS:
                self._remaining_backoff_waits = _BACKOFF_WAIT_COUNT
            if is_ready():
                return
        while not is_ready():
            if self.is_root and (failure := MPI.COMM_WORLD.improbe(tag=_FAILURE)):
                raise PeerFailure(*failure.recv())
            time.sleep(min((time.perf_counter() - start_time) / 8, _MAX_SLEEP_SECONDS))

    def allgather_values[T](self, value: T) -> list[T]:
        """Return the `value` of each process."""
        pickled_bytes, receive_sizes = pickle.dumps(value), array("q", [0] * self.size)
        self._wait_until(self._comm.Iallgather(array("q", [len(pickled_bytes)]), receive_sizes).Test)
        receive_buffer = _BlockBuffer(receive_sizes)
        self._wait_until(self._comm.Iallgatherv([_pad_to_blocks(pickled_bytes), _BLOCK], receive_buffer.message).Test)
        return [
            value if rank == self.rank else pickle.loads(buffer) for rank, buffer in enumerate(receive_buffer.segments)
        ]

    def broadcast_value(self, value: object) -> Any:
        return self.allgather_values(value if self.is_root else None)[0]

    def gather_values[T](self, value: T) -> list[T]:
        """Return the `value` of each process in the root process, and an empty list elsewhere."""
        pickled_bytes, receive_sizes = b"" if self.is_root else pickle.dumps(value), array("q", [0] * self.size)
        self._wait_until(self._comm.Igather(array("q", [len(pickled_bytes)]), receive_sizes).Test)
        receive_buffer = _BlockBuffer(receive_sizes)
        message = receive_buffer.message if self.is_root else None
        self._wait_until(self._comm.Igatherv([_pad_to_blocks(pickled_bytes), _BLOCK], message).Test)
        return [value, *map(pickle.loads, receive_buffer.segments[1:])] if self.is_root else []

    def exchange_buffers(self, buffers: Sequence[bytes]) -> list[memoryview]:
        """Send `buffers[rank]` to each rank, and return the buffer from each (an all-to-all)."""
        send_sizes, receive_sizes = array("q", map(len, buffers)), array("q", [0] * self.size)
        self._wait_until(self._comm.Ialltoall(send_sizes, receive_sizes).Test)
        send_buffer, receive_buffer = _BlockBuffer(send_sizes), _BlockBuffer(receive_sizes)
        for segment, buffer in zip(send_buffer.segments, buffers, strict=True):
            segment[:] = buffer
        self._wait_until(self._comm.Ialltoallv(send_buffer.message, receive_buffer.message).Test)
        return receive_buffer.segments

    # One window's exchange: start the sends and the reduction, receive from the neighbours, then wait for the requests.

    def start_send(self, rank: int, words: memoryview, objects: bytes) -> list[Any]:
        """Start sending to `rank`. `words` must not change until `wait_for_requests` returns."""
        requests = [self._comm.Isend([words, MPI.INT64_T], rank, _WORDS)]
        return [*requests, self._comm.Isend(objects, rank, _OBJECTS)] if objects else requests

    def start_minimum_reduction(self, values: array[int]) -> Any:
        """Start an in-place all-reduce of `values` with the minimum operator."""
        return self._comm.Iallreduce(MPI.IN_PLACE, [values, MPI.INT64_T], MPI.MIN)

    def receive_words(self, rank: int) -> memoryview:
        """Receive the words from `rank`. The view is valid until the next call."""
        word_count = self._probe_size(rank, _WORDS) // 8
        if word_count > len(self._receive_buffer):
            self._receive_buffer = array("q", bytes(16 * word_count))
        words = memoryview(self._receive_buffer)[:word_count]
        self._wait_until(self._comm.Irecv([words, MPI.INT64_T], rank, _WORDS).Test)
        return words

    def receive_objects(self, rank: int) -> bytearray:
        pickled_bytes = bytearray(self._probe_size(rank, _OBJECTS))
        self._wait_until(self._comm.Irecv(pickled_bytes, rank, _OBJECTS).Test)
        return pickled_bytes

    def _probe_size(self, rank: int, tag: int) -> int:
        self._wait_until(lambda: self._comm.Iprobe(rank, tag, self._status))
        return self._status.Get_count()

    def wait_for_requests(self, requests: list[Any]) -> None:
        self._wait_until(lambda: MPI.Request.Testall(requests))

    def report_failure(self, status: int, message: str) -> NoReturn:
        """Send `status` and `message` to the root process, which reports them and aborts all processes."""
        self._wait_until(MPI.COMM_WORLD.isend((status, message), 0, _FAILURE).Test)
        while True:
            self._wait_until(lambda: MPI.COMM_WORLD.Iprobe(0, _FAILURE))

    def abort(self, status: int) -> NoReturn:
        """Abort all processes with the exit status `status`, suppressing MPI's own error message."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        MPI.COMM_WORLD.Abort(status)


def _pad_to_blocks(payload_bytes: bytes) -> bytes:
    return payload_bytes + bytes(-len(payload_bytes) % _BLOCK_BYTES)


class _BlockBuffer:
    """The buffer of a collective operation: a segment of `sizes[rank]` bytes for each rank, aligned to blocks."""

    def __init__(self, sizes: Sequence[int]) -> None:
        block_counts = [-(-segment_size // _BLOCK_BYTES) for segment_size in sizes]
        *offsets, total_size = accumulate((block_count * _BLOCK_BYTES for block_count in block_counts), initial=0)
        buffer_view = memoryview(bytearray(total_size))
        self.message = [buffer_view, block_counts, _BLOCK]
        self.segments = [
            buffer_view[offset : offset + segment_size] for offset, segment_size in zip(offsets, sizes, strict=True)
        ]
