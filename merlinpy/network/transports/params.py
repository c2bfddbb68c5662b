"""Parameters of transports, congestion controls and the Ethernet NIC."""

from fractions import Fraction
from typing import Any

from merlinpy.engine.params import (
    Params,
    anything,
    boolean,
    copy_param,
    declare,
    integer,
    number,
    one_of,
    param,
    parse_fraction,
    positive,
)
from merlinpy.engine.units import bits_per_second, picoseconds
from merlinpy.network.ethernet.params import make_nonempty_list_converter, parse_byte_count
from merlinpy.network.routing.params import fold_seed

MAX_PACKET_BYTES = 10**9

parse_priority = integer(0, 7)


def _parse_rate_increment(value: Any) -> Fraction:
    return Fraction(0) if str(value) in ("0", "0b/s") else bits_per_second(value)


def parse_packet_size(value: Any) -> int:
    return integer(1, MAX_PACKET_BYTES)(parse_byte_count(value))


@declare
class TransportParams(Params):
    jitter: float = param(parse_fraction, "Maximum random delay at a contended full port, in transmission times.", 1.0)
    seed: int = param(fold_seed, "The random seed of the jitter.", 0)


@declare
class TcpParams(TransportParams):
    congestion_control: Any = param(anything, "A name, class or object: Reno, Cubic, Bbr or your own.", "Cubic")
    mss: int = param(parse_packet_size, "The maximum segment size.", "1460B")
    ack_size: int = param(parse_packet_size, "The size of an acknowledgement.", "40B")
    ecn: bool = param(boolean, "First transmissions are ECN-capable, and the sender reacts to echoes.", False)
    sack: bool = param(boolean, "Selective acknowledgements, with the loss recovery of RFC 6675.", False)
    initial_rto: int | None = param(
        positive(picoseconds), "The timeout before the first RTT sample. Default: the worst-case RTT, up to 1s.", None
    )
    min_rto: int | None = param(
        positive(picoseconds), "The minimum timeout. Default: twice the drain time of a full port, 1ms to 1s.", None
    )
    max_rto: int = param(positive(picoseconds), "The maximum retransmission timeout.", "60s")
    rto_margin: int | None = param(
        picoseconds, "Minimum of the timeout minus the smoothed RTT. Default: min_rto.", None
    )
    timer_tick: int = param(positive(picoseconds), "Timer granularity, counted from the flow's start.", "1ps")
    max_timeouts: int = param(integer(0), "Consecutive timeouts after which the sender aborts. 0 is no limit.", 15)


@declare
class WindowParams(Params):
    initial_window: int = param(integer(1), "The initial congestion window, in segments.", 10)
    max_window: int | None = param(positive(parse_byte_count), "The maximum window. Default: 2,000,000 segments.", None)


@declare
class RenoParams(WindowParams):
    initial_ssthresh: int | None = param(
        positive(parse_byte_count), "The initial slow start threshold. Default: max_window.", None
    )


@declare
class CubicParams(RenoParams):
    beta: float = param(positive(parse_fraction), "The multiplicative decrease factor.", 0.7)
    c: float = param(positive(number), "The scaling constant, in segments per cubed second.", 0.4)
    fast_convergence: bool = param(boolean, "Reduce W_max further after consecutive decreases.", True)


@declare
class DctcpParams(RenoParams):
    g: float = param(positive(parse_fraction), "The gain of alpha, the estimate of the marked fraction.", 1 / 16)


@declare
class DaysDcqcnParams(TransportParams):
    rate: Fraction | None = param(bits_per_second, "The initial rate. Default: max_rate.", None)
    min_rate: Fraction | None = param(
        bits_per_second, "The minimum rate. Default: 100Mb/s, or a tenth of the initial rate if that is less.", None
    )
    max_rate: Fraction | None = param(bits_per_second, "The maximum rate. Default: the NIC's link bandwidth.", None)
    g: float = param(parse_fraction, "The gain of alpha, the congestion estimate.", 0.5)
    mi_factor: float = param(parse_fraction, "A notification multiplies the rate by 1 - mi_factor * alpha.", 0.5)
    ai_rate: Fraction = param(_parse_rate_increment, "The increase per period without a notification.", "500Mb/s")
    hai_rate: Fraction = param(_parse_rate_increment, "Replaces ai_rate while alpha is below 0.1.", "5Gb/s")
    period: int = param(positive(picoseconds), "The period of the rate increase timer.", "100us")
    cnp_interval: int = param(picoseconds, "The minimum time between congestion notifications.", "50us")
    pacing_interval: int = param(picoseconds, "The minimum time between packets.", "0ns")
    cnp_priority: int = param(parse_priority, "The priority of congestion notifications.", 0)


