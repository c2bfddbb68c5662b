"""Parameters of the Ultra Ethernet transport, its congestion controls and its entropy selectors."""

from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import (
    Params,
    anything,
    boolean,
    declare,
    integer,
    one_of,
    param,
    parse_fraction,
    positive,
)
from merlinpy.engine.units import picoseconds
from merlinpy.network.ethernet.params import parse_byte_count, parse_mtu
from merlinpy.network.transports.params import TransportParams

MAX_PATH_COUNT = 1 << 16


def parse_path_count(value: Any) -> int:
    path_count = integer(1, MAX_PATH_COUNT)(value)
    if path_count.bit_count() != 1:
        raise ConfigError(f"{value!r} is not a power of 2.")
    return path_count


@declare
class UetParams(TransportParams):
    mode: str = param(
        one_of("sender", "receiver", "both"), "What limits the rate: the sender's window, credits, or both.", "sender"
    )
    congestion_control: Any = param(
        anything, "The sender's window, as a name, class or object: Nscc, UetDctcp or UetCongestionControl.", "Nscc"
    )
    entropy: Any = param(
        anything, "An EntropySelector. Default: that of the NIC's EntropyPlugin, or else MixedEntropy.", None
    )
    mtu: int = param(parse_mtu, "The largest packet, including its header of 64 B.", "4150B")
    network_rtt: int | None = param(
        positive(picoseconds), "The unloaded round trip of the longest path. Default: from the topology.", None
    )
    base_rtt: int | None = param(
        positive(picoseconds), "The initial estimate of a flow's own round trip. Default: network_rtt.", None
    )
    sack_threshold: int = param(parse_byte_count, "The receiver acknowledges after this many bytes.", "16384B")
    rto: int | None = param(
        positive(picoseconds), "The timeout. Default: 15us plus six times the drain time of a full port.", None
    )
    max_timeouts: int = param(
        integer(0), "Consecutive timeouts without feedback after which the sender aborts. 0 is no limit.", 64
    )
    fast_recovery: bool = param(boolean, "Infer losses from reordering and probes, for ports that do not trim.", False)
    min_credit_rate: float = param(
        positive(parse_fraction), "Marks and trims in the core may slow a host's credits down to this fraction.", 1.0
    )
    credit_rate_increase: float = param(parse_fraction, "The additive increase of that rate per period.", 0.01)
    credit_rate_decrease: float = param(parse_fraction, "Its decrease per unit of excess marking.", 0.5)
    credit_rate_gain: float = param(parse_fraction, "The gain of the average of the marked fraction.", 0.5)


@declare
class UetWindowParams(Params):
    initial_window: int | None = param(integer(1), "In packets. Default: 1.5 bandwidth-delay products.", None)
    sample_nacks: bool = param(boolean, "The round trip of a trimmed packet may lower the base RTT.", True)


@declare
class NsccParams(UetWindowParams):
    target_queueing_delay: int | None = param(
        positive(picoseconds), "The target queueing delay. Default: 0.75 network RTT, or 1 without trimming.", None
    )
    quick_adapt_gate: int = param(
        integer(0, 62), "Quick adapt needs a period's bytes to be below the maximum window over 2 to this power.", 3
    )


@declare
class EntropyParams(Params):
    paths: int = param(parse_path_count, "The number of entropy values, a power of 2. With 1, this is plain ECMP.", 64)


@declare
class RepsParams(EntropyParams):
    ring_size: int = param(integer(1, MAX_PATH_COUNT), "The number of good values that are kept.", 8)
    freeze_time: int = param(picoseconds, "After a timeout, only known values are used for this long.", "10ms")


@declare
class EntropyPluginParams(Params):
    selector: Any = param(anything, "An EntropySelector, as a name, class or object.", "MixedEntropy")
