"""The state that a run shares, and the context that builds each component from its graph node."""

import sys
from collections.abc import Callable, Container, Hashable, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from merlinpy.engine import params, registry
from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.graph import EMPTY_MAPPING, ComponentGraph, ComponentTemplate, LinkAttachment, Node
from merlinpy.engine.link import LinkEnd
from merlinpy.engine.recorder import StatisticsRecorder
from merlinpy.engine.statistics import Accumulator
from merlinpy.engine.window_scheduler import WindowScheduler

_DISABLED = Accumulator(False)
_MISSING: Any = object()


class _ComponentFactory(NamedTuple):
    """Creates the components of all nodes that have one kind and the same shared parameters."""

    cls: type
    params: params.ParamsFactory
    create: Callable[[ComponentContext], Any]
    kind: object  # keeps alive the object whose id is the cache key


class ServiceKey[Service](NamedTuple):
    """Identifies an object that has a counterpart in every process."""

    cls: type[Service]
    name: str


class RunContext:
    """State that the components of one simulation share within one process."""

    is_distributed = False  # the run uses several processes
    is_root_process = True  # this process runs the global components and writes the output

    def __init__(self, graph: ComponentGraph, scheduler: WindowScheduler) -> None:
        self.graph = graph
        self.scheduler = scheduler
        self.recorder = StatisticsRecorder(self.get_position)
        self.components: list[Any] = []  # subcomponents before their parents
        self.prototypes = self.components  # includes unwired remote components, one of each kind
        self.replicas: tuple[list[Any], ...] = ()  # replicas of all routers and interfaces, if distributed
        self.implicit_components: set[Any] = set()  # added for stepping, and omitted from the results
        # By template id: its values at the start of a stepped run, for the components that are created later.
        self.template_params: dict[int, tuple[dict[str, Any]]] = {}
        self.remote_component_ids: Container[int] = ()  # components that are built here and simulated elsewhere
        self.orders_output_by_component = False  # and not by event queue, within a picosecond
        self.port_bindings: dict[LinkAttachment, Any] = {}  # the object that a component bound to each link end
        self.untimed_messages: list[Callable[[], None]] = []  # untimed deliveries, made between phases
        self.output: list[tuple[int, int, str]] = []  # time, order within the picosecond, line
        self.stage = 0  # number of passes over the components so far
        self.get_active_position: Callable[[], tuple[int, int]] = lambda: (0, 0)  # time and id of the running component
        self.local_notes: dict[Hashable, tuple[tuple[int, ...], str]] = {text: ((), text) for text in graph.notes}
        self.single_process_reason = "" if graph.timeline is None else "it records a timeline"
        self.is_replica = False  # a copy of the network that never runs
        self.get_replica_components: Callable[[], list[Any]] = list  # builds the network's replica on first use
        self.expected_end = 0  # lower bound of the run's end time, in ps
        self.expected_active_time = 0  # lower bound of the time for which the network carries traffic, in ps
        self.has_started = False
        self.building_context: ComponentContext | None = None
        # The most recent values by slot name. The components of a job mostly have equal ones, which they then share.
        self.anonymous_nodes: dict[str, Node] = {}
        self.slot_arguments: dict[str, dict[str, Any]] = {}
        self._shared_objects: dict[Hashable, Any] = {}
        self._services: dict[ServiceKey[Any], Any] = {}
        self._converted_params: dict[tuple[type, int], tuple[object, dict[str, object]]] = {}
        self._factories: dict[tuple[object, ...], _ComponentFactory] = {}
        self._last_factories: dict[type, tuple[object, object, _ComponentFactory]] = {}  # with kind and shared_params

    @cached_property
    def network_ids(self) -> dict[Node, int]:
        return self.graph.assign_network_ids()

    def get_shared[T](self, key: Hashable, create: Callable[[], T]) -> T:
        """Return the shared object for `key`, calling `create` on first use."""
        value: T = self._shared_objects.get(key, _MISSING)
        if value is _MISSING:
            value = self._shared_objects[key] = create()
        return value

    def add_component(self, component: Any) -> None:
        self.components.append(component)

    def list_components[T](self, cls: type[T]) -> list[T]:
        return [component for component in self.components if issubclass(type(component), cls)]

    def list_shared[T](self, cls: type[T]) -> list[T]:
        """Return the shared objects of class `cls`, in order of creation."""
        return [value for value in self._shared_objects.values() if isinstance(value, cls)]

    def get_position(self) -> tuple[int, ...]:
        """Return a sort key for the current action that is independent of the partition into processes."""
        return (self.stage, *self.get_active_position())

    def add_note(self, text: str, topic: Hashable = None) -> None:
        """Add `text` to the summary. Only the first note on a `topic` is shown."""
        key, position = topic or text, self.get_position()
        if key not in self.local_notes or position < self.local_notes[key][0]:
            self.local_notes[key] = (position, text)

    @property
    def notes(self) -> list[str]:
        """The notes of all processes. Reading it is a collective operation."""
        note_by_topic: dict[Hashable, str] = {}
        local_notes = [(position, (key, text)) for key, (position, text) in self.local_notes.items()]
        for key, text in self.allgather_sorted(local_notes):
            note_by_topic.setdefault(key, text)
        return list(note_by_topic.values())

    def require_single_process(self, reason: str) -> None:
        """Require a single-process run because of `reason`. Call it while a component is being built."""
        self.single_process_reason = self.single_process_reason or reason

    def allgather_values[T](self, value: T) -> list[T]:
        """Return the `value` of each process. This is a collective operation."""
        return [value]

    def register_service[Service](self, service: Service, name: str = "") -> ServiceKey[Service]:
        """Make `service` a target of `call_all_processes`. `name` distinguishes services of one class."""
        key = ServiceKey(type(service), name)
        self._services[key] = service
        return key

    def call_all_processes[Service, *Args, Result](
        self, key: ServiceKey[Service], method: Callable[[Service, *Args], Result], *args: *Args
    ) -> list[Result]:
        """Call `method` on the service `key` of each process. Only a global component may call this."""
        return [method(self._services[key], *args)]

    def refresh_replicas(self) -> None:
        """Update `replicas`. A global component calls this before it reads them."""

    def allgather_sorted[T](self, keyed_values: list[tuple[Any, T]]) -> list[T]:
        """Return the values of all processes, sorted by key. This is a collective operation."""
        all_pairs = [pair for pairs in self.allgather_values(keyed_values) for pair in pairs]
        return [value for _, value in sorted(all_pairs, key=itemgetter(0))]

    def get_factory(self, node: Node, base: type) -> _ComponentFactory:
        kind = node.kind
        last_kind, shared_params, factory = self._last_factories.get(base, (None, None, None))
        if factory is None or last_kind is not kind or shared_params is not node.shared_params:
            key = (base, kind if type(kind) is str else id(kind), *map(id, node.shared_params))
            factory = self._factories.get(key)
            if factory is None:
                factory = self._factories[key] = self._create_factory(node, base)
            self._last_factories[base] = kind, node.shared_params, factory
        return factory

    def _create_factory(self, node: Node, base: type) -> _ComponentFactory:
        kind = registry.find_class(node.kind, base) if isinstance(node.kind, str) else node.kind
        cls: Any = kind if isinstance(kind, type) else type(kind)
        declaration = getattr(cls, "Params", None)
        if declaration is None or not issubclass(cls, base):
            raise ConfigError(f"{cls.__name__} cannot go here: it is not a {base.__name__}.")
        param_sets, create = node.shared_params, kind
        # A template, or its class, creates the component and supplies its parameters.
        if issubclass(cls, ComponentTemplate):
            if isinstance(kind, type):
                kind = self.get_shared(kind, kind)
                param_sets = (kind._get_component_params(), *param_sets)
            create = kind._create_component
        values: dict[str, object] = {}
        for param_set in param_sets:
            values.update(self.convert_params(declaration, param_set))
        return _ComponentFactory(cls, params.ParamsFactory(declaration, values), create, node.kind)

    def convert_params(self, declaration: type, values: dict[str, Any]) -> dict[str, object]:
        """Convert and validate the shared parameter set `values` once, however many components use it."""
        key = (declaration, id(values))
        if key not in self._converted_params:
            self._converted_params[key] = (values, params.convert_values(declaration, values))
        return self._converted_params[key][1]


