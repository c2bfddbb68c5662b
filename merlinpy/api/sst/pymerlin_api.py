"""SST's pymerlin API (`from sst.merlin import *`): adapters to the templates, configured by the dict `_params`."""

import difflib
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NoReturn

from merlinpy.api.script import core, session, topo_classic
from merlinpy.api.script.jobs import Buildable
from merlinpy.api.script.routers import RouterTemplate
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError

__all__ = [
    "BisectionEndPoint",
    "EndPoint",
    "OfferedLoadEndPoint",
    "Params",
    "Pt2ptEndPoint",
    "ShiftEndPoint",
    "TestEndPoint",
    "Topo",
    "TrafficGenEndPoint",
    "topoDragonFly",
    "topoFatTree",
    "topoHyperX",
    "topoMesh",
    "topoSimple",
    "topoTorus",
]

_PORT_KEYS = ("link_bw", "input_latency", "output_latency", "input_buf_size", "output_buf_size")
_ROUTER_OPTIONS = (
    *("xbar_arb", "num_vns", "vn_remap", "vn_remap_shm", "portcontrol.output_arb"),
    *(f"portcontrol.arbitration.{key}" for key in ("qos_settings", "arb_vns", "arb_vcs")),
)


class Params(dict[str, Any]):
    """A dict that records which keys were read, so that unread keys can be reported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_keys: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self._read_keys.add(key)
        return super().__getitem__(key)

    def __missing__(self, key: str) -> NoReturn:
        obsolete_key = key.replace(".", ":")
        suggestion = f" The script sets {obsolete_key!r}, which SST no longer reads." if obsolete_key in self else ""
        raise ConfigError(f"sst.merlin._params[{key!r}] must be set.{suggestion}")

    def subset(self, keys: Iterable[str], optKeys: Iterable[str] = ()) -> dict[str, Any]:
        return {key: self[key] for key in [*keys, *(key for key in optKeys if key in self)]}

    def subsetWithRename(self, keys: Iterable[tuple[str, str]]) -> dict[str, Any]:
        return {new_key: self[old_key] for old_key, new_key in keys if old_key in self}

    def add_derived(self, values: Mapping[str, Any]) -> None:
        """Add derived `values` for scripts to read. They never count as unread."""
        self.update(values)
        self._read_keys.update(values)

    def warn_unread_keys(self) -> None:
        for key in self:
            if key not in self._read_keys:
                similar_keys = difflib.get_close_matches(str(key), sorted(self._read_keys), n=1)
                suggestion = f" Did you mean {similar_keys[0]!r}?" if similar_keys else ""
                session.get_current().emit_warning(
                    f"nothing uses sst.merlin._params[{key!r}], here or in SST.{suggestion}"
                )


def _get_shared_params() -> Params:
    """Return `sst.merlin._params` of the running script, converting it to Params if the script replaced it."""
    module: Any = sys.modules["sst.merlin"]
    if not isinstance(module._params, Params):
        module._params = Params(module._params)
    shared_params: Params = module._params
    session.get_current().graph.before_run[Params] = shared_params.warn_unread_keys
    return shared_params


class _RouterAdapter(RouterTemplate):
    def __init__(self, topology: Topo) -> None:
        self._topology = topology
        self._values = _get_shared_params().subset(topology.topoKeys, topology.topoOptKeys)

    def instanceRouter(self, name: str, radix: int, rtr_id: int) -> core.Component:
        router = self._topology._instanceRouter(rtr_id, "merlin.hr_router")
        router.addParams({**self._values, "num_ports": radix, "id": rtr_id})
        return router


class _EndpointAdapter(Buildable):
    def __init__(self, get_endpoint: Callable[[int], Any]) -> None:
        self._get_endpoint = get_endpoint

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: core.Link | None = None) -> Any:
        endpoint = self._get_endpoint(nID)
        if endpoint is None:
            raise ConfigError(f"node {nID} has no endpoint. Call topo.setEndPoint(...) before topo.build().")
        node, port, *optional_latency = endpoint.build(nID, extraKeys) or (None, None)
        return node, core.PortWithLatency.create(str(port), next(iter(optional_latency), None))


class Topo:
    """Base class of pymerlin topologies. `prepParams` creates a topology template from `_params`."""

    _TEMPLATE_CLASS: ClassVar[Any] = None
    _KEY_PREFIX: ClassVar[str] = ""  # topology-specific keys start with this prefix and a dot
    _REQUIRED_KEYS: ClassVar[tuple[str, ...]] = ()
    _OPTIONAL_KEYS: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self.topoKeys = ["flit_size", "xbar_bw", *_PORT_KEYS] if self._TEMPLATE_CLASS else []
        self.topoOptKeys = list(_ROUTER_OPTIONS) if self._TEMPLATE_CLASS else []
        self.bundleEndpoints = True
        self._getEndPoint: Callable[[int], Any] = lambda _: None
        self._prepared_template: Any = None

    def keepEndPointsWithRouter(self) -> None:
        self.bundleEndpoints = False

    def getName(self) -> str:
        return str(self._TEMPLATE_CLASS._DISPLAY_NAME) if self._TEMPLATE_CLASS else "NoName"

    def setEndPoint(self, endPoint: Any) -> None:
        self._getEndPoint = lambda _: endPoint

    def setEndPointFunc(self, epFunc: Callable[[int], Any]) -> None:
        self._getEndPoint = epFunc

    def _get_attributes(self) -> dict[str, Any]:
        required_keys = [f"{self._KEY_PREFIX}.{name}" for name in self._REQUIRED_KEYS]
        topology_params = _get_shared_params().subset(
            required_keys, [f"{self._KEY_PREFIX}.{key_name}" for key_name in self._OPTIONAL_KEYS]
        )
        return {key.partition(".")[2]: value for key, value in topology_params.items()}

    def _get_derived_params(self, layout: Any) -> dict[str, Any]:
        return {"num_ports": layout.get_radix(0), "router_radix": layout.get_radix(0)}

    def prepParams(self) -> None:
        if self._TEMPLATE_CLASS:
            template = self._prepared_template = self._TEMPLATE_CLASS(**self._get_attributes())
            common_params = {"topology": f"merlin.{self._KEY_PREFIX}", "debug": 0, "num_peers": template.getNumNodes()}
            _get_shared_params().add_derived(common_params | self._get_derived_params(template._get_layout()))

    @property
    def _template(self) -> Any:
        if self._prepared_template is None:
            raise ConfigError(f"call {type(self).__name__}.prepParams() first.")
        return self._prepared_template

    def build(self) -> None:
        if self._TEMPLATE_CLASS:
            template = self._template
            # The routing algorithm may have changed since prepParams.
            for name, value in self._get_attributes().items():
                setattr(template, name, value)
            template.link_latency = _get_shared_params()["link_lat"]
            template.router = _RouterAdapter(self)
            template.build(_EndpointAdapter(self._getEndPoint))

    def getRouterNameForId(self, rtr_id: int) -> str:
        if not self._TEMPLATE_CLASS:
            return f"rtr_{rtr_id}"
        return self._get_router_name(self._template._get_layout().get_location(rtr_id))

    def _get_router_name(self, location: tuple[int, ...]) -> str:
        return self.getRouterNameForLocation(list(location))

    def getRouterNameForLocation(self, *location: Any) -> str:
        return str(self._template.getRouterNameForLocation(*location))

    def findRouterById(self, rtr_id: int) -> Any:
        return core.findComponentByName(self.getRouterNameForId(rtr_id))

    def findRouterByLocation(self, *location: Any) -> Any:
        return core.findComponentByName(self.getRouterNameForLocation(*location))

    def _instanceRouter(self, rtr_id: int, rtr_type: str) -> core.Component:
        return core.Component(self.getRouterNameForId(rtr_id), rtr_type)


class topoSimple(Topo):
    _TEMPLATE_CLASS = topo_classic.topoSingle
    _KEY_PREFIX = "singlerouter"

    def getName(self) -> str:
        return "Simple"

    def _get_router_name(self, location: tuple[int, ...]) -> str:
        return "router"

    def _get_attributes(self) -> dict[str, Any]:
        return {"num_ports": _get_shared_params()["router_radix"]}


class _Grid(Topo):
    _REQUIRED_KEYS = ("shape", "width", "local_ports")

    def _get_derived_params(self, layout: Any) -> dict[str, Any]:
        self.dims, self.dimwidths, self.nd = list(layout.sizes), list(layout.widths), len(layout.sizes)
        grid_params = {"num_dims": self.nd, f"{self._KEY_PREFIX}.local_ports": layout.hosts_per_router}
        return super()._get_derived_params(layout) | grid_params


class topoTorus(_Grid):
    _TEMPLATE_CLASS = topo_classic.topoTorus
    _KEY_PREFIX = "torus"


class topoMesh(_Grid):
    _TEMPLATE_CLASS = topo_classic.topoMesh
    _KEY_PREFIX = "mesh"


class topoHyperX(_Grid):
    _TEMPLATE_CLASS = topo_classic.topoHyperX
    _KEY_PREFIX = "hyperx"
    _OPTIONAL_KEYS = ("algorithm",)


class topoFatTree(Topo):
    """pymerlin has no key for `routing_alg`, so this fat tree always uses deterministic routing."""

    _TEMPLATE_CLASS = topo_classic.topoFatTree
    _KEY_PREFIX = "fattree"
    _REQUIRED_KEYS = ("shape",)
    _OPTIONAL_KEYS = ("adaptive_threshold",)

    def _get_derived_params(self, layout: Any) -> dict[str, Any]:
        self.downs, self.ups = layout.down_port_counts, layout.up_port_counts[:-1]  # SST's attribute names
        self.total_hosts = math.prod(layout.down_port_counts)
        return {}


class topoDragonFly(Topo):
    _TEMPLATE_CLASS = topo_classic.topoDragonFly
    _KEY_PREFIX = "dragonfly"
    _REQUIRED_KEYS = ("hosts_per_router", "routers_per_group", "intergroup_links", "num_groups")
    _OPTIONAL_KEYS = ("algorithm", "adaptive_threshold")

    def __init__(self) -> None:
        super().__init__()
        self.global_link_map: list[int] | None = None
        self.global_routes = "absolute"

    def _get_router_name(self, location: tuple[int, ...]) -> str:
        return self.getRouterNameForLocation(*location)

    def setGlobalLinkMap(self, glm: list[int]) -> None:
        self.global_link_map = glm

    def setRoutingModeAbsolute(self) -> None:
        self.global_routes = "absolute"

    def setRoutingModeRelative(self) -> None:
        self.global_routes = "relative"

    def _get_attributes(self) -> dict[str, Any]:
        link_attributes = {"global_link_map": self.global_link_map, "global_routes": self.global_routes}
        return super()._get_attributes() | link_attributes

    def _get_derived_params(self, layout: Any) -> dict[str, Any]:
        derived_params = {name: params.integer()(getattr(self._template, name)) for name in self._REQUIRED_KEYS}
        derived_params |= {
            "intergroup_per_router": layout.global_port_count,
            "global_route_mode": self._template.global_routes,
        }
        return super()._get_derived_params(layout) | {
            f"dragonfly.{name}": value for name, value in derived_params.items()
        }


class EndPoint:
    """Base class of pymerlin endpoints. `build` returns (component, port, link latency)."""

    _DISPLAY_NAME: ClassVar[str] = ""
    _COMPONENT: ClassVar[tuple[str, str] | None] = None  # (component name prefix, component type)
    _REQUIRED_KEYS: ClassVar[tuple[str, ...]] = ()
    _OPTIONAL_KEYS: ClassVar[tuple[str, ...]] = ()
    _INTERFACE_KEYS: ClassVar[dict[str, str]] = {}  # maps each LinkControl parameter to its `_params` key

    def __init__(self) -> None:
        self.epKeys = list(self._REQUIRED_KEYS)
        self.epOptKeys = list(self._OPTIONAL_KEYS)
        self.enableAllStats = False
        self.statInterval = "0"

    def getName(self) -> str:
        return self._DISPLAY_NAME or type(self).__name__

    def prepParams(self) -> None:
        pass

    def enableAllStatistics(self, interval: str) -> None:
        self.enableAllStats, self.statInterval = True, interval

    def build(self, nID: int, extraKeys: Iterable[str]) -> Any:
        if self._COMPONENT is None:
            return None
        shared_params = _get_shared_params()
        node = core.Component(f"{self._COMPONENT[0]}_{nID}", self._COMPONENT[1])
        node.addParams({**shared_params.subset([*self.epKeys, *extraKeys], self.epOptKeys), "id": nID})
        if self.enableAllStats:
            node.enableAllStatistics({"rate": self.statInterval})
        if not self._INTERFACE_KEYS:
            return node, "rtr", shared_params["link_lat"]
        interface = node.setSubComponent("networkIF", "merlin.linkcontrol")
        interface.addParams({name: shared_params[key] for name, key in self._INTERFACE_KEYS.items()})
        return interface, "rtr_port", shared_params["link_lat"]


class TestEndPoint(EndPoint):
    __test__ = False  # excludes the class from pytest collection
    _DISPLAY_NAME = "Test End Point"
    _COMPONENT = ("testNic", "merlin.test_nic")
    _REQUIRED_KEYS = ("num_peers",)
    _OPTIONAL_KEYS = ("num_messages",)
    _INTERFACE_KEYS: ClassVar[dict[str, str]] = {"link_bw": "link_bw"}

    def divide(self, split: int) -> None:
        if split != 1:
            session.get_current().emit_warning("TestEndPoint.divide() has no effect, as in SST.")


class BisectionEndPoint(EndPoint):
    _DISPLAY_NAME = "Bisection Test End Point"
    _COMPONENT = ("bisectionNic", "merlin.bisection_test")
    _REQUIRED_KEYS = ("num_peers", "link_bw", "packet_size", "packets_to_send", "buffer_size")


class Pt2ptEndPoint(EndPoint):
    _DISPLAY_NAME = "pt2pt Test End Point"
    _COMPONENT = ("pt2ptNic", "merlin.pt2pt_test")
    _REQUIRED_KEYS = ("link_bw", "packet_size", "packets_to_send", "buffer_size", "src", "dest")
    _OPTIONAL_KEYS = ("stream_delays", "report_interval")


class OfferedLoadEndPoint(EndPoint):
    _DISPLAY_NAME = "Offered Load End Point"
    _COMPONENT = ("offered_load", "merlin.offered_load")
    _REQUIRED_KEYS = ("offered_load", "num_peers", "link_bw", "message_size", "buffer_size", "pattern")


class ShiftEndPoint(EndPoint):
    _DISPLAY_NAME = "Test End Point"
    _COMPONENT = ("shiftNic", "merlin.shift_nic")
    _REQUIRED_KEYS = ("num_peers", "link_bw", "shift")
    _OPTIONAL_KEYS = ("packets_to_send", "packet_size")


_DISTRIBUTION_KEYS = (
    *("pattern", "RangeMin", "RangeMax", "HotSpot.target", "HotSpot.targetProbability"),
    *("Normal.Mean", "Normal.Sigma", "Binomial.Mean", "Binomial.Sigma"),
)


class TrafficGenEndPoint(EndPoint):
    _DISPLAY_NAME = "Pattern-based traffic generator"
    _COMPONENT = ("TrafficGen", "merlin.trafficgen")
    _REQUIRED_KEYS = ("num_peers", "packets_to_send", "packet_size", "message_rate", "PacketDest.pattern")
    _OPTIONAL_KEYS = (
        *("delay_between_packets", "PacketDest.NearestNeighbor.Size", "PacketDest.Exponential.Lambda"),
        *(f"Packet{quantity}.{key}" for quantity in ("Dest", "Size", "Delay") for key in _DISTRIBUTION_KEYS),
    )
    _INTERFACE_KEYS: ClassVar[dict[str, str]] = {"link_bw": "link_bw"}

    def prepParams(self) -> None:
        shared_params = _get_shared_params()
        full_range = {"PacketDest.RangeMin": 0, "PacketDest.RangeMax": int(shared_params["num_peers"])}
        for key, value in full_range.items():
            if str(shared_params.get(key, value)) != str(value):
                session.get_current().emit_warning(f"as in SST, prepParams() replaces the script's {key} by {value}.")
        shared_params.add_derived(full_range)
        size_key = "PacketDest.NearestNeighbor.Size"
        if shared_params["PacketDest.pattern"] == "NearestNeighbor" and size_key not in shared_params:
            shared_params[size_key] = " ".join(str(shared_params[f"PacketDest.3D shape {axis}"]) for axis in "XYZ")
