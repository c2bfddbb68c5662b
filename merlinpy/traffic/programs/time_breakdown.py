"""Attributes a rank's time to the categories of its operations."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.traffic.programs.operation_table import OperationType

BUBBLE: Final = "bubble"
"""If a program has this category, it receives the time spent waiting for messages that are not yet sent."""

MAX_SPANS: Final = 20_000

type Span = tuple[int, str, str, int, int]
"""The stream index, name, category, start time and end time (ps) of an operation."""


@final
class TimeBreakdown:
    """Each instant counts towards the first category that has an operation in progress."""

    def __init__(self, categories: tuple[str, ...]) -> None:
        self._categories: Final = categories
        self._bubble_category: Final[i64] = categories.index(BUBBLE) if BUBBLE in categories else -1
        self._active_counts: Final = vec[i64]([0] * len(categories) + [1])
        self._times: Final = vec[i64]([0] * (len(categories) + 1))
        self._category: i64 = len(categories)
        self._category_start_time: i64 = 0  # the time up to which `_times` is complete
        self.spans: list[Span] | None = None  # a list if the operations are recorded, up to MAX_SPANS

    def start_interval(self, operation_type: OperationType, now: i64) -> None:
        category = operation_type.category
        self._active_counts[category] += 1
        if category < self._category:
            self._switch_category(category, now)

    def end_interval(self, operation_type: OperationType, start_time: i64, send_time: i64, now: i64) -> None:
        """End an operation. For a receive, `send_time` is that of its message; otherwise it is 0."""
        category = operation_type.category
        self._active_counts[category] -= 1
        if self._bubble_category < 0:
            send_time = 0
        if category == self._category:
            if send_time > self._category_start_time:
                self._times[self._bubble_category] += send_time - self._category_start_time
                self._category_start_time = send_time
            next_category = category
            while self._active_counts[next_category] == 0:
                next_category += 1
            self._switch_category(next_category, now)
        if self.spans is not None:
            self._record_span(self.spans, operation_type, self._bubble_category, start_time, send_time)
            self._record_span(self.spans, operation_type, category, max(start_time, send_time), now)

    def _switch_category(self, category: i64, now: i64) -> None:
        self._times[self._category] += now - self._category_start_time
        self._category = category
        self._category_start_time = now

    def _record_span(
        self, spans: list[Span], operation_type: OperationType, category: i64, start_time: i64, end_time: i64
    ) -> None:
        if start_time < end_time and len(spans) < MAX_SPANS:
            spans.append((operation_type.stream, operation_type.name, self._categories[category], start_time, end_time))

    def get_times(self, now: i64) -> dict[str, int]:
        """Return the picoseconds of each category up to `now`."""
        self._switch_category(self._category, now)
        return {name: self._times[category] for category, name in enumerate(self._categories)}
