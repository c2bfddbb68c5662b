"""Carries frames, and the requests of byte streams, between processes."""

from collections.abc import Callable
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import NEVER, Request
from merlinpy.network.ethernet.frame import Frame, FrameListener, FrameReceiver
from merlinpy.network.ethernet.gateway import ProcessGateway
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.pause import PAUSE_LISTENER
from merlinpy.network.ethernet.propagation import PropagationDelay
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.transports.flow import Flow
from merlinpy.network.transports.nic import Connection, EthernetNic
from merlinpy.parallel.ethernet.frames import read_frame, write_frame
from merlinpy.parallel.packing import PacketReader, PacketWriter

# A record starts with its kind, its time and the id and serial number of its flow. A frame's kind is its link's rank.
_STREAM_REQUEST: Final = -1
_LOSS: Final = -2
_ABORT: Final = -3
_HAS_HEADER: Final = 1
_HAS_PAYLOAD: Final = 2
_PAUSE_SERIAL: Final = -1  # the serial number of a pause frame; a FlowJob's flows have those below it


@final
class FrameChannel:
    """The records for one other process, and from it. It has the interface of `BoundaryLinks`."""

    def __init__(self, gateway: FrameGateway, rank: int) -> None:
        self.rank: Final = rank
        self.writer: Final = PacketWriter()
        self.sent_packet_count: i64 = 0
        self._gateway: Final = gateway
        self._reader: Final = PacketReader([])
        self._earliest_time: i64 = NEVER
        self._payload_carriers: list[tuple[Frame, Request]] = []

    def start_record(self, kind: i64, time: i64, listener: FrameListener) -> None:
        self._earliest_time = min(self._earliest_time, time)
        self.writer.write_word(kind)
        self.writer.write_word(time)
        self.writer.write_word(listener.id if isinstance(listener, Flow) else i64(0))
        self.writer.write_word(listener.serial_number if isinstance(listener, Flow) else i64(_PAUSE_SERIAL))

    def write_request(self, request: Request) -> None:
        self.writer.write_request(request)
        request.is_in_flight = False
        request.cursor = -1

    def write_frame(self, frame: Frame, link_rank: i64, arrival_time: i64) -> None:
        header, writer = frame.header, self.writer
        self.sent_packet_count += 1
        self.start_record(link_rank, arrival_time, frame.listener)
        write_frame(writer, frame)
        writer.write_word(i64(header is not None) * _HAS_HEADER + i64(frame.payload is not None) * _HAS_PAYLOAD)
        if header is not None:
            self.write_request(header)
        if frame.payload is not None:
            carrier = Request(0, 0, 0, frame.payload)  # the synchronizer pickles the payloads of requests
            writer.write_request(carrier)

    def pop_earliest_time(self) -> i64:
        """Return the earliest time at which a record written since the last call takes effect."""
        earliest_time, self._earliest_time = self._earliest_time, NEVER
        return earliest_time

    def unpack_incoming(self, words: Any) -> list[Request]:
        """Apply the peer's records, and return the requests whose attachments are still missing."""
        reader, gateway = self._reader, self._gateway
        reader.load_words(words)
        while reader.has_more():
            kind = reader.read_word()
            time = reader.read_word()
            flow_id = reader.read_word()
            listener = gateway.get_listener(flow_id, reader.read_word())
            if kind >= 0:
                gateway.schedule_arrival(self._read_frame(listener), kind, time)
            else:
                assert isinstance(listener, Connection)
                if kind == _STREAM_REQUEST:
                    listener.expect_request(self._read_request())
                else:
                    listener.schedule_loss(self._read_request() if kind == _LOSS else None, time)
        return reader.packets_with_attachments

    def _read_request(self) -> Request:
        request = self._reader.read_request()
        request.is_in_flight = True
        return request

    def _read_frame(self, listener: FrameListener) -> Frame:
        frame = read_frame(self._reader, listener)
        parts = self._reader.read_word()
        if parts & _HAS_HEADER:
            frame.header = self._read_request()
        if parts & _HAS_PAYLOAD:
            self._payload_carriers.append((frame, self._reader.read_request()))
        return frame

    def attach_payloads(self) -> None:
        """Complete the frames of the last `unpack_incoming`, once the attachments have been decoded."""
        for frame, carrier in self._payload_carriers:
            frame.payload = carrier.payload
        self._payload_carriers = []


