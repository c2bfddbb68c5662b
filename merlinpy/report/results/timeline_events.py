"""Adds the queue depths, packets, flows, collectives and link events of a run to its timeline."""

import heapq
from array import array

from merlinpy.engine.component import _DelayedCall
from merlinpy.engine.context import RunContext
from merlinpy.engine.event_queue import Timer
from merlinpy.engine.io.table import flatten_record
from merlinpy.engine.timeline import CONTROL_GROUP, Span, Timeline
from merlinpy.network.fabrics import get_fabrics
from merlinpy.network.nics.packet_selector import get_packet_selector
from merlinpy.report.results.model import RunData
from merlinpy.report.results.packet_traces import build_packet_traces

_INITIAL_PERIOD = 10_000  # ps between queue samples
_MAX_SAMPLES = 512
_MAX_QUEUE_TRACKS = 256


class TimelineRecorder:
    """Samples the queues between windows. At _MAX_SAMPLES it drops every other sample and doubles the period."""

    def __init__(self, context: RunContext, timeline: Timeline) -> None:
        self._context = context
        self._timeline = timeline
        self._fabrics = get_fabrics(context)
        self._period = _INITIAL_PERIOD
        self._samples: list[list[array[int]]] = []  # queued bits by period, fabric and link
        self._timer = Timer(context.scheduler.global_queue, _DelayedCall(self._sample_queues, ()))
        self._timer.set(0)

    def _sample_queues(self) -> None:
        self._samples.append([array("q", fabric.list_queued_bits()) for fabric in self._fabrics])
        if len(self._samples) == _MAX_SAMPLES:
            self._samples, self._period = self._samples[::2], 2 * self._period
        self._timer.set(len(self._samples) * self._period)

    def add_results(self, results: RunData) -> None:
        self._add_control_events(results)
        end_time = results.simulated_time_ps
        for collective in results.collectives:
            details, track = flatten_record(collective), f"job {collective.job}"
            self._add_interval("collectives", track, collective.operation, details, end_time)
        for flow in results.flows:
            details = flatten_record(flow)
            track = "flows" if details.get("src") is None else f"from {details['src']}"
            self._add_interval("flows", track, f"flow {flow.id}", details, end_time)
        self._add_packets(end_time)
        self._add_queue_depths()

    def _add_interval(self, group: str, track: str, name: str, details: dict[str, float | None], end_time: int) -> None:
        """Add the span from `start_s` to `finish_s` of `details`, or to `end_time`. Without a start, add an instant."""
        start_s, finish_s = details["start_s"], details["finish_s"]
        if start_s is not None or finish_s is not None:
            end = end_time if finish_s is None else round(finish_s * 10**12)
            start = end if start_s is None else round(start_s * 10**12)
            self._timeline.add_span(group, track, name, start, end, (), **details)

    def _add_control_events(self, results: RunData) -> None:
        timeline = self._timeline
        for event in results.link_events:
            name = f"{event.event}: {event.a} - {event.b}"
            timeline.add_instant(CONTROL_GROUP, "links", name, event.time_ps, **flatten_record(event))
        for interval in results.cut_off:
            end = results.simulated_time_ps if interval.end_ps is None else interval.end_ps
            timeline.add_span(
                CONTROL_GROUP, "disconnected", "cut off", interval.start_ps, end, endpoints=interval.endpoints
            )
        for sample in results.series:
            values = {name: getattr(sample, name) for name in ("throughput", "max_utilization", "dropped")}
            timeline.add_counter_sample(CONTROL_GROUP, "network", sample.start_ps, **values)

    def _add_packets(self, end_time: int) -> None:
        selector = get_packet_selector(self._context)
        traces = build_packet_traces(self._context, selector.list_packets(end_time)) if selector else []
        for trace in sorted(traces, key=lambda trace: (trace.source, trace.number)):
            spans = [
                Span(f"{delay.at}: {delay.spent_on}", delay.start_ps, delay.start_ps + delay.delay_ps)
                for delay in trace.delays
            ]
            start = trace.delays[0].start_ps
            end = end_time if trace.outcome == "in flight" else start + trace.latency_ps
            name, track = f"packet {trace.source}:{trace.number}", f"endpoint {trace.source}"
            details = {"outcome": trace.outcome, "latency_ps": trace.latency_ps, "routers": trace.routers}
            self._timeline.add_span("packets", track, name, start, max(end, start + trace.latency_ps), spans, **details)

    def _add_queue_depths(self) -> None:
        """Add a counter for each of the links with the greatest mean depth."""
        for fabric_index, fabric in enumerate(self._fabrics):
            rows = [sample[fabric_index] for sample in self._samples]
            totals = [0] * max(map(len, rows), default=0)
            for row in rows:
                row.extend([0] * (len(totals) - len(row)))  # a platform appends links
                totals = [total + bits for total, bits in zip(totals, row, strict=True)]
            labels: set[str] = set()
            for link in sorted(heapq.nlargest(_MAX_QUEUE_TRACKS, range(len(totals)), key=totals.__getitem__)):
                label = fabric.describe_link(link).label
                label = f"{label} (link {link})" if label in labels else label  # parallel links
                labels.add(label)
                for index, row in enumerate(rows if totals[link] else ()):
                    if index == 0 or row[link] != rows[index - 1][link]:
                        self._timeline.add_counter_sample("queues", label, index * self._period, bytes=row[link] // 8)
