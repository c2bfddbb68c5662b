"""The tables that only Days 2.0 has."""

from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, declare, one_of, param, positive
from merlinpy.frontends.days.converters import (
    declare_optional,
    declare_unused,
    make_integer_converter,
    parse_boolean,
    parse_count,
    parse_fraction,
    parse_id,
    parse_integers,
    parse_names,
    parse_nanoseconds,
    parse_priority,
    parse_priority_sizes,
    require_type,
)

MAX_GPUS = 131_072


def declare_refused(feature: str) -> Any:
    def refuse_feature(_: Any) -> None:
        raise ConfigError(f"{feature} is not modelled.")

    return declare_optional(refuse_feature, f"Refused: {feature}.")


@declare
class SpectrumX(Params):
    gpus: int = param(make_integer_converter(1, MAX_GPUS), "The number of GPUs.")
    gpus_per_server: int = param(make_integer_converter(1, 4096), "GPUs in a server, and rails.")
    nics_per_asw: int = param(make_integer_converter(1, 4096), "GPUs on each leaf.")
    psws: int = param(make_integer_converter(1, 4096), "The number of spines.")
    gpu_type: Any = declare_unused()
    nic_rate_bps: int = param(parse_count, "The rate between a GPU and its leaf.")
    uplink_rate_bps: int = param(parse_count, "The rate between a leaf and a spine.")
    nvlink_rate_bps: int = param(parse_count, "The rate of a GPU within its server.")
    link_delay_ns: int = param(parse_nanoseconds, "The delay of each network link.")
    nvlink_delay_ns: int = param(parse_nanoseconds, "The delay between a GPU and its NVSwitch.")
    nvlink_delay_model: str = param(one_of("port", "load"), "How an all-to-all in a server is timed.", "port")


@declare
class Ecn(Params):
    kmin_bytes: int = param(parse_count, "No packet is marked below this queue size.")
    kmax_bytes: int = param(parse_count, "Every packet is marked from this queue size on.")
    pmax: float = param(positive(parse_fraction), "The marking probability just below kmax_bytes.")


@declare
class EcnByRate(Ecn):
    rate_bps: int = param(parse_count, "The rate of the ports that have these thresholds.")


@declare
class Trim(Params):
    trimmed_capacity_bytes: int = param(parse_count, "The size of the queue of trimmed packets.")


@declare
class PfcTier(Params):
    tier: str = param(one_of("asw", "psw"), "asw for the leaves, or psw for the spines.")
    xoff: list[int] = param(parse_priority_sizes, "Bytes of an ingress at which to pause.")
    xon: list[int] = param(parse_priority_sizes, "Bytes of an ingress at which to resume.")


@declare
class EdgeAttributes(Params):
    propagation_ns: int = param(parse_nanoseconds, "The delay of the edge.")
    rate_bps: int | None = declare_optional(parse_count, "The rate of the edge.")


@declare
class PropagationTiers(Params):
    host_to_edge_ns: int = param(parse_nanoseconds, "The delay of host links.")
    edge_to_aggregation_ns: int = param(parse_nanoseconds, "The delay between edge and aggregation switches.")
    aggregation_to_core_ns: int = param(parse_nanoseconds, "The delay between aggregation and core switches.")


def _parse_congestion_control(value: Any) -> str:
    if value in ("swift", "falcon", "hpcc"):
        raise ConfigError(f"{value} is not modelled in Days configs.")
    return one_of("dcqcn", "none", "nscc")(value)


@declare
class Roce(Params):
    congestion_control: str = param(_parse_congestion_control, "dcqcn, nscc or none.", "dcqcn")
    retransmit_timeout_ns: int = param(parse_nanoseconds, "The retransmission timeout, or 0 for none.")
    recovery: str = param(one_of("go_back_n", "selective"), "go_back_n or selective.", "go_back_n")
    reorder_packets: int | None = declare_optional(parse_count, "Packets in flight beyond the first missing one.")
    retry_limit: int | None = declare_optional(parse_count, "Consecutive timeouts that the flow survives.")
    ack_every_packets: int = param(parse_count, "Packets that one ACK covers.", 1)
    nack_interval_ns: int = param(parse_nanoseconds, "The minimum time between NACKs of one gap.", 500_000)
    feedback_priority: int | None = declare_optional(parse_priority, "The priority of ACKs and NACKs.")
    duplicate_ack: bool = param(parse_boolean, "Whether a duplicate is acknowledged.", True)
    ack_size_bytes: int = param(parse_count, "The size of an ACK or NACK.", 64)
    window_bytes: int = param(make_integer_converter(0, 2**53), "The window, or 0 for none.", 0)
    variable_window: bool = param(parse_boolean, "Whether the window is proportional to the rate.", False)


@declare
class Nscc(Params):
    base_rtt_ns: int = param(positive(parse_nanoseconds), "The unloaded round-trip time.")
    target_qdelay_ns: int | None = declare_optional(positive(parse_nanoseconds), "The target queueing delay.")
    qa_threshold_ns: Any = declare_unused()


@declare
class Rendezvous(Params):
    slots: int = param(make_integer_converter(1, 32), "Buffers of a connection at each end.", 4)
    chunk_bytes: int = param(parse_count, "The size of a buffer.", 1 << 20)
    cts_bytes: int = param(parse_count, "The size of a clear-to-send message.", 64)
    cts_priority: int | None = declare_optional(parse_priority, "Its priority.")
    consume_ns: int = param(parse_nanoseconds, "The time in which the receiver empties a buffer.", 0)


@declare
class ExpertDraw(Params):
    seed: int = param(make_integer_converter(0, 2**64 - 1), "The random seed.")
    experts: int = param(make_integer_converter(1, 65_536), "The number of experts.")
    topk: int = param(parse_count, "Experts per token.")
    tokens: int = param(parse_count, "Tokens per rank.")
    bytes_per_copy: int = param(parse_count, "Bytes from a token to one expert.")
    skew: str = param(one_of("Zipf1", "Uniform"), "Zipf1 or Uniform.", "Zipf1")
    transpose: bool = param(parse_boolean, "Whether senders and receivers are exchanged.", False)
    matrix: int = param(parse_id, "Selects another draw.", 0)
    group: int = param(parse_id, "Selects another draw.", 0)


@declare
class Compute(Params):
    name: str = param(require_type((str,), "a name"), "The name that `after` refers to.")
    hosts: list[int] = param(parse_integers, "The hosts that compute.")
    duration_ns: int = param(positive(parse_nanoseconds), "The time on each host.")
    after: list[str] = param(parse_names, "What must have finished on each host.", [])
    stream: Any = declare_unused()
