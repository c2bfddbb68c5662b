"""Creates the packet sources and transports of a Days config's `traffic` tables."""

from typing import Any, NamedTuple

from merlinpy import api
from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.days import keys
from merlinpy.traffic.flows.params import DistributionSpec

_DEFAULT_MSS = 512
_NO_LIMIT = 2**53
_INITIAL_SSTHRESH = "65535B"
_PLACEHOLDER_GAP = DistributionSpec(10**12, 10**12)  # the arr_dist that marks a TCP flow's data as ready at its start
_COLLECTIVE_PLACEHOLDER_GAP = DistributionSpec(3 * 10**12, 4 * 10**12)
_TCP_TIMERS = {
    "initial_rto": "1s",
    "min_rto": "1s",
    "max_rto": "60s",
    "rto_margin": "1ms",
    "timer_tick": "100ms",
    "max_timeouts": 0,  # Days never aborts a connection
}


class TrafficSpec(NamedTuple):
    """The traffic settings that all flows of one config entry share."""

    source: api.PacketSource
    transport: api.Transport
    start: int
    duration: int | None
    polling: tuple[int, int] | None


def create_traffic_spec(entry: keys.FlowEntry, config: keys.Config, notes: list[str]) -> TrafficSpec:
    flow_type, traffic = entry.flow_type, entry.traffic
    if traffic.size is None and traffic.duration is None:
        raise ConfigError("traffic: size or duration must be set.")
    if traffic.size is not None and traffic.duration is not None:
        notes.append("Where traffic has both a size and a duration, the size is used.")
    if traffic.tcp and traffic.tcp.initial_rtt_ns:
        notes.append("initial_rtt_ns is not used: BBR sends its initial window unpaced, and measures the RTT from it.")
    duration = traffic.duration if traffic.size is None else None
    gap, polling = traffic.arr_dist, None
    has_gaps, is_gap_positive = flow_type not in ("DCQCN", "RoCE"), bool(gap.high or gap.mean)
    if config.days_version == 2 and flow_type != "PacketDistribution":
        has_gaps = False
    elif flow_type == "TCP" and duration is None:
        has_gaps = is_gap_positive and gap[:2] != _PLACEHOLDER_GAP[:2]
        if isinstance(entry, keys.CollectiveEntry):
            uses_app_source = entry.collective_type in ("Broadcast", "RingAllReduce")
            has_gaps = has_gaps and not uses_app_source and gap != _COLLECTIVE_PLACEHOLDER_GAP
            if uses_app_source and config.app_source is not None:
                polling = (config.app_source.initial_delay, config.app_source.run_interval)
    if has_gaps and not is_gap_positive:
        raise ConfigError("traffic: arr_dist: gaps must be more than zero.")
    source = api.PacketSource(packet_size=traffic.pkt_size_dist, gap=gap if has_gaps else None)
    if flow_type == "TCP":
        transport = _create_tcp(traffic, config.seed)
    elif flow_type == "RoCE":
        transport = _create_roce(traffic, config)
    else:
        transport = _create_dcqcn(traffic) if flow_type == "DCQCN" else api.Datagrams(jitter=0)
    return TrafficSpec(source, transport, traffic.initial_delay, duration, polling)


def _create_tcp(traffic: keys.Traffic, seed: int) -> api.Transport:
    tcp, size_distribution = traffic.tcp, traffic.pkt_size_dist
    if tcp is None:
        raise ConfigError("traffic: a TCP flow needs the table tcp, with its cc_algorithm.")
    algorithm: api.CongestionControl
    match keys.CONGESTION_CONTROLS[tcp.cc_algorithm]:
        case "Reno":
            algorithm = api.Reno(initial_window=2, initial_ssthresh=_INITIAL_SSTHRESH)
        case "DCTCP":
            algorithm = api.Dctcp(initial_window=2, initial_ssthresh=_INITIAL_SSTHRESH)
        case "Cubic":
            cubic = tcp.cubic or keys.Cubic()
            algorithm = api.Cubic(
                initial_window=1,
                initial_ssthresh=_INITIAL_SSTHRESH,
                beta=cubic.beta,
                c=cubic.c,
                fast_convergence=cubic.fast_convergence,
            )
        case _:
            algorithm = api.Bbr()
    mss = (
        max(int(size_distribution.low + 0.5), 1)
        if size_distribution.low == size_distribution.high and not size_distribution.mean
        else _DEFAULT_MSS
    )
    return api.Tcp(
        congestion_control=algorithm,
        mss=f"{mss}B",
        ecn=tcp.ecn or isinstance(algorithm, api.Dctcp),
        sack=bool(tcp.sack),
        jitter=tcp.jitter,
        seed=seed,
        **_TCP_TIMERS,
    )


