"""Flow-level estimates on any network, and packet-level simulation of the same transfers for comparison."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from merlinpy.api.presets.graph_traffic import PatternOptions, compute_demand
from merlinpy.api.script.topo_platform import topoPlatform
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.flow.engine import FlowEngine
from merlinpy.engine.flow.resource import Route
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.tools.cost.cost_model import CostModel
from merlinpy.traffic.collectives.cost.flow_cost_model import ROUTE_CACHE_SIZE
from merlinpy.traffic.collectives.cost.params import parse_seconds
from merlinpy.traffic.messages.params import parse_byte_count
from merlinpy.traffic.placement import Connectivity, JobPlacement

MAX_TRANSFERS = 2_000_000  # maximum number of transfers per traffic pattern


class Transfer(NamedTuple):
    src: int
    dst: int
    bytes: int
    start_s: float = 0.0


class FlowModel(CostModel):
    """A `CostModel` at the flow level, which also times plain transfers.

    A transfer is (source, destination, size) or (source, destination, size, start). Source and destination are endpoint
    ids, host names or node names.
    """

    def __init__(self, network: Any, network_interface: Any = None, **parameters: Any) -> None:
        super().__init__(network, network_interface, flow=True, **parameters)

    @cached_property
    def _placement(self) -> JobPlacement:
        if isinstance(self._topology, topoPlatform):  # avoids building the packet-level network
            hosts = self._topology.hosts
            return JobPlacement(len(hosts), lambda: Connectivity.from_hosts(hosts))
        assert self._testbed is not None
        rank = self._testbed.cost_models.rank
        return JobPlacement.from_job(rank._context.run_context, rank.nic.job(), rank.num_peers)

    @cached_property
    def _get_route(self) -> Callable[[int, int], Route]:
        if isinstance(self._topology, topoPlatform):
            platform, hosts = self._topology.platform, self._topology.hosts
            return lambda src, dst: platform.route(hosts[src], hosts[dst])
        assert self._testbed is not None
        return lru_cache(ROUTE_CACHE_SIZE)(self._testbed.routes.get_route)

    def get_endpoint_name(self, endpoint: int) -> str:
        """Return the name of the endpoint's host or node, with a ":index" suffix if the node has several endpoints."""
        router_index = self._placement.connectivity.router_by_endpoint[endpoint]
        name, local_endpoints = (
            self._placement.connectivity.names[router_index],
            self._placement.endpoints_by_router[router_index],
        )
        return name if len(local_endpoints) == 1 else f"{name}:{local_endpoints.index(endpoint)}"

    @cached_property
    def _endpoint_ids(self) -> dict[str, int]:
        return {self.get_endpoint_name(endpoint): endpoint for endpoint in range(self._placement.size)}

    def _resolve_endpoint(self, reference: Any) -> int:
        if not isinstance(reference, str) or (reference.isdecimal() and reference not in self._endpoint_ids):
            return params.integer(0, self._placement.size - 1)(reference)
        if reference not in self._endpoint_ids:
            suggestion = suggest_name(reference, list(self._endpoint_ids)[:5000])
            raise ConfigError(f"no endpoint is named {reference!r}. {suggestion}")
        return self._endpoint_ids[reference]

    def parse_transfers(self, transfers: Iterable[Sequence[Any]]) -> list[Transfer]:
        """Convert `transfers` to endpoint ids, bytes and seconds."""
        parsed_transfers = []
        for transfer in transfers:
            try:
                if not isinstance(transfer, Transfer):
                    src, dst, transfer_size, start_time = transfer if len(transfer) == 4 else (*transfer, 0)
                    src, dst = self._resolve_endpoint(src), self._resolve_endpoint(dst)
                    transfer = Transfer(src, dst, parse_byte_count(transfer_size), parse_seconds(start_time))
            except (TypeError, ValueError) as error:
                error_detail = error if isinstance(error, ConfigError) else "give (source, destination, size[, start])."
                raise ConfigError(f"the transfer {transfer!r}: {error_detail}") from None
            parsed_transfers.append(transfer)
        return parsed_transfers

    def route(self, src: int | str, dst: int | str) -> Route:
        return self._get_route(self._resolve_endpoint(src), self._resolve_endpoint(dst))

    @pause_collection()
    def transfer_times(self, transfers: Iterable[Sequence[Any]]) -> list[float]:
        """Return each transfer's finish time in seconds, under SimGrid's CM02 bandwidth sharing."""
        engine, get_route, topology = FlowEngine(), self._get_route, self._topology
        window_size = topology.platform.get_transfer_window() if isinstance(topology, topoPlatform) else math.inf
        flows = [
            engine.start_transfer(get_route(src, dst), size_bytes, None, window_size, start_time)
            for src, dst, size_bytes, start_time in self.parse_transfers(transfers)
        ]
        assert self._testbed is not None
        self._testbed.check_static_until(engine.run())
        return [flow.end for flow in flows]

    def packet_times(self, transfers: Iterable[Sequence[Any]]) -> list[float]:
        """Return each transfer's finish time in a packet-level run, where an endpoint sends its messages serially."""
        parsed_transfers = self.parse_transfers(transfers)
        finish_times = [0.0] * len(parsed_transfers)
        indices_by_sender: list[list[int]] = [[] for _ in range(self._placement.size)]
        receive_counts = [0] * self._placement.size
        for index, transfer in sorted(enumerate(parsed_transfers), key=lambda pair: pair[1].start_s):
            indices_by_sender[transfer.src].append(index)
            receive_counts[transfer.dst] += 1

        def receive_messages(rank: Any) -> Iterator[Any]:
            for _ in range(receive_counts[rank.rank]):
                yield (receive_operation := rank.recv())
                finish_times[receive_operation.result.data] = rank.now / 10**12

        def run_rank(rank: Any) -> Iterator[Any]:
            receive_task = rank.start(receive_messages(rank))
            for index in indices_by_sender[rank.rank]:
                _, dst, size_bytes, start_time = parsed_transfers[index]
                yield rank.sleep(f"{max(round(start_time * 10**12) - rank.now, 0)}ps")
                yield rank.send(dst, size_bytes, data=index)
            yield receive_task

        assert self._testbed is not None
        self._testbed.run_program(run_rank)
        return finish_times

    def trace(self, path: str | os.PathLike[str], time_unit: str | None = None, speedup: float = 1) -> list[Transfer]:
        """Return the messages of a trace file, sorted by sender and then by time."""
        from merlinpy.traffic.trace_file import read_trace

        messages = read_trace(os.fspath(path), self._placement, time_unit, speedup)
        self.notes += messages.notes
        row_bounds = pairwise(messages.sender_offsets.tolist())
        senders = (sender for sender, bounds in enumerate(row_bounds) for _ in range(*bounds))
        columns = messages.dst, -(-messages.bits // 8), messages.time / 10**12
        return list(map(Transfer, senders, *(column.tolist() for column in columns), strict=True))

    def pattern(self, traffic: str | None, size: Any, **options: Any) -> list[Transfer]:
        """Return transfers that split `size` per endpoint as the pattern does. `options` are as in `merlinpy run`."""
        pattern_options = params.parse_params(PatternOptions, {"traffic": traffic, **options})
        connectivity, endpoint_count = self._placement.connectivity, self._placement.size - self._idle_node_count
        router_indices = connectivity.router_by_endpoint[:endpoint_count]
        placement = JobPlacement(endpoint_count, lambda: connectivity._replace(router_by_endpoint=router_indices))
        demand, size = compute_demand(placement, pattern_options), parse_byte_count(size)
        self.notes += demand.notes
        if sum(len(demand.groups[group]) for row in demand.rows for group in row.groups) > MAX_TRANSFERS:
            raise ConfigError(f"the pattern makes more transfers than the limit of {MAX_TRANSFERS:,}.")
        transfers = []
        for src, row in enumerate(demand.rows):
            for group, fraction in zip(row.groups, row.fractions, strict=True):
                destinations = [dst for dst in demand.groups[group] if dst != src and fraction]
                # Start with the successor of `src`, to avoid an artificial incast at the packet level.
                destinations.sort(key=lambda dst: (dst - src) % endpoint_count)
                transfers += [
                    Transfer(src, int(dst), round(size * fraction / len(destinations))) for dst in destinations
                ]
        return transfers