@final
class _OutboundLink(FrameReceiver):
    """A link to another process. A frame counts as in flight here until it arrives, so that its job stays open."""

    def __init__(self, network: EthernetNetwork, channel: FrameChannel, link: PropagationDelay) -> None:
        super().__init__()
        self._events: Final = network.events.shared
        self._channel: Final = channel
        self._link_rank: Final = link.rank
        self._delay: Final = link.delay

    def receive_frame(self, frame: Frame) -> None:
        self._channel.write_frame(frame, self._link_rank, self._events.event_queue.now + self._delay)
        frame.receiver = self
        self._events.add_event(frame, self._delay)

    def handle_arrival(self, frame: Frame) -> None:
        if isinstance(frame.listener, Flow):
            frame.listener._retire_frame()


@final
class FrameGateway(ProcessGateway):
    def __init__(
        self,
        switch_ranks: dict[Switch, int],
        own_rank: int,
        process_count: int,
        create_shared_link: Callable[[str, int], Any],
    ) -> None:
        """`switch_ranks` has the process of each switch, in order of construction."""
        self.network: Final = next(iter(switch_ranks)).network
        self._switch_ranks: Final = switch_ranks
        self._create_shared_link: Final = create_shared_link
        self._channels: Final = [
            None if rank == own_rank else FrameChannel(self, rank) for rank in range(process_count)
        ]
        self.peer_links: Final = [channel for channel in self._channels if channel is not None]
        self._receiving_switches: Final = [switch for switch in switch_ranks for _ in range(2 * len(switch.ports))]
        self._links: Final = vec[PropagationDelay | None]([None] * len(self._receiving_switches))  # by rank
        self._connections: Final[dict[tuple[int, int], Connection]] = {}  # by id and serial number
        self._static_flows: list[Flow] = []
        self._nics: dict[int, EthernetNic] = {}  # by address

    def register_hosts(self, nics: list[EthernetNic]) -> None:
        """Number the flows that exist before the run, which are the same in every process."""
        self._nics = {nic.address: nic for nic in nics}
        self._static_flows = [flow for flow in self.network.flows if isinstance(flow, Flow)]
        for index, flow in enumerate(self._static_flows):
            flow.serial_number = _PAUSE_SERIAL - 1 - index

    def wrap_link(self, link: PropagationDelay) -> FrameReceiver:
        self._links[link.rank] = link
        channel = self._channels[self._switch_ranks[self._receiving_switches[link.rank]]]
        return link if channel is None else _OutboundLink(self.network, channel, link)

    def share_duplex_link(self, switch_name: str, port: int) -> Any:
        return self._create_shared_link(switch_name, port)

    def register_connection(self, connection: FrameListener) -> None:
        assert isinstance(connection, Connection)
        self._connections[connection.id, connection.serial_number] = connection

    def _get_sink_channel(self, connection: FrameListener) -> FrameChannel:
        assert isinstance(connection, Connection)
        channel = self._channels[self._switch_ranks[connection.sink.get_switch()]]
        assert channel is not None
        return channel

    def forward_request(self, connection: FrameListener, request: Request) -> None:
        channel = self._get_sink_channel(connection)
        channel.start_record(_STREAM_REQUEST, NEVER, connection)
        channel.write_request(request)

    def forward_loss(self, connection: FrameListener, request: Request | None, time: i64) -> None:
        channel = self._get_sink_channel(connection)
        channel.start_record(i64(_ABORT) if request is None else i64(_LOSS), time, connection)
        if request is not None:
            channel.write_request(request)

    def get_listener(self, flow_id: i64, serial_number: i64) -> FrameListener:
        """Return this process's object for a flow. A remote NIC's connection gets a replica on first use."""
        if serial_number < 0:
            return PAUSE_LISTENER if serial_number == _PAUSE_SERIAL else self._static_flows[-2 - serial_number]
        connection = self._connections.get((flow_id, serial_number))
        if connection is None:
            nic, peer = self._nics[flow_id >> 32], self._nics[flow_id & 0xFFFFFFFF]
            connection = nic.create_connection_replica(peer, serial_number)
            self.register_connection(connection)
        return connection

    def schedule_arrival(self, frame: Frame, link_rank: i64, time: i64) -> None:
        link, event_queue = self._links[link_rank], self.network.events.shared.event_queue
        assert link is not None  # creating the frame's flow has opened its ports
        if isinstance(frame.listener, Flow):
            frame.listener.adopt_frame()
        link.send_frame(frame, time - link.delay)
        event_queue.next_events.schedule_wakeup(event_queue.queue_index, time)
