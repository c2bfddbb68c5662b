"""The latencies of the host and NIC model, in picoseconds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

if TYPE_CHECKING:
    from merlinpy.traffic.ember.params import BufferParams, CallParams, FunctionParams, NicParams, ProtocolParams
    from merlinpy.traffic.ember.size_cost import SizeCost, SizeCosts

NS: Final = 1000
_PAGE_SIZE: Final = 4096


@final
class CachedSizeCost:
    """Memoizes a SizeCost by message size."""

    def __init__(self, cost: SizeCost) -> None:
        self._cost: Final = cost
        self._is_constant: Final = cost.is_constant
        self._cache: Final[dict[int, int]] = {}
        self._last_size: i64 = 0
        self._last_time: i64 = cost.compute_picoseconds(0)

    def get_time(self, size: i64) -> i64:
        if not self._is_constant and size != self._last_size:
            self._load_time(size)
        return self._last_time

    def _load_time(self, message_size: i64) -> None:
        if message_size not in self._cache:
            self._cache[message_size] = self._cost.compute_picoseconds(message_size)
        self._last_size = message_size
        self._last_time = self._cache[message_size]


@final
class CallCost:
    """The times to enter and to return from one function of the MPI library."""

    def __init__(self, entry_time: i64, return_time: i64) -> None:
        self.entry_time: Final = entry_time
        self.return_time: Final = return_time


@final
class EmberCosts:
    def __init__(
        self,
        nic: NicParams,
        calls: CallParams,
        protocol: ProtocolParams,
        buffers: BufferParams,
        size_costs: SizeCosts,
        functions: Mapping[str, FunctionParams],
    ) -> None:
        self.calls: Final = {name: CallCost(*function.get_latencies(calls)) for name, function in functions.items()}

        self.eager_limit: Final[i64] = protocol.shortMsgLength
        self.match_comparison: Final[i64] = protocol.matchDelay_ns * NS
        self.send_ack: Final[i64] = protocol.sendAckDelay_ns * NS
        self.after_send: Final[i64] = protocol.sendStateDelay_ps * NS
        self.after_receive: Final[i64] = protocol.recvStateDelay_ps * NS
        self.after_wait: Final[i64] = protocol.waitallStateDelay_ps * NS
        self._pin_base: Final[i64] = protocol.regRegionBaseDelay_ns * NS
        self._pin_page: Final[i64] = protocol.regRegionPerPageDelay_ns * NS
        self._pin_threshold: Final[i64] = protocol.regRegionXoverLength
        self.send_setup: Final = CachedSizeCost(size_costs.txSetup)
        self.receive_setup: Final = CachedSizeCost(size_costs.rxSetup)
        self.copy_out: Final = CachedSizeCost(size_costs.txMemcpy)
        self.copy_in: Final = CachedSizeCost(size_costs.rxMemcpy)
        self.send_completion: Final = CachedSizeCost(size_costs.txFini)
        self.receive_completion: Final = CachedSizeCost(size_costs.rxFini)
        self.receive_post: Final = CachedSizeCost(size_costs.rxPost)

        self.initial_buffer_count: Final[i64] = buffers.minPostedShortBuffers
        self.max_buffer_count: Final[i64] = buffers.maxPostedShortBuffers
        self.max_extra_buffer_count: Final[i64] = buffers.maxUnexpectedMsg

        self.bus_latency: Final[i64] = max(nic.nic2host_lat // NS, 1) * NS
        self.transmit_delay: Final[i64] = nic.txDelay_ns * NS
        self.buffer_match_delay: Final[i64] = nic.rxMatchDelay_ns * NS
        self.host_read_delay: Final[i64] = nic.hostReadDelay_ns * NS
        self.overhead_bits: Final[i64] = nic.packetOverhead * 8
        self.packet_bits: Final[i64] = (nic.packetSize // 8 - nic.packetOverhead) * 8
        self.send_window: Final[i64] = nic.maxSendMachineQsize
        self.dma_bandwidth: Final[float] = nic.dmaBW_GBs  # bytes per ns; 0 is unlimited
        self.dma_contention: Final[float] = nic.dmaContentionMult

        self.vn_count: Final[i64] = nic.numVNs
        self.rendezvous_vn: Final[i64] = protocol.rendezvousVN
        self.ack_vn: Final[i64] = protocol.ackVN
        self.get_vn: Final[i64] = nic.getHdrVN
        self._small_data_vn: Final[i64] = nic.getRespSmallVN
        self._large_data_vn: Final[i64] = nic.getRespLargeVN
        self._small_data_limit: Final[i64] = nic.getRespSize
        self._small_collective_vn: Final[i64] = calls.smallCollectiveVN
        self._small_collective_limit: Final[i64] = calls.smallCollectiveSize

    def select_data_vn(self, size: i64) -> i64:
        """Return the virtual network for the data of a rendezvous message of `size` bytes."""
        return self._large_data_vn if size > self._small_data_limit else self._small_data_vn

    def select_collective_vn(self, size: i64) -> i64:
        """Return the virtual network for a collective's eager message of `size` bytes."""
        return self._small_collective_vn if size <= self._small_collective_limit else i64(0)

    def get_pin_time(self, size: i64) -> i64:
        """Return the time to pin, or to unpin, a buffer of `size` bytes."""
        if size > self._pin_threshold:
            return self._pin_base + size // _PAGE_SIZE * self._pin_page
        return self._pin_base
