"""Run an SST script with each topology's `route` overridden by a plain Python subclass.

    merlinpy run benchmarks/python_routing.py -- CASE.py

`topoAny`'s `weighted` source routing is implemented entirely in Python. For every other algorithm the override calls
the base method, so the results stay SST's. In both cases every hop of every packet runs in the interpreter.
"""

import runpy
import sys

from sst.merlin import topology


def make_delegating_subclass(base):
    class Overridden(base):
        def route(self, request, port):
            return super().route(request, port)

    return Overridden


class PythonSourceRouting(topology.topoAny):
    def prepare(self):
        self.port_by_neighbour = {router: port for port, router in enumerate(self.neighbours())}
        self.has_fixed_paths = self.params.source_routing_algo == ("weighted",)

    def route(self, request, port):
        if not self.has_fixed_paths:
            return super().route(request, port)
        path, hop_index = request.get_path(), request.vc  # on virtual network 0, the VC index equals the hop index
        if hop_index == len(path):
            return self.exit_port(request.address)
        request.vc = hop_index + 1
        return self.port_by_neighbour[path[hop_index]]


for name, base in list(vars(topology).items()):
    if name.startswith("topo"):
        setattr(topology, name, PythonSourceRouting if name == "topoAny" else make_delegating_subclass(base))

runpy.run_path(sys.argv[1], run_name="__main__")
