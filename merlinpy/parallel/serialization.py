"""Serialization of packets' attachments: payloads, plug-ins' headers and trace logs."""

import io
import pickle
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from merlinpy.engine.component import BaseComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.event_queue import EventQueue, Timer
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.engine.statistics import Accumulator
from merlinpy.network.nics.endpoint_nic import _ControlPayload
from merlinpy.parallel.packing import PacketReader, PacketWriter
from merlinpy.report.results.packet_traces import TraceSegments
from merlinpy.traffic.messages.message import Message

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.parallel.process_directory import ProcessDirectory


def _restore_message(
    fields: tuple[Any, ...], send_time: int, endpoint_id: int, sequence_number: int, host_times: Any
) -> Message:
    message = Message(*fields)
    message.sent_at, message.endpoint, message.sequence = send_time, endpoint_id, sequence_number
    message.host_times = host_times
    return message


def _reduce_message(message: Message) -> tuple[Any, ...]:
    fields = message.src, message.dest, message.bits, message.tag, message.data, message.context
    return _restore_message, (fields, message.sent_at, message.endpoint, message.sequence, message.host_times)


def _restore_request(words: bytes, payload: Any, metadata: dict[str, Any] | None) -> Request:
    request = PacketReader(memoryview(words).cast("q")).read_request()
    request.payload, request._metadata = payload, metadata
    return request


def _reduce_request(request: Request) -> tuple[Any, ...]:
    writer = PacketWriter()
    writer.write_request(request)
    return _restore_request, (bytes(writer.flush_words()), request.payload, request._metadata)


def _restore_accumulator(is_enabled: bool, *fields: int) -> Accumulator:
    accumulator = Accumulator(is_enabled)
    accumulator.sum, accumulator.sum_of_squares, accumulator.count, accumulator.minimum, accumulator.maximum = fields
    return accumulator


def _reduce_accumulator(accumulator: Accumulator) -> tuple[Any, ...]:
    sums = accumulator.sum, accumulator.sum_of_squares, accumulator.count
    return _restore_accumulator, (accumulator.is_enabled, *sums, accumulator.minimum, accumulator.maximum)


_REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    Accumulator: _reduce_accumulator,
    Message: _reduce_message,
    Request: _reduce_request,
    _ControlPayload: lambda control_payload: (
        _ControlPayload,
        (control_payload.depth, control_payload.plugin_index, control_payload.payload),
    ),
}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if reducer := _REDUCERS.get(type(value)):
            return reducer(value)
        if isinstance(value, BaseComponent | EventQueue | Port | Timer) or hasattr(type(value), "__mypyc_attrs__"):
            raise pickle.PicklingError(f"it holds a {type(value).__name__}, which belongs to its process")
        return NotImplemented


def dumps(value: object) -> bytes:
    """Pickle `value`, which may contain merlinpy's packets and messages. Raise ConfigError on failure."""
    byte_stream = io.BytesIO()
    try:
        _Pickler(byte_stream, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"a packet's payload or metadata cannot go to another process, because it cannot be pickled: {error}. "
            "Send plain data, or use one process."
        ) from None
    return byte_stream.getvalue()


class PayloadCodec:
    """Encodes the attachments of packets that leave this process, and decodes those of packets that enter it."""

    def __init__(self, context: RunContext, directory: ProcessDirectory) -> None:
        self._trace_segments = TraceSegments.get_instance(context)
        self._encoders: dict[type, Callable[[Request], object]] = {}
        self._decoders: dict[type, Callable[[Request, Any], object]] = {}
        if "merlinpy.traffic.ember.mpi_request" in sys.modules:
            from merlinpy.parallel.ember_requests import MpiRequest, RequestHeader, RequestRegistry

            registry = RequestRegistry(directory)
            self._encoders[MpiRequest] = registry.encode_request
            self._decoders[RequestHeader] = registry.decode_request

    def encode_attachments(self, request: Request) -> tuple[Any, ...]:
        encode_payload = self._encoders.get(type(request.payload))
        trace = self._trace_segments.end_segment(request) if request.is_traced else None
        return encode_payload(request) if encode_payload else request.payload, request._metadata, trace

    def decode_attachments(self, request: Request, attachments: tuple[Any, ...]) -> None:
        payload, request._metadata, trace = attachments
        decode_payload = self._decoders.get(type(payload))
        request.payload = decode_payload(request, payload) if decode_payload else payload
        if trace:
            self._trace_segments.start_segment(request, trace)
