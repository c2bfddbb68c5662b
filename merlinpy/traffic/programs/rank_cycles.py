"""Finds a cycle of dependencies that passes through several ranks, in the state of a run that has stalled."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from merlinpy.engine.context import RunContext
from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.messages.matching import ANY
from merlinpy.traffic.programs.endpoint import ProgramEndpoint
from merlinpy.traffic.programs.operation_table import COLLECTIVE, RECEIVE, SEND

_MAX_CYCLE_NAMES = 8


class _RankOperation(NamedTuple):
    rank: ProgramEndpoint
    operation_index: int

    def describe_operation(self) -> str:
        table = self.rank.get_programs().programs[self.rank.rank].table
        return f"rank {self.rank.rank}'s {table.describe_operation(self.operation_index)}"


def check_rank_cycles(context: RunContext) -> None:
    """Raise ConfigError if operations wait for each other. No message may be lost or still in the network."""
    ranks_by_job: dict[object, dict[int, ProgramEndpoint]] = {}
    for rank in context.list_components(ProgramEndpoint):
        ranks_by_job.setdefault(rank.nic.job(), {})[rank.rank] = rank
    for ranks in ranks_by_job.values():
        if cycle := _WaitGraph(ranks).find_cycle():
            names = [operation.describe_operation() for operation in (cycle + cycle[:1])[:_MAX_CYCLE_NAMES]]
            suffix = f", and so on through {len(cycle) // 2:,} ranks" if len(cycle) >= _MAX_CYCLE_NAMES else ""
            raise ConfigError(f"dependency cycle: {names[0]} needs {', which needs '.join(names[1:])}{suffix}.")


class _WaitGraph:
    """A running operation waits for a peer's unstarted one, and that for a running operation of the peer."""

    def __init__(self, ranks: dict[int, ProgramEndpoint]) -> None:
        self._ranks = ranks
        self._get_blockers = cache(_find_blockers)
        self._get_unstarted_counts = cache(self._count_unstarted_calls)

    def find_cycle(self) -> list[_RankOperation]:
        visited_operations: set[_RankOperation] = set()
        for rank in self._ranks.values():
            for index in (rank.representative or rank).get_executor().list_running_indexes():
                path: list[_RankOperation] = []
                operation = _RankOperation(rank, index)
                while operation not in visited_operations:
                    visited_operations.add(operation)
                    if (counterpart := next(self._iterate_counterparts(operation), None)) is None:
                        break
                    path += operation, counterpart
                    peer, peer_index = counterpart
                    operation = _RankOperation(peer, self._get_blockers(peer.representative or peer)[peer_index])
                else:
                    if operation in path:
                        return path[path.index(operation) :]
        return []

    def _iterate_counterparts(self, operation: _RankOperation) -> Iterator[_RankOperation]:
        """Yield the unstarted operations of other ranks that match `operation`."""
        rank, index = operation
        programs = rank.get_programs()
        program = programs.programs[rank.rank]
        kind, operand, tag = program.table.types[index].kind, program.table.operands[index], program.table.tags[index]
        peers: Sequence[int]
        if kind == COLLECTIVE:
            call = programs.calls[rank.rank][operand]
            own_count = self._get_unstarted_counts(rank.rank)[call.context]
            peers = [peer for peer in call.members if self._get_unstarted_counts(peer)[call.context] > own_count]
        else:
            peers = range(rank.ranks) if operand == ANY else [program.peers[operand]]
        peer_kind = {SEND: RECEIVE, RECEIVE: SEND}.get(kind, kind)
        for peer in map(self._ranks.__getitem__, peers):
            peer_program = programs.programs[peer.rank]
            table = peer_program.table
            for peer_index in sorted(self._get_blockers(peer.representative or peer)):
                peer_operand, peer_tag = table.operands[peer_index], table.tags[peer_index]
                if table.types[peer_index].kind == peer_kind and (
                    programs.calls[peer.rank][peer_operand].context == call.context
                    if kind == COLLECTIVE
                    else (peer_operand == ANY or peer_program.peers[peer_operand] == rank.rank)
                    and (tag == peer_tag or ANY in (tag, peer_tag))
                ):
                    yield _RankOperation(peer, peer_index)

    def _count_unstarted_calls(self, rank_index: int) -> Counter[int]:
        """Count the rank's unstarted collectives by their matching context."""
        rank = self._ranks[rank_index]
        programs, blocked_indexes = rank.get_programs(), self._get_blockers(rank.representative or rank)
        table, calls = programs.programs[rank_index].table, programs.calls[rank_index]
        return Counter(
            calls[table.operands[index]].context for index in blocked_indexes if table.types[index].kind == COLLECTIVE
        )


def _find_blockers(rank: ProgramEndpoint) -> dict[int, int]:
    """Map each unstarted operation of `rank` to a running one that it waits for, by a dependency or for its stream."""
    executor, table = rank.get_executor(), rank.get_programs().programs[rank.rank].table
    dependencies = table.get_dependency_index()
    blockers: dict[int, int] = {}
    for running_index in executor.list_running_indexes():
        end_event = 2 * running_index + 1
        pending_indexes = executor.list_waiting_indexes(running_index) + [
            int(dependencies.dependents[position])
            for position in range(int(dependencies.offsets[end_event]), int(dependencies.offsets[end_event + 1]))
        ]
        while pending_indexes:
            if (index := pending_indexes.pop()) not in blockers:
                blockers[index] = running_index
                positions = range(dependencies.offsets[2 * index], dependencies.offsets[2 * index + 2])
                pending_indexes += map(dependencies.dependents.__getitem__, positions)
    return blockers
