"""The program of one rank."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.messages.arguments import parse_bytes, parse_picoseconds, parse_tag
from merlinpy.traffic.messages.matching import ANY as ANY
from merlinpy.traffic.programs.operation_table import ARRIVED as ARRIVED
from merlinpy.traffic.programs.operation_table import COLLECTIVE, COMPUTE, RECEIVE, SEND, OperationTable
from merlinpy.traffic.programs.operation_table import NO_STREAM as NO_STREAM
from merlinpy.traffic.programs.operation_table import RECEIVED as RECEIVED
from merlinpy.traffic.programs.operation_table import TRANSMITTED as TRANSMITTED

DEFAULT_CATEGORIES: Final = ("compute", "communication", "host", "receive")


@final
class Program:
    """Operations with dependencies. Each `add_` method returns the index of its operation, and implies no order.

    A stream runs one operation at a time, the ready ones in order of index. Each instant of the rank's time counts
    towards the first of `categories` that has an operation in progress.
    """

    def __init__(self, categories: Sequence[str] = DEFAULT_CATEGORIES) -> None:
        self.table = OperationTable(tuple(categories))
        self.peers: list[int] = []
        self.groups: list[Sequence[int]] = []
        self._peer_indexes: dict[int, int] = {}
        self._group_indexes: dict[Sequence[int], int] = {}
        self._call_indexes: dict[int, int] = {}  # by matching context

    def __len__(self) -> int:
        return len(self.table.types)

    @staticmethod
    def parse_call(
        job_size: int, operation: str, size: Any = None, algorithm: str = "auto", ranks: Any = None, **options: Any
    ) -> CollectiveCall:
        """Return a call for `add_collective`, on `ranks` of the job (default: all). `size` is the whole vector."""
        return CollectiveCall.parse(job_size, operation, size, algorithm, ranks, options)

    def add_compute(self, duration: Any, stream: int = 0, name: str = "", category: str = "compute") -> int:
        """`duration` is text such as "2us", or picoseconds."""
        operation_type = self.table.get_type(COMPUTE, name, category, stream, 0)
        return self.table.add_operation(operation_type, parse_picoseconds(duration), 0, 0)

    def add_send(
        self,
        peer: int,
        size: Any,
        tag: int = 0,
        stream: int = NO_STREAM,
        name: str = "",
        completion: int = TRANSMITTED,
        category: str = "communication",
    ) -> int:
        """Send `size` ("4kB", or bytes). `completion` is TRANSMITTED, ARRIVED or RECEIVED (a rendezvous)."""
        table = self.table
        if not TRANSMITTED <= completion <= RECEIVED:
            raise ConfigError(f"completion must be TRANSMITTED, ARRIVED or RECEIVED, and is {completion}.")
        operation_type = table.get_type(SEND, name, category, stream, completion)
        size_bytes, valid_tag, operand = parse_bytes(size), parse_tag(tag), self._get_peer_index(peer)
        table.send_counts[operand] = table.send_counts.get(operand, 0) + 1
        table.has_rendezvous = table.has_rendezvous or completion == RECEIVED
        return table.add_operation(operation_type, size_bytes, operand, valid_tag)

    def add_receive(
        self, peer: int, tag: int = 0, stream: int = NO_STREAM, name: str = "", category: str = "receive"
    ) -> int:
        """`peer` and `tag` may be ANY."""
        table = self.table
        operation_type = table.get_type(RECEIVE, name, category, stream, 0)
        valid_tag = i64(ANY) if tag == ANY else parse_tag(tag)
        operand = ANY if peer == ANY else self._get_peer_index(peer)
        table.receive_operands.add(operand)
        table.has_wildcards = table.has_wildcards or peer == ANY
        return table.add_operation(operation_type, 0, operand, valid_tag)

    def add_collective(
        self, call: CollectiveCall, stream: int = NO_STREAM, name: str = "", category: str = "communication"
    ) -> int:
        """Each member of `call` must make the same call equally often. Calls pair up in the order that they start."""
        table = self.table
        operation_type = table.get_type(COLLECTIVE, name or call.operation, category, stream, 0)
        operand = self._call_indexes.setdefault(call.context, len(table.calls))
        if operand == len(table.calls):
            group_index = self._group_indexes.setdefault(call.members, len(self.groups))
            if group_index == len(self.groups):
                self.groups.append(call.members)
            table.calls.append(call)
            table.call_groups.append(group_index)
            table.call_counts.append(0)
        table.call_counts[operand] += 1
        return table.add_operation(operation_type, 0, operand, 0)

    def add_dependency(self, operation: int, prerequisite: int, on_start: bool = False) -> None:
        """Start `operation` only after `prerequisite` has ended, or with `on_start` has started."""
        self.table.add_dependency(operation, prerequisite, on_start)

    def rebind(
        self, peers: Mapping[int, int] | None = None, groups: Mapping[Sequence[int], Sequence[int]] | None = None
    ) -> Program:
        """Return a program that shares these operations, with `peers` and the members of collectives replaced."""
        self.table.is_shared = True
        program = Program(())
        program.table = self.table
        program.peers = [peers.get(peer, peer) for peer in self.peers] if peers else self.peers
        program.groups = [groups.get(group, group) for group in self.groups] if groups else self.groups
        for index, group in enumerate(self.groups):
            if len(program.groups[index]) != len(group):
                raise ConfigError(f"a group of {len(program.groups[index])} ranks cannot replace one of {len(group)}.")
        return program

    def _get_peer_index(self, peer: int) -> int:
        index = self._peer_indexes.setdefault(peer, len(self.peers))
        if index == len(self.peers):
            self.peers.append(peer)
        return index
