"""The components and links that scripts create."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from merlinpy.api.script import session
from merlinpy.api.script.statistic_groups import Options, OptionSet, filter_options
from merlinpy.engine import registry, units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import LinkAttachment, Node
from merlinpy.engine.params import integer
from merlinpy.engine.recorder import StatisticOptions
from merlinpy.engine.signatures import get_signature

parse_load_level = integer(0, 255)
# Statistics that scripts commonly enable and for which SST writes no rows, each with the reason.
_UNSUPPORTED_STATISTICS = {
    "recv_bit_count": "LinkControl no longer has it",
    **dict.fromkeys(("mem_num_loads", "mem_num_stores", "mem_addrs"), "it belongs to a model of the host's memory"),
}


class _ConfigurableNode(Node):
    """Base class of components and subcomponents. `kind` is a registered name, a component class or a template."""

    __slots__ = ()

    def __init__(self, name: str, kind: Any) -> None:
        if isinstance(kind, str):
            session.get_current().graph.has_manual_wiring = True
            if "." in kind:  # a name without a library may refer to a class that the script defines later
                registry.find_class(kind, object)
        Node.__init__(self, name, kind)

    def addParam(self, key: str, value: Any) -> None:
        self.params[key] = value

    def addParams(self, params: Mapping[str, Any]) -> None:
        self.params.update(params)

    def addGlobalParamSet(self, name: str) -> None:
        self.shared_params += (session.get_current().graph.shared_params.setdefault(name, {}),)

    addSharedParamSet = addGlobalParamSet

    def addLink(self, link: Link, port: str, latency: Any = None) -> None:
        link._attach_end(self, port, latency)

    def setSubComponent(self, slot: str, kind: Any, index: int = 0) -> SubComponent:
        slot_nodes = self.get_mutable_slots().setdefault(slot, {})
        if index in slot_nodes:
            raise ConfigError(f"{self.name} already has a subcomponent at index {index} of its slot {slot!r}.")
        child_node = slot_nodes[index] = SubComponent(
            f"{self.name}:{slot}[{index}]" if index else f"{self.name}:{slot}", kind
        )
        return child_node

    def getFullName(self) -> str:
        return self.name

    def getType(self) -> str:
        return self.kind if isinstance(self.kind, str) else registry.get_registered_name(self.kind)

    def setCoordinates(self, *coordinates: Any) -> None:
        """No effect: only SST's visualization tools use coordinates."""

    def enableAllStatistics(self, options: Options = None, apply_to_children: bool = False) -> None:
        for node in self.list_subtree() if apply_to_children else [self]:
            node.all_statistics = (node.all_statistics or {}) | filter_options(StatisticOptions, options)

    def enableStatistics(
        self, names: Iterable[str] | str, options: Options = None, apply_to_children: bool = False
    ) -> None:
        for name in [names] if isinstance(names, str) else names:
            if name in _UNSUPPORTED_STATISTICS and not any(_has_statistic(node, name) for node in self.list_subtree()):
                reason = _UNSUPPORTED_STATISTICS[name]
                session.get_current().emit_warning(f"the statistic {name!r} is left out, as in SST: {reason}.")
                continue
            nodes = [node for node in self.list_subtree() if _has_statistic(node, name)] if apply_to_children else []
            for node in nodes or [self]:
                node.enable_statistics({name: node.statistics.get(name, {})})
                node.statistics[name].update(filter_options(StatisticOptions, options))

    def enableStatistic(self, name: str, options: Options = None, apply_to_children: bool = False) -> OptionSet:
        self.enableStatistics(name, options, apply_to_children)
        return OptionSet(StatisticOptions, self.statistics.get(name, {}))

    def createStatistic(self, *_: Any) -> NoReturn:
        raise ConfigError("merlinpy does not model createStatistic and setStatistic. Use enableStatistics.")

    setStatistic = createStatistic

    def addPortModule(self, port: str, kind: str, *_: Any) -> NoReturn:
        raise ConfigError(f"merlinpy does not model port modules, such as {kind!r}.")

    def setStatisticLoadLevel(self, level: int, apply_to_children: bool = False) -> None:
        for node in self.list_subtree() if apply_to_children else [self]:
            node.load_level = parse_load_level(level)


