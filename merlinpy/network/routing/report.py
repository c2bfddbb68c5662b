"""Static analysis of a routing table: path lengths, channel dependencies and link loads."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from merlinpy.engine.extras import require_extra
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.link_loads import compute_flow_loads, compute_path_loads, list_reachable
from merlinpy.network.routing.path_registry import compute_max_hops
from merlinpy.network.routing.path_statistics import PathStatistics
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.unreachable import UnreachableError, make_unreachable_error

if TYPE_CHECKING:
    from merlinpy.network.routing.demand import Demand

OBLIVIOUS = ("source", "valiant", "nonadaptive", "ecmp")
_NONMINIMAL = ("valiant", "ugal", "ugal_g", "par", "dest_tag_ugal")


@dataclass(frozen=True)
class LinkLoad:
    """One directed link. `load` is its demand divided by its bandwidth at an offered load of 1."""

    src: str
    dst: str
    load: float


@dataclass(frozen=True)
class Prediction:
    """`saturation` is the offered load at which the most loaded link, `bottleneck`, reaches 100% utilization."""

    saturation: float
    bottleneck: str
    mean_hops: float
    links: list[LinkLoad] = field(repr=False)


@dataclass(frozen=True)
class RouteReport:
    """Pairs are ordered pairs of distinct routers with endpoints. Lengths and `cycle` exclude nonminimal routes."""

    routing: str
    pairs: int
    missing_pairs: int
    choices_per_pair: float  # mean number of paths, or of first hops
    lengths: dict[int, float]  # fraction of the pairs, by hop count
    mean_hops: float
    max_hops: int
    channels: int
    cycle: list[str]  # routers on a channel dependency cycle, assuming a single VC
    prediction: Prediction | None
    notes: list[str]

    def to_json(self) -> str:
        return json.dumps({"format": 1, **asdict(self)}, indent=1) + "\n"

    def __str__(self) -> str:
        choice_label = "paths" if self.routing in ("source", "valiant", "ugal", "ugal_g", "par") else "first hops"
        lines = [
            f"Routing: {self.routing}",
            f"Pairs of routers with endpoints: {self.pairs:,}, with {self.choices_per_pair:,.2f} {choice_label} each"
            + (f"; {self.missing_pairs:,} have no path" if self.missing_pairs else ""),
            f"Path lengths: mean {self.mean_hops:.3f} hops, longest {self.max_hops}",
            *(f"  {hop_count:>4} {fraction:7.1%}" for hop_count, fraction in self.lengths.items()),
            f"Channels needed: {self.channels}, one for each hop and one for entering the network",
            "Cycle of channel dependencies on a single channel: "
            + (" -> ".join(self.cycle + self.cycle[:1]) or "none"),
        ]
        if prediction := self.prediction:
            lines.append(f"Saturates at an offered load of {prediction.saturation:.3f}: {prediction.bottleneck}")
            if links := sorted(prediction.links, key=lambda link: -link.load):
                mean_load = sum(link.load for link in links) / len(links)
                lines.append(
                    f"Link loads at an offered load of 1: mean {mean_load:.3f}, minimum {links[-1].load:.3f}; "
                    f"{prediction.mean_hops:.3f} hops per packet"
                )
                lines += [f"  {link.load:8.3f}  {link.src} -> {link.dst}" for link in links[:5]]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def build_report(
    table: Paths | NextHopTable, routing: str, demand: Demand | None, capacities: Sequence[float], seed: int
) -> RouteReport:
    """Analyse `table`. `capacities` has each link's bandwidth in units of the host link bandwidth."""
    graph = table.graph
    statistics = PathStatistics(graph)
    if isinstance(table, Paths):
        statistics.add_paths(table)
    else:
        statistics.add_next_hops(table.keep_first_hops() if routing == "nonadaptive" else table)
    edge_router_count = sum(map(bool, graph.endpoints))
    connected_pair_count = sum(statistics.lengths) or 1.0
    pairs_by_length = {hop_count: pair_count for hop_count, pair_count in enumerate(statistics.lengths) if pair_count}
    prediction, notes = None, []
    if demand is not None and routing not in OBLIVIOUS:
        notes = [f"{routing} routing depends on queue lengths, so its link loads require a simulation."]
    elif demand is not None:
        notes = list(demand.notes)
        try:
            prediction = _predict_saturation(graph, _compute_loads(table, routing, demand, seed), capacities, demand)
        except UnreachableError as error:
            notes.append(f"No link loads are predicted, because {error}")
    cycle_links = _find_cycle(len(graph.link_targets), *statistics.list_dependencies())
    return RouteReport(
        routing=routing,
        pairs=edge_router_count * (edge_router_count - 1),
        missing_pairs=statistics.missing_count,
        choices_per_pair=statistics.choice_count / connected_pair_count,
        lengths={hop_count: pair_count / connected_pair_count for hop_count, pair_count in pairs_by_length.items()},
        mean_hops=sum(hop_count * pair_count for hop_count, pair_count in pairs_by_length.items())
        / connected_pair_count,
        max_hops=max(len(statistics.lengths) - 1, 0),
        channels=compute_max_hops(table, routing in _NONMINIMAL) + 1 + (routing == "par"),
        cycle=[graph.names[graph.link_targets[link]] for link in cycle_links],
        prediction=prediction,
        notes=notes,
    )


