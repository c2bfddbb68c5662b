"""Links whose delay spans many windows. A router scans its mailbox in each, so their packets enter it only when due."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.link_hooks import LinkReceiver
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packet_table import NO_PACKET
from merlinpy.engine.request import NEVER

LONG_LINK_WINDOWS: Final = 3


@final
class LongLink(LinkReceiver):
    """The packets in flight on one link, in order."""

    def __init__(self, links: LinkLayer, mailbox_index: i64, port: i64) -> None:
        self.earliest_time: i64 = NEVER
        self._first_slot: i64 = NO_PACKET
        self._last_slot: i64 = NO_PACKET
        self._links: Final = links
        self._mailbox_index: Final = mailbox_index
        self.port: Final = port

    def receive_packet(self, slot: i64) -> None:
        self._links.packets.set_next(slot, NO_PACKET)
        if self._first_slot == NO_PACKET:
            self._first_slot = slot
            self.earliest_time = self._links.packets.get_time(slot)
            self._links.mailboxes.wake_router(self._mailbox_index, self.earliest_time)
        else:
            self._links.packets.set_next(self._last_slot, slot)
        self._last_slot = slot

    def move_due_packets(self, until: i64) -> None:
        """Move the packets that arrive before `until` to the router's mailbox."""
        while self.earliest_time < until:
            self._links.mailboxes.add_entry(self._mailbox_index, self.earliest_time, self._first_slot)
            slot = self._first_slot = self._links.packets.get_next(self._first_slot)
            self.earliest_time = self._links.packets.get_time(slot) if slot else i64(NEVER)

    def list_slots(self) -> list[int]:
        slots: list[int] = []
        slot = self._first_slot
        while slot:
            slots.append(slot)
            slot = self._links.packets.get_next(slot)
        return slots
