"""Transfer times in an empty network, with the bandwidths that its links were built with."""

from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.switch import NOMINAL_FRAME_BYTES, Host, Switch

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext


@final
class PathFinder:
    """Finds the fastest of the paths with the fewest hops. It keeps the search tree of the last source switch."""

    def __init__(self, switches: list[Switch]) -> None:
        self._indices: Final = {switch: index for index, switch in enumerate(switches)}
        self._ports: Final[list[Egress]] = []  # the links between switches, grouped by the sending switch
        first_links, peers = [0], []
        for switch in switches:
            for port, peer in switch.list_switch_links():
                self._ports.append(port)
                peers.append(self._indices[peer])
            first_links.append(len(peers))
        self._first_links: Final = vec[i64](first_links)
        self._peers: Final = vec[i64](peers)
        self._byte_times: Final = vec[float]([port.initial_byte_time for port in self._ports])
        self._delays: Final = vec[float]([_get_hop_time(port) for port in self._ports])
        self._switches: Final = switches
        self._root: i64 = -1
        self._parents: Final = vec[i64]([-1] * len(switches))
        self._parent_links: Final = vec[i64]([-1] * len(switches))
        self._visit_order = vec[i64]()
        self._peripheral_hosts: Final[dict[Switch, Host]] = {}
        self._farthest_paths: Final[dict[Switch, list[Egress]]] = {}

    @staticmethod
    def get_instance(context: RunContext) -> PathFinder:
        finder: PathFinder = context.get_shared(
            PathFinder, lambda: PathFinder([switch for switch in context.prototypes if isinstance(switch, Switch)])
        )
        return finder

    def _build_tree(self, switch: Switch) -> None:
        """Search breadth first. Among paths of equal length, prefer the higher bandwidth, then the lower delay."""
        root: i64 = self._indices[switch]
        if root == self._root:
            return
        self._root = root
        switch_count = len(self._switches)
        depths = vec[i64]([-1] * switch_count)
        byte_times, delays = vec[float]([0.0] * switch_count), vec[float]([0.0] * switch_count)
        depths[root] = 0
        order = vec[i64]([root])
        position: i64 = 0
        while position < len(order):
            index = order[position]
            position += 1
            for link in range(self._first_links[index], self._first_links[index + 1]):
                peer = self._peers[link]
                if 0 <= depths[peer] <= depths[index]:
                    continue
                byte_time = byte_times[index] if byte_times[index] > self._byte_times[link] else self._byte_times[link]
                delay = delays[index] + self._delays[link]
                if depths[peer] < 0:
                    order = append(order, peer)
                elif byte_time > byte_times[peer] or (byte_time == byte_times[peer] and delay >= delays[peer]):
                    continue
                depths[peer] = depths[index] + 1
                byte_times[peer] = byte_time
                delays[peer] = delay
                self._parents[peer] = index
                self._parent_links[peer] = link
        self._visit_order = order

    def _trace_path(self, index: i64) -> list[Egress]:
        path = []
        while index != self._root:
            path.append(self._ports[self._parent_links[index]])
            index = self._parents[index]
        return path[::-1]

    def find_path(self, source: Host, sink: Host) -> list[Egress]:
        """Return the output ports from `source` to `sink`, which must be connected."""
        self._build_tree(source.get_switch())
        switch_ports = self._trace_path(self._indices[sink.get_switch()])
        ports = [source.uplink, *switch_ports, sink.get_switch().egresses[sink.switch_port]]
        return [port for port in ports if port is not None]

    def get_max_round_trip(self, source: Host, frame_bytes: i64, ack_bytes: i64) -> int:
        """Return the picoseconds for a frame to reach the endpoint farthest from `source`, and its ACK to return."""
        switch = source.get_switch()
        if switch not in self._farthest_paths:
            self._build_tree(switch)
            self._farthest_paths[switch] = self._find_farthest_path()
        path = self._farthest_paths[switch] + ([] if source.uplink is None else [source.uplink])
        return round(compute_transfer_time(path, frame_bytes, frame_bytes, 0, ack_bytes))

    def get_network_round_trip(self, switch: Switch, frame_bytes: i64, ack_bytes: i64) -> int:
        """Return that time for the most distant hosts of the network of `switch`, as a double sweep finds them."""
        if switch not in self._peripheral_hosts:
            self._build_tree(switch)
            members = [self._switches[index] for index in sorted(self._visit_order)]
            self._build_tree(next(member for member in members if member.list_hosts()))
            host = self._switches[self._find_farthest_index()].list_hosts()[0]
            self._peripheral_hosts.update(dict.fromkeys(members, host))
        return self.get_max_round_trip(self._peripheral_hosts[switch], frame_bytes, ack_bytes)

    def _find_farthest_index(self) -> i64:
        delays = vec[float]([0.0] * len(self._switches))
        farthest_index = self._root
        for index in self._visit_order:
            if index != self._root:
                delays[index] = delays[self._parents[index]] + self._delays[self._parent_links[index]]
            if delays[index] > delays[farthest_index] and any(port.is_host for port in self._switches[index].ports):
                farthest_index = index
        return farthest_index

    def _find_farthest_path(self) -> list[Egress]:
        farthest_index = self._find_farthest_index()
        egresses = self._switches[farthest_index].egresses
        downlinks = [port for port in egresses if port is not None and port.port_view.is_host]
        return self._trace_path(farthest_index) + downlinks[:1]


def _get_hop_time(port: Egress) -> float:
    return float(port.port_view.delay) + NOMINAL_FRAME_BYTES * port.initial_byte_time


def compute_transfer_time(path: list[Egress], size: i64, max_payload: i64, header_bytes: i64, ack_bytes: i64) -> float:
    """Return the picoseconds to store and forward `size` bytes along `path`, and for an ACK of `ack_bytes` to return.

    The slowest of the first k links paces the full packets, and the last packet follows them from link k on. The
    transfer time is the maximum over k.
    """
    full_count = (size - 1) // max_payload
    full_bytes, last_bytes = float(max_payload + header_bytes), float(size - full_count * max_payload + header_bytes)
    total_byte_time = total_delay = 0.0
    for port in path:
        total_byte_time += port.initial_byte_time
        total_delay += float(port.port_view.delay)
    serialization_time = last_bytes * total_byte_time
    leading_byte_time = max_byte_time = 0.0
    for port in path if full_count > 0 else []:
        last_packet_time = last_bytes * (total_byte_time - leading_byte_time)
        leading_byte_time += port.initial_byte_time
        max_byte_time = max(max_byte_time, port.initial_byte_time)
        full_packets_time = full_bytes * (leading_byte_time + float(full_count - 1) * max_byte_time)
        serialization_time = max(serialization_time, full_packets_time + last_packet_time)
    ack_time = total_delay + float(ack_bytes) * total_byte_time if ack_bytes else 0.0
    return total_delay + serialization_time + ack_time
