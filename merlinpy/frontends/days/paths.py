"""Assigns a path to each flow of a Days config."""

from itertools import pairwise

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import Request
from merlinpy.engine.rng import WORD_MASK
from merlinpy.frontends.days.search import ShortestPaths
from merlinpy.frontends.days.topology import DaysTopology
from merlinpy.frontends.days.workload import PlannedFlow
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.routing.shortest import AllShortestPaths


def assign_paths(flows: list[PlannedFlow], topology: DaysTopology, graph: RouterGraph, seed: int) -> None:
    path_search, all_paths = ShortestPaths(topology.neighbours), AllShortestPaths(graph)
    for flow in sorted(flows, key=lambda flow: topology.switch_by_host[flow.source]):
        source_switch, sink_switch = topology.switch_by_host[flow.source], topology.switch_by_host[flow.sink]
        if flow.routing == "Adaptive":
            continue  # the switches route it
        if flow.path is not None:
            _check_path(flow, flow.path, source_switch, sink_switch, graph)
        elif flow.routing == "ShortestPath" or source_switch == sink_switch:
            flow.path = path_search.find_path(source_switch, sink_switch)
        elif path_count := all_paths.count_paths(source_switch, sink_switch):
            hash_seed = seed & WORD_MASK if flow.routing == "FatTreeEcmp" else 0
            hash_value = int(hash_flow(hash_seed, flow.source, flow.sink, flow.id))
            path_index = hash_value * int(path_count) >> 32  # scales the 32-bit hash to the range of path indices
            request = Request()
            all_paths.assign_path(request, source_switch, sink_switch, path_index)
            flow.path = [source_switch, *request.get_path()]
        if not flow.path:
            raise ConfigError(f"{flow.entry}: no path leads from host {flow.source} to host {flow.sink}.")


def _check_path(flow: PlannedFlow, path: list[int], source_switch: int, sink_switch: int, graph: RouterGraph) -> None:
    if not path or (path[0], path[-1]) != (source_switch, sink_switch):
        raise ConfigError(
            f"{flow.entry}: the path {path} must start at node {source_switch} and end at node {sink_switch}."
        )
    for from_node, to_node in pairwise(path):
        if to_node not in graph.neighbours[from_node]:
            raise ConfigError(
                f"{flow.entry}: the path {path} goes from {from_node} to {to_node}, "
                f"and there is no edge [{from_node}, {to_node}]."
            )
