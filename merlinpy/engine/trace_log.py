"""The event log of one traced packet."""

from typing import Final, final

from mypy_extensions import i64


@final
class TraceLog:
    """`events` holds tuples of event name, time (ps) and port."""

    def __init__(self) -> None:
        self.events: Final[list[tuple[str, int, object]]] = []

    def record_event(self, event: str, time: i64, port: object) -> None:
        self.events.append((event, time, port))
