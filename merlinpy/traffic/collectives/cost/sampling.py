"""Extrapolates the time of a long stage from a sample of its rounds. Times are in the tracer's unit."""

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer, TracedHost
from merlinpy.traffic.collectives.cost.train_backend import StreamTiming
from merlinpy.traffic.collectives.rank_cursor import PairLoad, StageIndex, StreamHeader


def estimate_omitted_time(
    tracer: RouteTracer, hosts: list[TracedHost], stage: StageIndex, timings: dict[int, StreamTiming], size: int
) -> float:
    """Return the time of the rounds that the sample `stage` omits."""
    headers = stage.headers
    end_round = max([header.start_round + header.period * header.total_message_count for header in headers])
    sampled_end_round = max([header.start_round + header.period * header.message_count for header in headers])
    omitted_count = float(end_round - sampled_end_round) / float(headers[0].period)  # omitted messages per stream
    if omitted_count == 0:  # the omitted rounds overlap with the sampled ones
        return 0.0
    backlog_time = compute_bottleneck_time(tracer, hosts, stage.list_omitted_loads(size))
    if headers[0].shift or headers[0].growth:  # the rounds differ, and the sample is evenly spaced
        periods = [
            (timing.end_time - timing.first_send_time) / float(headers[stream_id].message_count)
            for stream_id, timing in timings.items()
        ]
        return max(omitted_count * sum(periods) / len(periods), backlog_time)
    return max(omitted_count * _compute_steady_period(headers, timings, len(hosts)), backlog_time)


def _compute_steady_period(headers: list[StreamHeader], timings: dict[int, StreamTiming], rank_count: i64) -> float:
    """Return the maximum over connected groups of ranks of their mean time per message in steady state."""
    rank_groups = DisjointSets(rank_count)
    for header in headers:
        rank_groups.merge_sets(header.src, header.dst)
    periods_by_group: dict[int, list[float]] = {}
    for stream_id, timing in timings.items():
        header = headers[stream_id]
        period = (timing.end_time - timing.midpoint_time) / float(header.message_count - header.message_count // 2)
        periods_by_group.setdefault(rank_groups.find_root(header.src), []).append(period)
    return max([sum(group_periods) / len(group_periods) for group_periods in periods_by_group.values()])


def compute_bottleneck_time(tracer: RouteTracer, hosts: list[TracedHost], loads: list[PairLoad]) -> float:
    """Return the busy time of the link that `loads` occupy longest."""
    busy_times = vec[float]()
    maximum_time = 0.0
    for load in loads:
        flit_count = float(tracer.count_flits(8 * load.size)) * load.message_count
        for hop in tracer.list_route_hops(hosts[load.src], hosts[load.dst]):
            link_index = hop.link.index
            while len(busy_times) <= link_index:
                busy_times = append(busy_times, 0.0)
            busy_times[link_index] += flit_count * hop.fraction * hop.link.flit_time
            maximum_time = max(maximum_time, busy_times[link_index])
    return maximum_time
