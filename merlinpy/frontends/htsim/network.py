"""Builds the topology and the transport that htsim's flags describe."""

from fractions import Fraction
from typing import Any, ClassVar

from merlinpy import api
from merlinpy.api.script import core
from merlinpy.api.script.topo_clos import topoClos
from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.htsim.flags import CONGESTION_CONTROLS, ENTROPY_SELECTORS, ROUTING_ALGORITHMS
from merlinpy.frontends.htsim.topology import FatTree
from merlinpy.network.ethernet.transmitter import compute_byte_time
from merlinpy.network.ethernet.trimming import (
    CONTROL_BYTES,
    UNTRIMMED_BUFFER_FACTOR,
    compute_marking_thresholds,
    count_bdp_packets,
)
from merlinpy.network.transports.uet.host_settings import compute_rto

_DEGRADED_FRACTION = Fraction(1, 4)
_QUEUE_LEVELS = (0.05, 0.1, 0.2)  # htsim's adaptive routing tells queues apart only by these fractions of their size
_MIN_CREDIT_RATE = 0.01


def _format_bandwidth(bandwidth: Fraction) -> str:
    return f"{bandwidth}b/s"


class _HtsimTree(topoClos):
    """Adds a switch latency for each tier, and ports whose two directions differ."""

    _DISPLAY_NAME: ClassVar[str] = "htsim fat tree"
    _tree: FatTree
    _failed_count: int

    def _instanceRouter(self, radix: int, rtr_id: int) -> core.Component:
        router = super()._instanceRouter(radix, rtr_id)
        location = self._get_layout().get_location(rtr_id)
        tier = self._tree.tiers[location[0]]
        if tier.switch_latency:
            router.addParam("latency", f"{tier.switch_latency}ps")
        # A downlink keeps its tier's speed even if -linkspeed is lower.
        overrides = {} if location[0] else dict.fromkeys(range(tier.down_count), (tier.bandwidth, 1.0))
        if self._failed_count:
            bandwidth = self._tree.tiers[-1].bandwidth * _DEGRADED_FRACTION
            overrides |= dict.fromkeys(self._list_degraded_ports(rtr_id), (bandwidth, float(_DEGRADED_FRACTION)))
        router.addParam("port_overrides", overrides)
        return router

    def _list_degraded_ports(self, router_id: int) -> list[int]:
        """Return the ports that -failed selects: both ends of the first spines' links, or some from the core."""
        layout, tiers = self._get_layout(), self._tree.tiers
        level, _, index = layout.get_location(router_id)
        links = [(port, layout.get_location(peer)) for port, peer, _ in layout.iterate_links(router_id)]
        if len(tiers) == 2:
            return [port for port, peer in links if (index if level else peer[2]) < self._failed_count]
        group_size = tiers[0].up_count  # aggregation switches in a pod
        return [
            port
            for port, (_, pod, position) in (links if level == 2 else ())
            if index // group_size + (pod * group_size + position) * group_size < self._failed_count
        ]


