"""Custom minimal adaptive routing: each router selects the shortest-path port with the shortest queue."""

import networkx as nx
from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import LinkControl, topoAny


class ShortestQueueRouting(topoAny):
    def prepare(self):
        self.distance = nx.shortest_path_length(self.loaded_graph, self.router_id)
        self.neighbour_distances = [nx.shortest_path_length(self.loaded_graph, router) for router in self.neighbours()]

    def route(self, request, port):
        destination = self.router_of(request.address)
        if destination == self.router_id:
            return self.exit_port(request.address)
        request.vc += 1  # incrementing the virtual channel at each hop prevents deadlock
        minimal_ports = [
            output
            for output, peer_distances in enumerate(self.neighbour_distances)
            if peer_distances[destination] < self.distance[destination]
        ]
        return min(minimal_ports, key=lambda output: self.queue_length(output, request.vc))


topo = make_ring(8, ShortestQueueRouting)
results = make_system(topo, make_uniform_job(topo, LinkControl(**PORT), load=0.5)).run()
print(f"{results.packets.hops / results.packets.delivered:.1f} hops for each packet")
