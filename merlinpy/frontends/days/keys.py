"""The tables and keys of a Days config."""

from typing import Any

from merlinpy.engine import units
from merlinpy.engine.params import Params, declare, one_of, param, positive
from merlinpy.frontends.days import template_keys
from merlinpy.frontends.days import version2_keys as v2
from merlinpy.frontends.days.converters import (
    declare_optional,
    declare_table,
    declare_unused,
    make_distribution_converter,
    make_entries_converter,
    make_integer_converter,
    make_list_converter,
    make_range_converter,
    make_table_converter,
    parse_boolean,
    parse_count,
    parse_fraction,
    parse_gigabits,
    parse_host_pair,
    parse_id,
    parse_ids,
    parse_integers,
    parse_microseconds,
    parse_names,
    parse_nanoseconds,
    parse_node,
    parse_nodes,
    parse_number,
    parse_priority,
    parse_priority_sizes,
    parse_seconds,
    require_type,
)
from merlinpy.network.transports.params import MAX_PACKET_BYTES, CubicParams
from merlinpy.traffic.flows.params import DistributionSpec

MAX_FLOWS = 1_000_000
TRACES = ("aqm", "drr", "wfq", "cubic", "dcqcn", "pfc")
# Days 2.0's collectives, as (operation, algorithm).
COLLECTIVE_TYPES = {
    "RingAllReduce": ("allreduce", "ring"),
    "ReduceScatter": ("reduce_scatter", "ring"),
    "AllGather": ("allgather", "ring"),
    "RecursiveAllReduce": ("allreduce", "halving_doubling"),
    "RecursiveReduceScatter": ("reduce_scatter", "recursive_doubling"),
    "RecursiveAllGather": ("allgather", "recursive_doubling"),
    "TreeAllReduce": ("allreduce", "double_binary_tree"),
    "HierarchicalAllReduce": ("allreduce", "torus"),
    "NvlsAllReduce": ("allreduce", "nvls"),
    "Broadcast": ("broadcast", "ring"),
    "AllToAll": ("alltoall", "direct"),
    "SendRecv": ("broadcast", "ring"),
}
CONGESTION_CONTROLS = {
    spelling: name
    for name in ("Reno", "Cubic", "BBR", "DCTCP")
    for spelling in (f"TCP{name}", name.upper(), name.capitalize(), name.lower())
}


def _parse_traces(value: Any) -> list[str]:
    return list(TRACES) * value if isinstance(value, bool) else make_list_converter(one_of(*TRACES))(value)


@declare
class Cubic(Params):
    beta: float = param(positive(parse_fraction), "The multiplicative decrease factor.", CubicParams.beta)
    c: float = param(positive(parse_number), "The scaling constant of the cubic function.", CubicParams.c)
    fast_convergence: bool = param(
        parse_boolean, "Reduce W_max further after consecutive decreases.", CubicParams.fast_convergence
    )


@declare
class Tcp(Params):
    cc_algorithm: str = param(
        require_type((str,), "text", one_of(*CONGESTION_CONTROLS)), "TCPReno, TCPCubic or TCPBBR."
    )
    ecn: bool = param(parse_boolean, "Whether first transmissions can be marked.", False)
    cubic: Cubic | None = declare_table(Cubic, "CUBIC's constants.")
    sack: bool | None = declare_optional(parse_boolean, "Selective acknowledgements.")
    initial_rtt_ns: int | None = declare_optional(positive(parse_nanoseconds), "BBR's first estimate of the RTT.")
    jitter: float = param(
        parse_fraction, "Maximum delay at a full port, in transmission times. Not a key of Days.", 1.0
    )


@declare
class Dcqcn(Params):
    rate_gbps: float | None = declare_optional(make_range_converter(1e-9, 10**9), "The initial rate.")
    min_rate_gbps: float = param(make_range_converter(1e-9, 10**9), "The minimum rate.", 0.1)
    max_rate_gbps: float = param(make_range_converter(1e-9, 10**9), "The maximum rate.")
    g: float = param(parse_fraction, "The gain of alpha.", 1 / 256)
    mi_factor: float = param(parse_fraction, "The multiplicative decrease factor, applied to alpha.", 0.5)
    ai_rate_gbps: float = param(parse_gigabits, "The additive increase step.", 0.05)
    hai_rate_gbps: float = param(parse_gigabits, "The hyper increase step.", 0.1)
    alpha_resume_interval_ns: int = param(positive(parse_nanoseconds), "The period of alpha's update.", 1000)
    rate_decrease_interval_ns: int = param(positive(parse_nanoseconds), "The period of the check for a cut.", 4000)
    rp_timer_ns: int = param(positive(parse_nanoseconds), "The time from a cut to an increase.", 900_000)
    fast_recovery_times: int = param(make_integer_converter(), "Increases that leave the target rate.", 1)
    clamp_target_rate: bool = param(parse_boolean, "Whether each cut sets the target rate.", False)
    rtt_ns: int = param(positive(parse_nanoseconds), "The period of the increase timer.", 100_000)
    cnp_interval_ns: int = param(parse_nanoseconds, "The minimum time between notifications.", 50_000)
    pacing_interval_ns: int = param(parse_nanoseconds, "The minimum time between packets.", 1000)
    cnp_priority: int = param(parse_priority, "The priority of notifications.", 0)