class HtsimNetwork:
    """The sizes that htsim derives from its flags and its tree, in bytes and picoseconds."""

    def __init__(self, flags: dict[str, Any], tree: FatTree) -> None:
        self._flags, self._tree = flags, tree
        self._byte_time = compute_byte_time(flags["linkspeed"])
        mtu = flags["mtu"]
        self._network_rtt = self._compute_rtt(len(tree.tiers) - 1)
        packet_count = count_bdp_packets(self._network_rtt, self._byte_time, mtu)
        factor = flags["queue_size_bdp_factor"] or (UNTRIMMED_BUFFER_FACTOR if flags["disable_trim"] else 1)
        self._buffer_bytes = mtu * (flags["q"] or factor * packet_count)
        self._kmin, self._kmax = compute_marking_thresholds(packet_count, mtu)
        if flags["ecn"]:
            self._kmin, self._kmax = (mtu * count for count in flags["ecn"])
        if not self._kmin <= self._kmax <= self._buffer_bytes:
            raise ConfigError(
                f"-ecn is {self._kmin // mtu} {self._kmax // mtu} packets, and -q {self._buffer_bytes // mtu}. "
                "These three must not decrease."
            )
        if flags["trimsize"] > mtu:
            raise ConfigError(f"-trimsize ({flags['trimsize']}) must not be above -mtu ({mtu}).")

    def _compute_rtt(self, top_level: int) -> int:
        """As in htsim, the transmission times are those of the longest path at -linkspeed, whatever `top_level` is."""
        transmitted_bytes = 2 * len(self._tree.tiers) * (self._flags["mtu"] + CONTROL_BYTES)
        return 2 * self._tree.compute_latency(top_level) + round(float(transmitted_bytes) * self._byte_time)

    def create_topology(self) -> topoClos:
        flags, (racks, *upper_tiers) = self._flags, self._tree.tiers
        policy = api.Trimming(
            buffer_size=f"{self._buffer_bytes}B",
            kmin=f"{self._kmin}B",
            kmax=f"{self._kmax}B",
            trim=not flags["disable_trim"],
            trim_size=f"{flags['trimsize']}B",
            mark_host_ports=not flags["receiver_cc"],
            seed=flags["seed"],
        )
        topology = _HtsimTree(
            router=api.EthernetSwitch(link_bw=_format_bandwidth(racks.bandwidth), capacity=0, drop_policy=policy),
            shape=":".join(f"{tier.down_count},{tier.up_count}" for tier in self._tree.tiers).removesuffix(",0"),
            bundles=[tier.bundle_size for tier in upper_tiers],
            link_latency=f"{racks.link_latency}ps",
            level_latency=[f"{tier.link_latency}ps" for tier in upper_tiers],
            routing_alg=ROUTING_ALGORITHMS[flags["strat"]],
            routing_seed=flags["seed"],
        )
        if any(tier.bandwidth != racks.bandwidth for tier in upper_tiers):
            topology.level_link_bw = [_format_bandwidth(tier.bandwidth) for tier in upper_tiers]
        if flags["strat"] != "ecmp_host":
            topology.min_spray_size = f"{2 * CONTROL_BYTES}B"
            topology.adaptive_thresholds = [f"{round(level * self._buffer_bytes)}B" for level in _QUEUE_LEVELS]
        topology._tree, topology._failed_count = self._tree, flags["failed"]
        return topology

    def create_transport(self, top_level: int | None = None) -> Any:
        """Return the transport. With `top_level`, its initial base RTT is that of a path that turns there."""
        flags = self._flags
        control = getattr(api, CONGESTION_CONTROLS[flags["sender_cc_algo"]])(
            initial_window=flags["cwnd"] or None, sample_nacks=not flags["disable_base_rtt_update_on_nack"]
        )
        if flags["sender_cc_algo"] == "nscc":
            control.target_queueing_delay = f"{flags['target_q_delay']}ps" if flags["target_q_delay"] else None
            control.quick_adapt_gate = flags["qa_gate"] if flags["qa_gate"] >= 0 else None
        return api.Uet(
            mode="sender" if not flags["receiver_cc"] else "both" if flags["sender_cc"] else "receiver",
            congestion_control=control,
            entropy=getattr(api, ENTROPY_SELECTORS[flags["load_balancing_algo"]])(paths=flags["paths"]),
            mtu=f"{flags['mtu']}B",
            network_rtt=f"{self._network_rtt}ps",
            base_rtt=None if top_level is None else f"{self._compute_rtt(top_level)}ps",
            sack_threshold=f"{flags['sack_threshold']}B",
            rto=f"{compute_rto(self._buffer_bytes, self._byte_time)}ps",
            fast_recovery=bool(flags["sleek"]),
            min_credit_rate=self._get_min_credit_rate(),
            credit_rate_increase=flags["Ai"],
            credit_rate_decrease=flags["Md"],
            credit_rate_gain=flags["alpha"],
            seed=flags["seed"],
        )

    def _get_min_credit_rate(self) -> float:
        flags, ratio = self._flags, self._tree.oversubscription
        if ratio > 1 and not (flags["sender_cc"] or flags["force_disable_oversubscribed_cc"]):
            return max(0.9 / ratio, _MIN_CREDIT_RATE)
        return _MIN_CREDIT_RATE if flags["oversubscribed_cc"] else 1.0

    def create_nic(self) -> Any:
        return api.EthernetNIC(link_bw=_format_bandwidth(self._flags["linkspeed"]), transport=self.create_transport())
