"""The operations of a program and their dependencies, stored by column."""

from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from merlinpy.engine.errors import ConfigError

if TYPE_CHECKING:
    from merlinpy.traffic.collectives.call import CollectiveCall

# Kinds of operation.
COMPUTE: Final = 0
SEND: Final = 1
RECEIVE: Final = 2
COLLECTIVE: Final = 3
_KIND_NAMES: Final = ("compute", "send", "receive", "collective")

# The events at which a send can complete.
TRANSMITTED: Final = 0
ARRIVED: Final = 1
RECEIVED: Final = 2

NO_STREAM: Final = -1
MAX_OPERATIONS: Final = 1 << 29
_MAX_CYCLE_NAMES: Final = 6


@final
class OperationType:
    """The fields that many operations have in common. `category` and `stream` are indexes within the table."""

    def __init__(self, kind: i64, name: str, category: i64, stream: i64, completion: i64) -> None:
        self.kind: Final = kind
        self.name: Final = name or _KIND_NAMES[kind]
        self.category: Final = category
        self.stream: Final = stream
        self.completion: Final = completion


@final
class DependencyIndex:
    """The dependents of each event. Event 2i is the start of operation i, and event 2i + 1 is its end."""

    def __init__(self, operation_count: i64, events: vec[i32], dependents: vec[i32]) -> None:
        offsets, dependency_counts = _create_zeros(2 * operation_count + 2), _create_zeros(operation_count)
        for edge in range(len(events)):
            offsets[i64(events[edge]) + 2] += 1
            dependency_counts[i64(dependents[edge])] += 1
        for position in range(i64(1), len(offsets)):
            offsets[position] += offsets[position - 1]
        sorted_dependents = _create_zeros(len(events))
        for edge in range(len(events)):
            position = i64(events[edge]) + 1
            sorted_dependents[i64(offsets[position])] = dependents[edge]
            offsets[position] += 1
        self.offsets: Final = offsets  # the dependents of event e are at `offsets[e]` to `offsets[e + 1]`
        self.dependents: Final = sorted_dependents
        self.dependency_counts: Final = dependency_counts
        self.roots: Final = [int(index) for index in range(operation_count) if dependency_counts[index] == 0]

    def find_cycle(self) -> list[int]:
        """Return operations that each depend on the next, and the last on the first, or an empty list."""
        operation_count = len(self.dependency_counts)
        resolved_counts, ready_operations = _create_zeros(operation_count), list(self.roots)
        sorted_count: i64 = 0
        while ready_operations:
            event = 2 * i64(ready_operations.pop())
            sorted_count += 1
            for position in range(i64(self.offsets[event]), i64(self.offsets[event + 2])):
                dependent = i64(self.dependents[position])
                resolved_counts[dependent] += 1
                if resolved_counts[dependent] == self.dependency_counts[dependent]:
                    ready_operations.append(dependent)
        if sorted_count == operation_count:
            return []
        prerequisites: dict[int, int] = {}  # one blocked prerequisite of each blocked operation
        for index in range(operation_count):
            if resolved_counts[index] < self.dependency_counts[index]:
                for position in range(i64(self.offsets[2 * index]), i64(self.offsets[2 * index + 2])):
                    prerequisites[int(self.dependents[position])] = index
        path: dict[int, int] = {}
        operation = min(prerequisites)
        while operation not in path:
            path[operation] = len(path)
            operation = prerequisites[operation]
        return list(path)[path[operation] :]


