"""The schedule of a job's offered loads, and the statistics collected at each load."""

from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.intrinsics import divide, store_integer
from merlinpy.engine.link_hooks import PacketSink
from merlinpy.engine.request import NEVER, Request
from merlinpy.traffic.accumulator import JobAccumulator, create_zeros, merge_maxima, merge_sums
from merlinpy.traffic.histogram import Histogram
from merlinpy.traffic.params import LoadTimes, OfferedLoadParams

SLICE_COUNT: Final = 10  # subintervals of the collection window, used to detect trends


@final
class Measurement:
    """Statistics of one offered load, aggregated over all endpoints of a job. Times are in ps."""

    def __init__(self, load: float, gap: i64, load_start: i64, times: LoadTimes, source_count: i64) -> None:
        self.latencies: Final = Histogram()
        self.bits: i64 = 0
        self.start: Final[i64] = load_start + times.warmup_time  # start of the collection window
        self.end: Final[i64] = self.start + times.collect_time
        self.slice_time: Final[i64] = times.collect_time // SLICE_COUNT + 1
        self.slice_packet_counts: Final = create_zeros(SLICE_COUNT)
        # Maximum latency in ps by slice; 0 for an empty slice.
        self.maximum_latencies: Final = create_zeros(SLICE_COUNT)
        # The packet count and latency sum of each source, interleaved to share a cache line.
        self._source_totals: Final = create_zeros(2 * source_count)
        self.load = load
        self.gap = gap
        self.load_start: Final = load_start
        self.has_backlog = False  # some endpoint had unsent packets past their due time at `end`
        self.maximum_lag: i64 = 0  # maximum time in ps by which an unsent packet was overdue at `end`
        self.has_started = False
        # SST's printed mean includes packets that arrive after `end` while another job keeps the run going.
        self.late_count: i64 = 0
        self.late_total = 0

    def record_packet(self, request: Request, now: i64) -> None:
        latency = now - request.created
        if now > self.end:
            self.late_count += 1
            self.late_total += int(latency)
        elif now >= self.start:
            self.latencies.add(latency)
            self.bits += request.size_in_bits
            index = divide(now - self.start, self.slice_time)
            store_integer(self.slice_packet_counts, index, self.slice_packet_counts[index] + 1)
            store_integer(self.maximum_latencies, index, max(self.maximum_latencies[index], latency))
            index = 2 * request.src
            if 0 <= index < len(self._source_totals):
                store_integer(self._source_totals, index, self._source_totals[index] + 1)
                index += 1
                store_integer(self._source_totals, index, min(self._source_totals[index] + latency, i64(NEVER)))

    def get_source_totals(self, source: i64) -> tuple[int, int]:
        """Return the number of packets from `source` that arrived in the window, and the sum of their latencies."""
        return self._source_totals[2 * source], self._source_totals[2 * source + 1]

    def export_state(self) -> Any:
        return (
            self.latencies.export_state(),
            (self.bits, self.late_count, self.late_total, self.maximum_lag, self.has_backlog, self.has_started),
            (list(self.slice_packet_counts), list(self.maximum_latencies), list(self._source_totals)),
        )

    def merge_state(self, state: Any) -> None:
        latency_state, scalars, (slice_packet_counts, maximum_latencies, source_totals) = state
        received_bits, late_count, late_total, maximum_lag, has_backlog, has_started = scalars
        self.latencies.merge_state(*latency_state)
        self.bits += received_bits
        self.late_count += late_count
        self.late_total += late_total
        self.maximum_lag = max(self.maximum_lag, maximum_lag)
        self.has_backlog = self.has_backlog or has_backlog
        self.has_started = self.has_started or has_started
        merge_sums(self.slice_packet_counts, slice_packet_counts)
        merge_maxima(self.maximum_latencies, maximum_latencies)
        merge_sums(self._source_totals, source_totals)


@final
class MeasurementSink(PacketSink):
    """Records each packet in the measurement that is current at the packet's arrival time."""

    def __init__(self, measurements: list[Measurement]) -> None:
        self._measurements: Final = vec[Measurement](measurements)
        self._stage: i64 = 0

    def consume_packet(self, request: Request) -> None:
        measurements = self._measurements
        stage_index = self._stage
        while stage_index + 1 < len(measurements) and request.time > measurements[stage_index].end:
            stage_index += 1
        while stage_index > 0 and request.time <= measurements[stage_index - 1].end:
            stage_index -= 1
        self._stage = stage_index
        measurements[stage_index].record_packet(request, request.time)


@final
class LoadSchedule(JobAccumulator):
    """The measurements of one job, in the order of `offered_load`."""

    def __init__(self, job_key: object, params: OfferedLoadParams) -> None:
        super().__init__(job_key)
        if not params.offered_load:
            raise ConfigError("offered_load is an empty list. Give at least one load.")
        self.relative_rates: Final[dict[int, float]] = {}  # by endpoint id; endpoints that send nothing are omitted
        self.measurements: Final[list[Measurement]] = []
        load_start = 0
        for load, load_times in zip(params.offered_load, params.list_load_times(), strict=True):
            if load_start + load_times.warmup_time + load_times.collect_time >= units.MAX_TIME:
                raise ConfigError("the total duration of the loads exceeds the limit of simulated time, 1,000,000 s.")
            packet_gap = units.compute_packet_gap(params.message_size, params.link_bw, load)
            self.measurements.append(Measurement(load, packet_gap, load_start, load_times, params.num_peers))
            load_start += load_times.warmup_time + load_times.collect_time + load_times.drain_time
        self.sink: Final = MeasurementSink(self.measurements)

    def export_state(self) -> Any:
        return dict(self.relative_rates), [measurement.export_state() for measurement in self.measurements]

    def merge_state(self, state: Any) -> None:
        relative_rates, measurement_states = state
        self.relative_rates.update(relative_rates)
        for measurement, measurement_state in zip(self.measurements, measurement_states, strict=True):
            measurement.merge_state(measurement_state)
