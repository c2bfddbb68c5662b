"""Ember's messages between processes.

All packets of a message share one MpiRequest, which also travels both ways in a rendezvous. The sender's and the
receiver's process therefore each keep a copy, and packets carry only its identity.
"""

from typing import TYPE_CHECKING, Any

from merlinpy.engine.request import Request
from merlinpy.traffic.ember.mpi_request import ACK, EAGER, RDMA_GET, READY_TO_SEND
from merlinpy.traffic.ember.mpi_request import MpiRequest as MpiRequest

if TYPE_CHECKING:
    from merlinpy.parallel.process_directory import ProcessDirectory

_MIN_PRUNE_SIZE = 1024


class RequestHeader(tuple[Any, ...]):
    """The serialized MpiRequest: its identity, the state of its protocol phase, its payload and its arguments."""


class RequestRegistry:
    def __init__(self, directory: ProcessDirectory) -> None:
        self._directory = directory
        self._active: dict[tuple[object, ...], MpiRequest] = {}  # by job, source, destination and sequence number
        self._replicas: set[MpiRequest] = set()  # requests whose sender is remote
        self._prune_size = _MIN_PRUNE_SIZE

    def encode_request(self, request: Request) -> RequestHeader:
        mpi_request: MpiRequest = request.payload
        identity = (mpi_request.src, mpi_request.dest, mpi_request.sequence_number)
        # Keep the request if a reply, or the packet itself, will return to this process.
        if mpi_request.protocol_phase in (READY_TO_SEND, RDMA_GET) or self._directory.is_local(request.address):
            self._register_request((self._directory.get_job_key(request.address), *identity), mpi_request)
        phase_state = (mpi_request.protocol_phase, mpi_request.target_rank, mpi_request.bits, mpi_request.host_times)
        return RequestHeader(
            (*identity, *phase_state, mpi_request.payload, mpi_request.size, mpi_request.tag, mpi_request.context)
        )

    def decode_request(self, request: Request, header: RequestHeader) -> MpiRequest | RequestHeader:
        if not self._directory.is_local(request.address):
            return header
        src, dest, sequence_number, protocol_phase, target_rank, bits, host_times, payload, *arguments = header
        request_key = (self._directory.get_job_key(request.address), src, dest, sequence_number)
        mpi_request = self._active.get(request_key)
        if mpi_request is None:
            mpi_request = MpiRequest(src, dest, *arguments)
            mpi_request.sequence_number, mpi_request.payload = sequence_number, payload
            self._register_request(request_key, mpi_request)
            self._replicas.add(mpi_request)
        if mpi_request.protocol_phase != protocol_phase or mpi_request.bits == 0:
            mpi_request.begin_phase(protocol_phase, target_rank, 0)
            mpi_request.bits, mpi_request.unsent_bits, mpi_request.host_times = bits, 0, host_times
        return mpi_request

    def _register_request(self, request_key: tuple[object, ...], mpi_request: MpiRequest) -> None:
        if len(self._active) >= self._prune_size:
            self._active = {
                request_key: request for request_key, request in self._active.items() if not self._is_complete(request)
            }
            self._replicas.intersection_update(self._active.values())
            self._prune_size = _MIN_PRUNE_SIZE + 2 * len(self._active)
        self._active[request_key] = mpi_request

    def _is_complete(self, mpi_request: MpiRequest) -> bool:
        """Whether no more packets of `mpi_request` can enter this process."""
        if mpi_request.protocol_phase == ACK and mpi_request in self._replicas:
            return True
        return mpi_request.protocol_phase in (EAGER, ACK) and mpi_request.arrived_bits == mpi_request.bits