@final
class OperationTable:
    """An operand indexes a program's `peers`, or is -1 for any peer; for a collective it indexes `calls`."""

    def __init__(self, categories: tuple[str, ...]) -> None:
        self.categories: Final = categories
        self.types = vec[OperationType]()
        self.values = vec[i64]()  # the duration in ps, or the size in bytes
        self.tags = vec[i64]()
        self.operands = vec[i32]()
        self.calls: Final[list[CollectiveCall]] = []
        self.call_groups: Final[list[int]] = []  # each call's index in a program's `groups`
        self.call_counts: Final[list[int]] = []
        self.send_counts: Final[dict[int, int]] = {}  # by operand
        self.receive_operands: Final[set[int]] = set()
        self.stream_indexes: Final[dict[int, int]] = {}
        self.has_wildcards = False
        self.has_rendezvous = False
        self.is_shared = False
        self._events = vec[i32]()
        self._dependents = vec[i32]()
        self._highest_index: i64 = -1  # the highest operation index in a dependency
        self._known_types: Final[dict[tuple[int, str, str, int, int], OperationType]] = {}
        self._dependency_index: DependencyIndex | None = None

    def get_type(self, kind: int, name: str, category: str, stream: int, completion: int) -> OperationType:
        self._mark_modified()
        key = (kind, name, category, stream, completion)
        operation_type = self._known_types.get(key)
        if operation_type is None:
            if category not in self.categories:
                raise ConfigError(f"the category {category!r} is not one of {', '.join(self.categories)}.")
            if stream < NO_STREAM:
                raise ConfigError(f"a stream is a number from 0, or NO_STREAM, and not {stream}.")
            stream_index = self.stream_indexes.setdefault(stream, len(self.stream_indexes)) if stream >= 0 else stream
            operation_type = OperationType(kind, name, self.categories.index(category), stream_index, completion)
            self._known_types[key] = operation_type
        return operation_type

    def add_operation(self, operation_type: OperationType, value: i64, operand: i64, tag: i64) -> i64:
        index = len(self.types)
        if index == MAX_OPERATIONS:
            raise ConfigError(f"a program has more than the limit of {MAX_OPERATIONS:,} operations.")
        self.types = append(self.types, operation_type)
        self.values = append(self.values, value)
        self.operands = append(self.operands, i32(operand))
        self.tags = append(self.tags, tag)
        return index

    def add_dependency(self, operation: i64, prerequisite: i64, on_start: bool) -> None:
        self._mark_modified()
        if min(operation, prerequisite) < 0 or max(operation, prerequisite) >= MAX_OPERATIONS:
            raise ConfigError(f"a dependency joins the indexes of two operations, not {operation} and {prerequisite}.")
        self._highest_index = max(self._highest_index, max(operation, prerequisite))
        self._events = append(self._events, i32(2 * prerequisite + i64(not on_start)))
        self._dependents = append(self._dependents, i32(operation))

    def _mark_modified(self) -> None:
        if self.is_shared:
            raise ConfigError("a program cannot change after rebind(), because its copies share its operations.")
        self._dependency_index = None

    def get_dependency_index(self) -> DependencyIndex:
        """Raise ConfigError if a dependency names a missing operation, or if the dependencies form a cycle."""
        if self._dependency_index is None:
            operation_count = len(self.types)
            if self._highest_index >= operation_count:
                raise ConfigError(
                    f"a dependency names operation {self._highest_index}, and the program has {operation_count}."
                )
            dependency_index = DependencyIndex(operation_count, self._events, self._dependents)
            if cycle := dependency_index.find_cycle():
                names = [self.describe_operation(index) for index in (cycle + cycle[:1])[:_MAX_CYCLE_NAMES]]
                suffix = f", and so on through {len(cycle):,} operations" if len(cycle) >= _MAX_CYCLE_NAMES else ""
                raise ConfigError(f"dependency cycle: {names[0]} needs {', which needs '.join(names[1:])}{suffix}.")
            self._dependency_index = dependency_index
        return self._dependency_index

    def find_collective(self, operand: i64) -> i64:
        """Return the index of the first operation that makes the call `operand`."""
        index: i64 = 0
        while self.types[index].kind != COLLECTIVE or i64(self.operands[index]) != operand:
            index += 1
        return index

    def describe_operation(self, index: int) -> str:
        return f"{self.types[index].name!r} (operation {index})"


def _create_zeros(count: i64) -> vec[i32]:
    return vec[i32]([0] * count)
