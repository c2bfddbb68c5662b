"""The time series of a run."""

from merlinpy.network.control.links import LinkTable
from merlinpy.network.control.port_counters import PortCounterReader
from merlinpy.network.control.records import Sample
from merlinpy.network.router.router import Router

MAX_SAMPLES = 1024


class TimeSeries:
    """At MAX_SAMPLES, adjacent samples merge and `period` doubles, which bounds the memory use."""

    def __init__(self, links: LinkTable, routers: list[Router], period: int) -> None:
        self.period = period
        self.samples: list[Sample] = []
        host_ports = [port for router in routers for port in router.ports if port.is_host]
        nic_ports = [port.peer for port in host_ports if port.peer is not None]
        self._readers = [PortCounterReader(ports) for ports in (links.list_ports(), nic_ports, host_ports)]
        self._last_time = self._path_changes = self._dropped_count = 0

    def take_sample(self, now: int, path_changes: int, dropped_count: int) -> None:
        """Append the sample that ends at `now`. `path_changes` and `dropped_count` are totals for the run."""
        if now <= self._last_time:
            return
        (mean_utilization, max_utilization), (injection_rate, _), (throughput, _) = (
            reader.measure_utilization(now) for reader in self._readers
        )
        count_deltas = path_changes - self._path_changes, dropped_count - self._dropped_count
        self.samples.append(
            Sample(self._last_time, now, injection_rate, throughput, mean_utilization, max_utilization, *count_deltas)
        )
        self._last_time, self._path_changes, self._dropped_count = now, path_changes, dropped_count
        if len(self.samples) == MAX_SAMPLES:
            self.samples = list(map(_merge_samples, self.samples[::2], self.samples[1::2], strict=True))
            self.period *= 2


def _merge_samples(first_sample: Sample, second_sample: Sample) -> Sample:
    weight = (first_sample.end_ps - first_sample.start_ps) / (second_sample.end_ps - first_sample.start_ps)
    return Sample(
        first_sample.start_ps,
        second_sample.end_ps,
        weight * first_sample.injected + (1 - weight) * second_sample.injected,
        weight * first_sample.throughput + (1 - weight) * second_sample.throughput,
        weight * first_sample.mean_utilization + (1 - weight) * second_sample.mean_utilization,
        max(first_sample.max_utilization, second_sample.max_utilization),
        first_sample.path_changes + second_sample.path_changes,
        first_sample.dropped + second_sample.dropped,
    )
