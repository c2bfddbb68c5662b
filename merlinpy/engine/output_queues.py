"""The packets that wait to leave each port, by VC."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.intrinsics import count_trailing_zeros
from merlinpy.engine.packet_header import get_vc
from merlinpy.engine.packet_table import NO_PACKET, PacketTable
from merlinpy.engine.port_table import PortTable, get_first_slot, get_last_slot, make_queue

_SHARED_BIT: Final = 61  # the bit of the occupancy for this VC and all higher ones


@final
class OutputQueues:
    """A port's only packet is held in its occupancy word. The queues of the VCs are used from the second on."""

    def __init__(self, ports: PortTable, packets: PacketTable) -> None:
        self._ports: Final = ports
        self._packets: Final = packets

    def get_flits(self, row: i64, vc: i64) -> i64:
        occupancy = self._ports.get_occupancy(row)
        if occupancy > 0:
            return self._ports.get_output_flits(row, vc) if occupancy >> _get_bit_index(vc) & 1 else i64(0)
        # The view of an Ethernet port has flits without packets, and one VC.
        queued_vc = get_vc(self._packets.get_header(-occupancy)) if occupancy else i64(0)
        return self._ports.get_queued_flits(row) if vc == queued_vc else i64(0)

    def has_space(self, row: i64, vc: i64, flits: i64) -> bool:
        max_flits = self._ports.get_capacity(row) - flits
        return self._ports.get_queued_flits(row) <= max_flits or self.get_flits(row, vc) <= max_flits

    def add_only_packet(self, row: i64, slot: i64, flits: i64) -> None:
        self._ports.set_occupancy(row, -slot)
        self._ports.set_queued_flits(row, flits)

    def remove_only_packet(self, row: i64) -> None:
        self._ports.set_occupancy(row, 0)
        self._ports.set_queued_flits(row, 0)

    def add_packet(self, row: i64, slot: i64) -> None:
        flits = self._packets.get_flits(slot)
        if self._ports.get_occupancy(row) == 0:
            self.add_only_packet(row, slot, flits)
        else:
            self.use_channel_queues(row)
            self._append_packet(row, slot)
            self._ports.set_queued_flits(row, self._ports.get_queued_flits(row) + flits)

    def use_channel_queues(self, row: i64) -> None:
        """Move the port's only packet to the queue of its VC, as the methods below require."""
        occupancy = self._ports.get_occupancy(row)
        if occupancy < 0:
            self._ports.set_occupancy(row, 0)
            self._append_packet(row, -occupancy)

    def _append_packet(self, row: i64, slot: i64) -> None:
        vc = get_vc(self._packets.get_header(slot))
        queue = self._ports.get_output_queue(row, vc)
        # Branchless: the last slot of an empty queue is NO_PACKET, whose row is unused.
        self._packets.set_next(get_last_slot(queue), slot)
        self._packets.set_next(slot, NO_PACKET)
        self._ports.set_output_queue(row, vc, make_queue(get_first_slot(queue) if queue else slot, slot))
        self._ports.add_output_flits(row, vc, self._packets.get_flits(slot))
        self._ports.set_occupancy(row, self._ports.get_occupancy(row) | 1 << _get_bit_index(vc))

    def get_head(self, row: i64, vc: i64) -> i64:
        return get_first_slot(self._ports.get_output_queue(row, vc))

    def prefetch_packets(self, row: i64) -> None:
        """Prefetch the port's only packet, or else the ends of its lowest VC."""
        queue = self._ports.get_output_queue(row, 0)
        self._packets.prefetch_packet(max(-self._ports.get_occupancy(row), get_first_slot(queue)))
        self._packets.prefetch_packet(get_last_slot(queue))

    def remove_head(self, row: i64, vc: i64, slot: i64, vc_count: i64) -> None:
        """Remove `slot`, the first packet of `vc`. `vc_count` is read only if `may_scan_channels`."""
        flits, next_slot = self._packets.get_flits(slot), self._packets.get_next(slot)
        self._packets.prefetch_packet(next_slot)
        queue = make_queue(next_slot, get_last_slot(self._ports.get_output_queue(row, vc)))
        self._ports.set_output_queue(row, vc, queue * i64(next_slot != NO_PACKET))
        self._ports.add_output_flits(row, vc, -flits)
        self._ports.set_queued_flits(row, self._ports.get_queued_flits(row) - flits)
        is_empty = next_slot == NO_PACKET
        if vc >= _SHARED_BIT:
            is_empty = self._scan_channels(row, _SHARED_BIT, vc_count) < _SHARED_BIT
        self._ports.set_occupancy(row, self._ports.get_occupancy(row) ^ i64(is_empty) << _get_bit_index(vc))

    def may_scan_channels(self, row: i64) -> bool:
        return self._ports.get_occupancy(row) >> _SHARED_BIT != 0

    def find_next_vc(self, row: i64, previous_vc: i64, vc_count: i64) -> i64:
        """Return the first non-empty VC after `previous_vc`, in cyclic order. See `remove_head` for `vc_count`."""
        if self.may_scan_channels(row):
            return self._scan_channels(row, previous_vc + 1, vc_count)
        occupancy = self._ports.get_occupancy(row)
        later_bits = occupancy & -1 << _get_bit_index(previous_vc + 1)
        return count_trailing_zeros(later_bits if later_bits else occupancy)

    def _scan_channels(self, row: i64, first_vc: i64, vc_count: i64) -> i64:
        for vc in range(first_vc, first_vc + vc_count):
            if self._ports.get_output_queue(row, vc % vc_count):
                return vc % vc_count
        return -1


def _get_bit_index(vc: i64) -> i64:
    return min(vc, i64(_SHARED_BIT)) & 63