class ComponentContext:
    """One component's access to its parameters, slots, links and statistics."""

    __slots__ = (
        *("_is_primary", "_loaded_slot_count", "_declared_statistics", "_owner", "_parent", "event_queue"),
        *("cls", "component_id", "run_context", "parent_arguments", "_label", "node", "params"),
    )

    def __init__(
        self, run_context: RunContext, node: Node, name: str, event_queue: EventQueue, component_id: int
    ) -> None:
        self.run_context = run_context
        self.node = node
        self._label = name  # the name within `_parent`
        self.event_queue = event_queue
        self.component_id = component_id
        self.cls: Any = None
        self.params: Any = None
        self.parent_arguments = EMPTY_MAPPING
        self._owner = self  # the context whose links and statistics settings apply
        self._parent: ComponentContext | None = None
        self._declared_statistics = EMPTY_MAPPING  # includes those of anonymous subcomponents
        self._is_primary = False
        self._loaded_slot_count = 0

    @property
    def name(self) -> str:
        return self._label if self._parent is None else sys.intern(f"{self._parent.name}:{self._label}")

    def _get_component_name(self) -> str:
        """Return the name of the enclosing top-level component."""
        return self._label if self._parent is None else self._parent._get_component_name()

    def build_component[T](self, base: type[T]) -> T:
        """Create the component, which must be an instance of `base`."""
        run_context, node = self.run_context, self.node
        parent, run_context.building_context = run_context.building_context, self
        factory = run_context.get_factory(node, base)
        self.cls = factory.cls
        self.params = factory.params.create_instance(node.params)
        if self._owner.node.statistics:
            self._owner._declared_statistics = {**self._owner._declared_statistics, **self.cls.STATISTICS}
        component: Any = factory.create(self)
        component.prepare()
        if node.statistics:
            for name in node.statistics:
                _check_statistic(name, self._declared_statistics)
        if node.slots:
            node_count = 0
            for slot_nodes in node.slots.values():
                node_count += len(slot_nodes)
            if self._loaded_slot_count < node_count:
                raise ConfigError(f"{self.cls.__name__} does not use all of these slots: {', '.join(node.slots)}.")
        run_context.add_component(component)
        run_context.building_context = parent
        return component  # type: ignore[no-any-return]

    def has_slot(self, slot: str) -> bool:
        return slot in self.node.slots

    def load_subcomponents[T](self, slot: str, base: type[T], **arguments: Any) -> list[T]:
        """Build the subcomponents that the script put in `slot`."""
        nodes = self.node.slots.get(slot, {})
        self._loaded_slot_count += len(nodes)
        labels = {index: f"{slot}[{index}]" if len(nodes) > 1 else slot for index in sorted(nodes)}
        return [self._create_child(nodes[i], label, arguments).build_component(base) for i, label in labels.items()]

    def load_subcomponent[T](self, slot: str, base: type[T], **arguments: Any) -> T:
        """Build the one subcomponent in `slot`."""
        nodes = self.node.slots.get(slot, {})
        if len(nodes) != 1:
            raise ConfigError(f"the slot {slot!r} needs one {base.__name__}, and has {len(nodes)}.")
        self._loaded_slot_count += 1
        (node,) = nodes.values()
        return self._create_child(node, slot, arguments).build_component(base)

    def load_anonymous[T](self, slot: str, base: type[T], kind: Any, values: dict[str, Any], **arguments: Any) -> T:
        """Build a subcomponent of class `kind` that uses this component's ports and statistics settings."""
        slot_name = slot.partition("[")[0]  # the indexes of a slot share a node, which saves memory
        node = self.run_context.anonymous_nodes.get(slot_name)
        if node is None or node.kind is not kind or node.params != values:
            node = self.run_context.anonymous_nodes[slot_name] = Node(slot_name, kind)
            node.shared_params = self.run_context.template_params.get(id(kind), node.shared_params)
            node.params = values
            node.is_anonymous = True
        return self._create_child(node, slot, arguments).build_component(base)

    def _create_child(self, node: Node, label: str, arguments: dict[str, Any]) -> ComponentContext:
        child = ComponentContext(self.run_context, node, label, self.event_queue, self.component_id)
        shared_arguments = self.run_context.slot_arguments.get(label)
        if shared_arguments != arguments:
            shared_arguments = self.run_context.slot_arguments[label] = arguments
        child.parent_arguments = shared_arguments
        child._parent = self
        if node.is_anonymous:
            child._owner = self._owner
        return child

    def bind_port(self, port: str, binding: object) -> LinkAttachment | None:
        """Bind `binding` to the link on `port`, if there is one, where the peer can look it up."""
        attachment = self._owner.node.links.get(port)
        if attachment is not None:
            if attachment.peer is None:
                raise ConfigError(f"the link {attachment.link!r} on {port!r} has nothing at its other end.")
            self.run_context.port_bindings[attachment] = binding
        return attachment

    def get_network_id(self, port: str) -> int:
        """Return the id of the network on `port`. Each network has its own addresses and jobs."""
        network_ids = self.run_context.network_ids
        attachment = self._owner.node.links.get(port) if network_ids else None
        return network_ids.get(attachment.peer.node, 0) if attachment and attachment.peer else 0

    def get_peer_binding(self, attachment: LinkAttachment) -> Any:
        assert attachment.peer is not None
        return self.run_context.port_bindings.get(attachment.peer)

    def open_link(self, port: str, receive: Callable[[Any], object]) -> LinkEnd:
        attachment = self.bind_port(port, None)
        if attachment is None:
            raise ConfigError(f"no link is connected to port {port!r}. {suggest_name(port, self._owner.node.links)}")
        link_end = self.run_context.port_bindings[attachment] = LinkEnd(self.event_queue, attachment.latency, receive)
        peer = self.get_peer_binding(attachment)
        if isinstance(peer, LinkEnd):
            link_end.peer, peer.peer = peer, link_end
        if attachment.latency:  # the ends of a link without delay share an event queue
            self.run_context.scheduler.limit_window(attachment.latency)
        return link_end

    def has_enabled_statistics(self) -> bool:
        node = self._owner.node
        return node.all_statistics is not None or bool(node.statistics)

    def create_statistic(self, name: str, sub_id: str = "", reported_name: str = "") -> Accumulator:
        """Create the accumulator for `name`. `reported_name` replaces the component name in the output."""
        run_context, node, declared_statistics = self.run_context, self._owner.node, self.cls.STATISTICS
        if name not in declared_statistics:
            _check_statistic(name, declared_statistics)
        if self.component_id in run_context.remote_component_ids:
            return _DISABLED
        options = node.statistics.get(name)
        if options is None:
            level = run_context.graph.statistic_level if node.load_level is None else node.load_level
            if node.all_statistics is None or declared_statistics[name].level > level:
                return _DISABLED
            options, display_name = node.all_statistics, reported_name
        else:  # SST reports a statistic enabled by name under the component
            display_name = reported_name or self._get_component_name()
        owner_name = reported_name or self._owner.name
        label = display_name or owner_name, name, sys.intern(sub_id)
        return run_context.recorder.register_statistic(owner_name, label, options, self.event_queue)

    def register_primary(self) -> None:
        if self.run_context.has_started:
            raise RuntimeError("keep_running() must be called no later than setup()")
        if not self._is_primary:
            self._is_primary = True
            self.event_queue.primary_count += 1

    def restore_primary(self) -> None:
        """Register again between two windows, while a primary component of another process keeps the run going."""
        if not self._is_primary:
            self._is_primary = True
            self.run_context.scheduler.add_primary(self.event_queue)

    def unregister_primary(self) -> None:
        if self._is_primary:
            self._is_primary = False
            self.event_queue.unregister_primary()

    def is_primary(self) -> bool:
        return self._is_primary

    def print(self, text: str) -> None:
        order = self.component_id if self.run_context.orders_output_by_component else self.event_queue.queue_index
        self.run_context.output.append((self.event_queue.now, order, text))

    def is_remote(self) -> bool:
        return self.component_id in self.run_context.remote_component_ids


def _check_statistic(name: str, declared_statistics: Mapping[str, Any]) -> None:
    if name not in declared_statistics:
        raise ConfigError(f"there is no statistic {name!r}. {suggest_name(name, declared_statistics)}")
