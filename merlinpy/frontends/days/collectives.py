"""Expands the collectives of Days 2.0 into stages, by merlinpy's schedules."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.stages import Stage
from merlinpy.frontends.days.version2_keys import SpectrumX
from merlinpy.traffic.collectives.algorithm_registry import make_schedule

type FlowFactory = Callable[[int, int, int, int], int]  # (source, sink, bytes, priority) -> the id of a new flow


class CollectiveExpander:
    """`entries[r]` starts rank r, and `exits[r]` ends when all messages from and to rank r are acknowledged."""

    def __init__(
        self, entry: keys.Collective, entries: list[Stage], fabric: SpectrumX | None, create_flow: FlowFactory
    ) -> None:
        self._entry, self._fabric, self._create_flow = entry, fabric, create_flow
        self._hosts = entry.sources or []
        self._entries = dict(zip(self._hosts, entries, strict=True))
        self._exits = {host: Stage([stage]) for host, stage in self._entries.items()}
        self._chunks: defaultdict[tuple[int, int], list[Stage]] = defaultdict(list)  # by connection, for a rendezvous
        self.flow_stages: list[Stage] = []
        self.exits = list(self._exits.values())
        size = entry.traffic.size or 0
        if entry.collective_type == "AllToAll":
            self._expand_all_to_all(size)
        elif entry.collective_type == "NvlsAllReduce":
            self._expand_nvls(size)
        else:
            rings = entry.channels or [self._hosts]
            if any(sorted(ring) != sorted(self._hosts) for ring in rings):
                raise ConfigError("each of channels must list the hosts of sources.")
            if entry.chunk:
                size -= size % (len(rings) * len(self._hosts))
            for index, ring in enumerate(rings):
                self._expand_schedule(ring, (size + index) // len(rings), len(rings))

    def _get_schedule_options(self, hosts: Sequence[int]) -> dict[str, Any]:
        entry, rank_count = self._entry, len(hosts)
        kind = entry.collective_type
        if kind.startswith("Recursive") and rank_count.bit_count() != 1:
            raise ConfigError(f"a {kind} needs a power of two as its flow_count.")
        if kind == "SendRecv" and rank_count != 2:
            raise ConfigError("a SendRecv needs a flow_count of 2.")
        if kind == "Broadcast":
            if entry.root_rank is None or entry.root_rank >= rank_count:
                raise ConfigError(f"a Broadcast needs a root_rank below {rank_count}.")
            return {"root": hosts.index(self._hosts[entry.root_rank]), "segments": 1}
        if kind == "HierarchicalAllReduce":
            if not entry.dimensions or math.prod(entry.dimensions) != rank_count:
                raise ConfigError(f"a {kind} needs dimensions whose product is {rank_count}.")
            return {"group_size": entry.dimensions[0]}
        return {"TreeAllReduce": {"segments": entry.tree_channels // 2}, "SendRecv": {"segments": 1}}.get(kind, {})

    def _expand_schedule(self, hosts: Sequence[int], size: int, ring_count: int) -> None:
        operation, algorithm = keys.COLLECTIVE_TYPES[self._entry.collective_type]
        schedule = make_schedule(operation, algorithm, len(hosts), **self._get_schedule_options(hosts))
        sharing_count = ring_count if self._is_in_one_server(hosts) else 1
        sent_messages: defaultdict[tuple[int, int], deque[Stage]] = defaultdict(deque)
        receives: list[tuple[tuple[int, int], Stage]] = []
        for rank, host in enumerate(hosts):
            step_start = self._entries[host]
            for step in schedule.steps(rank, size):
                step_end = Stage([step_start])
                for peer, byte_count in step.sends:
                    message = self._add_message(host, hosts[peer], byte_count, step_start, sharing_count * byte_count)
                    sent_messages[rank, peer].append(message)
                    step_end.add_prerequisite(message)
                receives += [((peer, rank), step_end) for peer, _ in step.receives]
                step_start = step_end
            self._exits[host].add_prerequisite(step_start)
        for pair, step_end in receives:
            step_end.add_prerequisite(sent_messages[pair].popleft())

    def _expand_all_to_all(self, size: int) -> None:
        hosts, ranks = self._hosts, range(len(self._hosts))
        matrix = [[size // len(hosts)] * len(hosts)] * len(hosts)
        if self._entry.alltoall:
            from merlinpy.frontends.days.experts import draw_byte_matrix

            matrix = draw_byte_matrix(self._entry.alltoall, len(hosts))
        local_peers = [[p for p in ranks if p != r and self._is_in_one_server((hosts[r], hosts[p]))] for r in ranks]
        sent_bytes = [sum(matrix[rank][peer] for peer in local_peers[rank]) for rank in ranks]
        received_bytes = [sum(matrix[peer][rank] for peer in local_peers[rank]) for rank in ranks]
        is_load_model = self._fabric is not None and self._fabric.nvlink_delay_model == "load"
        for rank, peer in ((rank, peer) for rank in ranks for peer in ranks if rank != peer and matrix[rank][peer]):
            byte_count = matrix[rank][peer]
            port_bytes = (
                max(sent_bytes[rank], received_bytes[peer]) if is_load_model else byte_count * len(local_peers[rank])
            )
            message = self._add_message(hosts[rank], hosts[peer], byte_count, self._entries[hosts[rank]], port_bytes)
            self._exits[hosts[rank]].add_prerequisite(message)
            self._exits[hosts[peer]].add_prerequisite(message)

    def _expand_nvls(self, size: int) -> None:
        """The data of each head goes to the switch, is reduced chunk by chunk, and returns."""
        entry, fabric = self._entry, self._fabric
        if not (fabric and self._is_in_one_server(self._hosts) and entry.nvls_heads and entry.nvls_chunk_bytes):
            raise ConfigError("an NvlsAllReduce needs nvls_heads, nvls_chunk_bytes and hosts in one server.")
        head_bytes = -(-size // len(entry.nvls_heads))
        reduction_time = entry.reduce_ns + self._get_nvlink_time(min(head_bytes, entry.nvls_chunk_bytes))
        result = Stage(self._entries.values(), 2 * self._get_nvlink_delay(head_bytes, head_bytes) + reduction_time)
        for exit_stage in self.exits:
            exit_stage.add_prerequisite(result)

    def _is_in_one_server(self, hosts: Sequence[int]) -> bool:
        return self._fabric is not None and len({host // self._fabric.gpus_per_server for host in hosts}) == 1

    def _get_nvlink_time(self, byte_count: int) -> int:
        """Return the transmission time in picoseconds, rounded up to a nanosecond."""
        assert self._fabric is not None
        return -(-8 * 10**9 * byte_count // self._fabric.nvlink_rate_bps) * 1000

    def _get_nvlink_delay(self, byte_count: int, port_bytes: int) -> int:
        assert self._fabric is not None
        last_packet_bytes = min(byte_count, round(self._entry.traffic.pkt_size_dist.high))
        return 2 * self._fabric.nvlink_delay_ns + sum(map(self._get_nvlink_time, (port_bytes, last_packet_bytes)))

    def _add_message(self, source: int, sink: int, byte_count: int, start: Stage, port_bytes: int) -> Stage:
        """`port_bytes` are those that share the sender's NVLink port with the message, if it stays in a server."""
        if self._is_in_one_server((source, sink)):
            return Stage([start], self._get_nvlink_delay(byte_count, port_bytes))
        rendezvous, priority = self._entry.rendezvous, self._entry.priority
        if rendezvous is None:
            return self._add_flow([start], source, sink, byte_count, priority)
        chunks, message = self._chunks[source, sink], Stage([start])
        cts_priority = priority if rendezvous.cts_priority is None else rendezvous.cts_priority
        for offset in range(0, byte_count, rendezvous.chunk_bytes):
            is_slot_reused = len(chunks) >= rendezvous.slots
            free_slot = [Stage([chunks[-rendezvous.slots]], rendezvous.consume_ns)] if is_slot_reused else []
            cts = self._add_flow([self._entries[sink], *free_slot], sink, source, rendezvous.cts_bytes, cts_priority)
            chunk_bytes = min(rendezvous.chunk_bytes, byte_count - offset)
            chunks.append(self._add_flow([start, cts], source, sink, chunk_bytes, priority))
            message.add_prerequisite(chunks[-1])
        return message

    def _add_flow(self, prerequisites: list[Stage], source: int, sink: int, byte_count: int, priority: int) -> Stage:
        self.flow_stages.append(Stage(prerequisites, flow_id=self._create_flow(source, sink, byte_count, priority)))
        return self.flow_stages[-1]
