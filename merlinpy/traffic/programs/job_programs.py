"""The programs of all ranks of a job, validated against each other."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.traffic.collectives.call import CollectiveCall, parse_members
from merlinpy.traffic.programs.program import Program

MAX_REPORTED_CALLS = 200_000  # limit on the sum over all ranks, above which results omit the collectives
TIMELINE_RANK_COUNT = 16


class JobPrograms:
    """`calls[rank]` holds the calls of the rank's operation table, on that rank's groups."""

    def __init__(self, programs: Sequence[Program], rank_count: int) -> None:
        if len(programs) != rank_count:
            raise ConfigError(f"programs has {len(programs):,} entries, and the job has {rank_count:,} ranks.")
        self.programs = programs
        self._groups_by_id: dict[int, Sequence[int]] = {}
        self._groups: dict[Sequence[int], Sequence[int]] = {}
        self._bound_calls: dict[tuple[int, int], CollectiveCall] = {}
        self._call_counts: defaultdict[int, dict[int, int]] = defaultdict(dict)  # by context, then by rank
        self.calls: list[list[CollectiveCall]] = []
        try:
            for rank, program in enumerate(programs):
                self.calls.append(self._bind_program(rank, program))
        except ConfigError as error:
            raise ConfigError(f"the program of rank {len(self.calls)}: {error}") from None
        self.distinct_calls = {call.context: call for call in self._bound_calls.values()}
        self._check_call_counts()
        self.call_count = sum(sum(program.table.call_counts) for program in programs)

    def _bind_program(self, rank: int, program: Program) -> list[CollectiveCall]:
        table = program.table
        table.get_dependency_index()
        for peer in program.peers:
            if not 0 <= peer < len(self.programs):
                raise ConfigError(f"there is no rank {peer}: the job's ranks are 0 to {len(self.programs) - 1}.")
        groups, calls = list(map(self._get_members, program.groups)), []
        for template, group_index, call_count in zip(table.calls, table.call_groups, table.call_counts, strict=True):
            key = (template.context, id(groups[group_index]))
            if key not in self._bound_calls:
                self._bound_calls[key] = replace(template, members=groups[group_index])
            call = self._bound_calls[key]
            if rank not in call.member_indices:
                raise ConfigError(f"the rank is not a member of its {call.describe_call()}.")
            counts = self._call_counts[call.context]
            counts[rank] = counts.get(rank, 0) + call_count
            calls.append(call)
        return calls

    def _get_members(self, group: Sequence[int]) -> Sequence[int]:
        """Return `group` validated, as one object for all equal groups. Hashing a tuple takes linear time."""
        if id(group) not in self._groups_by_id:
            key = group if isinstance(group, range) else tuple(group)
            if key not in self._groups:
                self._groups[key] = parse_members(len(self.programs), group)
            self._groups_by_id[id(group)] = self._groups[key]
        return self._groups_by_id[id(group)]

    def _check_call_counts(self) -> None:
        for context, call in self.distinct_calls.items():
            counts = Counter(self._call_counts[context])
            if len(counts) < len(call.members) or len(set(counts.values())) > 1:
                maximum_rank, minimum_rank = (
                    max(call.members, key=counts.__getitem__),
                    min(call.members, key=counts.__getitem__),
                )
                table = self.programs[maximum_rank].table
                name = table.describe_operation(table.find_collective(self.calls[maximum_rank].index(call)))
                raise ConfigError(
                    f"mismatched collectives: rank {maximum_rank} calls {call.describe_call()} "
                    f"{counts[maximum_rank]:,} time(s), first as {name}, and rank {minimum_rank} calls it "
                    f"{counts[minimum_rank]:,} time(s).{self._describe_surplus_call(minimum_rank, maximum_rank)}"
                )

    def _describe_surplus_call(self, rank: int, other_rank: int) -> str:
        for call in self.calls[rank]:
            counts = self._call_counts[call.context]
            if other_rank in call.member_indices and counts[rank] > counts.get(other_rank, 0):
                return f" Rank {rank} calls {call.describe_call()} instead."
        return ""

    def count_calls(self, call: CollectiveCall) -> int:
        """Return how often each member makes `call`."""
        return self._call_counts[call.context][call.members[0]]

    def select_timeline_ranks(self, ranks: Sequence[int] | None) -> set[int]:
        """Return `ranks`, or by default the first rank of each of up to 16 evenly spaced operation tables."""
        if ranks is not None:
            with prefix_errors("timeline_ranks"):
                return set(parse_members(len(self.programs), ranks) if ranks else ())
        first_ranks: dict[int, int] = {}
        for rank, program in enumerate(self.programs):
            first_ranks.setdefault(id(program.table), rank)
        return set(list(first_ranks.values())[:: -(-len(first_ranks) // TIMELINE_RANK_COUNT)])
