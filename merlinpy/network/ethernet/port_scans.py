"""Scans over egress ports. They are compiled, because the sampler repeats them about a hundred times in a run."""

from mypy_extensions import i64

from merlinpy.network.ethernet.egress import Egress


def read_port_counters(
    ports: list[Egress], link_count: int, now: i64
) -> tuple[list[int], dict[int, int], dict[int, int]]:
    """Return the busy time in ps, and the nonzero counts of congestion drops and ECN marks, by `link_index`."""
    busy_times = [0] * link_count
    drop_counts: dict[int, int] = {}
    mark_counts: dict[int, int] = {}
    for port in ports:
        busy_times[port.link_index] = port.get_busy_time(now)
        if port.congestion_drop_count:
            drop_counts[port.link_index] = port.congestion_drop_count
        if port.marked_count:
            mark_counts[port.link_index] = port.marked_count
    return busy_times, drop_counts, mark_counts


def list_backlogged_ports(ports: list[Egress], minimum_length: i64) -> list[int]:
    """Return the `link_index` of the ports that are full or hold at least `minimum_length` frames."""
    return [port.link_index for port in ports if port.queue_length >= min(minimum_length, port.capacity)]
