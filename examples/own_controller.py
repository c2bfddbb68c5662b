"""A controller that gradually shifts each router pair's traffic to its least utilized path."""

import networkx as nx
from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import Controller, ShiftTarget, SourceRoutingNIC


class LeastBusy(Controller):
    def on_interval(self, view):
        graph = view.weighted(1 + 100 * view.utilization**8)
        path_updates = {}
        for source, destination in zip(*view.demand.nonzero(), strict=True):
            if source != destination and nx.has_path(graph, source, destination):
                weights = {tuple(hops): 0.9 * weight for weight, hops in view.paths(source, destination)}
                best_path = tuple(nx.dijkstra_path(graph, source, destination)[1:])
                weights[best_path] = weights.get(best_path, 0) + 0.1
                path_updates[source, destination] = [
                    (weight, hops) for hops, weight in weights.items() if weight > 0.01
                ]
        self.install(paths=path_updates)


for has_controller in (False, True):
    topo = make_ring(8)
    job = make_uniform_job(topo, SourceRoutingNIC(topo, **PORT), load=0.4)
    job.addParams({"pattern": ShiftTarget(shift=3), "warmup_time": "30us"})
    system = make_system(topo, job)
    if has_controller:
        system.addController(LeastBusy(interval="2us"))
    print(f"{'With' if has_controller else 'Without'} the controller: accepted {system.run().loads[0].accepted:.2f}")
