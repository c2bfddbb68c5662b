"""Serializes frames, and the counters of Ethernet ports, as sequences of 64-bit words."""

from typing import Any

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import Frame, FrameListener, FrameReceiver
from merlinpy.network.transports.flow import Flow
from merlinpy.parallel.packing import PacketReader, PacketWriter


def write_frame(writer: PacketWriter, frame: Frame) -> None:
    """Write all that `frame` carries over a link, except its listener, `header` and `payload`."""
    writer.write_word(
        i64(frame.is_feedback)
        | i64(frame.is_resent) << 1
        | i64(frame.ecn_capable) << 2
        | i64(frame.marked) << 3
        | i64(frame.has_ecn_flag) << 4
        | i64(frame.is_control) << 5
        | i64(frame.is_trimmable) << 6
        | i64(frame.is_trimmed) << 7
        | i64(frame.is_last_hop_trim) << 8
    )
    writer.write_word(frame.flow_id)
    writer.write_word(frame.priority)
    writer.write_word(frame.size)
    writer.write_word(frame.created)
    writer.write_word(frame.hop_count)
    writer.write_word(frame.address)
    writer.write_word(frame.flow_hash)
    writer.write_word(frame.enqueue_time)
    writer.write_word(frame.queueing_delay)
    writer.write_word(frame.sequence)
    writer.write_word(frame.transmission_index)
    writer.write_word(frame.header_size)
    writer.write_word(frame.entropy)
    writer.write_word(frame.flags)
    writer.write_word(frame.cumulative_sequence)
    writer.write_word(frame.sack_base)
    writer.write_word(frame.sack_bitmap)
    writer.write_word(frame.byte_count)


def read_frame(reader: PacketReader, listener: FrameListener) -> Frame:
    bits = reader.read_word()
    route = vec[FrameReceiver]()
    if isinstance(listener, Flow):
        route = listener._feedback_route if bits & 1 else listener._route
    flow_id = reader.read_word()
    priority = reader.read_word()
    size = reader.read_word()
    frame = Frame(listener, flow_id, priority, size, route, reader.read_word())
    frame.is_feedback = bits & 1 != 0
    frame.is_resent = bits >> 1 & 1 != 0
    frame.ecn_capable = bits >> 2 & 1 != 0
    frame.marked = bits >> 3 & 1 != 0
    frame.has_ecn_flag = bits >> 4 & 1 != 0
    frame.is_control = bits >> 5 & 1 != 0
    frame.is_trimmable = bits >> 6 & 1 != 0
    frame.is_trimmed = bits >> 7 & 1 != 0
    frame.is_last_hop_trim = bits >> 8 & 1 != 0
    frame.hop_count = reader.read_word()
    frame.address = reader.read_word()
    frame.flow_hash = reader.read_word()
    frame.enqueue_time = reader.read_word()
    frame.queueing_delay = reader.read_word()
    frame.sequence = reader.read_word()
    frame.transmission_index = reader.read_word()
    frame.header_size = reader.read_word()
    frame.entropy = reader.read_word()
    frame.flags = reader.read_word()
    frame.cumulative_sequence = reader.read_word()
    frame.sack_base = reader.read_word()
    frame.sack_bitmap = reader.read_word()
    frame.byte_count = reader.read_word()
    return frame


def read_port_state(ports: list[Egress]) -> bytes:
    writer = PacketWriter()
    for port in ports:
        writer.write_word(port.accepted_bytes - port._discarded_bytes)
        writer.write_word(port.get_queued_bytes())
        writer.write_word(port.forwarded_count)
        writer.write_word(port.due_time)
        writer.write_word(port._busy_time)
        writer.write_word(port.congestion_drop_count)
        writer.write_word(port.marked_count)
    return bytes(writer.flush_words())


def apply_port_state(state: Any, ports: list[Egress]) -> None:
    """Give the idle replicas `ports` the counters and the port views of their originals."""
    reader = PacketReader(memoryview(state).cast("q"))
    for port in ports:
        port.accepted_bytes = reader.read_word()
        port.forwarded_bytes = port.accepted_bytes - reader.read_word()
        port.forwarded_count = reader.read_word()
        port.due_time = reader.read_word()
        port._busy_time = reader.read_word()
        port.congestion_drop_count = reader.read_word()
        port.marked_count = reader.read_word()
        port.update_port_view()
