"""Reads a connection matrix (.cm): the flows, and the triggers that start some of them."""

from collections import deque
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.io.tokens import iterate_token_lines
from merlinpy.engine.params import number
from merlinpy.engine.units import MAX_TIME
from merlinpy.frontends.htsim.tokens import MAX_FILE_BYTES, parse_integer

MAX_NODES = 1 << 20
_FIRST_AUTOMATIC_ID = 1_000_000_000  # htsim numbers the sources and sinks of flows without an id from here
_HEADER_KEYS = ("Nodes", "Connections", "Triggers", "Failures")
_FLOW_KEYS = ("size", "start", "id", "trigger", "send_done_trigger", "prio")
_TRIGGER_KINDS = ("oneshot", "multishot", "barrier")


class Connection(NamedTuple):
    id: int
    src: int
    dst: int
    size: int  # payload bytes
    start: int  # picoseconds
    trigger: int  # the trigger that starts the flow, or 0
    done_trigger: int  # the trigger that the flow activates when all its data is acknowledged, or 0
    line_number: int


class Trigger:
    def __init__(self, kind: str, count: int, line_number: int) -> None:
        self.kind = kind
        self.count = count  # activations that a barrier or a oneshot trigger needs
        self.line_number = line_number
        self.waiting: list[Connection] = []  # in file order

    def list_started(self, activation_count: int) -> list[Connection]:
        """Return the flows that activation number `activation_count` starts, counted from 1."""
        if self.kind == "multishot":
            return self.waiting[activation_count - 1 : activation_count]
        return self.waiting if activation_count == self.count else []


class ConnectionMatrix(NamedTuple):
    node_count: int
    connections: list[Connection]
    triggers: dict[int, Trigger]


def read_matrix(path: str) -> ConnectionMatrix:
    header: dict[str, int] = {}
    connections: dict[int, Connection] = {}
    triggers: dict[int, Trigger] = {}
    for line_number, tokens in iterate_token_lines(path, MAX_FILE_BYTES):
        try:
            if "->" in tokens[0]:
                connection = _parse_connection(tokens, header, len(connections), line_number)
                if (earlier := connections.setdefault(connection.id, connection)) is not connection:
                    raise ConfigError(f"line {earlier.line_number} has the id {connection.id} too.")
            elif tokens[0] == "trigger":
                _add_trigger(triggers, tokens, line_number)
            elif tokens[0] == "failure":
                raise ConfigError(
                    "failure lines are not modelled, since htsim_uec cannot route around them. Use -failed."
                )
            else:
                _add_header_value(header, tokens)
        except ConfigError as error:
            raise ConfigError(f"{path}, line {line_number}: {error}") from None
    with prefix_errors(path):
        if "Nodes" not in header:
            raise ConfigError("it has no Nodes line, so it is not a connection matrix.")
        for key, count in (("Connections", len(connections)), ("Triggers", len(triggers)), ("Failures", 0)):
            if header.get(key, 0) != count:
                raise ConfigError(f"the header has {key} {header.get(key, 0)}, and the file lists {count}.")
    matrix = ConnectionMatrix(header["Nodes"], list(connections.values()), triggers)
    _resolve_triggers(path, matrix)
    return matrix


def _add_header_value(header: dict[str, int], tokens: list[str]) -> None:
    key = tokens[0]
    if key not in _HEADER_KEYS:
        suggestion = suggest_name(key, (*_HEADER_KEYS, "trigger"))
        raise ConfigError(f"{key[:40]!r} is neither a keyword nor a flow such as 0->1. {suggestion}")
    if len(tokens) != 2 or key in header:
        raise ConfigError(f"{key} must be given once, with one number.")
    header[key] = parse_integer(key, tokens[1], 1, MAX_NODES) if key == "Nodes" else parse_integer(key, tokens[1], 0)


