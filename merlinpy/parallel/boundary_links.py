"""The links between this process and others.

Each ends in a proxy for the remote port. What a router sends to it is appended to the buffer of the next exchange.
"""

from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.link_hooks import LinkReceiver
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packet_header import HAS_REQUEST
from merlinpy.engine.packet_table import ROW_SIZE
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, Request
from merlinpy.parallel.packing import PacketReader, PacketWriter

# A message starts with its link's index << _KIND_BITS | its kind.
_CREDIT: Final = 0
_ROW: Final = 1  # a packet's row of the packet table
_REQUEST: Final = 2
_KIND_BITS: Final = 2


@final
class BoundaryLinks:
    """The links to one other process, which numbers them in the same order."""

    def __init__(self, rank: int, links: LinkLayer) -> None:
        self.rank: Final = rank
        self.writer: Final = PacketWriter()
        self._reader: Final = PacketReader([])
        self.sent_packet_count: i64 = 0
        self._earliest_time: i64 = NEVER  # of the messages in `writer`
        self._links: Final = links
        self._proxy_rows = vec[i64]()
        self._proxies: Final[list[Port]] = []

    def add_proxy(self, number: i64) -> Port:
        proxy = Port(self._links, 0, number)
        proxy.allocate_row(1)
        self._proxies.append(proxy)
        self._proxy_rows = append(self._proxy_rows, proxy.row)
        return proxy

    def connect_senders(self) -> None:
        """Divert the packets and credits of the local ports, once they are connected to the proxies."""
        for link_index, proxy in enumerate(self._proxies):
            assert proxy.peer is not None
            proxy.peer.send_to_receiver(_BoundaryLink(self, link_index))
            proxy.open_channels()
            self._links.credits.request_wakeup(proxy.row)  # which is never cancelled

    def write_packet(self, link_index: i64, slot: i64) -> None:
        self.sent_packet_count += 1
        self._earliest_time = min(self._earliest_time, self._links.packets.get_time(slot))
        if self._links.packets.get_header(slot) & HAS_REQUEST:
            self.writer.write_word(link_index << _KIND_BITS | _REQUEST)
            self.writer.write_word(self._links.packets.get_bare_packed_route(slot))
            request = self._links.packets.take_request(slot)
            self.writer.write_request(request)
            request.release_packet()
        else:
            self.writer.write_word(link_index << _KIND_BITS | _ROW)
            offset = self.writer.reserve_words(ROW_SIZE)
            self._links.packets.export_values(slot, self.writer.words, offset)

    def write_credit(self, link_index: i64, time: i64, credit: i64) -> None:
        self._earliest_time = min(self._earliest_time, time)
        self.writer.write_word(link_index << _KIND_BITS | _CREDIT)
        self.writer.write_word(time)
        self.writer.write_word(credit)

    def pop_earliest_time(self) -> i64:
        """Return the earliest arrival time of the messages since the last call."""
        earliest_time = self._earliest_time
        self._earliest_time = NEVER
        return earliest_time

    def unpack_incoming(self, words: Any) -> list[Request]:
        """Deliver the peer's serialized `words`, and return the packets whose attachments are still missing."""
        self._reader.load_words(words)
        self._deliver_messages()
        return self._reader.packets_with_attachments

    def _deliver_messages(self) -> None:
        reader, links = self._reader, self._links
        while reader.has_more():
            tag = reader.read_word()
            link_index, kind = tag >> _KIND_BITS, tag & (1 << _KIND_BITS) - 1
            row = self._proxy_rows[link_index]
            if kind == _CREDIT:
                credit_time = reader.read_word()
                links.send_credit(row, credit_time, reader.read_word())
                continue
            if kind == _ROW:
                slot = links.packets.import_values(reader.words, reader.skip_words(ROW_SIZE))
            else:
                ports = reader.read_word()
                request = reader.read_request()
                request.is_in_flight = True
                slot = links.packets.add_request(request)
                links.packets.restore_packed_route(slot, ports)
            header, link = links.packets.get_header(slot), links.ports.get_link(row)
            links.deliver_packet(row, slot, header, link, links.packets.get_time(slot))


@final
class _BoundaryLink(LinkReceiver):
    def __init__(self, boundary: BoundaryLinks, link_index: i64) -> None:
        self._boundary: Final = boundary
        self._link_index: Final = link_index

    def receive_packet(self, slot: i64) -> None:
        self._boundary.write_packet(self._link_index, slot)

    def receive_credit(self, time: i64, credit: i64) -> bool:
        self._boundary.write_credit(self._link_index, time, credit)
        return True
