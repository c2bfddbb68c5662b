"""Converts Chakra execution traces, one file per rank, to programs."""

import hashlib
import json
import math
import os
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.params import integer, number
from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.programs.operation_table import OperationTable
from merlinpy.traffic.programs.program import ARRIVED, NO_STREAM, Program
from merlinpy.traffic.replay.astra_system import AstraSystem
from merlinpy.traffic.replay.chakra_file import read_attributes, read_nodes
from merlinpy.traffic.replay.params import WorkloadOptions
from merlinpy.traffic.replay.process_groups import ProcessGroups, parse_groups, read_group_file
from merlinpy.traffic.replay.workload import CallFactory, Workload

_INVALID, _METADATA, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 0, 1, 4, 5, 6, 7
_OPERATIONS = (
    *("allreduce", "reduce", "allgather", "gather", "scatter", "broadcast", "alltoall", "reduce_scatter"),
    *("reduce_scatter", "barrier"),
)
_USED_ATTRIBUTES = frozenset(
    ("is_cpu_op", "num_ops", "tensor_size", "pg_name", "involved_dim", "stream")
    + ("comm_type", "comm_size", "comm_src", "comm_dst", "comm_tag")
)
# ASTRA-sim's three slots. A capture's device streams follow them.
_HOST_STREAM, _COMPUTE_STREAM, _COMMUNICATION_STREAM = range(3)
_MIN_COMPUTE_TIME = 1000  # ps, as in ASTRA-sim
_H100_FLOPS, _H100_MEMORY_BW = 989e12, 3.35e12
_RANK_FILE = re.compile(r"(?P<prefix>.*)\.(?P<rank>\d{1,9})\.et(\.gz)?", re.DOTALL)
_parse_size = integer(0, units.MAX_TIME // 8)


class _Node(NamedTuple):
    id: int
    name: str
    type: int
    dependencies: set[int]
    duration: int  # in ps
    attributes: dict[str, Any]
    groups: dict[str, tuple[int, ...]] | None  # those that a metadata node defines


class ChakraWorkload(Workload):
    TITLE: ClassVar[str] = "Chakra"
    OPTION_NAMES: ClassVar[tuple[str, ...]] = (
        *("algorithm", "comm_groups", "system_file", "logical_dims"),
        *("overlap_communication", "peak_flops", "memory_bw"),
    )

    def __init__(self, path: str) -> None:
        match = _RANK_FILE.fullmatch(path)
        self.prefix = match["prefix"] if match else path
        self._paths = [path] if os.path.isfile(path) and not match else self._find_rank_files()
        self.system = AstraSystem()
        super().__init__(path, len(self._paths))

    def _find_rank_files(self) -> list[str]:
        directory, stem = os.path.split(self.prefix)
        try:
            names = sorted(os.listdir(directory or "."), reverse=True)
        except OSError:
            names = []
        matches = filter(None, map(_RANK_FILE.fullmatch, names))
        paths = {int(match["rank"]): os.path.join(directory, match[0]) for match in matches if match["prefix"] == stem}
        if not paths and os.path.isdir(self.prefix):
            raise ConfigError(f"{self.prefix} is a directory. Add the PREFIX of its Chakra files PREFIX.RANK.et.")
        if not paths:
            raise ConfigError(f"there is no file {self.prefix}, and no Chakra file {self.prefix}.0.et.")
        for rank in range(len(paths)):
            if rank not in paths:
                raise self.make_missing_error(rank, f"there is one for rank {max(paths)}")
        return [paths[rank] for rank in range(len(paths))]

    def make_missing_error(self, rank: int, reason: str) -> ConfigError:
        return ConfigError(f"the file {self.prefix}.{rank}.et of rank {rank} is missing: {reason}.")

    def list_files(self) -> list[str]:
        return self._paths

    def read_programs(self, rank_count: int, options: WorkloadOptions) -> list[Program]:
        if rank_count > len(self._paths):
            raise self.make_missing_error(len(self._paths), f"the job has {rank_count:,} ranks")
        if rank_count < len(self._paths):
            raise ConfigError(
                f"{self.prefix} has files for {len(self._paths):,} ranks, and the job has {rank_count:,}."
            )
        converter = _TraceConverter(self, rank_count, options)
        programs = [converter.convert_trace(rank, path) for rank, path in enumerate(self._paths)]
        converter.check_messages()
        self.notes += [f"{node_count:,} {text}" for text, node_count in converter.quirk_counts.items()]
        return programs


class _TraceConverter:
    def __init__(self, workload: ChakraWorkload, rank_count: int, options: WorkloadOptions) -> None:
        self._workload = workload
        self._system = system = workload.system
        self._rank_count = rank_count
        self._overlaps_communication = options.overlap_communication
        self._calls = CallFactory(options.algorithm)
        self._groups = ProcessGroups(rank_count, system, workload.make_missing_error)
        self._file_groups = read_group_file(options.comm_groups) if options.comm_groups else {}
        self._uses_roofline = bool(options.peak_flops or options.memory_bw or system.uses_roofline)
        self._peak_flops = options.peak_flops or system.peak_flops or _H100_FLOPS
        self._memory_bw = float(options.memory_bw / 8) if options.memory_bw else system.memory_bw or _H100_MEMORY_BW
        self._tags: dict[int, dict[int, int]] = {}  # the matching tag for each tag and size
        self._surplus_sends: Counter[tuple[int, int, int, int]] = Counter()  # by source, destination, tag and size
        self.quirk_counts: Counter[str] = Counter()
        self._nodes_by_record: dict[bytes, _Node] = {}
        self._tables: dict[bytes, OperationTable] = {}  # by digest
        # The state of the current rank.
        self._collectives: dict[Hashable, tuple[CollectiveCall, int]] = {}  # the call and stream, by attributes
        self._rank = 0
        self._program = Program()
        self._named_groups: dict[str, tuple[int, ...]] = {}
        self._streams: dict[object, int] = {}

    def convert_trace(self, rank: int, path: str) -> Program:
        """Operations are in order of node id, which is the order in which ready nodes start."""
        self._rank, self._program, self._named_groups, self._streams = rank, Program(), dict(self._file_groups), {}
        self._collectives = {}
        nodes = list(read_nodes(path, partial(_parse_node, path), self._nodes_by_record))
        for node in nodes:
            if node.groups:
                self._named_groups |= node.groups
        nodes.sort(key=attrgetter("id"))
        indexes: dict[int, int] = {}
        for node in nodes:
            try:
                if node.id in indexes:
                    raise ConfigError("another node has the same id.")
                indexes[node.id] = self._add_node(node)
            except ConfigError as error:
                raise ConfigError(f"{path}, node {node.id} ({node.name!r}): {error}") from None
        for node in nodes:
            for prerequisite in node.dependencies:
                if prerequisite in indexes:
                    self._program.add_dependency(indexes[node.id], indexes[prerequisite])
                elif prerequisite:  # a dependency on 0 marks the root of a thread
                    self.quirk_counts["dependencies name no node, and were dropped."] += 1
        with prefix_errors(path):
            digest = _compute_digest(self._program.table)
        # The flow level simulates only one of several equivalent ranks, which must share their operations.
        self._program.table = self._tables.setdefault(digest, self._program.table)
        return self._program

    def _get_stream(self, node: _Node, slot: int) -> int:
        """Return the node's recorded device stream, or else ASTRA-sim's `slot`."""
        if device_stream := node.attributes.get("stream"):
            return self._get_stream_index(("device", device_stream))
        return slot

    def _get_stream_index(self, key: object) -> int:
        return self._streams.setdefault(key, _COMMUNICATION_STREAM + 1 + len(self._streams))

    def _add_node(self, node: _Node) -> int:
        program, duration = self._program, max(node.duration, _MIN_COMPUTE_TIME)
        if duration > units.MAX_TIME:
            raise ConfigError("its duration is past the limit of 1,000,000 s.")
        if node.type in (_INVALID, _METADATA):
            return program.add_compute(0, NO_STREAM, node.name, "host")
        if node.attributes.get("is_cpu_op"):
            return program.add_compute(duration, _HOST_STREAM, node.name, "host")
        if node.type == _COMPUTE:
            return program.add_compute(self._get_compute_time(node), self._get_stream(node, _COMPUTE_STREAM), node.name)
        if node.type in (_SEND, _RECEIVE, _COLLECTIVE) and not self._system.is_replay_only:
            index = self._add_collective(node) if node.type == _COLLECTIVE else self._add_message(node)
            if index is not None:
                return index
            self.quirk_counts["communication node(s) have no known peers, and last their recorded time."] += 1
        return program.add_compute(duration, self._get_stream(node, _COMMUNICATION_STREAM), node.name, "communication")

    def _get_compute_time(self, node: _Node) -> int:
        if "num_ops" not in node.attributes or self._system.is_replay_only:
            return max(node.duration, _MIN_COMPUTE_TIME)
        flop_count, byte_count = (number(node.attributes.get(name, 0)) for name in ("num_ops", "tensor_size"))
        if not self._uses_roofline:
            if node.duration or not flop_count or self._system.path:
                return max(node.duration, _MIN_COMPUTE_TIME)
            self.quirk_counts["compute node(s) have no duration, so an H100's roofline times them (peak_flops)."] += 1
        seconds = max(flop_count / self._peak_flops, byte_count / self._memory_bw) if byte_count > 0 else 0
        return min(math.floor(seconds * 1e12), units.MAX_TIME)

    def _get_members(self, node: _Node) -> Sequence[int]:
        attributes = node.attributes
        flags = attributes.get("involved_dim", ())
        if not isinstance(flags, tuple):
            raise ConfigError(f"involved_dim must be a list of booleans, not {flags!r}.")
        return self._groups.get_members(self._rank, str(attributes.get("pg_name", "")), self._named_groups, flags)

    def _add_collective(self, node: _Node) -> int | None:
        """Return None if the other ranks of the collective were not captured."""
        if self._rank_count == 1 and node.duration:
            return None
        key = tuple(node.attributes.items())
        if key not in self._collectives:
            self._collectives[key] = self._parse_collective(node)
        return self._program.add_collective(*self._collectives[key], node.name)

    def _parse_collective(self, node: _Node) -> tuple[CollectiveCall, int]:
        with prefix_errors("comm_type"):
            operation = _OPERATIONS[integer(0, len(_OPERATIONS) - 1)(node.attributes.get("comm_type", 0))]
        members = self._get_members(node)
        with prefix_errors("comm_size"):
            input_size = 0 if operation == "barrier" else _parse_size(node.attributes.get("comm_size", 0))
            size = _parse_size(input_size * len(members)) if operation in ("allgather", "gather") else input_size
        slot = self._get_stream_index(id(members)) if self._overlaps_communication else _COMMUNICATION_STREAM
        return self._calls.get_call(operation, size, members), self._get_stream(node, slot)

    def _add_message(self, node: _Node) -> int | None:
        """Return None if the peer is unknown. PyTorch's converter omits it, but a group of two ranks implies it."""
        attributes, rank, is_send = node.attributes, self._rank, node.type == _SEND
        peer = attributes.get("comm_dst" if is_send else "comm_src")
        if peer is None:
            if self._rank_count == 1 or len(members := self._get_members(node)) != 2:
                return None
            peer = sum(members) - rank
        peer, tag, size = (
            integer(0)(peer),
            integer()(attributes.get("comm_tag", 0)),
            _parse_size(attributes.get("comm_size", 0)),
        )
        if peer >= self._rank_count:
            raise self._workload.make_missing_error(peer, "it is this node's peer")
        # Messages also match by size, as in ASTRA-sim.
        tags_by_size = self._tags.setdefault(tag, {})
        matching_tag = tags_by_size.setdefault(size, tag % 2**32 + (len(tags_by_size) << 32))
        self._surplus_sends[(rank, peer, tag, size) if is_send else (peer, rank, tag, size)] += 1 if is_send else -1
        if not is_send:
            return self._program.add_receive(peer, matching_tag, NO_STREAM, node.name)
        stream = self._get_stream(node, NO_STREAM if self._overlaps_communication else _COMMUNICATION_STREAM)
        return self._program.add_send(peer, size, matching_tag, stream, node.name, ARRIVED)

    def check_messages(self) -> None:
        for (src, dst, tag, size), surplus_count in self._surplus_sends.items():
            if surplus_count:
                paths = self._workload.list_files()
                raise ConfigError(
                    f"mismatched messages of {size:,} B with tag {tag}: {paths[src]} sends {abs(surplus_count):,} "
                    f"{'more' if surplus_count > 0 else 'fewer'} to rank {dst} than {paths[dst]} receives "
                    f"from rank {src}."
                )


def _parse_node(path: str, message: Any) -> _Node:
    name, groups = message.name.decode(errors="replace"), None
    if message.type == _METADATA and b"pg_name" in (text := message.inputs.values):
        try:
            entries = json.loads(text[text.index(b"[{") : text.rindex(b"}]") + 2])
            groups = parse_groups({str(entry["pg_name"]): entry["ranks"] for entry in entries})
        except ValueError, KeyError, TypeError, RecursionError:
            raise ConfigError(
                f"{path}, node {message.id} ({name!r}): its list of process groups is malformed."
            ) from None
    attributes = read_attributes(message, _USED_ATTRIBUTES)
    # A control dependency of the node 0 on itself also marks the root of a thread.
    dependencies = {*message.data_dependencies, *(id_ for id_ in message.control_dependencies if id_ or message.id)}
    return _Node(message.id, name, message.type, dependencies, 10**6 * message.duration_us, attributes, groups)


def _compute_digest(table: OperationTable) -> bytes:
    """Return a hash that is equal for tables that differ only in their peers and groups. Refuse a dependency cycle."""
    dependencies, type_numbers = table.get_dependency_index(), defaultdict[Any, int](count().__next__)
    digest = hashlib.blake2b(array("i", map(type_numbers.__getitem__, table.types)))
    columns: list[Any] = [table.values, table.tags, table.operands, dependencies.offsets, dependencies.dependents]
    for column in columns:
        digest.update(column)
    types = list(map(attrgetter("kind", "name", "category", "stream", "completion"), type_numbers))
    calls = [(call.operation, call.size, call.algorithm, call.options, len(call.members)) for call in table.calls]
    digest.update(repr((types, calls, table.call_groups)).encode())
    return digest.digest()
