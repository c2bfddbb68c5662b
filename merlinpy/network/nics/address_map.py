"""The address map of one job."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import Request
from merlinpy.network.router.link_ends import BufferLimit

BROADCAST: Final = -1
"""The `dest` of an untimed message to all other endpoints of the job."""


@final
class JobAddressMap:
    """Network addresses and untimed-message queues, by endpoint id."""

    def __init__(self, job_id: int, key: object) -> None:
        self.key: Final = key  # identifies the job across processes
        self.job_id: Final = job_id
        self._addresses = vec[i64]()
        self._identity_count: i64 = 0  # ids below this equal their addresses, which avoids a table lookup
        self.all_addresses: Final[list[int]] = []
        self.endpoints: Final[list[int]] = []  # the ids, in the order of `all_addresses`
        self.untimed_queues: Final[defaultdict[int, deque[Request]]] = defaultdict(deque)
        self.input_limit: Final = BufferLimit()
        self._cached_endpoints: object = None
        self._cached_addresses: list[int] = []

    def add_endpoint(self, endpoint: i64, address: i64) -> None:
        if endpoint < len(self._addresses) and self._addresses[endpoint] >= 0:
            raise ConfigError(f"two endpoints of one job have the id {endpoint}. Give each job its own job_id.")
        while len(self._addresses) <= endpoint:
            self._addresses = append(self._addresses, -1)
        self._addresses[endpoint] = address
        addresses = self._addresses
        while self._identity_count < len(addresses) and addresses[self._identity_count] == self._identity_count:
            self._identity_count += 1
        self.all_addresses.append(address)
        self.endpoints.append(endpoint)

    def get_address(self, endpoint: i64) -> i64:
        if 0 <= endpoint < self._identity_count:
            return endpoint
        if endpoint < 0 or endpoint >= len(self._addresses) or self._addresses[endpoint] < 0:
            raise self._make_endpoint_error(endpoint)
        return self._addresses[endpoint]

    def _make_endpoint_error(self, endpoint: i64) -> ConfigError:
        return ConfigError(f"there is no endpoint {endpoint} to send to: the job has {len(self.endpoints)}.")

    def get_addresses(self, endpoints: Sequence[int] | None) -> list[int]:
        """Map `endpoints` (None: all) to addresses. Repeated calls with one range or tuple return the same list."""
        if endpoints is None:
            return self.all_addresses
        is_immutable = isinstance(endpoints, (range, tuple))
        if not is_immutable or (endpoints is not self._cached_endpoints and endpoints != self._cached_endpoints):
            self._cached_addresses = [int(self.get_address(endpoint)) for endpoint in endpoints]
            self._cached_endpoints = endpoints if is_immutable else None
        return self._cached_addresses

    def pop_untimed(self, endpoint: int) -> Request | None:
        """Remove and return the oldest untimed message for `endpoint`, if there is one."""
        queue = self.untimed_queues.get(endpoint)
        return queue.popleft() if queue else None

    def discard_untimed(self, endpoint: int) -> None:
        """Discard the untimed messages that `endpoint` has not received."""
        self.untimed_queues.pop(endpoint, None)

    def create_untimed_messages(self, request: Request, source_id: int, sender: int) -> list[UntimedMessage]:
        """Return one untimed message per recipient of `request`, sent by the endpoint `source_id`."""
        if request.dest != BROADCAST:
            self.get_address(request.dest)
            return [UntimedMessage(self, request.dest, request, sender)]
        request_source, size_in_bits, payload = request.src, request.size_in_bits, request.payload
        peer_ids = [endpoint for endpoint in self.endpoints if endpoint != source_id]
        return [
            UntimedMessage(self, peer_id, Request(BROADCAST, request_source, size_in_bits, payload), sender)
            for peer_id in peer_ids
        ]


@final
class UntimedMessage:
    """An untimed message from the component `sender`. Calling the object delivers the message."""

    def __init__(self, address_map: JobAddressMap, endpoint: int, request: Request, sender: int) -> None:
        self.address_map: Final = address_map
        self.endpoint: Final = endpoint
        self.request: Final = request
        self.sender: Final = sender

    def __call__(self) -> None:
        self.address_map.untimed_queues[self.endpoint].append(self.request)