@declare
class Traffic(Params):
    initial_delay: int = param(parse_seconds, "The start, in seconds.", 0)
    size: int | None = declare_optional(make_integer_converter(0, units.MAX_TIME // 8), "Bytes to send.")
    duration: int | None = declare_optional(parse_seconds, "The sending time, in seconds.")
    arr_dist: DistributionSpec = param(make_distribution_converter(10**12, 10**6), "Inter-packet gaps, in seconds.")
    pkt_size_dist: DistributionSpec = param(make_distribution_converter(1, MAX_PACKET_BYTES), "Packet sizes in bytes.")
    tcp: Tcp | None = declare_table(Tcp, "For TCP flows.")
    dcqcn: Dcqcn | None = declare_table(Dcqcn, "For DCQCN flows, and RoCE flows with DCQCN.")
    roce: v2.Roce | None = declare_table(v2.Roce, "For RoCE flows.")
    nscc: v2.Nscc | None = declare_table(v2.Nscc, "For RoCE flows with NSCC.")
    swift: Any = v2.declare_refused("Swift")
    falcon: Any = v2.declare_refused("Falcon")
    hpcc: Any = v2.declare_refused("in a Days config, HPCC")


@declare
class FlowEntry(Params):
    """The keys common to all entries that create flows."""

    flow_type: str = param(
        one_of("PacketDistribution", "TCP", "DCQCN", "RoCE"), "PacketDistribution, TCP, DCQCN or RoCE."
    )
    traffic: Traffic = param(make_table_converter(Traffic), "A table with the start time, size and distributions.")
    routing: str | None = declare_optional(one_of("ShortestPath", "ECMP", "PathFromConfig"), "How paths are chosen.")
    priority: int = param(parse_priority, "The PFC priority.", 0)


@declare
class DependentFlowEntry(FlowEntry):
    starts_after: list[int] | None = declare_optional(parse_ids, "The ids of the flows that must finish first.")
    starts_before: list[int] | None = declare_optional(parse_ids, "The ids of the flows that wait for this flow.")


@declare
class Flow(DependentFlowEntry):
    graph: list[list[int]] = param(make_list_converter(parse_host_pair, 1), "The two hosts, as [[source, sink]].")
    flow_id: int | None = declare_optional(parse_id, "The flow id.")
    path: list[int] | None = declare_optional(parse_nodes, "The switches from the source to the sink.")


@declare
class FlowSet(DependentFlowEntry):
    flow_count: int = param(make_integer_converter(0, MAX_FLOWS), "The number of flows.")
    first_flow_id: int | None = declare_optional(parse_id, "The id of the first flow.")
    pairing: str = param(one_of("Random", "SwitchOffsetHalf", "SameSwitchNext"), "How hosts are paired.", "Random")


@declare
class CollectiveEntry(FlowEntry):
    collective_type: str = param(one_of("Gather", "AllReduce", *COLLECTIVE_TYPES), "The operation and its algorithm.")
    root_rank: int | None = declare_optional(parse_id, "The index in sources of a Broadcast's root.")
    dimensions: list[int] | None = declare_optional(
        make_list_converter(parse_count, 2), "GPUs per server, and servers."
    )
    nvls_heads: list[int] | None = declare_optional(parse_integers, "The ranks that stand for the switch.")
    nvls_chunk_bytes: int | None = declare_optional(parse_count, "Bytes of one head's turn.")
    reduce_ns: int = param(parse_nanoseconds, "The time to add one chunk in the switch.", 0)
    rendezvous: v2.Rendezvous | None = declare_table(v2.Rendezvous, "Clear-to-send messages.")
    flow_count: int = param(make_integer_converter(1, MAX_FLOWS), "Flows in each collective, or ranks in a ring.")
    first_flow_id: int | None = declare_optional(parse_id, "The id of the first flow.")


@declare
class Collective(CollectiveEntry):
    name: str | None = declare_optional(str, "The name that `after` refers to.")
    after: list[str] = param(parse_names, "What must have finished on each host.", [])
    stream: Any = declare_unused()
    channels: list[list[int]] | None = declare_optional(make_list_converter(parse_integers), "The hosts of each ring.")
    chunk: str | None = declare_optional(one_of("UniformFloor"), "Omit the remainder, so that all messages are equal.")
    tree_channels: int = param(make_integer_converter(2, 1024), "The parts of a TreeAllReduce.", 2)
    alltoall: v2.ExpertDraw | None = declare_table(v2.ExpertDraw, "Random experts.")
    sources: list[int] | None = declare_optional(parse_integers, "The source of each flow.")
    sinks: list[int] | None = declare_optional(parse_integers, "The sink of each flow.")
    paths: list[list[int]] | None = declare_optional(make_list_converter(parse_nodes), "The path of each flow.")
    graph: list[list[int]] | None = declare_optional(
        make_list_converter(parse_host_pair), "Host pairs, if sources and paths are unset."
    )


@declare
class CollectiveSet(CollectiveEntry):
    collective_count: int = param(make_integer_converter(0, MAX_FLOWS), "The number of collectives.")
    sources: list[list[int]] | None = declare_optional(make_list_converter(parse_integers), "Sources by collective.")
    sinks: list[list[int]] | None = declare_optional(make_list_converter(parse_integers), "Sinks by collective.")


@declare
class FatTree(Params):
    k: int = param(make_integer_converter(2), "The ports of a switch, an even number.")
    hosts_per_edge: int = param(make_integer_converter(1), "Hosts on each edge switch.", 1)


@declare
class Torus(Params):
    dim: int = param(make_integer_converter(1, 3), "1, 2 or 3 dimensions.")
    n: int = param(make_integer_converter(1), "Nodes per dimension.")


@declare
class Dragonfly(Params):
    routers_per_group: int = param(make_integer_converter(2), "Routers in each group.")
    global_ports_per_router: int = param(make_integer_converter(1), "Links from each router to other groups.")
    hosts_per_router: int = param(make_integer_converter(1, 65_535), "Hosts on each router.", 1)


@declare
class Topology(Params):
    category: str = param(
        one_of("FatTree", "Torus", "Dragonfly", "SpectrumX"), "FatTree, Torus, Dragonfly or SpectrumX."
    )
    spectrum_x: v2.SpectrumX | None = declare_table(v2.SpectrumX, "For a rail fabric.")
    fat_tree: FatTree | None = declare_table(FatTree, "For a fat tree.")
    torus: Torus | None = declare_table(Torus, "For a torus.")
    dragonfly: Dragonfly | None = declare_table(Dragonfly, "For a dragonfly.")


@declare
class Switch(Params):
    port_rate: float | None = declare_optional(make_range_converter(1, 10**18), "Bits per second of every port.")
    capacity: int = param(make_integer_converter(), "Packets that may wait at a port, or 0 for no limit.")
    discipline: str = param(
        one_of("FIFO", "DRR", "WRR", "WFQ", "SP", "VirtualClock"), "FIFO, DRR, WRR, WFQ, SP or VirtualClock."
    )
    drop: str = param(one_of("TailDrop", "RED", "RED_ECN", "ECN_THRESHOLD"), "TailDrop, RED, RED_ECN or ECN_THRESHOLD.")
    weights: list[int] | None = declare_optional(parse_integers, "Class weights for DRR, WRR and WFQ.")
    priorities: list[int] = param(parse_integers, "Class priorities for SP.", [1])
    vticks: list[float] = param(make_list_converter(parse_number), "For VirtualClock.", [1.0])
    ecn_threshold: float = param(parse_number, "The marking threshold, as a fraction of capacity.", 0.8)
    ecn: v2.Ecn | None = declare_table(v2.Ecn, "The marking thresholds of all ports.")
    ecn_by_rate: list[v2.EcnByRate] = param(make_entries_converter(v2.EcnByRate), "Thresholds by port rate.", [])
    ecn_capacity_bytes: int | None = declare_optional(parse_count, "With thresholds, the size of a queue.")
    ecn_mark: str = param(one_of("arrival", "departure"), "When a port marks.", "arrival")
    trim: v2.Trim | None = declare_table(v2.Trim, "Trim the packets that do not fit.")
    run_batch_size: Any = declare_unused()


@declare
class Pfc(Params):
    xoff: list[int] = param(parse_priority_sizes, "Ingress bytes at which to pause.", [65_536] * 8)
    xon: list[int] = param(parse_priority_sizes, "Ingress bytes at which to resume.", [49_152] * 8)
    pause_quanta: list[int] = param(
        make_list_converter(make_integer_converter(0, 65_535), 8), "Pause duration in 512 bit times.", [65_535] * 8
    )
    buffer_capacity: list[int] = param(parse_priority_sizes, "Ingress buffer bytes, or 0 for no limit.", [0] * 8)
    refresh_interval: int | None = declare_optional(positive(parse_seconds), "Seconds between pause frames.")
    drain_interval: int = param(parse_seconds, "Seconds between the retries of a blocked ingress.", 0)
    host_links: bool = param(parse_boolean, "In version 2, whether switches pause hosts.", False)
    by_tier: list[v2.PfcTier] = param(make_entries_converter(v2.PfcTier), "Thresholds of leaves and spines.", [])
    headroom_by_rate: Any = declare_unused()  # Days refuses a headroom that could overflow


@declare
class Link(Params):
    mode: str = param(one_of("None", "Pfc", "Credit"), "None or Pfc.", "None")
    credit: Any = v2.declare_refused("credit-based flow control on Ethernet")
    edge_attributes: list[v2.EdgeAttributes] = param(make_entries_converter(v2.EdgeAttributes), "By edge.", [])
    propagation_tiers: v2.PropagationTiers | None = declare_table(v2.PropagationTiers, "A fat tree's delays.")
    propagation_ns: int | None = declare_optional(parse_nanoseconds, "The delay after every port.")
    pfc: Pfc | None = declare_table(Pfc, "PFC's thresholds.")


@declare
class Routing(Params):
    policy: str = param(one_of("ShortestPath", "FatTreeEcmp", "SimAiEcmp", "Adaptive"), "How paths are chosen.")


@declare
class AppSource(Params):
    initial_delay: int = param(parse_microseconds, "The first polling tick, in microseconds.", 1)
    run_interval: int = param(positive(parse_microseconds), "The polling period, in microseconds.", 50)
    req_channel_capacity: Any = declare_unused()
    chunk_size: Any = declare_unused()


@declare
class Config(Params):
    seed: int = param(make_integer_converter(0, 2**64 - 1), "The random seed, an integer.")
    duration: int = param(parse_seconds, "Seconds that the run lasts.", 1500)
    log_path: str = param(require_type((str,), "text"), "The directory for reports.", "./output")
    report_interval: int | None = declare_optional(positive(parse_seconds), "Seconds between the rows of reports.")
    time_quantum_ns: int = param(make_integer_converter(), "The time resolution, to which delays round up.", 0)
    csv_logging: bool = param(parse_boolean, "Whether to write reports.", True)
    model_host_attachment: bool | None = declare_optional(parse_boolean, "Whether hosts have links of their own.")
    legacy_e5_metrics: bool = param(parse_boolean, "Whether to write tcp_metrics.csv.", False)
    event_traces: list[str] = param(_parse_traces, "The traces to write. Days has no such key.", False)
    edges: list[list[int]] | None = declare_optional(
        make_list_converter(make_list_converter(parse_node, 2)), "The links of a custom topology."
    )
    hosts: list[int] | None = declare_optional(parse_nodes, "The nodes at which flows may start and end.")
    topology: Topology | None = declare_table(Topology, "A regular topology.")
    switch: Switch = param(make_table_converter(Switch), "A table with port_rate, capacity, discipline and drop.")
    link: Link | None = declare_table(Link, "PFC and propagation.")
    routing: Routing | None = declare_table(Routing, "One routing for all flows.")
    app_source: AppSource | None = declare_table(AppSource, "The data polling of a TCP Broadcast or RingAllReduce.")
    flow: list[Flow] = param(make_entries_converter(Flow), "Single flows.", [])
    flow_set: list[FlowSet] = param(make_entries_converter(FlowSet), "Sets of flows.", [])
    collective: list[Collective] = param(make_entries_converter(Collective), "Single collectives.", [])
    collective_set: list[CollectiveSet] = param(make_entries_converter(CollectiveSet), "Sets of collectives.", [])
    compute: list[v2.Compute] = param(make_entries_converter(v2.Compute), "Computations.", [])
    workload: template_keys.Workload | None = declare_table(template_keys.Workload, "A training or inference step.")
    days_version: int | None = declare_optional(make_integer_converter(1, 2), "1 or 2. Days has no such key.")
    name: Any = declare_unused()
    nodes: Any = declare_unused()
    threading: Any = declare_unused()
    num_threads: Any = declare_unused()
    hot_workers: Any = declare_unused()
    mailbox_capacity: Any = declare_unused()
    concurrency_level: Any = declare_unused()
    ui_interval: Any = declare_unused()
    tracing_interval: Any = declare_unused()
    tracing_active: Any = declare_unused()
    progress: Any = declare_unused()
    log_interval: int | None = declare_optional(positive(parse_seconds), "An older name of report_interval.")
