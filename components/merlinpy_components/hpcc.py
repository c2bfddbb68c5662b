"""HPCC (Li et al., SIGCOMM 2019): congestion control from the in-band telemetry of every switch on the path."""

from typing import Any, ClassVar, NamedTuple

from merlinpy import ConfigError, EthernetSwitch, Roce, convert, declare, param

_AI_RATE_FRACTION = 0.0004  # of the NIC's rate: 40 Mb/s at 100 Gb/s


class HopRecord(NamedTuple):
    """The state of an output port when it sent a packet."""

    time: int  # in ps
    sent_bytes: int
    queued_bytes: int
    bandwidth: float  # in b/s


class Telemetry(list[HopRecord]):
    """The payload of a data packet, which its ACK echoes."""


class TelemetrySwitch(EthernetSwitch):
    """Appends the state of the output port to each HPCC data packet."""

    def packet_sent(self, frame: Any, port: int) -> None:
        if isinstance(frame.payload, Telemetry) and not frame.is_feedback:
            frame.payload.append(HopRecord(self.now, *self.get_port_counters(port)))


@declare
class HpccParams(Roce.Params):  # type: ignore[misc]
    header_size: int = param(convert.byte_count, "The headers of a data packet, with 42 B of telemetry.", "104B")
    ack_size: int = param(convert.positive(convert.byte_count), "The size of an ACK, with telemetry.", "108B")
    target_utilization: float = param(convert.positive(convert.fraction), "The paper's eta.", 0.95)
    max_stage: int = param(convert.integer(0), "Additive increases before a multiplicative one.", 0)
    ai_rate: Any = param(convert.bits_per_second, "The additive increase. Default: 0.04% of max_rate.", None)
    base_rtt: int | None = param(
        convert.positive(convert.picoseconds), "The paper's T. Default: the RTT to the farthest endpoint.", None
    )


class Hpcc(Roce):
    """Holds the busiest link of its path at the target utilisation. The switches must be TelemetrySwitches."""

    Params: ClassVar[Any] = HpccParams

    def start(self) -> None:
        self.rtt = self.params.base_rtt or self.get_base_rtt()
        self.rate_increase = float(self.params.ai_rate or _AI_RATE_FRACTION * self.highest_rate)
        self.utilization = 1.0  # moving average over one RTT, of the busiest link
        self.reference_rate = self.current_rate
        self.stage = 0
        self.update_sequence = 0  # the ACK of this packet ends the round trip
        self.previous_records: list[HopRecord] = []
        self.set_rate(self.current_rate)

    def set_rate(self, rate: float) -> None:
        self.current_rate = min(max(rate, self.lowest_rate), self.highest_rate)
        self.current_window = min(self.current_rate * self.rtt / 8e12, self.params.window or float("inf"))

    def on_packet(self, frame: Any) -> None:
        frame.payload = Telemetry()

    def on_ack(self, frame: Any) -> None:
        records, previous_records = frame.payload, self.previous_records
        if not records:
            raise ConfigError("Hpcc received no telemetry. Set the topology's router to a TelemetrySwitch.")
        self.previous_records = records
        if len(records) != len(previous_records):  # the first ACK, or a new path
            self.update_sequence = self.next_sequence
        elif self.update_utilization(records, previous_records):
            self.update_rate(frame.sequence >= self.update_sequence)

    def update_utilization(self, records: list[HopRecord], previous_records: list[HopRecord]) -> bool:
        """Add a sample from the busiest hop, and return False if the records are of reordered packets."""
        samples = []
        for record, previous_record in zip(records, previous_records, strict=True):
            interval, sent_bytes = record.time - previous_record.time, record.sent_bytes - previous_record.sent_bytes
            if interval <= 0 or sent_bytes < 0:
                return False
            queued_bytes = min(record.queued_bytes, previous_record.queued_bytes)
            samples.append((8e12 * (sent_bytes / interval + queued_bytes / self.rtt) / record.bandwidth, interval))
        utilization, interval = max(samples)
        self.utilization += min(interval / self.rtt, 1) * (utilization - self.utilization)
        return True

    def update_rate(self, is_new_round: bool) -> None:
        """Derive the rate from the reference rate, which changes once per round trip so that no ACK counts twice."""
        load = self.utilization / self.params.target_utilization
        is_multiplicative = load >= 1 or self.stage >= self.params.max_stage
        self.set_rate(self.reference_rate / (load if is_multiplicative else 1) + self.rate_increase)
        if is_new_round:
            self.reference_rate = self.current_rate
            self.stage = 0 if is_multiplicative else self.stage + 1
            self.update_sequence = self.next_sequence
