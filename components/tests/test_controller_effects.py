"""The elephant-flow rerouter and the optical-circuit controller each have their documented effect."""

import networkx as nx
import pytest
from merlinpy_components.elephant_rerouter import ElephantRerouter
from merlinpy_components.optical_circuits import OpticalCircuitController
from test_effects import ECMP, PORT, FixedTargets, make_system, make_topology

import merlinpy as m
from merlinpy import testing


def make_leaf_spine():
    """Return two leaves with four endpoints each, joined by four spines."""
    graph = nx.complete_bipartite_graph(2, 4)
    nx.set_node_attributes(graph, {node: 4 * (node < 2) for node in graph}, "endpoints")
    return graph


def test_the_rerouter_separates_elephants_that_ecmp_hashes_together():
    topo = make_topology(make_leaf_spine(), **ECMP)
    system, _ = make_system(topo, m.LinkControl(**PORT), m.ShiftTarget(shift=4), 0.9)
    assert system.run().loads[0].accepted < 0.75
    system.addController(ElephantRerouter(interval="1us"))
    results = system.run()
    assert results.loads[0].accepted >= 0.89 and results.controllers[0].updates == 1


def test_the_rerouter_separates_tcp_flows_and_leaves_a_failed_link():
    topo = m.topoAny(router=m.EthernetSwitch(link_bw="10Gb/s"), link_latency="1us", host_link_latency="1us")
    topo.import_graph(make_leaf_spine())
    job = m.FlowJob(0, 8, network_interface=m.EthernetNIC(link_bw="10Gb/s", transport=m.Tcp()))
    for src in range(3):
        job.addFlow(src, src + 4, size="500kB")
    system = m.System(topology=topo)
    system.allocateNodes(job, "linear")
    assert max(flow.finish_s for flow in system.run().flows) > 1200e-6  # 400 us at the line rate, on one spine
    system.addController(ElephantRerouter(interval="20us"))
    assert max(flow.finish_s for flow in system.run().flows) < 500e-6
    simulation = system.start().run_until("100us")
    simulation.fail_link(0, 2)
    view = simulation.get_view()
    assert sorted(view.get_flow_paths(src, src + 4)[0][1] for src in range(3)) == [[3, 1], [4, 1], [5, 1]]


def test_the_rerouter_passes_the_check():
    testing.check(ElephantRerouter)


def test_circuits_follow_the_demand_without_losing_a_packet():
    topo = make_topology(nx.complete_graph(8))
    circuits = list(nx.complement(nx.cycle_graph(8)).edges)
    nic = m.SourceRoutingNIC(topo, **PORT)
    flows = {0: 4, 1: 5, 2: 6, 3: 7}
    system, _ = make_system(topo, nic, FixedTargets(flows), 0.8, "20us")
    system.addController(OpticalCircuitController(circuits=circuits, interval="1us", reconfiguration_time="2us"))
    simulation = system.start()

    def measure_until(time):
        """Return the circuits that are up at `time`, and whether the last 2 us carried all that was offered."""
        simulation.run_until(time - 2_000_000).get_view()
        view = simulation.run_until(time).get_view()
        return {circuit for circuit in circuits if view.graph.has_edge(*circuit)}, view.throughput > 0.79 * 4e11

    assert measure_until(2_500_000) == (set(), False)
    assert measure_until(15_000_000) == (set(flows.items()), True)
    flows.update({0: 5, 1: 4, 2: 7, 3: 6})
    assert measure_until(39_000_000) == (set(flows.items()), True)
    assert simulation.finish().packets.dropped == 0


def test_the_fixed_links_must_connect_the_routers():
    topo = make_topology(nx.path_graph(3))
    system, _ = make_system(topo, m.SourceRoutingNIC(topo, **PORT), m.UniformTarget(), 0.1)
    system.addController(OpticalCircuitController(circuits=[(0, 1)]))
    with pytest.raises(m.ConfigError, match="must connect all routers"):
        system.run()
