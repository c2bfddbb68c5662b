"""GOAL schedules in the text format of LogGOPSim, read as a stream."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, ClassVar

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import iterate_lines
from merlinpy.traffic.collectives.algorithm_registry import MAX_RANKS
from merlinpy.traffic.programs.program import ANY, NO_STREAM, RECEIVED, TRANSMITTED, Program
from merlinpy.traffic.replay.params import WorkloadOptions
from merlinpy.traffic.replay.workload import Workload

_DEFAULT_EAGER_LIMIT = 65_535  # LogGOPSim's S
_NUMBER = r"\d{1,20}"
_LABEL = re.compile(r"([A-Za-z]\w*)\s*:\s*")
_OPERATION = re.compile(
    rf"(?:calc\s+({_NUMBER})|(send|recv)\s+({_NUMBER})\s*b\s+(to|from)\s+(-1|{_NUMBER})"
    rf"(?:\s+tag\s+(-1|{_NUMBER}))?)(?:\s+cpu\s+(\d{{1,3}}))?(?:\s+nic\s+\d{{1,3}})?",
)
_HEADER = re.compile(rf"num_ranks\s+({_NUMBER})")
_BLOCK_START = re.compile(rf"rank\s+({_NUMBER})\s*\{{\s*(\}})?")
_COMMENT = re.compile(r"//.*|/\*.*?(?:\*/|(?P<open>$))")


class GoalWorkload(Workload):
    TITLE: ClassVar[str] = "GOAL"
    OPTION_NAMES: ClassVar[tuple[str, ...]] = ("eager_limit", "algorithm")

    def __init__(self, path: str) -> None:
        line_number, statement = next(_iterate_statements(path), (1, ""))
        match = _HEADER.fullmatch(statement)
        if not (match and 0 < int(match[1]) <= MAX_RANKS):
            raise ConfigError(f"{path}, line {line_number}: expected 'num_ranks N', with N from 1 to {MAX_RANKS:,}.")
        super().__init__(path, int(match[1]))

    def read_programs(self, rank_count: int, options: WorkloadOptions) -> list[Program]:
        if rank_count != self.rank_count:
            raise ConfigError(f"{self.path} has {self.rank_count:,} ranks, and the job has {rank_count:,}.")
        eager_limit = _DEFAULT_EAGER_LIMIT if options.eager_limit is None else options.eager_limit
        if options.algorithm:
            self.notes.append(f"{self.path} has only messages and no collectives, so the algorithm has no effect.")
        programs: dict[int, Program] = {}
        statements = _iterate_statements(self.path)
        next(statements)
        for line_number, statement in statements:
            match = _BLOCK_START.fullmatch(statement)
            if not match or int(match[1]) >= rank_count or int(match[1]) in programs:
                raise ConfigError(
                    f"{self.path}, line {line_number}: expected 'rank R {{' for a new rank below {rank_count:,}, "
                    f"not {statement[:60]!r}."
                )
            rank = int(match[1])
            programs[rank] = Program() if match[2] else self._read_block(statements, rank, rank_count, eager_limit)
        if len(programs) < rank_count:
            missing_rank = next(rank for rank in range(rank_count) if rank not in programs)
            raise ConfigError(f"{self.path} is truncated or incomplete: it has no block for rank {missing_rank}.")
        return [programs[rank] for rank in range(rank_count)]

    def _read_block(
        self, statements: Iterator[tuple[int, str]], rank: int, rank_count: int, eager_limit: int
    ) -> Program:
        program = Program()
        indexes: dict[str, int] = {}  # by label
        for line_number, statement in statements:
            if statement == "}":
                self._check_dependencies(program, indexes, rank)
                return program
            try:
                words = statement.split()
                if len(words) == 3 and words[1] in ("requires", "irequires"):
                    program.add_dependency(indexes[words[0]], indexes[words[2]], words[1] == "irequires")
                else:
                    _add_operation(program, indexes, statement, rank_count, eager_limit)
            except KeyError as error:
                raise ConfigError(
                    f"{self.path}, line {line_number}: rank {rank} has no earlier label {error}."
                ) from None
            except ConfigError as error:
                raise ConfigError(f"{self.path}, line {line_number}: {error}") from None
        raise ConfigError(f"{self.path} is truncated: the block of rank {rank} has no closing brace.")

    def _check_dependencies(self, program: Program, indexes: dict[str, int], rank: int) -> None:
        try:
            program.table.get_dependency_index()
        except ConfigError as error:
            labels = {str(index): label for label, index in indexes.items()}
            message = re.sub(r"'\w+' \(operation (\d+)\)", lambda match: labels[match[1]], str(error))
            raise ConfigError(f"{self.path}, rank {rank}: {message}") from None


def _add_operation(
    program: Program, indexes: dict[str, int], statement: str, rank_count: int, eager_limit: int
) -> None:
    label = _LABEL.match(statement)
    operation = _parse_operation(statement[label.end() :] if label else statement, rank_count, eager_limit)
    if operation is None:
        raise ConfigError(f"{statement[:60]!r} is not a calc, send, recv, requires or irequires statement.")
    index = operation[0](program, *operation[1])
    if label and indexes.setdefault(label[1], index) != index:
        raise ConfigError(f"the label {label[1]!r} is defined twice.")


@lru_cache(4096)  # the rounds of a collective repeat their statements
def _parse_operation(text: str, rank_count: int, eager_limit: int) -> tuple[Callable[..., int], tuple[Any, ...]] | None:
    """Return the method of `Program` that adds the operation, and its arguments. Return None for a syntax error."""
    match = _OPERATION.fullmatch(text)
    if match is None or (match[2] == "send") != (match[4] == "to"):
        return None
    duration, verb, size, _, peer_text, tag_text, cpu = match.groups()
    if duration is not None:
        if int(duration) > units.MAX_TIME // 1000:
            raise ConfigError(f"{duration} ns is past the limit of 1,000,000 s.")
        return Program.add_compute, (1000 * int(duration), int(cpu or 0))
    peer, tag = int(peer_text), int(tag_text or 0)
    if peer >= rank_count or (verb == "send" and min(peer, tag) < 0):
        raise ConfigError(f"the peer must be a rank below {rank_count:,}, and only a recv may have -1.")
    if verb == "recv":
        return Program.add_receive, (ANY if peer < 0 else peer, ANY if tag < 0 else tag)
    return Program.add_send, (peer, int(size), tag, NO_STREAM, "", RECEIVED if int(size) > eager_limit else TRANSMITTED)


def _iterate_statements(path: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is not empty without its comments."""
    is_in_comment = False
    for line_number, line in enumerate(iterate_lines(path), 1):
        if is_in_comment or "/" in line:
            line = ("/*" if is_in_comment else "") + line.rstrip()
            is_in_comment = any(match["open"] is not None for match in _COMMENT.finditer(line))
            line = _COMMENT.sub(" ", line)
        if statement := line.strip():
            yield line_number, statement