@declare
class RoceParams(TransportParams):
    mtu: int = param(parse_packet_size, "The maximum payload of a packet.", "4096B")
    header_size: int = param(parse_byte_count, "The headers of a data packet: Ethernet, IP, UDP, BTH and ICRC.", "62B")
    ack_size: int = param(parse_packet_size, "The size of an ACK or NACK.", "66B")
    ack_interval: int = param(integer(1), "Packets per ACK. The last before a pause in sending always gets one.", 1)
    ack_priority: int | None = param(parse_priority, "The priority of ACKs and NACKs. Default: that of the data.", None)
    recovery: str = param(
        one_of("go_back_n", "selective"), "go_back_n, or selective to resend only missing packets.", "go_back_n"
    )
    window: int | None = param(positive(parse_byte_count), "The maximum unacknowledged data. Default: no limit.", None)
    rate: Fraction | None = copy_param(DaysDcqcnParams, "rate")
    min_rate: Fraction | None = param(bits_per_second, "The minimum rate. Default: 0.1% of max_rate.", None)
    max_rate: Fraction | None = copy_param(DaysDcqcnParams, "max_rate")
    pacing_interval: int = param(picoseconds, "The minimum time between packets.", "0ns")
    nack_interval: int = param(picoseconds, "Go-back-N: the minimum time between NACKs of one packet.", "500us")
    timeout: int | None = param(
        positive(picoseconds),
        "The retransmission timeout. Default: twice the drain time of a full port, at least 1ms, plus two RTTs.",
        None,
    )
    max_timeouts: int = param(integer(0), "Consecutive timeouts after which the sender aborts. 0 is no limit.", 15)


@declare
class DcqcnParams(RoceParams):
    g: float = param(parse_fraction, "The gain of alpha, the congestion estimate.", 1 / 256)
    mi_factor: float = param(parse_fraction, "A notification multiplies the rate by 1 - mi_factor * alpha.", 0.5)
    clamp_target_rate: bool = param(
        boolean, "Each notification sets the target rate. If false, only one that follows an increase does.", True
    )
    ai_rate: Fraction | None = param(_parse_rate_increment, "The additive increase. Default: 0.15% of max_rate.", None)
    hai_rate: Fraction | None = param(_parse_rate_increment, "The hyper increase. Default: 0.5% of max_rate.", None)
    period: int = param(positive(picoseconds), "The period of the rate increase timer.", "55us")
    byte_counter: int = param(positive(parse_byte_count), "The data sent between two rate increases.", "10MB")
    fast_recovery_stages: int = param(integer(0), "Increases before the target rate rises: F in the paper.", 5)
    alpha_period: int = param(positive(picoseconds), "Alpha decays after each such time without notification.", "55us")
    cnp_interval: int = param(picoseconds, "The minimum time between congestion notifications.", "50us")
    cnp_priority: int = param(parse_priority, "The priority of congestion notifications.", 0)


@declare
class NicDcqcnParams(RoceParams):
    g: float = copy_param(DcqcnParams, "g")
    clamp_target_rate: bool = param(boolean, "Each cut sets the target rate, not only one after an increase.", False)
    ai_rate: Fraction = param(_parse_rate_increment, "The first increase of the target rate.", "50Mb/s")
    hai_rate: Fraction = param(_parse_rate_increment, "Each later increase of the target rate.", "100Mb/s")
    period: int = param(positive(picoseconds), "The time from a cut to an increase, and between increases.", "300us")
    fast_recovery_stages: int = param(integer(0), "Increases before the target rate rises.", 1)
    alpha_period: int = param(positive(picoseconds), "The period of alpha's update.", "1us")
    decrease_period: int = param(positive(picoseconds), "The period of the check for a cut.", "4us")
    variable_window: bool = param(boolean, "The window shrinks in proportion to the rate.", False)


@declare
class EthernetNicParams(Params):
    link_bw: Fraction | None = param(
        bits_per_second, "Bandwidth of the port. Only a FlowJob may leave it unset, for no limit and no queue.", None
    )
    transport: Any = param(anything, "A name, class or object: Datagrams, Tcp, Dcqcn or your own.", "Datagrams")
    output_buf_size: int = param(positive(parse_byte_count), "The send buffer size per virtual network.", "32KiB")
    priorities: tuple[int, ...] | None = param(
        make_nonempty_list_converter(parse_priority), "The priority of each virtual network. Default: its index.", None
    )
    job_id: int = param(integer(), "The endpoint's job.", -1, internal=True)
    logical_nid: int = param(integer(0), "The endpoint's id within the job.", 0, internal=True)
    use_nid_remap: bool = param(boolean, "Packets are addressed by id within the job.", False, internal=True)
