"""The component graph: the one description of a network that every front end produces."""

from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError

if TYPE_CHECKING:
    from merlinpy.engine.timeline import Timeline

EMPTY_MAPPING: Mapping[str, Any] = MappingProxyType({})
"""The shared initial value of mappings that stay empty in most components."""

get_port_name = cache("port{}".format)
"""Return the name of a router's port from its number. All routers share these strings."""


class ComponentTemplate:
    """A script's description of a component, from which each run creates the components."""

    __slots__ = ()

    def _get_component_params(self) -> dict[str, Any]:
        raise NotImplementedError

    def _get_param_sets(self) -> tuple[dict[str, Any]]:
        """Return the initial `shared_params` of this template's nodes."""
        return (self._get_component_params(),)

    def _create_component(self, context: Any) -> Any:
        """Create one component in `context`, a ComponentContext."""
        raise NotImplementedError


class Node:
    """A component or subcomponent to be built. `kind` is a registered name, a class or a template."""

    __slots__ = (
        *("all_statistics", "is_anonymous", "kind", "links", "load_level", "name"),
        *("params", "shared_params", "slots", "statistics"),
    )

    def __init__(self, name: str, kind: Any) -> None:
        self.name = name
        self.kind = kind
        self.params: dict[str, Any] = {}
        # Parameter sets that many nodes share, the template's first. `params` overrides them.
        self.shared_params: tuple[dict[str, Any], ...] = (
            kind._get_param_sets() if isinstance(kind, ComponentTemplate) else ()
        )
        self.slots: Mapping[str, dict[int, Node]] = EMPTY_MAPPING
        self.links: Mapping[str, LinkAttachment] = EMPTY_MAPPING
        self.statistics: Mapping[str, dict[str, Any]] = EMPTY_MAPPING  # options of each statistic enabled by name
        self.all_statistics: dict[str, Any] | None = None
        self.load_level: int | None = None
        self.is_anonymous = False  # the node uses its parent's ports and statistics settings

    def get_mutable_slots(self) -> dict[str, dict[int, Node]]:
        if not isinstance(self.slots, dict):
            self.slots = {}
        return self.slots

    def get_mutable_links(self) -> dict[str, LinkAttachment]:
        if not isinstance(self.links, dict):
            self.links = {}
        return self.links

    def enable_statistics(self, options_by_name: Mapping[str, dict[str, Any]]) -> None:
        self.statistics = {**self.statistics, **options_by_name}

    def inline_shared_params(self) -> None:
        """Copy the shared parameter sets into `params`."""
        self.params = {key: value for values in (*self.shared_params, self.params) for key, value in values.items()}
        self.shared_params = ()

    def list_subtree(self) -> list[Node]:
        """Return this node and its subcomponents at every depth."""
        subtree = [self]
        for slot in self.slots.values():
            for child in slot.values():
                subtree += child.list_subtree() if child.slots else (child,)
        return subtree


class LinkAttachment:
    """One end of a link, attached to a port. `latency` (ps) applies to what is sent through this end.

    `link` is the link's name, or a function that derives it from the end, which saves a string for each link.
    """

    __slots__ = ("_link", "latency", "node", "peer", "port")

    def __init__(
        self,
        link: str | Callable[[LinkAttachment], str],
        node: Node,
        port: str,
        latency: int,
        peer: LinkAttachment | None = None,
    ) -> None:
        self._link = link
        self.node = node
        self.port = port
        self.latency = latency
        self.peer: LinkAttachment | None = peer
        if not isinstance(node.links, dict):
            node.links = {port: self}
        elif (existing_end := node.links.setdefault(port, self)) is not self:
            raise ConfigError(f"port {port!r} of {node.name} has two links: {existing_end.link!r} and {self.link!r}.")
        if peer is not None:
            peer.peer = self

    @property
    def link(self) -> str:
        return self._link if isinstance(self._link, str) else self._link(self)


class ComponentGraph:
    """Components in the order of their ids, and the settings of the run."""

    def __init__(self) -> None:
        self.components: dict[str, Node] = {}
        self.has_manual_wiring = False  # some components are given by SST type name, with SST's parameters
        self.is_flow_level = False  # messages are flows, and there are no routers
        self.has_link_bandwidths = False  # some links have a bandwidth of their own, which SST cannot express
        self.extra_port_count = 0  # interfaces of endpoints that have another one
        # By router graph: the pairs of router ids whose links are down from the start, in both directions.
        self.down_links: dict[object, frozenset[tuple[int, int]]] = {}
        self.shared_params: dict[str, dict[str, Any]] = {}
        self.statistic_level = 0
        self.statistic_output = "sst.statOutputConsole"
        self.statistic_options: dict[str, Any] = {}
        self.group_outputs: list[tuple[str, dict[str, Any]]] = []  # name and options of each statistic group's output
        self.output_directory = ""
        self.before_run: dict[object, Callable[[], None]] = {}  # callbacks deferred to the script's end
        self.stop_at: int | None = None
        self.traced_packets: dict[int, set[int]] = {}  # indexes of the packets to trace, by endpoint address
        self.timeline: Timeline | None = None  # set if the run records one
        self.stepped_topology: object = None  # the topology that a script controls between steps, if any
        self.notes: list[str] = []  # assumptions to list in the summary

    def assign_network_ids(self) -> dict[Node, int]:
        """Map each router to the id of its connected network. The map is empty if all router ids are unique."""
        routers = dict.fromkeys(node for node in self.components.values() if "topology" in node.slots)
        network_ids: dict[Node, int] = {}
        if len({str(router.params.get("id")) for router in routers}) < len(routers):
            for network_id, seed_router in enumerate(routers):
                pending_routers = [seed_router]
                for router in pending_routers:
                    if router in routers and router not in network_ids:
                        network_ids[router] = network_id
                        pending_routers += [
                            attachment.peer.node for attachment in router.links.values() if attachment.peer
                        ]
        return network_ids

    def add_component(self, node: Node) -> None:
        if node.name in self.components:
            raise ConfigError(f"there are two components named {node.name!r}. Each needs a name of its own.")
        self.components[node.name] = node
