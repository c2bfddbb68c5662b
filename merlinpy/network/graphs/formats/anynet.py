"""BookSim's anynet listing: each line has a router or node, then its neighbours with optional latencies in cycles."""

import re
from collections import defaultdict

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_text
from merlinpy.network.graphs.columns import join_endpoint_values
from merlinpy.network.graphs.graphml import Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import MAX_TEXT_BYTES, check_size

_ITEM = re.compile(r"\s*(router|node)\s+([0-9]{1,9})\b(?:\s+([0-9]{1,9})\b)?", re.IGNORECASE)


def read_anynet(path: str) -> GraphFile:
    routers: set[int] = set()
    router_by_node: dict[int, int] = {}
    channel_cycles: dict[tuple[int, int], int | None] = {}
    node_cycles: dict[int, int] = {}
    for line_number, text in enumerate(read_text(path, MAX_TEXT_BYTES).splitlines(), 1):
        line = re.split("#|//", text)[0]
        with prefix_errors(f"{path}, line {line_number}"):
            if unparsed_text := _ITEM.sub("", line).strip():
                raise ConfigError(f"expected 'router N' or 'node N' and a latency, not {unparsed_text[:40]!r}.")
            items = [(kind.lower() == "router", int(number), cycles) for kind, number, cycles in _ITEM.findall(line)]
            if items and items[0][2]:
                raise ConfigError("the first router or node of a line takes no latency.")
            routers.update(number for is_router, number, _ in items if is_router)
            for is_router, number, cycles in items[1:]:
                is_head_router, head, _ = items[0]
                if is_router and is_head_router:
                    channel_cycles[head, number] = int(cycles) if cycles else channel_cycles.get((head, number))
                    channel_cycles.setdefault((number, head), None)
                    continue
                if not (is_router or is_head_router):
                    raise ConfigError(f"node {head} is connected to node {number}. A node connects to one router.")
                router, node = (head, number) if is_head_router else (number, head)
                if router_by_node.setdefault(node, router) != router:
                    raise ConfigError(f"node {node} is connected to both router {router_by_node[node]} and {router}.")
                if cycles:
                    node_cycles[node] = int(cycles)
            check_size(len(routers), len(channel_cycles) // 2)
    return _build_graph(sorted(routers), router_by_node, channel_cycles, node_cycles)


def _build_graph(
    routers: list[int],
    router_by_node: dict[int, int],
    channel_cycles: dict[tuple[int, int], int | None],
    node_cycles: dict[int, int],
) -> GraphFile:
    nodes_by_router = defaultdict(list)
    for node, router in sorted(router_by_node.items()):
        nodes_by_router[router].append(node)
    nodes: list[Attributes] = [{"endpoints": len(nodes_by_router[router])} for router in routers]
    for router, attributes in zip(routers, nodes, strict=True):
        if node_cycles and attributes["endpoints"]:
            latencies = [f"{node_cycles.get(node, 1)}ns" for node in nodes_by_router[router]]
            attributes["host_link_latency"] = join_endpoint_values(latencies)
    indices = {router: index for index, router in enumerate(routers)}
    has_latencies = any(channel_cycles.values())
    edges = [
        Edge(indices[source], indices[target], has_latencies, {"latency": f"{cycles or 1}ns"} if has_latencies else {})
        for (source, target), cycles in channel_cycles.items()
        if source < target or (has_latencies and source > target)
    ]
    notes = ["A cycle is read as 1 ns, and a channel without a latency has one cycle."] * (
        has_latencies or bool(node_cycles)
    )
    if [node for router in routers for node in nodes_by_router[router]] != list(range(len(router_by_node))):
        notes.append("Endpoints are numbered from 0, router by router, and not by the file's node numbers.")
    return GraphFile(list(map(str, routers)), nodes, edges, notes=tuple(notes))