def _has_statistic(node: Node, statistic: str) -> bool:
    return statistic in registry.resolve_class(node.kind).STATISTICS


class SubComponent(_ConfigurableNode):
    """A subcomponent, as returned by `setSubComponent`."""

    __slots__ = ()


class Component(_ConfigurableNode):
    """A component in the current session's component graph."""

    __slots__ = ()

    def __init__(self, name: str, kind: Any) -> None:
        current_session = session.get_current()
        _ConfigurableNode.__init__(self, current_session.name_prefixes[-1] + name, kind)
        current_session.graph.add_component(self)

    def setRank(self, rank: int, thread: int = 0) -> None:
        """No effect: results do not depend on SST's partitioning."""

    def setWeight(self, weight: float) -> None:
        """No effect: results do not depend on SST's partitioning."""


class Link:
    """A link between two ports. An end without its own latency uses the link's latency."""

    __slots__ = ("_ends", "_latency", "name")

    def __init__(self, name: str, latency: Any = None) -> None:
        self.name = session.get_current().add_name_prefix(name)
        self._latency = latency
        self._ends: list[LinkAttachment] = []

    def connect(self, first_end: tuple[Any, ...], second_end: tuple[Any, ...]) -> None:
        """Connect `first_end` and `second_end`, each (component, port) or (component, port, latency)."""
        self._attach_end(*first_end)
        self._attach_end(*second_end)

    @classmethod
    def detach_end(cls, end: LinkAttachment) -> Link:
        """Disconnect `end` and return its link. The next end attached inherits the latency of `end` by default."""
        assert end.peer is not None
        link = cls("", f"{end.latency}ps")
        link.name, link._ends = end.link, [end.peer]
        end.peer.peer = None
        return link

    def setNonLocal(self, *_: Any) -> NoReturn:
        raise ConfigError(f"the link {self.name!r} leads to another process's script, which merlinpy does not have.")

    connectNonLocal = setNonLocal

    def setNoCut(self) -> None:
        """No effect: results do not depend on SST's partitioning."""

    def _attach_end(self, node: Node, port: str, latency: Any = None) -> None:
        link_ends = self._ends
        if len(link_ends) == 2:
            raise ConfigError(f"the link {self.name!r} already has two ends, so it cannot also join {node.name}.")
        if isinstance(port, PortWithLatency):
            latency, port = port.latency, str(port)
        if latency is None and self._latency is None:
            raise ConfigError(f"the link {self.name!r} needs a latency, such as '20ns'.")
        if link_ends and link_ends[0].node is node and link_ends[0].port == port:
            link_ends.append(link_ends[0])  # loopback to the same port
        else:
            try:
                latency_ps = units.picoseconds(self._latency if latency is None else latency)
            except ConfigError as error:
                raise ConfigError(f"the latency of the link {self.name!r}: {error}") from None
            link_ends.append(LinkAttachment(self.name, node, port, latency_ps))
        if len(link_ends) == 2:
            link_ends[0].peer, link_ends[1].peer = link_ends[1], link_ends[0]


class PortWithLatency(str):
    """An endpoint's port name with a latency that overrides the topology's host link latency."""

    latency: Any

    @classmethod
    def create(cls, port: str, latency: Any) -> str:
        if latency is None:
            return port
        port_name = cls(port)
        port_name.latency = latency
        return port_name


def has_link_parameter(build: Callable[..., Any], argument_count: int) -> bool:
    """Return whether `build` accepts a link after `argument_count` positional arguments (SST's newer signature)."""
    try:
        get_signature(build).bind(*[None] * (argument_count + 1))
    except TypeError:
        return False
    return True


def findComponentByName(name: str) -> Any:
    """Return the component, or a subcomponent such as "router0:topology". Return None if `name` is unknown."""
    component = session.get_current().graph.components.get(name.split(":")[0])
    return next((node for node in component.list_subtree() if node.name == name), None) if component else None


def pushNamePrefix(prefix: str) -> None:
    prefixes = session.get_current().name_prefixes
    prefixes.append(f"{prefixes[-1]}{prefix}." if prefix else prefixes[-1])


def popNamePrefix() -> None:
    prefixes = session.get_current().name_prefixes
    if len(prefixes) > 1:
        prefixes.pop()
