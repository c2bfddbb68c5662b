"""The state of the running script, including the component graph that script calls modify."""

import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from merlinpy.api.script.processes import ProcessGroup
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import ComponentGraph

if TYPE_CHECKING:
    from merlinpy.engine.timeline import Timeline
    from merlinpy.report.run_results import Results


class Session:
    def __init__(self, in_script: bool = False, stop_at: int | None = None, progress: bool = False) -> None:
        self.in_script = in_script
        self.stop_at = stop_at  # command-line stop time in ps; overrides the script's stop time
        self.progress = progress
        self.may_run_again = in_script  # True if code follows the run, so that every process needs the results
        self.processes = ProcessGroup()
        self.start_time = time.monotonic()
        self.trace_packets: Sequence[Any] = ()
        self.timeline: Timeline | None = None  # receives the events of the latest run, for --timeline
        self.input: dict[str, Any] = {}  # the arguments of `merlinpy.run`, stored in the results
        self.graph = ComponentGraph()
        self.is_graph_used = False  # True if the next system needs a new graph
        self.name_prefixes = [""]  # a stack of cumulative prefixes, such as "east." and "east.rack0."
        self.uses_sst = False  # True once the script has used a name from the `sst` modules
        self.options: dict[str, Any] = {}  # SST's program options
        self.command_line_options: set[str] = set()  # names of the options that the script cannot change
        self.wall_time_limit = 0  # wall-clock limit in seconds; 0 means unlimited
        self.results: Results | None = None  # results of the most recent run
        self.finish_stepped_run: Callable[[], Results] | None = None  # set while a script's latest run is paused
        self.allocators: dict[str, Callable[..., Any]] = {}  # allocation functions that the script has added
        self.instance_numbers: dict[int, tuple[int, object]] = {}  # by template id: (serial number, template)
        self._seen_keys: set[object] = set()
        self._services: dict[type, Any] = {}

    def get_service[T](self, cls: type[T]) -> T:
        """Return this session's instance of `cls`, which is created on first use."""
        if cls not in self._services:
            self._services[cls] = cls()
        service: T = self._services[cls]
        return service

    def is_first_occurrence(self, key: object) -> bool:
        """Return True on the first call with `key`, and False afterwards."""
        is_first = key not in self._seen_keys
        self._seen_keys.add(key)
        return is_first

    def emit_warning(self, text: str) -> None:
        """Print a warning to standard error, once per distinct `text`."""
        if self.is_first_occurrence(text):
            print(f"merlinpy: warning: {text}", file=sys.stderr)

    def report_ignored_input(self, description: str, suggestion: str) -> None:
        """Raise ConfigError for input that has no effect. In an SST script only warn, because SST ignores it too."""
        if not self.uses_sst:
            raise ConfigError(f"{description}. {suggestion}")
        self.emit_warning(f"{description}, so it is ignored, as in SST. {suggestion}")

    def start_graph(self) -> None:
        """Start a new component graph that inherits the statistics output and the options."""
        previous_graph, self.graph = self.graph, ComponentGraph()
        self.graph.statistic_level = previous_graph.statistic_level
        self.graph.statistic_output = previous_graph.statistic_output
        self.graph.statistic_options = dict(previous_graph.statistic_options)
        self.graph.output_directory = previous_graph.output_directory
        self.graph.stop_at = previous_graph.stop_at
        self.is_graph_used = False

    def add_name_prefix(self, name: str) -> str:
        return self.name_prefixes[-1] + name


_session_stack = [Session()]


def get_current() -> Session:
    return _session_stack[-1]


def is_outermost() -> bool:
    """Return whether the active session is the default one, outside any `merlinpy.run` call."""
    return len(_session_stack) == 1


@contextmanager
def enter_session(session: Session) -> Iterator[Session]:
    _session_stack.append(session)
    try:
        yield session
    finally:
        _session_stack.pop()


@contextmanager
def isolate_session() -> Iterator[None]:
    """Run in a new session with standard output discarded, so that the caller's state is unaffected."""
    with enter_session(Session()), redirect_stdout(io.StringIO()):
        yield
