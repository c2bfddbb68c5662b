"""Script classes of the dragonfly, fat tree, HyperX, torus, mesh and single router."""

from typing import Any, ClassVar

from merlinpy.api.script import core
from merlinpy.api.script.topo_regular import CoordinateTopology, RegularTopology
from merlinpy.network.topologies.dragonfly import DragonflyRouting
from merlinpy.network.topologies.fat_tree import FatTreeRouting
from merlinpy.network.topologies.grid import MeshRouting, TorusRouting
from merlinpy.network.topologies.hyperx import HyperXRouting
from merlinpy.network.topologies.regular import SingleRouting


class topoSingle(RegularTopology, SingleRouting, name="merlin.singlerouter"):
    _DISPLAY_NAME: ClassVar[str] = "Single Router"


class _GridTopology(CoordinateTopology):
    def setShape(self, shape: str, width: str, local_ports: int) -> None:
        self.addParams({"shape": shape, "width": width, "local_ports": local_ports})


class topoMesh(_GridTopology, MeshRouting, name="merlin.mesh"):
    """A mesh of any number of dimensions, routed one dimension at a time."""

    _DISPLAY_NAME: ClassVar[str] = "Mesh"


class topoTorus(_GridTopology, TorusRouting, name="merlin.torus"):
    """A torus of any number of dimensions, routed one dimension at a time."""

    _DISPLAY_NAME: ClassVar[str] = "Torus"


class topoHyperX(_GridTopology, HyperXRouting, name="merlin.hyperx"):
    """A grid in which the routers along each dimension are fully connected."""

    _DISPLAY_NAME: ClassVar[str] = "HyperX"


class topoFatTree(CoordinateTopology, FatTreeRouting, name="merlin.fattree"):
    """A fat tree of any number of levels."""

    _DISPLAY_NAME: ClassVar[str] = "Fat Tree"

    def _get_host_latencies(self) -> tuple[int, int]:
        """As in SST, `host_link_latency` applies only in the endpoint-to-router direction."""
        return super()._get_host_latencies()[0], self._get_latency("link_latency")


class topoDragonFly(RegularTopology, DragonflyRouting, name="merlin.dragonfly"):
    """Fully connected groups of routers, with global links between the groups."""

    _DISPLAY_NAME: ClassVar[str] = "Dragonfly"
    _VARIABLES: ClassVar[tuple[str, ...]] = ("global_routes",)

    def __init__(self, **attributes: Any) -> None:
        self.intragroup_links = 1
        self.global_route_mode = "absolute"
        super().__init__(**attributes)

    @property
    def global_routes(self) -> Any:
        """SST's script attribute for the parameter `global_route_mode`."""
        return self.global_route_mode

    @global_routes.setter
    def global_routes(self, mode: str) -> None:
        self.global_route_mode = mode

    def setRoutingModeAbsolute(self) -> None:
        self.global_routes = "absolute"

    def setRoutingModeRelative(self) -> None:
        self.global_routes = "relative"

    def setShape(
        self,
        hosts_per_router: int,
        router_per_group: int,
        intergroup_links: int,
        num_groups: int,
        intragroup_links: int = 1,
    ) -> None:
        self.hosts_per_router = hosts_per_router
        self.routers_per_group = router_per_group
        self.intergroup_links = intergroup_links
        self.num_groups = num_groups
        self.intragroup_links = intragroup_links

    def _get_shared_params(self) -> dict[str, Any]:
        return {"network_name": self.network_name}

    def _get_router_name(self, location: tuple[int, ...]) -> str:
        return self.getRouterNameForLocation(*location)

    def getRouterNameForLocation(self, group: int, rtr: int) -> str:
        return self._get_layout().format_name((group, rtr))

    def findRouterByLocation(self, group: int, rtr: int) -> Any:
        return core.findComponentByName(self.getRouterNameForLocation(group, rtr))