def _parse_connection(tokens: list[str], header: dict[str, int], index: int, line_number: int) -> Connection:
    if "Nodes" not in header:
        raise ConfigError("the Nodes line must precede the flows.")
    source, _, destination = tokens[0].partition("->")
    keys = tokens[1::2]
    for key in keys:
        if key in ("msg", "recv_done_trigger"):
            raise ConfigError(f"{key} has an effect only with -conn_reuse, which is not modelled.")
        if key not in _FLOW_KEYS:
            raise ConfigError(f"a flow has no key {key[:40]!r}. {suggest_name(key, _FLOW_KEYS)}")
    values = dict(zip(keys, tokens[2::2], strict=False))
    if len(values) < len(keys):
        raise ConfigError("each key of a flow must be given once, with a value.")
    if "size" not in values or ("start" in values) == ("trigger" in values):
        raise ConfigError("a flow needs a size, and either a start or a trigger.")
    with prefix_errors("start"):
        start = number(values.get("start", 0))
        if not 0 <= start <= MAX_TIME // 10**6:
            raise ConfigError(f"{values['start']!r} must lie between 0 and {MAX_TIME // 10**6:,} microseconds.")
    trigger, done_trigger = (
        parse_integer(key, values[key], 1) if key in values else 0 for key in ("trigger", "send_done_trigger")
    )
    return Connection(
        parse_integer("id", values["id"], 1, _FIRST_AUTOMATIC_ID - 1)
        if "id" in values
        else _FIRST_AUTOMATIC_ID + 2 * index + 1,
        parse_integer("the source", source, 0, header["Nodes"] - 1),
        parse_integer("the destination", destination, 0, header["Nodes"] - 1),
        parse_integer("size", values["size"], 1, 2**50),
        int(start) * 10**6,  # htsim drops the fraction
        trigger,
        done_trigger,
        line_number,
    )


def _add_trigger(triggers: dict[int, Trigger], tokens: list[str], line_number: int) -> None:
    kinds = [token for token in tokens if token in _TRIGGER_KINDS]
    pairs = [token for token in tokens[1:] if token not in _TRIGGER_KINDS]
    values = dict(zip(pairs[::2], pairs[1::2], strict=False))
    is_barrier = kinds == ["barrier"]
    if (
        len(kinds) != 1
        or 2 * len(values) != len(pairs)
        or not {"id", *["count"] * is_barrier} <= set(values) <= {"id", "count"}
    ):
        raise ConfigError("write 'trigger id K oneshot', 'trigger id K multishot' or 'trigger id K barrier count N'.")
    trigger_id = parse_integer("id", values["id"], 1)
    if trigger_id in triggers:
        raise ConfigError(f"line {triggers[trigger_id].line_number} defines trigger {trigger_id} too.")
    triggers[trigger_id] = Trigger(
        kinds[0], parse_integer("count", values["count"], 1) if is_barrier else 1, line_number
    )


def _resolve_triggers(path: str, matrix: ConnectionMatrix) -> None:
    """Fill each trigger's `waiting`, and raise ConfigError unless every flow starts once the earlier ones finish."""
    triggers = matrix.triggers
    for connection in matrix.connections:
        for trigger_id in (connection.trigger, connection.done_trigger):
            if trigger_id and trigger_id not in triggers:
                raise ConfigError(f"{path}, line {connection.line_number}: no line defines trigger {trigger_id}.")
        if connection.trigger:
            triggers[connection.trigger].waiting.append(connection)
    activation_counts = dict.fromkeys(triggers, 0)
    started_flows = deque(connection for connection in matrix.connections if not connection.trigger)
    while started_flows:
        if trigger_id := started_flows.popleft().done_trigger:
            activation_counts[trigger_id] += 1
            started_flows += triggers[trigger_id].list_started(activation_counts[trigger_id])
    for trigger_id, trigger in triggers.items():
        is_multishot, activation_count = trigger.kind == "multishot", activation_counts[trigger_id]
        required_count = len(trigger.waiting) if is_multishot else trigger.count
        location = f"{path}, line {trigger.line_number}: trigger {trigger_id}"
        counts = f"it takes {required_count} activation(s), and gets {activation_count} from flows that can finish"
        if trigger.waiting and activation_count < required_count:
            flow_line = trigger.waiting[activation_count if is_multishot else 0].line_number
            raise ConfigError(f"{location} never fires for the flow of line {flow_line}: {counts}.")
        if activation_count > required_count and not is_multishot:
            raise ConfigError(f"{location} is activated too often: {counts}.")
