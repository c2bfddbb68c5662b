"""Spans, instants and counters in simulated time, written in the Chrome trace-event format that Perfetto opens."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from merlinpy.engine.errors import ConfigError

DEFAULT_PACKETS = "sample:200"
CONTROL_GROUP = "control"
MAX_EVENTS_PER_GROUP = 1_000_000
_MAX_PACKET_COUNT = 100_000


class Span(NamedTuple):
    """An interval from `start` to `end`, in ps. Its `children` lie within it and do not overlap each other."""

    name: str
    start: int
    end: int
    details: Mapping[str, Any] = {}
    children: Sequence[Span] = ()


class Timeline:
    """The events of one run. Perfetto shows a group as a process, and each of its tracks as a thread.

    Groups and tracks appear in order of first use. Times are in ps, and `details` must be serializable as JSON.
    """

    def __init__(self, packets: str = DEFAULT_PACKETS) -> None:
        """`packets` selects the packets to show: "sample:COUNT" or "slowest:COUNT"."""
        policy, _, count_text = (part.strip() for part in str(packets).partition(":"))
        is_count = count_text.isdecimal() and len(count_text) < 10
        if policy not in ("sample", "slowest") or not is_count or int(count_text) > _MAX_PACKET_COUNT:
            raise ConfigError(
                f"cannot select the timeline's packets by {packets!r}. Give sample:COUNT or slowest:COUNT, "
                f"with a COUNT from 0 to {_MAX_PACKET_COUNT:,}."
            )
        self.keeps_slowest = policy == "slowest"
        self.packet_count = int(count_text)
        self.clear_events()

    def clear_events(self) -> None:
        self._event_counts: dict[str, int] = {}  # by group, including the events beyond the limit
        self._spans: defaultdict[str, defaultdict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
        self._samples: defaultdict[str, list[tuple[str, int, dict[str, float]]]] = defaultdict(list)

    def add_span(
        self, group: str, track: str, name: str, start: int, end: int, children: Sequence[Span] = (), **details: Any
    ) -> None:
        """Add a span. Spans of one track may overlap, in which case the track gets several rows."""
        if self._count_event(group):
            self._spans[group][track].append(Span(name, start, end, details, children))

    def add_instant(self, group: str, track: str, name: str, time: int, **details: Any) -> None:
        self.add_span(group, track, name, time, time, **details)

    def add_counter_sample(self, group: str, track: str, time: int, **values: float) -> None:
        """Set the counters of `track` from `time` on. Each keyword of `values` names one, such as `bytes`."""
        if self._count_event(group):
            self._samples[group].append((track, time, values))

    def _count_event(self, group: str) -> bool:
        """Count an event of `group`, and return whether it is within MAX_EVENTS_PER_GROUP."""
        event_count = self._event_counts[group] = self._event_counts.get(group, 0) + 1
        return event_count <= MAX_EVENTS_PER_GROUP

    def list_notes(self) -> list[str]:
        return [
            f"The timeline has only the first {MAX_EVENTS_PER_GROUP:,} of the {event_count:,} events of {group!r}."
            for group, event_count in self._event_counts.items()
            if event_count > MAX_EVENTS_PER_GROUP
        ]

    def write_json(self, file: TextIO) -> None:
        file.write('{"displayTimeUnit": "ns", "traceEvents": [')
        for index, event in enumerate(self._iterate_events()):
            file.write((",\n" if index else "\n") + json.dumps(event))
        file.write("\n]}\n")

    def _iterate_events(self) -> Iterator[dict[str, Any]]:
        thread_id = len(self._event_counts)  # a thread with the id of a process would be its main thread
        for process_id, group in enumerate(self._event_counts, 1):
            process = {"pid": process_id, "tid": process_id}
            yield {"ph": "M", "name": "process_name", "ts": 0, **process, "args": {"name": group}}
            for track, time, values in self._samples[group]:
                yield {"ph": "C", "name": track, "ts": _to_nanoseconds(time) / 1000, **process, "args": values}
            for track, spans in self._spans[group].items():
                for row in _assign_rows(spans):
                    thread_id += 1
                    thread = {"pid": process_id, "tid": thread_id, "cat": group}
                    yield {"ph": "M", "name": "thread_name", "ts": 0, **thread, "args": {"name": track}}
                    yield from _iterate_span_events(row, thread)


def _to_nanoseconds(time: int) -> int:
    """Round `time` (ps) to Perfetto's resolution. Rounding both ends of a span keeps its children within it."""
    return round(time / 1000)


def _assign_rows(spans: list[Span]) -> list[list[Span]]:
    """Partition `spans` into the fewest rows without an overlap, which the format forbids within a thread."""
    rows: list[list[Span]] = []
    busy_rows: list[tuple[int, int]] = []  # a heap of (end time, row index)
    free_rows: list[int] = []  # a heap of row indices
    for span in sorted(spans, key=lambda span: (span.start, span.end)):
        while busy_rows and busy_rows[0][0] <= span.start:
            heapq.heappush(free_rows, heapq.heappop(busy_rows)[1])
        if not free_rows:
            free_rows.append(len(rows))
            rows.append([])
        row_index = heapq.heappop(free_rows)
        rows[row_index].append(span)
        heapq.heappush(busy_rows, (span.end, row_index))
    return rows


def _iterate_span_events(spans: Sequence[Span], thread: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for span in spans:
        start_ns = _to_nanoseconds(span.start)
        duration = (_to_nanoseconds(span.end) - start_ns) / 1000
        phase = {"ph": "X", "dur": duration} if span.end > span.start else {"ph": "i", "s": "t"}
        yield {**phase, "name": span.name, "ts": start_ns / 1000, **thread, "args": dict(span.details)}
        # Perfetto would nest a child that rounds to no duration in its next sibling.
        children = [child for child in span.children if _to_nanoseconds(child.start) < _to_nanoseconds(child.end)]
        yield from _iterate_span_events(children, thread)
