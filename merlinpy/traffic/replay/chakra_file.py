"""Reads the records of a Chakra execution trace. The schema has only the fields that a replay uses."""

import gzip
from collections.abc import Callable, Container, Iterator
from functools import cache
from typing import IO, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.extras import require_extra
from merlinpy.engine.io.input import READ_ERRORS, make_read_error, read_head

MAX_RECORD_BYTES = 256 << 20
_MAX_CACHED_BYTES, _MAX_CACHED_RECORDS = 512, 1 << 17
_GZIP_MAGIC = b"\x1f\x8b"

_SCALAR_FIELDS = {
    "double": 3,
    "float": 5,
    "int32": 7,
    "int64": 9,
    "uint32": 11,
    "uint64": 13,
    "sint32": 15,
    "sint64": 17,
    "fixed32": 19,
    "fixed64": 21,
    "sfixed32": 23,
    "sfixed64": 25,
    "bool": 27,
    "string": 29,
}
# For each message, the number and type of each field. A type in a list repeats.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Metadata": {"version": (1, "bytes"), "attributes": (2, ["Attribute"])},
    "BoolList": {"values": (1, ["bool"])},
    "Inputs": {"values": (1, "bytes")},
    "Attribute": {
        "name": (1, "string"),
        **{f"{name}_value": (number, name) for name, number in _SCALAR_FIELDS.items()},
        "bool_list": (28, "BoolList"),
    },
    "Node": {
        "id": (1, "uint64"),
        "name": (2, "bytes"),
        "type": (3, "int32"),
        "control_dependencies": (4, ["uint64"]),
        "data_dependencies": (5, ["uint64"]),
        "duration_us": (7, "uint64"),
        "inputs": (8, "Inputs"),
        "attributes": (10, ["Attribute"]),
    },
}


@cache
def get_message_classes() -> dict[str, Any]:
    """Return the protobuf class of each message in `_SCHEMA`."""
    with require_extra("chakra", "a Chakra trace"):
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    field_class: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        if message_name == "Attribute":
            message.oneof_decl.add(name="value")
        for name, (number, field_type) in fields.items():
            is_repeated = isinstance(field_type, list)
            type_name = field_type if isinstance(field_type, str) else field_type[0]
            label = field_class.LABEL_REPEATED if is_repeated else field_class.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if type_name in _SCHEMA:
                field.type, field.type_name = field_class.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_class, f"TYPE_{type_name.upper()}")
            if message_name == "Attribute" and name != "name":
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA}


def read_nodes[T](path: str, convert_node: Callable[[Any], T], cache: dict[bytes, T]) -> Iterator[T]:
    """Yield each Node of the trace at `path`, which may be gzipped, converted.

    `cache` holds converted nodes by record, since the traces of different ranks have many equal records.
    """
    classes = get_message_classes()
    from google.protobuf.message import DecodeError

    open_file: Any = gzip.open if path.endswith(".gz") or read_head(path, 2) == _GZIP_MAGIC else open
    record_number = 1
    try:
        with open_file(path, "rb") as file:
            while (record := _read_record(file)) is not None:
                if record_number == 1:
                    classes["Metadata"].FromString(record)
                elif (node := cache.get(record)) is not None:
                    yield node
                else:
                    yield (node := convert_node(classes["Node"].FromString(record)))
                    if len(record) <= _MAX_CACHED_BYTES:
                        if len(cache) == _MAX_CACHED_RECORDS:
                            cache.clear()
                        cache[record] = node
                record_number += 1
    except EOFError:
        raise ConfigError(f"{path} is truncated: it ends inside record {record_number:,}.") from None
    except DecodeError:
        raise ConfigError(f"{path}, record {record_number:,}: this is not part of a Chakra trace.") from None
    except READ_ERRORS as error:
        raise make_read_error(path, error) from None
    if record_number == 1:
        raise ConfigError(f"{path} is truncated: it is empty.")


def _read_record(file: IO[bytes]) -> bytes | None:
    """Return the bytes after a varint length, or None at the end of the file. Raise EOFError if they are missing."""
    length = 0
    for shift in range(0, 35, 7):
        if not (byte := file.read(1)):
            if shift:
                raise EOFError
            return None
        length |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    if length > MAX_RECORD_BYTES:
        raise OSError(f"a record is longer than {MAX_RECORD_BYTES >> 20} MiB, so this is not a Chakra trace")
    record = file.read(length)
    if len(record) < length:
        raise EOFError
    return record


def read_attributes(node: Any, names: Container[str]) -> dict[str, Any]:
    """Return the attributes of `node` that are among `names` and have a value, whatever its wire type.

    A list is returned as a tuple.
    """
    return {
        attribute.name: tuple(attribute.bool_list.values)
        if field_name == "bool_list"
        else getattr(attribute, field_name)
        for attribute in node.attributes
        if attribute.name in names and (field_name := attribute.WhichOneof("value"))
    }