def _format_gigabits(rate_gbps: float) -> str:
    return f"{round(rate_gbps * 1e9)}b/s"


def _get_dcqcn_rates(dcqcn: keys.Dcqcn) -> dict[str, Any]:
    rates = {name: getattr(dcqcn, f"{name}_gbps") for name in ("min_rate", "max_rate", "ai_rate", "hai_rate")}
    rates["rate"] = dcqcn.rate_gbps or dcqcn.max_rate_gbps
    if not dcqcn.min_rate_gbps <= rates["rate"] <= dcqcn.max_rate_gbps:
        raise ConfigError("traffic: dcqcn: rate_gbps must lie between min_rate_gbps and max_rate_gbps.")
    return {name: _format_gigabits(rate) for name, rate in rates.items()} | {"g": dcqcn.g}


def _create_roce(traffic: keys.Traffic, config: keys.Config) -> api.Transport:
    roce, dcqcn, packet_bytes = traffic.roce, traffic.dcqcn, round(traffic.pkt_size_dist.high)
    if roce is None or traffic.size is None or traffic.pkt_size_dist.low != traffic.pkt_size_dist.high:
        raise ConfigError("traffic: a RoCE flow needs a size, a constant pkt_size_dist and the table roce.")
    for name in ("dcqcn", "nscc"):
        if (getattr(traffic, name) is None) == (roce.congestion_control == name):
            raise ConfigError(f"traffic: the table {name} goes with the congestion_control {name!r}, and only with it.")
    if roce.congestion_control == "nscc" or (config.switch.trim and roce.recovery == "selective"):
        raise ConfigError("traffic: NSCC and trimming are not modelled in Days configs. Use --fabric uet on a graph.")
    if not roce.duplicate_ack and roce.retransmit_timeout_ns:  # only a timeout sends a packet that has arrived
        raise ConfigError("traffic: roce: duplicate_ack = false is not modelled together with a retransmit_timeout_ns.")
    window_bytes = min(roce.window_bytes or _NO_LIMIT, (roce.reorder_packets or _NO_LIMIT) * packet_bytes)
    settings: dict[str, Any] = {
        "mtu": f"{packet_bytes}B",
        "header_size": "0B",
        "ack_size": f"{roce.ack_size_bytes}B",
        "ack_interval": roce.ack_every_packets,
        "ack_priority": roce.feedback_priority,
        "recovery": roce.recovery,
        "window": f"{window_bytes + packet_bytes - 1}B" if window_bytes < _NO_LIMIT else None,  # tested before a packet
        "nack_interval": f"{roce.nack_interval_ns}ps",
        "timeout": f"{roce.retransmit_timeout_ns or config.duration + 1}ps",
        "max_timeouts": roce.retry_limit + 1 if roce.retry_limit else 0,
        "jitter": 0,
    }
    if dcqcn is None:
        return api.Roce(**settings)
    return api.NicDcqcn(
        alpha_period=f"{dcqcn.alpha_resume_interval_ns}ps",
        decrease_period=f"{dcqcn.rate_decrease_interval_ns}ps",
        period=f"{dcqcn.rp_timer_ns}ps",
        fast_recovery_stages=dcqcn.fast_recovery_times,
        clamp_target_rate=dcqcn.clamp_target_rate,
        variable_window=roce.variable_window,
        **_get_dcqcn_rates(dcqcn),
        **settings,
    )


def _create_dcqcn(traffic: keys.Traffic) -> api.Transport:
    dcqcn = traffic.dcqcn
    if dcqcn is None:
        raise ConfigError("traffic: a DCQCN flow needs the table dcqcn.")
    return api.DaysDcqcn(
        **_get_dcqcn_rates(dcqcn),
        mi_factor=dcqcn.mi_factor,
        period=f"{dcqcn.rtt_ns}ps",
        cnp_interval=f"{dcqcn.cnp_interval_ns}ps",
        pacing_interval=f"{dcqcn.pacing_interval_ns}ps",
        cnp_priority=dcqcn.cnp_priority,
        jitter=0,
    )
