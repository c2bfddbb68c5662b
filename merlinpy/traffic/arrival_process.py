"""The times and targets of the packets that an endpoint offers."""

import math
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER
from merlinpy.engine.rng import Mersenne
from merlinpy.traffic.patterns import Pattern

_MAX_REDRAWS: Final = 10_000


@final
class ArrivalProcess:
    """Packets are due at fixed or exponential intervals. Times are in ps."""

    def __init__(self, pattern: Pattern, is_poisson: bool) -> None:
        self.due_time: i64 = 0  # of the next packet
        self.gap: i64 = 0  # mean interval between packets
        self._gap_change_time: i64 = NEVER  # time of the first of `_gap_changes`
        self.is_poisson: Final = is_poisson
        self.rng: Mersenne | None = None  # set if the intervals or the initial phase are random
        self.pattern: Final = pattern
        self._gap_changes: tuple[tuple[int, int], ...] = ()  # time and gap of each change after `due_time`

    def start_load(self, start_time: i64, gap: i64, relative_rate: float) -> None:
        """Start to offer the fraction `relative_rate` of a load whose interval between packets is `gap`."""
        self._gap_changes = ()
        self._gap_change_time = NEVER
        self.due_time = start_time
        self.gap = gap if relative_rate == 1 else _round_time(float(gap) / relative_rate)
        if self.rng is not None:
            # A random initial phase makes the expected packet count of any window match the sender's rate.
            self.due_time += (
                self._draw_gap() if self.is_poisson else _round_time(self.rng.next_uniform() * float(self.gap))
            )

    def advance_due_time(self) -> None:
        self.due_time += self._draw_gap() if self.is_poisson else self.gap
        if self.due_time >= self._gap_change_time:
            self._apply_gap_changes()

    def change_gap(self, time: i64, gap: i64, relative_rate: float) -> None:
        """Make `gap` the load's interval between packets from `time` on."""
        self._gap_changes += ((time, max(_round_time(float(gap) / relative_rate), i64(1))),)
        self._apply_gap_changes()

    def _apply_gap_changes(self) -> None:
        """Scale the part of the current interval that follows each change, which keeps the phase."""
        changes = list(self._gap_changes)
        while changes and self.due_time >= changes[0][0]:
            time, gap = changes.pop(0)
            if gap != self.gap:
                self.due_time = time + _round_time(float(self.due_time - time) * float(gap) / float(self.gap))
                self.gap = gap
        self._gap_changes = tuple(changes)
        self._gap_change_time = changes[0][0] if changes else NEVER

    def _draw_gap(self) -> i64:
        assert self.rng is not None
        return _round_time(-math.log(1.0 - self.rng.next_uniform()) * float(self.gap))

    def draw_target(self) -> i64:
        for _draw in range(i64(_MAX_REDRAWS)):
            target = self.pattern.next_target()
            if target != self.pattern.endpoint_id:
                return target
        raise self.make_self_target_error()

    def make_self_target_error(self) -> ConfigError:
        return ConfigError(
            f"the pattern gives endpoint {self.pattern.endpoint_id} of {self.pattern.num_peers} no target but itself. "
            "Change the pattern or the job's size."
        )


def _round_time(time_ps: float) -> i64:
    return i64(min(time_ps + 0.5, 1e18))  # clamped to units.MAX_TIME
