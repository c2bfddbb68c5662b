"""Script classes of PolarFly and PolarStar. Their printed messages match SST's standard output."""

import os
from typing import Any, ClassVar, cast

from merlinpy.api.script import session
from merlinpy.api.script.derived_attribute import check_derived_attributes, derived_attribute
from merlinpy.api.script.topo_regular import RegularTopology
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.output import write_atomically
from merlinpy.engine.params import integer
from merlinpy.network.topologies.layouts.base import MAX_ROUTERS
from merlinpy.network.topologies.layouts.polar import (
    ORDERS,
    SUPERNODES,
    PolarLayout,
    StarShape,
    count_polarfly_routers,
    find_largest_polarstar,
)
from merlinpy.network.topologies.polar import PolarFlyRouting, PolarStarRouting

_UNSET = -1
_NO_EFFECT_ATTRIBUTES = (
    *("adaptive_threshold", "global_routes", "global_link_map", "config_failed_links", "failed_links"),
)


class _PolarTopology(RegularTopology):
    _VARIABLES: ClassVar[tuple[str, ...]] = (
        *_NO_EFFECT_ATTRIBUTES,
        *("total_routers", "total_endnodes", "total_radix", "network_radix", "topo", "edge"),
    )
    _DIAMETER: ClassVar[int]
    _GENERATION_MESSAGE: ClassVar[str]

    def __init__(self, **attributes: Any) -> None:
        self._declareClassVariables(["name"])  # distinct from the component's name
        vars(self).setdefault("name", self._DISPLAY_NAME)
        super().__init__(**attributes)

    def _print_once(self, text: str) -> None:
        if "_arguments" not in vars(self) or self._is_sealed:  # False when `__init__` runs again for one router
            print(text)

    @derived_attribute
    def total_routers(self) -> int:
        return self.num_routers

    @derived_attribute
    def total_endnodes(self) -> int:
        return self.getNumNodes()

    @derived_attribute
    def total_radix(self) -> int:
        return self._get_layout().get_radix(0)

    @derived_attribute
    def network_radix(self) -> int:
        return int(self.total_radix) - self._get_layout().hosts_per_router

    @derived_attribute
    def topo(self) -> list[list[int]]:
        """Each router's neighbours, in port order."""
        return [list(neighbours) for neighbours in cast(PolarLayout, self._get_layout()).neighbours]

    def setEP(self) -> None:
        """Set `hosts_per_router` to its default if it is unset."""
        if self.getParam("hosts_per_router") is None:
            self.hosts_per_router = self._get_layout().hosts_per_router

    def getNumNodes(self) -> int:
        self.setEP()
        return super().getNumNodes()

    def getNumEdges(self) -> int:
        return sum(map(len, self.make())) // 2

    edge = derived_attribute(getNumEdges)

    def getName(self) -> str:
        return str(vars(self)["name"])

    def get_info(self) -> str:
        return (
            f"name={self.getName()} p={self._get_layout().hosts_per_router} net-radix={self.network_radix} "
            f"radix={self.total_radix} R={self.total_routers} N={self.total_endnodes}"
        )

    def getFileName(self) -> str:
        raise NotImplementedError

    def getFolderPath(self) -> str:
        return os.path.join(self.data_path or os.curdir, "")

    def make(self) -> list[list[int]]:
        return list(self.topo)

    def validate(self) -> int:
        """Return 1 if the graph has the expected degree and diameter, or else 0."""
        graph = self._get_layout().graph
        trees = (graph.build_tree(router) for router in range(self.num_routers))
        is_within_diameter = all(0 <= depth <= self._DIAMETER for tree in trees for depth in tree.depth)
        return int(is_within_diameter and max(map(len, graph.neighbours)) == self.network_radix)

    def generate(self, validate: bool = False, save: bool = False) -> None:
        self._print_once(self._GENERATION_MESSAGE)
        self.make()
        self.setEP()
        if validate and not self.validate():
            raise ConfigError(f"this {self.getName()} lacks the degree or the diameter that it should have.")
        if save:
            self.save(self.getFolderPath(), self.getFileName())

    def save(self, folderpath: str, filename: str) -> None:
        """Write `filename`.txt: the numbers of routers and of links, then a line of neighbours for each router."""
        try:
            os.makedirs(folderpath, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot create the directory {folderpath}: {error.strerror}.") from None
        with write_atomically(os.path.join(folderpath, f"{filename}.txt")) as file:
            print(self.total_routers, self.getNumEdges(), file=file)
            for neighbours in self.topo:
                print(*neighbours, "", file=file)

    def _build_impl(self, endpoint: Any) -> None:
        check_derived_attributes(self)
        for name in _NO_EFFECT_ATTRIBUTES:
            if getattr(self, name):
                session.get_current().graph.notes.append(f"{name} has no effect on {self.getName()}, as in SST.")
        self.generate(save=self.data_path is not None)
        super()._build_impl(endpoint)


class topoPolarFly(_PolarTopology, PolarFlyRouting, name="merlin.polarfly"):
    """The polarity graph of a projective plane, of diameter 2."""

    _DISPLAY_NAME: ClassVar[str] = "PolarFly"
    _VARIABLES: ClassVar[tuple[str, ...]] = ("GF", "vec_len")  # SST overwrites or ignores these attributes
    _DIAMETER: ClassVar[int] = 2
    _GENERATION_MESSAGE: ClassVar[str] = "----> Generating Polarfly topology!!"

    def __init__(self, q: int = _UNSET, N: int = _UNSET, **attributes: Any) -> None:
        """Specify the prime power `q`, or the approximate router count `N`."""
        if (q == _UNSET) == (N == _UNSET):
            raise ConfigError("topoPolarFly takes either q, a prime power, or N, about how many routers it has.")
        if q == _UNSET:
            target_order = _parse_router_count(N) ** 0.5
            q = min(ORDERS, key=lambda order: abs(order - target_order))
        super().__init__(q=q, **attributes)

    def getFileName(self) -> str:
        return f"PolarFly.q_{self.q}"


class topoPolarStar(_PolarTopology, PolarStarRouting, name="merlin.polarstar"):
    """A PolarFly of supernodes, of diameter 3."""

    _DISPLAY_NAME: ClassVar[str] = "PolarStar"
    _VARIABLES: ClassVar[tuple[str, ...]] = ("pfV", "snV", "phi")  # SST overwrites phi
    _DIAMETER: ClassVar[int] = 3
    _GENERATION_MESSAGE: ClassVar[str] = "------> Generating Polarstar topology!!"

    _is_announced = False

    def __init__(
        self, d: int = _UNSET, sn: str = "max", pfq: int = _UNSET, snq: int = _UNSET, N: int = _UNSET, **attributes: Any
    ) -> None:
        """Specify the degree `d`, the approximate router count `N`, or all of `sn`, `pfq` and `snq`."""
        self._print_once("PolarStar Topology Constructor!")
        super().__init__(**attributes)
        if sn not in ("max", *SUPERNODES):
            raise ConfigError(f"topoPolarStar: sn is {sn!r}. Choose from: max, {', '.join(SUPERNODES)}.")
        if d != _UNSET and N != _UNSET:
            raise ConfigError("topoPolarStar takes either d, the degree, or N, about how many routers it has.")
        if pfq == snq == _UNSET and (d, N) != (_UNSET, _UNSET):
            self.d = max(int((3 * _parse_router_count(N)) ** (1 / 3)), 3) if d == _UNSET else d
            pfq, snq, sn = self.optPSConfig(int(self.d), sn)
        elif _UNSET in (pfq, snq) or sn == "max" or N != _UNSET:
            raise ConfigError("topoPolarStar takes d, or N, or all of sn ('iq' or 'paley'), pfq and snq.")
        self.pfq, self.sn_type, self.snq = pfq, sn, snq
        self.d = self._get_shape().get_degree() if d == _UNSET else d
        self._get_layout()

    def _get_shape(self) -> StarShape:
        return StarShape(int(self.pfq), self.sn_type, int(self.snq))

    @derived_attribute
    def pfV(self) -> int:
        return count_polarfly_routers(self._get_shape().q)

    @derived_attribute
    def snV(self) -> int:
        return self._get_shape().get_supernode_size()

    def optPSConfig(self, d: int, sg: str) -> tuple[int, int, str]:
        """Return (`pfq`, `snq`, supernode type) of the largest PolarStar of degree `d`."""
        shape = find_largest_polarstar(d, SUPERNODES if sg == "max" else (sg,))
        if shape is None:
            raise ConfigError(f"no PolarStar of degree {d} has a {sg} supernode. Try sn='max', or another degree.")
        self._print_once(f"max PolarStar scale at degree {d} is {shape.count_routers()} vertices")
        self._print_once(f"Supernode Type = {shape.supernode}, Supernode q = {shape.order}, PolarFly q = {shape.q}")
        self._print_once(f"SuperNodeSize = {shape.get_supernode_size()}")
        self._print_once(f"Num SuperNodes: {count_polarfly_routers(shape.q)}")
        return shape.q, shape.order, shape.supernode

    def make(self) -> list[list[int]]:
        if not self._is_announced:
            self._print_once(f"----> Generating {'Paley' if self.sn_type == 'paley' else 'Inductive-quad'} Graph")
            self._is_announced = True
        return super().make()

    def getFileName(self) -> str:
        return f"PolarStar.d_{self.d}_pfq_{self.pfq}_sn_{self.sn_type}_snq_{self.snq}"


def _parse_router_count(count: Any) -> float:
    with prefix_errors("N, the number of routers"):
        return integer(1, MAX_ROUTERS)(count)
