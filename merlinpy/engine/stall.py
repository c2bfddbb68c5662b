"""The description of a run that cannot finish, and the interface of the detector that finds one."""

from enum import StrEnum
from typing import NamedTuple, Protocol

from merlinpy.engine.units import format_time

_MAX_LINES = 12


class StallKind(StrEnum):
    STALL = "stall"  # components wait, and nothing that could resume them is pending
    DEADLOCK = "deadlock"
    STARVATION = "starvation"  # a job's packets are not served while other packets are


class Stall(NamedTuple):
    kind: StallKind
    reason: str
    lines: list[str]  # one for each blocked component or queue

    def format_report(self, time: int) -> list[str]:
        """Return the lines of the error message for a run that ended at `time` (ps)."""
        report_lines = [f"{self.kind.capitalize()} at {format_time(time)}: {self.reason}:", *self.lines[:_MAX_LINES]]
        if len(self.lines) > _MAX_LINES:
            report_lines.append(f"... and {len(self.lines) - _MAX_LINES} more")
        return report_lines


class StallDetector(Protocol):
    """Finds stalls that do not empty the event queues. Every process calls its methods, between windows."""

    next_check_time: int  # simulation time of the next stall check, in ps

    def find_deadlock(self) -> Stall | None: ...

    def is_drained(self) -> bool:
        """Whether all primary components wait only for their jobs' packets, and the network holds none of those."""

    def find_stall(self, now: int) -> Stall | None:
        """Check for a deadlock and for stalled or starved jobs at time `now`, and advance `next_check_time`."""
