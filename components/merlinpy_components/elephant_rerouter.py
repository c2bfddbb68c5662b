"""A controller that moves the heaviest flows to the least loaded paths."""

from collections import Counter
from itertools import pairwise
from typing import Any, ClassVar

import networkx as nx

from merlinpy import Controller, LinkEvent, convert, declare, param

Pair = tuple[int, int]


@declare
class RerouterParams(Controller.Params):  # type: ignore[misc]
    threshold: float = param(
        convert.positive(convert.number), "Fraction of its endpoint's bandwidth that makes a flow an elephant.", 0.1
    )
    max_flows: int = param(convert.integer(1), "Maximum number of elephants.", 256)
    path_count: int = param(convert.integer(1), "Shortest paths among which an elephant's path is chosen.", 8)


class ElephantRerouter(Controller):
    """Pins each elephant flow to the path that overlaps least with other elephants. Mice keep the network's routing.

    A flow is the traffic of one endpoint pair. Its demand is its share of its two host links, since its measured rate
    only shows what its present path allows. A pinned flow moves only to a strictly better path.
    """

    Params: ClassVar[Any] = RerouterParams

    def prepare(self) -> None:
        self.pinned_paths: dict[Pair, list[int]] = {}  # by endpoint pair, with the source router

    def on_link_event(self, event: LinkEvent, view: Any) -> None:
        self.assign_paths(view, list(self.pinned_paths))

    def on_interval(self, view: Any) -> None:
        elephants = []
        for flow in view.get_top_flows(self.params.max_flows):
            # The lower threshold of a pinned flow prevents oscillation.
            threshold = self.params.threshold / (2 if (flow.src, flow.dst) in self.pinned_paths else 1)
            if flow.rate >= threshold * get_host_bandwidth(view, flow.src):
                elephants.append((flow.src, flow.dst))
        self.assign_paths(view, elephants)

    def assign_paths(self, view: Any, flows: list[Pair]) -> None:
        """Pin `flows` in order, and release all others."""
        source_counts, destination_counts = Counter(src for src, _ in flows), Counter(dst for _, dst in flows)
        demands = {
            (src, dst): min(
                get_host_bandwidth(view, src) / source_counts[src],
                get_host_bandwidth(view, dst) / destination_counts[dst],
            )
            for src, dst in flows
        }
        link_loads = [0.0] * len(view.links)

        def add_load(path: list[int], demand: float) -> None:
            for link in pairwise(path):
                link_loads[view.link(*link)] += demand

        def get_cost(path: list[int], demand: float) -> tuple[float, int]:
            links = [view.link(*link) for link in pairwise(path)]
            peak_load = max((link_loads[link] + demand) / view.bandwidth[link] for link in links)
            return max(round(peak_load, 6), 1), len(path)  # among paths with enough capacity, the shortest is best

        paths = {
            flow: path for flow, path in self.pinned_paths.items() if flow in demands and nx.is_path(view.graph, path)
        }
        for flow, path in paths.items():
            add_load(path, demands[flow])
        for flow, demand in demands.items():
            source, destination = map(view.get_router, flow)
            shortest_paths = view.find_shortest_paths(source, destination, self.params.path_count)
            candidates = [[source, *hops] for hops in shortest_paths if 0 < len(hops) <= view.max_flow_hops]
            if flow in paths:
                add_load(paths[flow], -demand)
                candidates = [paths[flow], *candidates]  # first, so that it wins a tie
            if candidates:
                costs = [get_cost(path, demand) for path in candidates]
                paths[flow] = candidates[costs.index(min(costs))]
                add_load(paths[flow], demand)
        update: dict[Pair, Any] = dict.fromkeys(flow for flow in self.pinned_paths if flow not in paths)
        update |= {flow: [(1, path[1:])] for flow, path in paths.items() if path != self.pinned_paths.get(flow)}
        self.pinned_paths = paths
        self.install(flow_paths=update)


def get_host_bandwidth(view: Any, endpoint: int) -> float:
    """Return the mean bandwidth of the endpoint links at the router of `endpoint`."""
    router = view.get_router(endpoint)
    return float(view.host_bandwidth[router] / view.graph.nodes[router]["endpoints"])