def _compute_loads(table: Paths | NextHopTable, routing: str, demand: Demand, seed: int) -> list[float]:
    import numpy as np

    if isinstance(table, NextHopTable):
        return compute_flow_loads(table, demand, routing == "ecmp", seed)
    graph = table.graph
    matrix = demand.between_routers(graph.router_by_address, graph.size)
    np.fill_diagonal(matrix, 0)
    reachability = np.array([list_reachable(table, source) for source in range(graph.size)], dtype=bool)
    for source, destination in np.argwhere((matrix > 0) & ~reachability)[:1]:
        source_address, destination_address = graph.endpoints[source][0], graph.endpoints[destination][0]
        raise make_unreachable_error(graph, source_address, destination_address, "routing_table")
    if routing == "valiant":
        matrix = _split_valiant_demand(matrix, reachability.astype(float))
    return compute_path_loads(table, matrix)


def _split_valiant_demand(matrix: Any, reachability: Any) -> Any:
    """Return the demand of both Valiant segments, splitting each pair's evenly over its intermediate routers."""
    intermediate_counts = reachability @ reachability
    split_demand = matrix / intermediate_counts.clip(min=1) * (intermediate_counts > 0)
    direct_demand = matrix * (intermediate_counts == 0)
    return reachability * (split_demand @ reachability.T + reachability.T @ split_demand) + direct_demand


def _predict_saturation(
    graph: RouterGraph, loads: list[float], capacities: Sequence[float], demand: Demand
) -> Prediction:
    names = [(graph.names[router], graph.names[peer]) for router, row in enumerate(graph.neighbours) for peer in row]
    rows = zip(names, loads, capacities, strict=True)
    links = [LinkLoad(src, dst, load / capacity) for (src, dst), load, capacity in rows if src != dst]
    injected_loads = demand.get_send_rates()
    labelled_loads = [(load, f"the link from endpoint {address}") for address, load in enumerate(injected_loads)]
    labelled_loads += [
        (load, f"the link to endpoint {address}") for address, load in enumerate(demand.compute_receive_rates())
    ]
    labelled_loads += [(link.load, f"the link from {link.src} to {link.dst}") for link in links]
    load, bottleneck = max(labelled_loads, key=lambda limit: round(limit[0], 9))
    return Prediction(1 / load, bottleneck, sum(loads) / sum(injected_loads), links)


def _find_cycle(link_count: int, upstream_links: list[int], downstream_links: list[int]) -> list[int]:
    """Return the shortest dependency cycle through the first link on any cycle, or an empty list."""
    import numpy as np

    with require_extra("analysis", "a report on routes"):
        from scipy.sparse import csgraph, csr_array

    if not upstream_links:
        return []
    tails, heads = np.array(upstream_links, dtype=np.int32), np.array(downstream_links, dtype=np.int32)
    dependencies = csr_array((np.ones(len(upstream_links)), (tails, heads)), shape=(link_count, link_count))
    _, components = csgraph.connected_components(dependencies, connection="strong")
    cyclic_links = tails[components[tails] == components[heads]]
    if not len(cyclic_links):
        return []
    start_link = cyclic_links[0]
    visit_order, predecessors = csgraph.breadth_first_order(dependencies, start_link)
    cycle = [int(visit_order[np.isin(visit_order, tails[heads == start_link])][0])]
    while cycle[-1] != start_link:
        cycle.append(int(predecessors[cycle[-1]]))
    return cycle[::-1]
