"""Measures a network for its controllers."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from merlinpy.network.control.agent import ControlAgent
from merlinpy.network.control.arrays import view_as_array
from merlinpy.network.control.links import LinkTable
from merlinpy.network.control.port_counters import PortCounterReader
from merlinpy.network.control.view import LinkStateCache, View

if TYPE_CHECKING:
    from merlinpy.network.control.protocols import MeteredInterface
    from merlinpy.network.control.route_installer import RouteInstaller


class Totals(NamedTuple):
    """Counts from the start of the run to `time`."""

    time: int
    busy_times: NDArray[Any]  # busy time of each physical link, in ps
    demand_tables: NDArray[Any]  # the `bits`, `blocked_bits` and `blocked_time` tables of the DemandMeter
    packet_count: int
    downlink_busy_times: NDArray[Any]  # of each link to an endpoint, in ps


def _make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


class Telemetry:
    def __init__(
        self,
        links: LinkTable,
        routers: list[Any],
        interfaces: list[MeteredInterface],
        flit_bits: int,
        agent: ControlAgent,
    ) -> None:
        graph = links.graph
        self._links = links
        self._flit_bits = flit_bits
        self._link_reader = PortCounterReader(links.list_ports())
        self._nic_reader = PortCounterReader([interface.port for interface in interfaces])
        self._downlink_reader = PortCounterReader([port for router in routers for port in router.ports if port.is_host])
        self._downlink_flit_times = view_as_array(self._downlink_reader.get_flit_times())
        self._parallel_counts = np.array([len(parallel_links) for parallel_links in links.parallel_links], np.int64)
        self._link_offsets = np.cumsum(self._parallel_counts) - self._parallel_counts
        self._routers = np.array([graph.router_by_address[interface.address] for interface in interfaces], np.int64)
        self._agent = agent
        agent.call_all_agents(ControlAgent.attach_meter, graph.size, list(graph.router_by_address))

    def read_totals(self, now: int) -> Totals:
        (_, demand_tables), *other_replies = replies = self._agent.call_all_agents(ControlAgent.get_demand)
        if other_replies:
            demand_tables = np.empty((3, demand_tables.shape[2], demand_tables.shape[2]), demand_tables.dtype)
            for router_ids, tables in replies:
                demand_tables[:, router_ids] = tables
        busy_times = view_as_array(self._link_reader.get_busy_times(now))
        downlink_busy_times = view_as_array(self._downlink_reader.get_busy_times(now))
        return Totals(now, busy_times, demand_tables, self._nic_reader.count_sent_packets(), downlink_busy_times)

    def add_flow_sketch(self) -> int:
        return self._agent.call_all_agents(ControlAgent.add_flow_sketch)[0]

    def pop_flow_counts(self, sketch_index: int) -> NDArray[Any]:
        return np.concatenate(self._agent.call_all_agents(ControlAgent.pop_flow_counts, sketch_index))

    def _get_bandwidths(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the bandwidths per physical link and per link. A link's slowest parallel link limits all of them."""
        bandwidths = self._flit_bits * 1e12 / view_as_array(self._link_reader.get_flit_times())
        return bandwidths, np.minimum.reduceat(bandwidths, self._link_offsets) * self._parallel_counts

    def get_link_state(self) -> dict[str, Any]:
        """Return the `View` fields that link events change."""
        is_up = np.array([router_pair not in self._links.down_links for router_pair in self._links.ends], bool)
        bandwidth = self._get_bandwidths()[1]
        return {"up": _make_read_only(is_up), "bandwidth": _make_read_only(bandwidth), "_cache": LinkStateCache()}

    def compute_measurements(self, start_totals: Totals, end_totals: Totals) -> dict[str, Any]:
        """Return the `View` fields for the interval from `start_totals` to `end_totals`."""
        router_count, duration = self._links.graph.size, max(end_totals.time - start_totals.time, 1)
        physical_bandwidths, link_bandwidths = self._get_bandwidths()
        carried_bits = np.add.reduceat(
            (end_totals.busy_times - start_totals.busy_times) * physical_bandwidths, self._link_offsets
        )
        queued_flits = np.add.reduceat(view_as_array(self._link_reader.get_queued_flits()), self._link_offsets)
        demand_tables = np.empty((3, router_count, router_count))  # scaled in place, since they are large
        np.subtract(end_totals.demand_tables, start_totals.demand_tables, out=demand_tables)
        demand_tables[:2] *= 1e12 / duration
        demand_tables[2] /= duration
        demand, blocked_demand, blocked_counts = _make_read_only(demand_tables)
        downlink_flits = (end_totals.downlink_busy_times - start_totals.downlink_busy_times) / self._downlink_flit_times
        return {
            "start": start_totals.time,
            "time": end_totals.time,
            "utilization": _make_read_only(carried_bits / link_bandwidths / duration),
            "queued": _make_read_only(queued_flits * self._flit_bits),
            "demand": demand,
            "held_demand": blocked_demand,
            "held": blocked_counts,
            "throughput": float(downlink_flits.sum()) * self._flit_bits * 1e12 / duration,
            "packets": end_totals.packet_count - start_totals.packet_count,
        }

    def create_initial_view(self, installer: RouteInstaller) -> View:
        """Return the view at time 0, with zero measurements."""
        totals = self.read_totals(0)
        host_bandwidths = self._flit_bits * 1e12 / view_as_array(self._nic_reader.get_flit_times())
        latencies = [max(link.port.delay for link in duplex_links) for duplex_links in self._links.parallel_links]
        return View(
            links=_make_read_only(np.array(self._links.ends, np.int64).reshape(-1, 2)),
            latency=_make_read_only(np.array(latencies, np.int64)),
            host_bandwidth=_make_read_only(np.bincount(self._routers, host_bandwidths, self._links.graph.size)),
            _flow_counts=np.empty((0, 3), np.int64),
            _links=self._links,
            _installer=installer,
            **self.get_link_state(),
            **self.compute_measurements(totals, totals),
        )
