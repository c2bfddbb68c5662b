"""Builds the results of offered loads and traces from their sources' statistics."""

import heapq
import itertools
import math
from typing import TYPE_CHECKING

from merlinpy.report.results.model import Distribution, Flow, Latency, LoadPoint, SourceLoad, TracePoint
from merlinpy.traffic.offered_load import OfferedLoad
from merlinpy.traffic.trace import Trace, TraceState

if TYPE_CHECKING:
    from merlinpy.engine.simulation import Simulation
    from merlinpy.traffic.histogram import Histogram
    from merlinpy.traffic.measurement import Measurement

_DEFICIT_TOLERANCE = 0.02  # fraction of the offered packets that may be missing from an unsaturated load
# Smallest significant latency growth per unit of time, which equals a queue's overload fraction.
_MIN_LATENCY_SLOPE = 0.01
_FILLING_LATENCY_SLOPE = 0.05  # overload at which throughput falls noticeably once the buffers are full
_SIGMAS = 4  # standard errors that are attributed to random variation
_MIN_ROUND_COUNT = 5  # minimum number of fixed inter-arrival intervals per window for fitting a latency trend
_SLOWEST_SOURCE_COUNT = 5
_PERCENTS = (*range(100), 99.3, 99.5, 99.7, 99.8, 99.9, 99.97, 99.99, 100)


def collect_load_points(simulation: Simulation) -> list[LoadPoint]:
    # The prototypes are in the same order in every process.
    sources = {source.schedule: source for source in simulation.context.prototypes if isinstance(source, OfferedLoad)}
    points = []
    for schedule, source in sources.items():
        for measurement in schedule.measurements:
            if simulation.time > measurement.start:
                analysis = _LoadAnalysis(measurement, source, simulation.time)
                points.append(analysis.make_load_point())
                if analysis.transient:
                    simulation.context.add_note(
                        f"Load {measurement.load:g} is not in a steady state: {analysis.transient}. Raise warmup_time."
                    )
    return points


class _LoadAnalysis:
    """Tests one collection window for saturation and for transients. Times are in ps."""

    def __init__(self, measurement: Measurement, source: OfferedLoad, end_time: int) -> None:
        self._measurement = measurement
        self._job_id = source.nic.job().job_id
        self._params = source.params
        self._rates = dict(sorted(source.schedule.relative_rates.items()))
        self._total_rate = math.fsum(self._rates.values())
        self._is_poisson = source.params.arrivals == "poisson"
        self._window = min(int(measurement.end), end_time) - int(measurement.start)
        self._packet_time = float(source.params.message_size * 10**12 / source.params.link_bw)
        self._packet_count: int = int(measurement.latencies.count)
        self._offered_count = self._total_rate / int(measurement.gap) * self._window
        self._tolerance = self._compute_tolerance(self._offered_count, len(self._rates))
        warmup_time = int(measurement.start - measurement.load_start)
        # Time by which the median latency exceeds the warm-up time, in ps.
        self._fill_time: int = max(measurement.latencies.get_percentile(0.5) - warmup_time, 0)
        self._latency_slope = self._fit_latency_slope()
        self._is_saturated = self._has_throughput_deficit() or self._latency_slope > 0 or self._has_starved_source()
        self.transient = self._describe_transient()

    def make_load_point(self) -> LoadPoint:
        measurement, start_time = self._measurement, int(self._measurement.start)
        throughput = float(measurement.bits * 10**12 / (self._params.link_bw * self._window))
        return LoadPoint(
            job=self._job_id,
            offered=measurement.load,
            accepted=throughput / (self._total_rate or 1),
            saturated=self._is_saturated,
            packets=self._packet_count,
            latency_ns=_summarize_latency(measurement.latencies),
            start_ps=start_time,
            end_ps=start_time + self._window,
            distribution=_make_distribution(measurement.latencies),
            steady=not self.transient,
            slowest_sources=self._list_slowest_sources(),
        )

    def _compute_tolerance(self, expected_count: float, source_count: int) -> float:
        """Return the packet count deviation that random variation and the window boundaries can explain."""
        random_variation = math.sqrt(expected_count) * (_SIGMAS if self._is_poisson else 1)
        return _DEFICIT_TOLERANCE * expected_count + random_variation + source_count

    def _has_throughput_deficit(self) -> bool:
        has_backlog = self._measurement.has_backlog
        if self._packet_count == 0:
            return has_backlog
        in_transit_count = self._fill_time * self._offered_count / self._window
        if has_backlog:
            in_transit_count = min(in_transit_count, self._offered_count / 2)
        return self._offered_count - self._packet_count > self._tolerance + in_transit_count

    def _fit_latency_slope(self) -> float:
        """Return the slope of the maximum latency over time, or 0 if the slope is not significant."""
        measurement = self._measurement
        time_slices = zip(
            range(0, self._window, int(measurement.slice_time)), measurement.maximum_latencies, strict=False
        )
        points = [(time, int(latency)) for time, latency in time_slices if latency]
        # With fixed intervals all sources send simultaneously, so latency rises within each round without overload.
        has_few_rounds = not self._is_poisson and self._window < _MIN_ROUND_COUNT * int(measurement.gap)
        if has_few_rounds or len(points) < len(measurement.maximum_latencies) // 2:
            return 0
        import statistics

        times_ps, latencies = zip(*points, strict=True)
        slope, intercept = statistics.linear_regression(times_ps, latencies)
        residual_variance = sum((y - intercept - slope * x) ** 2 for x, y in points) / (len(points) - 2)
        standard_error = math.sqrt(residual_variance / statistics.pvariance(times_ps) / len(points))
        # A marginally stable queue is a random walk with a step of one packet.
        drift = math.sqrt(self._packet_time / self._window) / 2
        return slope if abs(slope) > max(_MIN_LATENCY_SLOPE, drift, _SIGMAS * standard_error) else 0

    def _has_starved_source(self) -> bool:
        """Return whether any source has a large backlog, which the latency statistics may not show."""
        measurement = self._measurement
        duration = int(measurement.end - measurement.load_start)
        return int(measurement.maximum_lag) > max(duration / 10, _SIGMAS * math.sqrt(self._packet_time * duration))

    def _describe_transient(self) -> str:
        """Return why the window is not in a steady state, or an empty string if it is."""
        if self._packet_count - self._offered_count > self._tolerance or self._latency_slope < 0:
            return "an earlier backlog is still draining"
        if self._packet_count == 0 and self._offered_count > self._tolerance:
            return "no packet arrived"
        if not self._is_saturated:
            return "the warm-up is shorter than the latency, so 'accepted' is low" if self._fill_time else ""
        if self._latency_slope > _FILLING_LATENCY_SLOPE and not self._measurement.has_backlog:
            return "the buffers are still filling, so 'accepted' is high"
        return "the throughput varies within the window" if self._has_throughput_trend() else ""

    def _has_throughput_trend(self) -> bool:
        """Return whether the cumulative packet count departs from a straight line."""
        slice_time = int(self._measurement.slice_time)
        tolerance = self._compute_tolerance(self._packet_count, len(self._rates))
        return any(
            abs(int(cumulative_count) - self._packet_count * min(index * slice_time / self._window, 1)) > tolerance
            for index, cumulative_count in enumerate(itertools.accumulate(self._measurement.slice_packet_counts), 1)
        )

    def _list_slowest_sources(self) -> list[SourceLoad]:
        """Rank the sources by significant throughput deficit, and then by mean latency."""
        measurement = self._measurement
        round_count = self._window / int(measurement.gap)
        candidates = []
        for endpoint_id, relative_rate in self._rates.items():
            if endpoint_id < self._params.num_peers:
                packet_count, latency_sum = measurement.get_source_totals(endpoint_id)
                expected_count = relative_rate * round_count
                has_deficit = expected_count - packet_count > self._compute_tolerance(expected_count, 1)
                deficit = 1 - packet_count / expected_count if has_deficit else 0
                candidates.append((deficit, latency_sum / max(packet_count, 1), -endpoint_id, packet_count))
        return [
            SourceLoad(
                endpoint=-negated_endpoint,
                offered=measurement.load * self._rates[-negated_endpoint],
                accepted=measurement.load * packet_count / round_count,
                packets=packet_count,
                mean_latency_ns=latency / 1000 if packet_count else None,
            )
            for _, latency, negated_endpoint, packet_count in heapq.nlargest(_SLOWEST_SOURCE_COUNT, candidates)
        ]


