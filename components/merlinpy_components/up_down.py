"""Deadlock-free up*/down* routing on an arbitrary graph."""

import math
from functools import cache
from typing import Any

import networkx as nx

from merlinpy import Request, topoAny

UP_PHASE, DOWN_PHASE = 0, 1  # values of `Request.stage`


class Orientation:
    """The legal moves between (router, stage) pairs. A link leads up if it leads towards the root."""

    def __init__(self, graph: Any) -> None:
        depth_by_router: dict[int, int] = {}
        for component in nx.connected_components(graph):
            root_router = min(component, key=lambda router: (-graph.degree(router), router))
            depth_by_router |= nx.single_source_shortest_path_length(graph, root_router)
        self.height = {router: (-depth, -router) for router, depth in depth_by_router.items()}
        self.reverse_graph: Any = nx.DiGraph()
        for router, neighbours in graph.adjacency():
            self.reverse_graph.add_nodes_from([(router, UP_PHASE), (router, DOWN_PHASE)])
            for peer in neighbours:
                for stage in (UP_PHASE, DOWN_PHASE):
                    if (next_state := self.get_next_state(router, stage, peer)) is not None:
                        self.reverse_graph.add_edge(next_state, (router, stage))
        self.get_hop_counts = cache(self._compute_hop_counts)

    def get_next_state(self, router: int, stage: int, peer: int) -> tuple[int, int] | None:
        """Return the (router, stage) after a hop to `peer`, or None for an up link after a down link."""
        if self.height[peer] < self.height[router]:
            return peer, DOWN_PHASE
        return (peer, UP_PHASE) if stage == UP_PHASE and peer != router else None

    def _compute_hop_counts(self, destination: int) -> dict[Any, int]:
        target_states = {(destination, UP_PHASE), (destination, DOWN_PHASE)}
        return dict(nx.multi_source_dijkstra_path_length(self.reverse_graph, target_states))


class UpDownRouting(topoAny):
    """Routes on any graph with one virtual channel and no deadlock: no packet goes up a link after going down one.

    It selects the shortest queue among the shortest legal paths, which can be longer than the graph's shortest paths.
    """

    def prepare(self) -> None:
        first_instance = self.instances[0]
        self.orientation: Orientation = (
            Orientation(self.loaded_graph) if self is first_instance else first_instance.orientation
        )
        self.peers = self.neighbours()

    def channels(self) -> list[int]:
        return [1] * self.num_vns

    def route(self, request: Request, port: int) -> int:
        destination = self.router_of(request.address)
        if destination == self.router_id:
            return self.exit_port(request.address)
        hop_counts = self.orientation.get_hop_counts(destination)
        next_states = [self.orientation.get_next_state(self.router_id, request.stage, peer) for peer in self.peers]
        legal_states = {output_port: state for output_port, state in enumerate(next_states) if state is not None}
        output_port = min(
            legal_states,
            key=lambda candidate: (
                hop_counts.get(legal_states[candidate], math.inf),
                self.queue_length(candidate, request.vc),
            ),
        )
        request.stage = legal_states[output_port][1]
        return output_port
