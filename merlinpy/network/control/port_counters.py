"""Reads the counters of many ports in one call."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64

from merlinpy.engine.port import Port


@final
class PortCounterReader:
    """Returns one value per port. Call its methods only between synchronization windows."""

    def __init__(self, ports: list[Port]) -> None:
        self._ports: Final = vec[Port](ports)
        self._last_time: i64 = 0
        self._last_busy_times = vec[i64]([0] * len(ports))

    def measure_utilization(self, now: i64) -> tuple[float, float]:
        """Return the mean and the maximum port utilization since the previous call."""
        busy_times = self.get_busy_times(now)
        total_utilization = max_utilization = 0.0
        for i in range(len(busy_times)):
            utilization = float(busy_times[i] - self._last_busy_times[i]) / float(now - self._last_time)
            total_utilization += utilization
            max_utilization = max(max_utilization, utilization)
        self._last_time = now
        self._last_busy_times = busy_times
        return total_utilization / max(float(len(busy_times)), 1.0), max_utilization

    def get_busy_times(self, now: i64) -> vec[i64]:
        return vec[i64]([port.get_busy_time(now) for port in self._ports])

    def get_queued_flits(self) -> vec[i64]:
        return vec[i64]([port.queued_flits for port in self._ports])

    def get_flit_times(self) -> vec[i64]:
        return vec[i64]([port.flit_time for port in self._ports])

    def count_sent_packets(self) -> i64:
        """Return the total number of packets that the ports have sent."""
        packet_count: i64 = 0
        for port in self._ports:
            packet_count += port.sent_packets
        return packet_count


def create_owner_table(router_count: i64) -> vec[i32]:
    """Return a zero-filled table with one entry per router pair."""
    return vec[i32]([0] * (router_count * router_count))
