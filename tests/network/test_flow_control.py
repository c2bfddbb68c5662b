"""A controller sees the heaviest endpoint pairs, and gives a pair its own paths."""

import random
from collections import Counter

import networkx as nx
import pytest
from ethernet_networks import make_flow_job, make_network
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy as m
from merlinpy.network.nics.flow_sketch import FlowSketch


def count_flows(endpoint_count, packets):
    sketch = FlowSketch(endpoint_count)
    for packet in packets:
        sketch.record_packet(*packet)
    values = list(sketch.pop_counts())
    assert len(sketch.pop_counts()) == 0
    return {(src, dst): bits for src, dst, bits in zip(values[::3], values[1::3], values[2::3], strict=True)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("endpoint_count", [64, 600])
def test_the_sketch_is_within_its_error_bound(endpoint_count, seed):
    rng = random.Random(seed)
    elephants = rng.sample(range(endpoint_count), 3)
    destinations = [rng.choice(elephants) if rng.random() < 0.3 else rng.randrange(endpoint_count) for _ in range(3000)]
    packets = [(1, destination, rng.randint(1, 100)) for destination in destinations]
    exact_counts = Counter()
    for src, dst, bits in packets:
        exact_counts[src, dst] += bits
    counts = count_flows(endpoint_count, packets)
    assert len(counts) <= 64 and {dst for _, dst in sorted(counts, key=counts.get)[-3:]} == set(elephants)
    max_error = 0 if endpoint_count <= 64 else exact_counts.total() / 8
    assert all(0 <= bits - counts.get(pair, 0) <= max_error for pair, bits in exact_counts.items())


class TwoFlows(m.TargetGenerator):
    """Endpoint 0 sends to 2, and endpoint 1 to 3 at half that rate."""

    def rate(self):
        return {0: 1, 1: 0.5}.get(self.endpoint_id, 0)

    def next_target(self):
        return self.endpoint_id + 2


def make_routers(nic=None, graph=None, **attributes):
    topo = make_topo(graph, endpoints=2, **attributes)
    interface = configure_nic(nic() if nic else m.SourceRoutingNIC(topo))
    return make_system(topo, make_load(topo, pattern=TwoFlows(), offered_load=0.4, network_interface=interface))


def make_torus():
    topo = m.topoTorus(shape="4", width="1", local_ports=2, router=make_router(), link_latency="10ns")
    interface = configure_nic(m.LinkControl())
    return make_system(topo, make_load(topo, pattern=TwoFlows(), offered_load=0.4, network_interface=interface))


def make_ethernet(**attributes):
    topo = make_network(nx.cycle_graph(4), endpoints=2)
    topo.addParams(attributes)
    job = make_load(topo, pattern=TwoFlows(), offered_load=0.05, network_interface=m.EthernetNIC(link_bw="8Gb/s"))
    job.collect_time = "10us"
    return make_system(topo, job)


SYSTEMS = {
    "source routing": make_routers,
    "plain NIC": lambda: make_routers(m.LinkControl),
    "valiant": lambda: make_routers(source_routing_algo="valiant"),
    "ECMP": lambda: make_routers(m.LinkControl, dest_tag_routing_algo="ECMP"),
    "adaptive": lambda: make_routers(m.LinkControl, dest_tag_routing_algo="adaptive"),
    "torus": make_torus,
    "Ethernet": make_ethernet,
    "Ethernet ECMP": lambda: make_ethernet(dest_tag_routing_algo="ECMP"),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_flow_takes_its_own_path_and_its_neighbour_does_not(name):
    packet_indices = range(20, 24)
    simulation = SYSTEMS[name]().start(trace_packets=[(src, index) for src in (0, 1) for index in packet_indices])
    baseline = SYSTEMS[name]().run(trace_packets=[(1, index) for index in packet_indices])
    simulation.install(flow_paths={(0, 2): [(0, [1]), (1, [3, 2, 1])]})
    traces, view = simulation.finish().packet_traces, simulation.get_view()
    assert view.get_flow_paths(0, 2) == [(0, [1]), (1, [3, 2, 1])] and view.get_flow_paths(1, 3) == []
    assert [trace.routers for trace in traces[:4]] == [[view.names[router] for router in (0, 3, 2, 1)]] * 4
    if name != "valiant":
        assert [trace.routers for trace in traces[4:]] == [trace.routers for trace in baseline.packet_traces]
    first, second = view.get_top_flows(5)
    assert (first.src, first.dst, second.src, second.dst) == (0, 2, 1, 3)
    assert first.rate == pytest.approx(64e9 * (0.05 if "Ethernet" in name else 0.4), rel=0.03)
    assert second.rate == pytest.approx(first.rate / 2, rel=0.03)


def test_flow_paths_override_the_router_pair_until_they_are_removed():
    simulation = make_routers().start()
    simulation.install(paths={(0, 1): [(1, [3, 2, 1])]}, flow_paths={(0, 2): [(3, [1]), (1, [3, 2, 1])]})
    view = simulation.run_until("600ns").get_view()
    assert view.utilization[view.link(0, 1)] == pytest.approx(0.3, abs=0.06)
    simulation.install(flow_paths={(0, 2): None})
    simulation.run_for("50ns").get_view()
    assert simulation.run_for("300ns").get_view().utilization[view.link(0, 1)] == 0


def test_a_flow_path_uses_all_parallel_links():
    graph = nx.MultiGraph([(0, 1), (0, 2), (0, 2), (2, 1)])
    simulation = make_routers(m.LinkControl, graph, dest_tag_routing_algo="ECMP").start()
    simulation.install(flow_paths={(0, 2): [(1, [2, 1])]})
    packet_counts = [link.packets for link in simulation.finish().links if (link.src, link.dst) == ("0", "2")]
    assert len(packet_counts) == 2 and min(packet_counts) > 30


def test_a_controller_moves_a_tcp_flow_off_a_shared_link():
    class SecondFlowRerouter(m.Controller):
        def on_interval(self, view):
            self.install(flow_paths={(flow.src, flow.dst): [(1, [2, 1])] for flow in view.get_top_flows(2) if flow.src})

    finish_times = []
    for controllers in ([], [SecondFlowRerouter(interval="10us")]):
        topo = make_network(nx.cycle_graph(3), endpoints=2)
        job = make_flow_job(topo, "8Gb/s")
        for src in (0, 1):
            job.addFlow(src, src + 2, size="200kB", transport=m.Tcp())
        system = make_system(topo, job)
        for controller in controllers:
            system.addController(controller)
        finish_times.append(max(flow.finish_s for flow in system.run().flows))
    assert finish_times[0] > 400e-6 and finish_times[1] < 270e-6


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({(0, 4): [(1, [2])]}, r"flow_paths\[0, 4\]: .* the graph has none"),
        ({(0, 4): [(1, [1])]}, "must end at that router"),
        ({(0, 8): [(1, [1])]}, "there is no endpoint 8. They run from 0 to 7"),
        ({(-1, 2): None}, "there is no endpoint -1"),
        ({("a", 2): None}, "there is no endpoint 'a'"),
        ({(0, 1): [(1, [1, 0])]}, "both endpoints are on router"),
        ({(0, 4): []}, "no path has a weight above 0"),
        ({(0, 4): [(-1, [1, 2])]}, "weights of 0 or more"),
        ({(0, 4): [1, 2]}, "give a list of"),
        ({(0, 4): [(1, [1, 0] * 9 + [1, 2])]}, "takes 20 hops.*Raise vcs_per_vn"),
        ({0: None}, "flow_paths must be a dict"),
    ],
)
def test_an_invalid_flow_path_refuses_the_whole_update(entry, message):
    simulation = make_routers().start()
    with pytest.raises(m.UpdateError, match=message):
        simulation.install(flow_paths={(0, 2): [(1, [3, 2, 1])], **entry})
    assert simulation.get_view().get_flow_paths(0, 2) == []
