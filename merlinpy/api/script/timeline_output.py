"""Writes the timeline of a run to a file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError, Interrupted, StallError
from merlinpy.engine.io.output import FilePath, write_atomically

if TYPE_CHECKING:
    from merlinpy.engine.timeline import Timeline


@contextmanager
def record_timeline(path: FilePath | None, packets: str | None = None) -> Iterator[Timeline | None]:
    """Yield a timeline and write it to `path` at the end, after a stall or an interrupt too. None yields None."""
    if path is None:
        if packets is not None:
            raise ConfigError("--timeline-packets has no effect without --timeline. Name the timeline's file.")
        yield None
        return
    from merlinpy.engine.timeline import DEFAULT_PACKETS, Timeline

    timeline, run_error = Timeline(DEFAULT_PACKETS if packets is None else packets), None
    with write_atomically(path) as file:
        try:
            yield timeline
        except (StallError, Interrupted) as error:
            run_error = error
        timeline.write_json(file)
    for note in timeline.list_notes():
        print(f"merlinpy: warning: {note}", file=sys.stderr)
    if run_error:
        raise run_error
