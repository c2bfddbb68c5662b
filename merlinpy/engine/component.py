"""The base classes of components and subcomponents."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import params, units
from merlinpy.engine.event_queue import CLOCK, EventQueue, Timer
from merlinpy.engine.graph import ComponentTemplate
from merlinpy.engine.handler import Handler
from merlinpy.engine.link import LinkEnd
from merlinpy.engine.statistics import Accumulator, Statistic

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class BaseComponent:
    """A component or subcomponent. Times are whole picoseconds; arguments may also be text such as "10ns".

    The simulator calls `init`, `setup`, `complete` and `finish` on each, subcomponents before their parent.
    """

    Params: ClassVar[Any] = params.Params
    STATISTICS: ClassVar[dict[str, Statistic]] = {}
    _HAS_OWN_EVENT_QUEUE: ClassVar[bool] = False  # if True, the queue is separate even across zero-delay links
    _SHARES_EVENT_QUEUE: ClassVar[bool] = False  # if True, one queue serves all such components and their neighbours

    def __init__(self, context: ComponentContext) -> None:
        self._event_queue: Final[EventQueue] = context.event_queue
        self._context: Final = context
        self.params: Final[Any] = context.params

    @property
    def name(self) -> str:
        return self._context.name

    @property
    def now(self) -> int:
        return self._event_queue.now

    def prepare(self) -> None:
        """Called after construction. Open links and create statistics here."""

    def init(self, phase: int) -> None:
        """An untimed phase before the run. Phases repeat until one sends no untimed message."""

    def setup(self) -> None:
        """Called at time 0. Set the first timers here."""

    def complete(self, phase: int) -> None:
        """An untimed phase after the run."""

    def finish(self) -> None:
        """Called last, after the run. Report results here."""

    def _negotiate_links(self) -> None:
        """Negotiate link parameters with the peers. Called once every component exists."""

    def _open_ports(self) -> None:
        """Open the ports. Called once every link is negotiated."""

    def _validate_configuration(self) -> None:
        """Raise ConfigError for a configuration that cannot run. Called once every port is open."""

    def _close_statistics(self) -> None:
        """Close the open statistics intervals. Called when the run has ended."""

    def waiting_for(self) -> str:
        """Describe what this component is blocked on, for a stall report. Empty if it is not blocked."""
        return ""

    @final
    def after(self, delay: Any, function: Callable[..., object], *args: object) -> Timer:
        """Call `function(*args)` after `delay`. The timer that is returned can `cancel()` the call."""
        timer = Timer(self._event_queue, _DelayedCall(function, args), self._context.component_id)
        timer.set(self._event_queue.now + _parse_duration(delay))
        return timer

    @final
    def clock(self, period: Any, function: Callable[[int], object]) -> None:
        """Call `function(cycle)` at each multiple of `period`, a time or a frequency, until it returns True."""
        picoseconds = _parse_duration(period)
        if picoseconds == 0:
            raise ValueError("a clock's period must be at least 1 ps")
        _Clock(self._event_queue, picoseconds, function, self._context.component_id).schedule_tick()

    @final
    def link(self, port: str, receive: Callable[[Any], object]) -> LinkEnd:
        """Open this component's end of the link on `port`. `receive(message)` is called for each arrival."""
        return self._context.open_link(port, receive)

    @final
    def statistic(self, name: str, sub_id: str = "") -> Accumulator:
        """The statistic declared as `name` in STATISTICS. It ignores its data unless the script has enabled it."""
        return self._context.create_statistic(name, sub_id)

    @final
    def keep_running(self) -> None:
        """Keep the run from ending until `allow_end`. Call it before the run starts, or in `setup`."""
        self._context.register_primary()

    @final
    def allow_end(self) -> None:
        self._context.unregister_primary()

    @final
    def needs_one_process(self, reason: str) -> None:
        """Require a single-process run, and report `reason` to the user. Call it in `prepare`."""
        self._context.run_context.require_single_process(reason)

    @final
    def print(self, text: str) -> None:
        """Write a line to standard output, in order of simulated time."""
        self._context.print(text)


@mypyc_attr(allow_interpreted_subclasses=True)
class Component(BaseComponent):
    """A top-level component with its own event queue. It communicates with others only over links."""


@mypyc_attr(allow_interpreted_subclasses=True)
class GlobalComponent(Component):
    """A component that runs at the barrier between synchronization windows, and may read and modify all others.

    It observes every event before `now` and none at `now`. It has no links, and cannot be a primary component.
    """

    # In a distributed run, only the root process has the component. Other processes call `create_agent` with their
    # context and the component's node. None means that the component requires a single-process run.
    create_agent: ClassVar[Any] = None


@mypyc_attr(allow_interpreted_subclasses=True)
class SubComponent(BaseComponent):
    """A component in a slot of another."""


def is_overridden(component: BaseComponent, base: type, method: str) -> bool:
    """Whether a subclass overrides `base.method`, which rules out a fast path that bypasses the method."""
    return getattr(type(component), method) is not getattr(base, method)


def is_builtin(component: BaseComponent) -> bool:
    """Whether the class of `component` is part of merlinpy, so that none of its methods is a user's."""
    return not isinstance(component, ComponentTemplate) and type(component).__module__.startswith("merlinpy.")


def _parse_duration(value: Any) -> i64:
    picoseconds = units.parse_period(value) if isinstance(value, str) else round(value)
    if not 0 <= picoseconds <= units.MAX_TIME:
        raise ValueError(f"{value!r} is not a delay between 0 and 1,000,000 s")
    return i64(picoseconds)


@final
class _DelayedCall(Handler):
    def __init__(self, function: Callable[..., object], args: tuple[object, ...]) -> None:
        self._function = function
        self._args = args

    def invoke_callback(self, value: i64) -> bool:
        self._function(*self._args)
        return True


@final
class _Clock(Handler):
    def __init__(self, event_queue: EventQueue, period: i64, function: Callable[[int], object], owner_id: i64) -> None:
        self._event_queue = event_queue
        self._period = period
        self._function = function
        self._order: i64 = CLOCK + (event_queue.allocate_order() & 0xFFFFFFFF)
        self._timer = Timer(event_queue, self, owner_id)

    def schedule_tick(self) -> None:
        self._timer.set_in_order((self._event_queue.now // self._period + 1) * self._period, self._order)

    def invoke_callback(self, value: i64) -> bool:
        if not self._function(self._event_queue.now // self._period):
            self.schedule_tick()
        return True
