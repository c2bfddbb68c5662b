"""The statistics of Firefly's NIC and MPI library, and the motif log."""

from typing import TYPE_CHECKING, Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.statistics import Statistic
from merlinpy.traffic.accumulator import JobAccumulator

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

EMBER_STATISTICS: Final = {
    "sentByteCount": Statistic("bytes", "Size of each packet sent."),
    "rcvdByteCount": Statistic("bytes", "Size of each packet received."),
    "sentPkts": Statistic("packets", "Packets sent."),
    "rcvdPkts": Statistic("packets", "Packets received."),
    "networkStall": Statistic("ps", "Time blocked on the interface's buffer, beyond the serialization time."),
    "hostStall": Statistic("ns", "Always empty, as in SST."),
    "recvStreamPending": Statistic("packets", "1 for each packet written to the host, which takes no time."),
    "sendStreamPending": Statistic("packets", "1 for each packet read from the host, which takes no time."),
    "posted_receive_list": Statistic("receives", "Per core: unmatched receives when another is posted."),
    "received_msg_list": Statistic("messages", "Per core: unprocessed arrivals when another arrives."),
}


@final
class NicStatistics:
    def __init__(self, context: ComponentContext, bits_per_second: float) -> None:
        self._sent_bytes: Final = context.create_statistic("sentByteCount")
        self._received_bytes: Final = context.create_statistic("rcvdByteCount")
        self._sent_packets: Final = context.create_statistic("sentPkts")
        self._received_packets: Final = context.create_statistic("rcvdPkts")
        self._stalls: Final = context.create_statistic("networkStall")
        context.create_statistic("hostStall")
        self._writes: Final = context.create_statistic("recvStreamPending")
        self._reads: Final = context.create_statistic("sendStreamPending")
        self._bits_per_second: Final = bits_per_second
        self._idle_time: i64 = 0  # when the link would become idle without backpressure, in ps

    def record_send(self, now: i64, bits: i64) -> None:
        self._sent_bytes.add(bits // 8)
        self._sent_packets.add(1)
        self._reads.add(1)
        self._idle_time = max(self._idle_time, now) + i64(float(bits) / self._bits_per_second * 1e12)

    def record_space(self, now: i64) -> None:
        if now > self._idle_time:
            self._stalls.add(now - self._idle_time)

    def record_receive(self, bits: i64, is_for_host: bool) -> None:
        self._received_bytes.add(bits // 8)
        self._received_packets.add(1)
        if is_for_host:
            self._writes.add(1)


@final
class MotifLog(JobAccumulator):
    """The lines of one log file, which several jobs may share."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.entries: Final[list[tuple[int, str]]] = []  # (end time in ps, log line) pairs

    def export_state(self) -> Any:
        return list(self.entries)

    def merge_state(self, state: Any) -> None:
        self.entries.extend(state)


@final
class CoreStatistics:
    def __init__(self, context: ComponentContext, core_index: int) -> None:
        name = f"{context.name}core{core_index}_EmberEP:OS:proto:process"
        self.posted: Final = context.create_statistic("posted_receive_list", reported_name=name)
        self.arrivals: Final = context.create_statistic("received_msg_list", reported_name=name)
