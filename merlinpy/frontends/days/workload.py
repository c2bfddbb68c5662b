"""Expands a Days config's flows, sets and collectives into single flows, with Days' ids."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.components import TrafficSpec, create_traffic_spec
from merlinpy.frontends.days.topology import DaysTopology
from merlinpy.frontends.days.version import sort_flow_entries

type Pairs = list[tuple[int, int]]


@dataclass(slots=True)
class PlannedFlow:
    """One flow. `source` and `sink` are hosts."""

    entry: str  # the config entry's name, for error messages
    id: int
    source: int
    sink: int
    traffic: TrafficSpec
    routing: str
    size: int | None
    stream: int
    priority: int = 0
    path: list[int] | None = None
    after: list[int] = field(default_factory=list)


class CollectiveFlows(NamedTuple):
    """The flows of one collective."""

    kind: str
    rank_count: int
    size: int | None
    ids: range


class Workload:
    def __init__(self, config: keys.Config, topology: DaysTopology, notes: list[str]) -> None:
        self.flows: list[PlannedFlow] = []
        self.collectives: list[CollectiveFlows] = []
        self._topology = topology
        self._notes = notes
        self._policy = config.routing.policy if config.routing else None
        self._next_id = 0
        self._entry = ""
        self._dependents: list[tuple[PlannedFlow, int]] = []  # (flow, dependent flow id) pairs from starts_before
        self._flow_set_rng = random.Random(config.seed)
        self._collective_rng = random.Random(f"{config.seed} collectives")
        if self._policy == "FatTreeEcmp" and (config.topology is None or config.topology.category != "FatTree"):
            raise ConfigError("routing: policy: FatTreeEcmp needs a FatTree topology.")
        tables: list[tuple[str, list[Any], Callable[[Any, TrafficSpec], None]]] = [
            ("flow", config.flow, self._expand_flow),
            ("flow_set", config.flow_set, self._expand_flow_set),
            ("collective", config.collective, self._expand_collective),
            ("collective_set", config.collective_set, self._expand_collective_set),
        ]
        for name, entries, expand_entry in tables:
            is_sorted = name == "flow" and config.days_version == 2
            for index in sort_flow_entries(config) if is_sorted else range(len(entries)):
                self._entry, entry = f"{name}: entry {index + 1}", entries[index]
                with prefix_errors(self._entry):
                    self._check_policy(entry)
                    expand_entry(entry, create_traffic_spec(entry, config, notes))
        flows_by_id = {flow.id: flow for flow in self.flows}
        for flow, dependent_id in self._dependents:
            if dependent_id not in flows_by_id:
                raise ConfigError(f"{flow.entry}: starts_before: there is no flow {dependent_id}.")
            flows_by_id[dependent_id].after.append(flow.id)

    def _check_policy(self, entry: keys.FlowEntry) -> None:
        has_path = isinstance(entry, keys.Flow) and entry.path
        if self._policy and (entry.routing or has_path or isinstance(entry, keys.CollectiveEntry)):
            raise ConfigError("[routing] policy excludes a flow's own routing or path, and collectives.")

    def _allocate_ids(self, id_count: int, first_id: int | None = None, key: str = "first_flow_id") -> range:
        if first_id is not None and first_id < self._next_id:
            raise ConfigError(f"{key}: {first_id} is too low. Earlier entries have the ids below {self._next_id}.")
        if len(self.flows) + id_count > keys.MAX_FLOWS:
            raise ConfigError(f"the config has more flows than the limit of {keys.MAX_FLOWS:,}.")
        start_index = self._next_id if first_id is None else first_id
        self._next_id = start_index + id_count
        return range(start_index, self._next_id)

    def _check_host(self, host: int) -> None:
        if host not in self._topology.switch_by_host:
            hosts = self._topology.hosts
            host_list = ", ".join(map(str, hosts[:16])) + (", ..." if len(hosts) > 16 else "")
            raise ConfigError(f"{host} is not a host. The hosts are {host_list}.")

    def _add_flow(
        self,
        entry: keys.FlowEntry,
        traffic: TrafficSpec,
        flow_id: int,
        pair: tuple[int, int],
        path: list[int] | None = None,
    ) -> PlannedFlow:
        for host in pair:
            self._check_host(host)
        routing = self._policy or entry.routing or "ShortestPath"
        if routing == "PathFromConfig" and path is None:
            self._notes.append("Flows with PathFromConfig and no path take the shortest path.")
            routing = "ShortestPath"
        flow = PlannedFlow(self._entry, flow_id, *pair, traffic, routing, entry.traffic.size, flow_id, path=path)
        if isinstance(entry, keys.DependentFlowEntry):
            flow.priority = entry.priority
            flow.after += entry.starts_after or ()
            self._dependents += [(flow, dependent_id) for dependent_id in entry.starts_before or ()]
        self.flows.append(flow)
        return flow

    def _expand_flow(self, entry: keys.Flow, traffic: TrafficSpec) -> None:
        source, sink = entry.graph[0]
        self._add_flow(entry, traffic, self._allocate_ids(1, entry.flow_id, "flow_id")[0], (source, sink), entry.path)

    def _expand_flow_set(self, entry: keys.FlowSet, traffic: TrafficSpec) -> None:
        flow_ids = self._allocate_ids(entry.flow_count, entry.first_flow_id)
        for flow_id, pair in zip(flow_ids, self._create_pairs(entry.pairing, entry.flow_count), strict=True):
            self._add_flow(entry, traffic, flow_id, pair)

    def _create_pairs(self, pairing: str, pair_count: int) -> Pairs:
        hosts, leaf_count = self._topology.hosts, self._topology.leaf_count
        host_count = len(hosts)
        if host_count < 2:
            raise ConfigError("a set of flows needs two hosts.")
        if pairing == "Random" and host_count == leaf_count:
            return [(source, sink) for source, sink in (self._flow_set_rng.sample(hosts, 2) for _ in range(pair_count))]
        if pair_count > host_count:
            raise ConfigError(f"flow_count: each of the {host_count} hosts is the source of at most one flow of a set.")
        if pairing == "Random":
            hosts = self._flow_set_rng.sample(hosts, host_count)
            return [(hosts[i], hosts[(i + host_count // 2) % host_count]) for i in range(pair_count)]
        hosts = sorted(hosts)
        if pairing == "SameSwitchNext":
            if host_count == leaf_count:
                raise ConfigError("pairing: SameSwitchNext needs at least two hosts on each switch.")
            return [(hosts[i], hosts[(i + leaf_count) % host_count]) for i in range(pair_count)]
        if leaf_count % 2:
            raise ConfigError(
                f"pairing: SwitchOffsetHalf needs an even number of switches with hosts, not {leaf_count}."
            )
        return [(hosts[i], hosts[i - i % leaf_count + (i + leaf_count // 2) % leaf_count]) for i in range(pair_count)]

    def _expand_collective(self, entry: keys.Collective, traffic: TrafficSpec) -> None:
        flow_count = entry.flow_count
        pairs = _zip_pairs(entry.sources, entry.sinks, flow_count)
        if entry.paths and (len(entry.paths) != flow_count or not all(entry.paths)):
            raise ConfigError(f"paths must have flow_count = {flow_count} lists, and none of them empty.")
        if not pairs and (rows := entry.paths or entry.graph):
            if len(rows) == flow_count:
                pairs = [(row[0], row[-1]) for row in rows]
            else:
                self._notes.append(f"{self._entry}: graph is not used, because it does not have flow_count pairs.")
        self._add_collective(entry, traffic, entry.first_flow_id, pairs, entry.paths)

    def _expand_collective_set(self, entry: keys.CollectiveSet, traffic: TrafficSpec) -> None:
        collective_count = entry.collective_count
        for key, rows in (("sources", entry.sources), ("sinks", entry.sinks)):
            if rows and len(rows) != collective_count:
                raise ConfigError(f"{key} has {len(rows)} lists, and collective_count is {collective_count}.")
        if collective_count * entry.flow_count > keys.MAX_FLOWS:
            raise ConfigError(f"the set has more flows than the limit of {keys.MAX_FLOWS:,}.")
        for i in range(collective_count):
            sources, sinks = (rows[i] if rows else None for rows in (entry.sources, entry.sinks))
            pairs = _zip_pairs(sources, sinks, entry.flow_count)
            self._add_collective(entry, traffic, None if i else entry.first_flow_id, pairs, None)

    def _add_collective(
        self,
        entry: keys.CollectiveEntry,
        traffic: TrafficSpec,
        first_id: int | None,
        pairs: Pairs,
        paths: list[list[int]] | None,
    ) -> None:
        kind, flow_count, size_bytes = entry.collective_type, entry.flow_count, entry.traffic.size
        is_ring = kind == "RingAllReduce"
        flow_ids = self._allocate_ids(2 * flow_count * (flow_count - 1) if is_ring else flow_count, first_id)
        pairs = pairs or self._create_default_pairs(kind, flow_count)
        _check_collective_pairs(kind, pairs)
        if size_bytes is None and (is_ring or (kind == "Broadcast" and entry.flow_type == "TCP")):
            raise ConfigError(f"traffic: a {entry.flow_type} {kind} needs a size, not a duration.")
        start_index = len(self.flows)
        if is_ring:
            self._add_ring(entry, traffic, flow_ids, pairs, paths)
        else:
            for i, pair in enumerate(pairs):
                self._add_flow(entry, traffic, flow_ids[i], pair, paths[i] if paths else None)
        for flow in self.flows[start_index:]:
            flow.stream = flow.id if kind == "Gather" else flow.source if kind == "AllReduce" else len(self.collectives)
        self.collectives.append(
            CollectiveFlows(kind, len({host for pair in pairs for host in pair}), size_bytes, flow_ids)
        )

    def _create_default_pairs(self, kind: str, pair_count: int) -> Pairs:
        hosts = self._topology.hosts
        if kind == "RingAllReduce":
            if pair_count != len(hosts):
                raise ConfigError(f"flow_count: a ring without sources and sinks must have all {len(hosts)} hosts.")
            return list(zip(hosts, hosts[1:] + hosts[:1], strict=True))
        if len(hosts) < 2:
            raise ConfigError("a collective without sources and sinks needs two hosts.")
        draw_index = self._collective_rng.randrange
        root_index = draw_index(len(hosts))
        peers = [hosts[(root_index + draw_index(1, len(hosts))) % len(hosts)] for _ in range(pair_count)]
        return [(hosts[root_index], peer) if kind == "Broadcast" else (peer, hosts[root_index]) for peer in peers]

    def _add_ring(
        self,
        entry: keys.CollectiveEntry,
        traffic: TrafficSpec,
        flow_ids: range,
        pairs: Pairs,
        paths: list[list[int]] | None,
    ) -> None:
        """Add the flows of a ring: two all-gather passes, the second offset by one chunk."""
        from merlinpy.traffic.collectives.algorithm_registry import make_schedule

        rank_count, size_bytes = len(pairs), entry.traffic.size or 0
        if rank_count < 2 or size_bytes < rank_count:
            raise ConfigError("a RingAllReduce needs a flow_count of at least 2, and a size of at least that.")
        streams = make_schedule("allgather", "ring", rank_count).stages[0].streams
        sender_by_receiver = {stream.dst: stream.src for stream in streams}

        def get_flow_id(rank: int, round_index: int) -> int:
            phase_index, step_index = divmod(round_index, rank_count - 1)
            return flow_ids[(phase_index * rank_count + rank) * (rank_count - 1) + step_index]

        for stream in streams:
            rank, path = stream.src, paths[stream.src] if paths else None
            for round_index in range(2 * stream.message_count):
                phase_index, step_index = divmod(round_index, stream.message_count)
                (block_index,) = stream.get_blocks(step_index)
                flow = self._add_flow(entry, traffic, get_flow_id(rank, round_index), pairs[rank], path)
                is_last_chunk = (block_index + phase_index) % rank_count == rank_count - 1
                flow.size = size_bytes // rank_count + (size_bytes % rank_count if is_last_chunk else 0)
                if round_index:
                    flow.after += [get_flow_id(peer, round_index - 1) for peer in (rank, sender_by_receiver[rank])]


def _zip_pairs(sources: list[int] | None, sinks: list[int] | None, flow_count: int) -> Pairs:
    if not sources and not sinks:
        return []
    if not sources or not sinks:
        raise ConfigError("give both sources and sinks, or neither.")
    if not len(sources) == len(sinks) == flow_count:
        raise ConfigError(f"there are {len(sources)} sources and {len(sinks)} sinks, and flow_count is {flow_count}.")
    return list(zip(sources, sinks, strict=True))


def _check_collective_pairs(kind: str, pairs: Pairs) -> None:
    sources, sinks = ([pair[side_index] for pair in pairs] for side_index in (0, 1))
    if kind == "Broadcast" and len(set(sources)) > 1:
        raise ConfigError("the sources of a Broadcast must all be one host.")
    if kind == "Gather" and len(set(sinks)) > 1:
        raise ConfigError("the sinks of a Gather must all be one host.")
    if kind == "RingAllReduce" and sinks != sources[1:] + sources[:1]:
        raise ConfigError(
            "in a RingAllReduce each of the sinks must be the next of the sources, and the last the first."
        )
