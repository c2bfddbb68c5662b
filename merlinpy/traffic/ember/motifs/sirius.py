"""Replays the MPI traces that SST's SIRIUS library records, with one binary file for each rank."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.params import declare, param
from merlinpy.traffic.ember.motifs.base import COMPLEX, DOUBLE, INT, LONG, Motif
from merlinpy.traffic.ember.motifs.input_files import BinaryReader
from merlinpy.traffic.ember.mpi_request import ANY, MpiRequest

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_WILDCARD = 2**31 - 1
_NULL_REQUEST_ID = 2**64 - 1
_ELEMENT_SIZES = {1: INT, 2: DOUBLE, 4: 1, 8: LONG, 16: 4, 32: COMPLEX}  # by datatype code

# By function code: the name, and the layout of the arguments between the start and end times. Addresses are skipped.
_RECORDS = {
    1: ("init", ""),
    2: ("finalize", ""),
    4: ("send", "8xIIiiI"),  # count, datatype, peer, tag, communicator
    5: ("isend", "8xIIiiIQ"),  # the same, and the request
    16: ("recv", "8xIIiiI"),
    17: ("irecv", "8xIIiiIQ"),
    64: ("barrier", "I"),  # communicator
    65: ("allreduce", "16xII4xI"),  # count, datatype, communicator
    66: ("reduce", "16xII4xiI"),  # count, datatype, root, communicator
    67: ("bcast", "8xIIiI"),
    128: ("wait", "Q8x"),  # request
    129: ("waitall", "I"),  # the number of requests that follow
    256: ("split", "IiiI"),  # communicator, color, key, new communicator
    257: ("free", "I"),
}


def _read_call(reader: BinaryReader) -> tuple[str, tuple[int, ...], float, float]:
    """Return the next record's function name, arguments, and start and end times in seconds."""
    code, start_time = reader.read_record("Id")
    if code not in _RECORDS:
        raise reader.make_error(f"{code} is not the code of an MPI function.")
    function, layout = _RECORDS[code]
    arguments = reader.read_record(layout)
    if function == "waitall":
        arguments = reader.read_record(f"{arguments[0]}Q")
    end_time, _result = reader.read_record("di")
    return function, arguments, start_time, end_time


def _get_value(values: Mapping[int, Any], key: int, description: str) -> Any:
    if key not in values:
        raise ConfigError(f"the {description} {key} is unknown.")
    return values[key]


@declare
class SIRIUSTrace(Motif):
    traceprefix: str = param(str, "The path of each rank's trace, without the dot and the rank at its end.")

    def run(self, mpi: MPI) -> Steps:
        reader = BinaryReader(f"{self.traceprefix}.{mpi.rank}")
        function, _, _, trace_time = _read_call(reader)
        if function != "init":
            raise reader.make_error("a trace must start with MPI_Init.")
        communicators, requests = {0: mpi}, dict[int, MpiRequest]()
        while True:
            location = f"{reader.path}, byte {reader.offset}"
            function, arguments, start_time, end_time = _read_call(reader)
            if function == "finalize":
                return
            if (function, arguments) != ("wait", (_NULL_REQUEST_ID,)):
                with prefix_errors(location):
                    mpi.compute(max(start_time - trace_time, 0) * 1e9)
                    trace_time = max(trace_time, end_time)
                    yield from _replay_call(function, arguments, communicators, requests)


def _replay_call(
    function: str, arguments: tuple[int, ...], communicators: dict[int, MPI], requests: dict[int, MpiRequest]
) -> Steps:
    match function, arguments:
        case "wait" | "waitall", _:
            request_ids = [request_id for request_id in arguments if request_id != _NULL_REQUEST_ID]
            awaited = [_get_value(requests, request_id, "request") for request_id in request_ids]
            for request_id in request_ids:
                requests.pop(request_id, None)
            yield from communicators[0].wait(*awaited) if function == "wait" else communicators[0].waitall(awaited)
        case "barrier" | "free", (communicator_id,):
            yield from getattr(_get_value(communicators, communicator_id, "communicator"), function)()
        case "split", (communicator_id, color, key, new_id):
            communicators[new_id] = yield from _get_value(communicators, communicator_id, "communicator").split(
                color, key
            )
        case "allreduce" | "reduce" | "bcast", (count, datatype, *root, communicator_id):
            mpi_call = getattr(_get_value(communicators, communicator_id, "communicator"), function)
            yield from mpi_call(count * _get_value(_ELEMENT_SIZES, datatype, "datatype"), *root)
        case _, (count, datatype, peer, tag, communicator_id, *request_ids):
            mpi_call = getattr(_get_value(communicators, communicator_id, "communicator"), function)
            peer, tag = (ANY if value == _WILDCARD else value for value in (peer, tag))
            request = yield from mpi_call(peer, count * _get_value(_ELEMENT_SIZES, datatype, "datatype"), tag)
            requests.update(dict.fromkeys(request_ids, request))
        case _:
            raise ConfigError("MPI_Init is called a second time.")