def _summarize_latency(latencies: Histogram) -> Latency:
    sample_count = int(latencies.count)
    if not sample_count:
        return Latency(None, None, None, None)
    times_ps = latencies.get_total() / sample_count, *latencies.get_percentiles([0.5, 0.99]), int(latencies.maximum)
    return Latency(*(time / 1000 for time in times_ps))


def _make_distribution(latencies: Histogram) -> Distribution:
    percents = _PERCENTS if latencies.count else ()
    times_ps = latencies.get_percentiles([percent / 100 for percent in percents])
    return Distribution(list(percents), [time / 1000 for time in times_ps])


def collect_trace_results(simulation: Simulation) -> tuple[list[TracePoint], list[Flow]]:
    """Return the results of each trace and its flows. With several traces, flow ids are prefixed with the job id."""
    sources = [source for source in simulation.context.list_components(Trace) if source.endpoint_id == 0]
    jobs = [(source.nic.job().job_id, source.trace_state) for source in sources if source.trace_state]
    job_results = simulation.context.allgather_sorted(
        [(job_id, (_make_trace_point(trace_state, job_id), _list_flows(trace_state))) for job_id, trace_state in jobs]
    )
    for point, flows in job_results if len(job_results) > 1 else ():
        for flow in flows:
            flow.id = f"{point.job}:{flow.id}"
    return [point for point, _ in job_results], [flow for _, flows in job_results for flow in flows]


def _make_trace_point(trace_state: TraceState, job_id: int) -> TracePoint:
    return TracePoint(
        job_id,
        len(trace_state.time),
        trace_state.latencies.count,
        sum(trace_state.flow_bits) // 8,
        None if trace_state.latencies.count < len(trace_state.time) else int(trace_state.finish_time) / 10**12,
        _summarize_latency(trace_state.latencies),
        _make_distribution(trace_state.latencies),
        trace_state.lost_messages,
    )


def _list_flows(trace_state: TraceState) -> list[Flow]:
    return [
        Flow(
            flow_id,
            packet_count := int(trace_state.flow_packet_counts[flow_index]),
            int(trace_state.flow_bits[flow_index]) // 8,
            trace_state.flow_delay_sums[flow_index] / packet_count / 10**12 if packet_count else None,
            None if trace_state.is_incomplete(flow_index) else int(trace_state.flow_finish_times[flow_index]) / 10**12,
        )
        for flow_index, flow_id in enumerate(trace_state.flow_ids)
    ]
