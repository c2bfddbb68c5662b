"""Copies the state of ports and crossbars to their replicas in the root process."""

from typing import Any

from mypy_extensions import i32, i64

from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.parallel.packing import PacketReader, PacketWriter


def describe_ports(ports: list[Port]) -> bytes:
    """Serialize the constant properties of `ports`."""
    writer = PacketWriter()
    index_by_port = {port: index for index, port in enumerate(ports)}
    for port in ports:
        peer = port.peer
        writer.write_word(port.number)
        writer.write_word(port.vc_count)
        writer.write_word(-1 if peer is None else index_by_port.get(peer, -1))
        writer.write_word(i64(port.is_host))
        writer.write_word(port.flit_time)
        writer.write_word(port.delay)
        writer.write_word(port.credit_delay)
        writer.write_word(port.capacity)
        writer.write_word(port.peer_capacity)
    return bytes(writer.flush_words())


def create_port_replicas(description: Any) -> list[Port]:
    """Create port replicas from `description`. Ports with a remote peer are left unconnected."""
    reader = PacketReader(memoryview(description).cast("q"))
    links = LinkLayer(1)
    ports: list[Port] = []
    peer_indexes: list[int] = []
    while reader.has_more():
        port = Port(links, 0, reader.read_word())
        port.allocate_row(reader.read_word())
        peer_indexes.append(reader.read_word())
        port.is_host = reader.read_word() != 0
        port.flit_time = reader.read_word()
        port.delay = reader.read_word()
        port.credit_delay = reader.read_word()
        port.capacity = reader.read_word()
        port.peer_capacity = reader.read_word()
        ports.append(port)
    for port, peer_index in zip(ports, peer_indexes, strict=True):
        port.peer = None if peer_index < 0 else ports[peer_index]
    return ports


def read_state(ports: list[Port], heads: list[list[Request]]) -> bytes:
    """Serialize the state of `ports`, and the head packets of each router's input queues."""
    writer = PacketWriter()
    for port in ports:
        writer.write_word(port.sent_packets)
        writer.write_word(port.sent_flits)
        writer.write_word(port.flit_time)
        writer.write_word(port.busy_until)
        writer.write_word(port._busy_offset)
        writer.write_word(i64(port.is_blocked))
        for pool in range(port.vc_count):
            writer.write_word(port.links.ports.get_credits(port.row, pool))
        if port.queued_flits:
            for queue in port.list_queues():
                writer.write_word(queue.flits)
                _write_head(writer, queue.head)
        writer.write_word(0)
    for router_heads in heads:
        writer.write_word(len(router_heads))
        for head_packet in router_heads:
            _write_head(writer, head_packet)
    return bytes(writer.flush_words())


def apply_state(state: Any, ports: list[Port]) -> list[list[Request]]:
    """Apply the `state` from `read_state` to the replicas `ports`, and return each router's head packets."""
    reader = PacketReader(memoryview(state).cast("q"))
    for port in ports:
        port.sent_packets = reader.read_word()
        port.sent_flits = reader.read_word()
        port.flit_time = reader.read_word()
        port.busy_until = reader.read_word()
        port._busy_offset = reader.read_word()
        is_blocked = reader.read_word() != 0
        table = port.links.ports
        for pool in range(port.vc_count):
            table.add_credits(port.row, pool, reader.read_word() - table.get_credits(port.row, pool))
        if port.queued_flits:
            _clear_queues(port)
        while flit_count := reader.read_word():
            _add_queue(port, _read_head(reader), flit_count)
        port.is_blocked = is_blocked
    head_packets: list[list[Request]] = []
    while reader.has_more():
        head_packets.append([_read_head(reader) for _number in range(reader.read_word())])
    return head_packets


def _add_queue(port: Port, head_packet: Request, flit_count: i64) -> None:
    """Give a replica a queue of `flit_count` flits, which only its head stands for."""
    port.links.queues.add_packet(port.row, port.links.packets.add_request(head_packet))
    port.links.queues.use_channel_queues(port.row)
    port.links.ports.add_output_flits(port.row, head_packet.vc, flit_count - head_packet.flits)
    port.queued_flits += flit_count - head_packet.flits


def _clear_queues(port: Port) -> None:
    for slot in port.remove_packets():
        vc = port.links.packets.take_request(slot).vc
        port.links.ports.add_output_flits(port.row, vc, -port.links.ports.get_output_flits(port.row, vc))
    port.queued_flits = 0


def _write_head(writer: PacketWriter, head_packet: Request) -> None:
    writer.write_word(head_packet.time)
    writer.write_word(head_packet.flits)
    writer.write_word(head_packet.address)
    writer.write_word(head_packet.vn)
    writer.write_word(head_packet.network_vn)
    writer.write_word(head_packet.vc)
    writer.write_word(head_packet.port)
    writer.write_word(i64(head_packet.pool))
    writer.write_word(i64(head_packet.output))


def _read_head(reader: PacketReader) -> Request:
    head_packet = Request()
    head_packet.time = reader.read_word()
    head_packet.flits = reader.read_word()
    head_packet.address = reader.read_word()
    head_packet.vn = reader.read_word()
    head_packet.network_vn = reader.read_word()
    head_packet.vc = reader.read_word()
    head_packet.port = reader.read_word()
    head_packet.pool = i32(reader.read_word())
    head_packet.output = i32(reader.read_word())
    return head_packet


def list_pending_vns(interfaces: list[LinkControl]) -> dict[int, list[int]]:
    """Map the index of each interface that has unreceived packets to their virtual networks."""
    pending_vns: dict[int, list[int]] = {}
    for index, interface in enumerate(interfaces):
        for vn in range(interface.num_vns):
            if interface.request_to_receive(vn):
                pending_vns.setdefault(index, []).append(vn)
    return pending_vns
