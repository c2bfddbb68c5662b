"""A controller that reconfigures optical circuits to fit the demand."""

from itertools import permutations
from typing import Any, ClassVar

import networkx as nx

from merlinpy import ConfigError, Controller, convert, declare, param

Circuit = tuple[int, int]  # two routers, the lower first


def parse_router_pairs(value: Any) -> tuple[tuple[Any, Any], ...]:
    try:
        return tuple((a, b) for a, b in value)
    except TypeError, ValueError:
        raise ValueError(f"{value!r} must be a list of router pairs, such as [[0, 2], [1, 3]].") from None


@declare
class CircuitParams(Controller.Params):  # type: ignore[misc]
    circuits: Any = param(parse_router_pairs, "The links of the topology that are optical circuits, as router pairs.")
    ports: int = param(convert.integer(1), "Circuits that one router can have at a time.", 1)
    reconfiguration_time: int = param(convert.picoseconds, "Time for which a new circuit is dark.", "10us")
    min_gain: float = param(convert.number, "Relative gain in directly carried demand that justifies a change.", 0.25)


class OpticalCircuitController(Controller):
    """Schedules the circuits of a hybrid network by maximum-weight matching on the measured demand.

    Every possible circuit is a link of the topology, which is down unless it is scheduled. The other links must
    connect all routers. A change loses no packet: traffic leaves the old circuits, and they go down once they are idle.
    """

    Params: ClassVar[Any] = CircuitParams

    def setup(self) -> None:
        view = self.view
        self.circuits = {order_ends(*view.links[view.link(a, b)].tolist()) for a, b in self.params.circuits}
        self.active_circuits: set[Circuit] = set()  # those that paths may use
        self.draining_circuits: set[Circuit] = set()
        self.next_circuits: set[Circuit] | None = None  # the schedule that is being installed
        self.drain_start = 0
        fixed_graph = nx.restricted_view(view.graph, (), self.circuits)
        if not nx.is_connected(fixed_graph):
            raise ConfigError("the links that are not in `circuits` must connect all routers.")
        self.install_shortest_paths()
        for circuit in sorted(self.circuits):
            self.fail_link(*circuit)

    def on_interval(self, view: Any) -> None:
        if self.next_circuits is None:
            self.plan_circuits(view)
        elif self.draining_circuits and view.start >= self.drain_start and self.is_drained(view):
            self.switch_circuits()

    def plan_circuits(self, view: Any) -> None:
        demands = {(a, b): float(view.demand[a, b] + view.demand[b, a]) for a, b in sorted(self.circuits)}
        schedule: set[Circuit] = set()
        for _ in range(self.params.ports):
            graph: Any = nx.Graph()
            graph.add_weighted_edges_from(
                (*circuit, demand) for circuit, demand in demands.items() if demand and circuit not in schedule
            )
            schedule |= {order_ends(a, b) for a, b in nx.max_weight_matching(graph)}
        active_demand = sum(demands[circuit] for circuit in self.active_circuits)
        if sum(demands[circuit] for circuit in schedule) > (1 + self.params.min_gain) * active_demand:
            self.next_circuits, self.draining_circuits = schedule, self.active_circuits - schedule
            self.active_circuits &= schedule
            self.drain_start = self.now + self.params.install_delay
            self.install_shortest_paths()
            if not self.draining_circuits:
                self.switch_circuits()

    def is_drained(self, view: Any) -> bool:
        links = [view.link(*ends) for a, b in self.draining_circuits for ends in ((a, b), (b, a))]
        return not (view.utilization[links].any() or view.queued[links].any())

    def switch_circuits(self) -> None:
        assert self.next_circuits is not None
        for circuit in sorted(self.draining_circuits):
            self.fail_link(*circuit)
        self.draining_circuits = set()
        self.after(self.params.reconfiguration_time, self.activate_circuits, self.next_circuits)

    def activate_circuits(self, circuits: set[Circuit]) -> None:
        for circuit in sorted(circuits - self.active_circuits):
            self.restore_link(*circuit)
        self.active_circuits, self.next_circuits = circuits, None
        self.install_shortest_paths()

    def install_shortest_paths(self) -> None:
        """Route every pair over the fixed links that are up and the active circuits."""
        graph: nx.Graph[int] = nx.Graph(self.view.graph)
        graph.remove_edges_from(self.circuits)
        graph.add_edges_from(sorted(self.active_circuits))
        routes = dict(nx.all_pairs_shortest_path(graph))
        pairs = [(a, b) for a, b in permutations(self.view.hosts, 2) if b in routes[a]]
        self.install(paths={(a, b): [(1, routes[a][b][1:])] for a, b in pairs})


def order_ends(a: int, b: int) -> Circuit:
    return min(a, b), max(a, b)
